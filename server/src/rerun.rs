//! Choosing what to run again.

use gpulane_model::api::Rerun;
use gpulane_model::{
    FieldError, ResultFilter, Run, RunId, RunRequest, Selection, TestResult, limits,
};
use gpulane_store::StoreError;

use crate::Coordinator;

#[derive(Debug, thiserror::Error)]
pub enum RerunError {
    #[error("run {0} has not ended yet")]
    NotEnded(RunId),
    #[error("run {0} has no such test to run again")]
    Nothing(RunId),
    #[error("run {0} was not submitted to a server, so its suite is not stored")]
    NoSuite(RunId),
    #[error("run {0} was imported; use its own runner")]
    Imported(RunId),
    #[error(transparent)]
    Field(#[from] FieldError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Coordinator {
    /// Every page of them, by test and architecture.
    pub async fn all_results(
        &self,
        run: RunId,
        filter: ResultFilter,
    ) -> Result<Vec<TestResult>, StoreError> {
        let mut filter = ResultFilter { limit: Some(limits::PAGE), ..filter };
        let mut results = Vec::new();
        loop {
            let page = self.store().results(run, &filter).await?;
            results.extend(page.items);
            filter.after = page.next.map(|sequence| sequence as u32);
            if filter.after.is_none() {
                results.sort_by(TestResult::by_name);
                return Ok(results);
            }
        }
    }

    /// `request` narrowed to the tests that blocked `run`, with the changes asked for.
    pub async fn narrow_to_failures(
        &self,
        run: &Run,
        mut request: RunRequest,
        changes: &Rerun,
    ) -> Result<RunRequest, RerunError> {
        if !run.status.is_finished() {
            return Err(RerunError::NotEnded(run.id));
        }
        let filter = changes.filter.as_deref().map(regex::Regex::new).transpose();
        let filter = filter.map_err(|error| FieldError::new(error).in_key("filter"))?;
        let blocking = ResultFilter { blocking: Some(true), ..ResultFilter::default() };
        let only: Vec<Selection> = (self.all_results(run.id, blocking).await?.into_iter())
            .filter(|result| changes.archs.is_empty() || changes.archs.contains(&result.arch))
            .filter(|result| filter.as_ref().is_none_or(|filter| filter.is_match(&result.test)))
            .map(|result| Selection { test: result.test, arch: result.arch })
            .collect();
        if only.is_empty() {
            return Err(RerunError::Nothing(run.id));
        }
        let archs = run.archs.iter().map(|summary| summary.arch);
        request.archs = archs.filter(|arch| only.iter().any(|test| test.arch == *arch)).collect();
        request.only = Some(only);
        // A set-up that failed need not have the labels that its tests were chosen by.
        (request.filter, request.label_regex, request.label_exclude) = (None, Vec::new(), None);
        request.timeout = changes.timeout.or(request.timeout);
        request.wait = changes.wait.or(request.wait);
        request.retries = changes.retries.unwrap_or(request.retries);
        request.share = changes.share.unwrap_or(request.share);
        request.priority = changes.priority.unwrap_or(request.priority);
        Ok(request)
    }

    /// The same, from the request that was stored with the run.
    pub async fn rerun_request(
        &self,
        run: &Run,
        changes: &Rerun,
    ) -> Result<RunRequest, RerunError> {
        if run.imported {
            return Err(RerunError::Imported(run.id));
        }
        let stored = self.store().request_of(run.id).await?.ok_or(RerunError::NoSuite(run.id))?;
        let request = serde_json::from_slice(&stored).map_err(FieldError::new)?;
        self.narrow_to_failures(run, request, changes).await
    }
}

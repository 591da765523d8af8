//! The pages of one run.

use axum::extract::State;
use futures_util::TryStreamExt;
use gpulane_model::api::LogQuery;
use gpulane_model::{DiffQuery, ResultFilter, Run, RunId, TestQuery};
use gpulane_web::{
    CausesPage, Frame, MatrixQuery, ResultsPage, RunHead, TestPage, TestPageQuery, TimelinePage,
};

use super::schedules::bisections_of;
use super::shell::{Page, Visit, render};
use crate::http::Service;
use crate::http::extract::{Path, Query};
use crate::http::problem::{ApiError, ApiResult};

pub(super) async fn results(
    State(service): State<Service>,
    Visit(frame): Visit,
    Path(id): Path<RunId>,
    Query(query): Query<MatrixQuery>,
) -> Page {
    let store = service.store();
    let run = store.run(id).await?;
    let against = DiffQuery { against: query.against, ..DiffQuery::default() };
    let (comparison, sheet) = (store.compare(&run, against).await?, store.sheet(&run).await?);
    let queue = if run.status.is_finished() { Vec::new() } else { store.queue(Some(id)).await? };
    let head = head(&service, &frame, &run).await?;
    render(ResultsPage::new(&frame, head, &query, (&sheet, &comparison), &queue))
}

pub(super) async fn causes(
    State(service): State<Service>,
    Visit(frame): Visit,
    Path(id): Path<RunId>,
) -> Page {
    let run = service.store().run(id).await?;
    let (head, causes) = (head(&service, &frame, &run).await?, service.store().causes(&run).await?);
    let known = &service.store().known_failures().await?;
    render(CausesPage { frame: &frame, head, causes: &causes, known })
}

pub(super) async fn timeline(
    State(service): State<Service>,
    Visit(frame): Visit,
    Path(id): Path<RunId>,
) -> Page {
    let run = service.store().run(id).await?;
    let (head, timeline) =
        (head(&service, &frame, &run).await?, service.store().timeline(&run).await?);
    render(TimelinePage { frame: &frame, head, timeline: &timeline })
}

pub(super) async fn test(
    State(service): State<Service>,
    Visit(frame): Visit,
    Path(id): Path<RunId>,
    Query(query): Query<TestPageQuery>,
) -> Page {
    let (store, test, arch) = (service.store(), query.test.clone(), query.arch);
    let run = store.run(id).await?;
    let history = store.history(&run, &TestQuery { test: test.clone(), arch }).await?;
    let named = ResultFilter { test: Some(test.clone()), ..ResultFilter::default() };
    let results = store.results(id, &named).await?.items;
    let result = results.iter().find(|result| result.arch == arch);
    let attempt = query.attempt.or_else(|| Some(result?.telling_attempt()?.number));

    let wanted = LogQuery { test, arch, attempt, follow: false };
    let log = match service.coordinator.log(id, wanted).await? {
        Some(pieces) => pieces.try_concat().await?,
        None if query.attempt.is_some() => {
            return Err(ApiError::not_found("it has no such attempt"));
        }
        None => Vec::new(),
    };
    let bisections = match &history.breakage {
        Some(breakage) => bisections_of(&service, breakage.first_bad.run).await?,
        None => Vec::new(),
    };
    render(TestPage {
        frame: &frame,
        run: &run,
        query: &query,
        results: &results,
        history: &history,
        bisections: &bisections,
        attempt,
        log: &log,
    })
}

async fn head<'a>(service: &Service, frame: &Frame, run: &'a Run) -> ApiResult<RunHead<'a>> {
    let can_cancel = match &frame.viewer {
        Some(token) if !run.status.is_finished() => service.may_cancel(token, run.id).await?,
        _ => false,
    };
    let build = service.store().firing_of(run.id).await?.and_then(|firing| firing.build);
    Ok(RunHead { run, can_cancel, build })
}

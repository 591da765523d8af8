//! Reading runs. Only their own rows and summaries are touched, however many tests they have.

use std::collections::HashMap;

use gpulane_model::nightly::Bisection;
use gpulane_model::{
    Arch, ArchSummary, Counts, Page, Run, RunContext, RunFilter, RunId, TokenId, Verdict, limits,
};

use crate::database::Tx;
use crate::sql::{Sql, sql};
use crate::{Store, StoreError};

impl Store {
    pub async fn run(&self, id: RunId) -> Result<Run, StoreError> {
        one(&mut self.read().await?, id).await
    }

    pub async fn runs(&self, filter: &RunFilter) -> Result<Page<Run>, StoreError> {
        let limit = page_size(filter.limit);
        let condition = listed_on(filter.branch.as_deref())
            .then_if("AND suite = ?", filter.suite.clone())
            .then_if("AND variant = ?", filter.variant.clone())
            .then_if("AND status = ?", filter.status)
            .then_if("AND run.id < ?", filter.before)
            .then(sql!("ORDER BY run.id DESC LIMIT ?", limit + 1));
        Ok(page(select(&mut self.read().await?, condition).await?, limit, |run| run.id.0))
    }

    /// Those on which only host-only steps were not skipped.
    pub async fn archs_without_a_gpu_answer(&self, run: RunId) -> Result<Vec<Arch>, StoreError> {
        crate::books::archs_without_a_gpu_answer(&mut self.read().await?, run).await
    }

    /// The token that submitted a run. `None` for a run without a server.
    pub async fn submitter_of(&self, run: RunId) -> Result<Option<TokenId>, StoreError> {
        let select = sql!("SELECT token_id FROM run WHERE id = ?", run);
        self.read()
            .await?
            .optional(select)
            .await?
            .ok_or(StoreError::NoSuchRun(run))?
            .get("token_id")
    }
}

pub(crate) async fn context(tx: &mut Tx, run: RunId) -> Result<RunContext, StoreError> {
    tx.one(sql!("SELECT context FROM run_input WHERE run_id = ?", run)).await?.json("context")
}

pub(crate) fn page_size(asked: Option<u32>) -> usize {
    asked.unwrap_or(100).clamp(1, limits::PAGE) as usize
}

/// `items` were fetched with one to spare, which shows whether there is a next page.
pub(crate) fn page<T>(mut items: Vec<T>, limit: usize, key: fn(&T) -> i64) -> Page<T> {
    let has_more = items.len() > limit;
    items.truncate(limit);
    Page { next: items.last().filter(|_| has_more).map(key), items }
}

/// The condition for runs of the same suite and variant, on the same kind of GPU.
pub(crate) fn line_of(run: &Run) -> Sql {
    let condition = "suite = ? AND variant = ? AND simulated = ?";
    sql!(condition, run.suite.clone(), run.variant.clone(), run.simulated)
}

pub(crate) fn on_branch(branch: Option<&str>) -> Sql {
    branch.map_or_else(|| sql!("branch IS NULL"), |name| sql!("branch = ?", name.to_owned()))
}

/// A bisection makes dozens of tiny runs of old commits. They would bury the others and pose as
/// the latest, so they are listed only by their branch's name.
pub(crate) fn listed_on(branch: Option<&str>) -> Sql {
    match branch {
        Some(_) => on_branch(branch),
        None => sql!(
            "NOT (partial AND COALESCE(branch, '') LIKE ?)",
            format!("{}%", Bisection::BRANCH_PREFIX)
        ),
    }
}

pub(crate) async fn one(tx: &mut Tx, id: RunId) -> Result<Run, StoreError> {
    select(tx, sql!("run.id = ?", id)).await?.pop().ok_or(StoreError::NoSuchRun(id))
}

pub(crate) async fn select(tx: &mut Tx, condition: Sql) -> Result<Vec<Run>, StoreError> {
    let select = sql!(
        "SELECT run.*, token.name AS submitter FROM run LEFT JOIN token ON token.id = token_id WHERE"
    );
    let rows = tx.all(select.then(condition)).await?;
    let ids = rows.iter().map(|row| row.get("id")).collect::<Result<Vec<RunId>, _>>()?;
    let mut summaries = summaries(tx, &ids).await?;
    let mut runs = Vec::with_capacity(rows.len());
    for (row, id) in rows.iter().zip(ids) {
        runs.push(Run {
            id,
            status: row.get("status")?,
            reason: row.get("reason")?,
            suite: row.get("suite")?,
            variant: row.get("variant")?,
            revision: row.get("revision")?,
            branch: row.get("branch")?,
            simulated: row.get::<Option<bool>>("simulated")? == Some(true),
            partial: row.get("partial")?,
            imported: row.get("imported")?,
            priority: row.get("priority")?,
            share: row.get("share")?,
            lean_contexts: row.get("lean_contexts")?,
            submitter: row.get("submitter")?,
            created_at_ms: row.get("created_at_ms")?,
            started_at_ms: row.get("started_at_ms")?,
            finished_at_ms: row.get("finished_at_ms")?,
            origin: row.json("origin")?,
            archs: summaries.remove(&id).unwrap_or_default(),
        });
    }
    Ok(runs)
}

pub(crate) async fn summaries(
    tx: &mut Tx,
    runs: &[RunId],
) -> Result<HashMap<RunId, Vec<ArchSummary>>, StoreError> {
    let select =
        sql!("SELECT run_summary.*, arch FROM run_summary JOIN variant ON id = variant_id")
            .then(sql!("WHERE run_id IN").list(runs.iter().copied()))
            .then(sql!("ORDER BY run_id, position"));
    let mut summaries: HashMap<RunId, Vec<ArchSummary>> = HashMap::new();
    for row in tx.all(select).await? {
        summaries.entry(row.get("run_id")?).or_default().push(ArchSummary {
            arch: row.get("arch")?,
            total: row.get("total")?,
            counts: counts(&row)?,
            duration_ms: row.get("duration_ms")?,
            predicted_remaining_ms: row.get("predicted_remaining_ms")?,
            changes: row.json("changes")?,
        });
    }
    Ok(summaries)
}

/// From a row of `run_summary`, which has a column named for each verdict.
pub(crate) fn counts(row: &crate::sql::Row) -> Result<Counts, StoreError> {
    let mut counts = Counts::default();
    for &verdict in Verdict::ALL {
        *counts.of_mut(verdict) = row.get(verdict.as_str())?;
    }
    Ok(counts)
}

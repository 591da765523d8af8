//! Where each suite stands, from runs and their summaries alone.

use gpulane_model::{Run, RunGlance, RunId, Standing, StandingFilter};

use crate::runs::{self, line_of, on_branch};
use crate::sql::sql;
use crate::{Store, StoreError};

/// Those that ran last.
const SUITES: usize = 100;
const RECENT_RUNS: usize = 24;

impl Store {
    /// By suite and variant, with real GPUs before simulated ones.
    pub async fn standings(&self, filter: &StandingFilter) -> Result<Vec<Standing>, StoreError> {
        let mut tx = self.read().await?;
        let select = sql!(
            "SELECT COALESCE(max(CASE WHEN branch IN ('main', 'master') THEN id END), max(id)) AS id
             FROM run WHERE simulated IS NOT NULL"
        )
        .then_if("AND suite = ?", filter.suite.clone())
        .then_if("AND variant = ?", filter.variant.clone())
        .then(sql!("AND").then(runs::listed_on(filter.branch.as_deref())))
        .then(sql!("GROUP BY suite, variant, simulated ORDER BY max(id) DESC LIMIT ?", SUITES));
        let rows = tx.all(select).await?;
        let ids = rows.iter().map(|row| row.get("id")).collect::<Result<Vec<RunId>, _>>()?;

        let mut standings = Vec::new();
        for mut run in runs::select(&mut tx, sql!("run.id IN").list(ids)).await? {
            let line = || line_of(&run).then(sql!("AND")).then(on_branch(run.branch.as_deref()));
            let select = sql!("SELECT id, status, partial, revision, created_at_ms FROM run WHERE");
            let select = select.then(line()).then(sql!("ORDER BY id DESC LIMIT ?", RECENT_RUNS));
            let mut recent = Vec::new();
            for row in tx.all(select).await? {
                recent.push(RunGlance {
                    id: row.get("id")?,
                    status: row.get("status")?,
                    partial: row.get("partial")?,
                    revision: row.get("revision")?,
                    created_at_ms: row.get("created_at_ms")?,
                });
            }
            if run.partial || !run.status.is_finished() {
                let whole =
                    "AND NOT partial AND finished_at_ms IS NOT NULL ORDER BY run.id DESC LIMIT 1";
                run = runs::select(&mut tx, line().then(sql!(whole))).await?.pop().unwrap_or(run);
            }
            standings.push(Standing { run, recent });
        }
        standings.sort_by_cached_key(|Standing { run, .. }| {
            (run.simulated, run.suite.clone(), run.variant.clone())
        });
        Ok(standings)
    }

    /// The oldest of the runs that have not ended.
    pub async fn unfinished_runs(&self, limit: u32) -> Result<Vec<Run>, StoreError> {
        let condition = sql!("finished_at_ms IS NULL ORDER BY run.id LIMIT ?", limit);
        runs::select(&mut self.read().await?, condition).await
    }
}

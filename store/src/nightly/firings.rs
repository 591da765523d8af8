//! Firings, and the runs that they reserve while they build.

use gpulane_model::nightly::{Bisection, BuildOrder, Firing, FiringState};
use gpulane_model::{Baseline, Run, RunContext, RunId, RunStatus, TokenId, Verdict};

use super::outbox::{self, Message};
use super::{bisections, builds};
use crate::books::Books;
use crate::database::Tx;
use crate::sql::{Row, Sql, json, sql};
use crate::{Store, StoreError, Submission, end_run, runs, submit};

pub struct NewFiring {
    /// A schedule fires once for each.
    pub occasion: String,
    pub firing: Firing,
    pub step: FiringStep,
}

/// What is stored together with a firing's change.
#[derive(Default)]
pub struct FiringStep {
    pub build: Option<BuildOrder>,
    pub run: Option<RunStep>,
    pub bisections: Vec<Bisection>,
    pub messages: Vec<Message>,
}

/// Each gives the firing a run if it has none.
pub enum RunStep {
    /// So that it has a number, and can be followed and cancelled, before its tests are known.
    Reserve(Option<TokenId>),
    Fill(Box<Submission>),
    End(RunStatus),
}

impl Store {
    /// Returns the firing for that occasion, and whether it is new.
    pub async fn fire(&self, new: NewFiring) -> Result<(Firing, bool), StoreError> {
        let key = (new.firing.schedule.name.clone(), new.occasion.clone());
        let mut tx = self.write().await?;
        let is_new = insert(&mut tx, new).await?;
        let select = "SELECT id, document FROM firing WHERE schedule = ? AND occasion = ?";
        let firing = firing(&tx.one(sql!(select, key.0, key.1)).await?)?;
        tx.commit().await?;
        Ok((firing, is_new))
    }

    /// `None`, and nothing is stored, if it is no longer in the state `from`.
    pub async fn advance_firing(
        &self,
        from: FiringState,
        firing: Firing,
        step: FiringStep,
    ) -> Result<Option<Firing>, StoreError> {
        let mut tx = self.write().await?;
        let select = sql!("SELECT id FROM firing WHERE id = ? AND state = ?", firing.id, from);
        if tx.lock(select).await?.is_empty() {
            return Ok(None);
        }
        let firing = apply(&mut tx, firing, step).await?;
        tx.commit().await?;
        Ok(Some(firing))
    }

    /// Newest first.
    pub async fn firings(
        &self,
        schedule: &str,
        state: Option<FiringState>,
        limit: u32,
    ) -> Result<Vec<Firing>, StoreError> {
        let condition = sql!("schedule = ?", schedule.to_owned()).then_if("AND state = ?", state);
        self.select_firings(condition.then(sql!("ORDER BY id DESC LIMIT ?", limit))).await
    }

    /// Oldest first.
    pub async fn firings_in(&self, states: &[FiringState]) -> Result<Vec<Firing>, StoreError> {
        let condition = sql!("state IN").list(states.iter().copied());
        self.select_firings(condition.then(sql!("ORDER BY id"))).await
    }

    pub async fn firing_of(&self, run: RunId) -> Result<Option<Firing>, StoreError> {
        Ok(self.select_firings(sql!("run_id = ?", run)).await?.pop())
    }

    async fn select_firings(&self, condition: Sql) -> Result<Vec<Firing>, StoreError> {
        let select = sql!("SELECT id, document FROM firing WHERE").then(condition);
        self.read().await?.all(select).await?.iter().map(firing).collect()
    }
}

/// False if the schedule has fired for that occasion.
pub(super) async fn insert(tx: &mut Tx, new: NewFiring) -> Result<bool, StoreError> {
    let NewFiring { occasion, firing, step } = new;
    let insert = "INSERT INTO firing (schedule, occasion, state, document) VALUES (?, ?, ?, '')
                  ON CONFLICT DO NOTHING RETURNING id";
    let insert = sql!(insert, firing.schedule.name.clone(), occasion, firing.state);
    let Some(row) = tx.optional(insert).await? else { return Ok(false) };
    apply(tx, Firing { id: row.get("id")?, ..firing }, step).await.map(|_| true)
}

async fn apply(tx: &mut Tx, mut firing: Firing, step: FiringStep) -> Result<Firing, StoreError> {
    if let Some(order) = &step.build {
        firing.build = Some(builds::insert(tx, order, firing.schedule.priority, None).await?);
    }
    if let Some(build) = firing.build.filter(|_| firing.state.is_finished()) {
        builds::cancel(tx, build).await?;
    }
    if let Some(step) = step.run {
        firing.run = Some(step_run(tx, &firing, step).await?);
    }
    for bisection in &step.bisections {
        bisections::insert(tx, bisection).await?;
    }
    outbox::insert(tx, step.messages).await?;
    let update = "UPDATE firing SET state = ?, run_id = ?, document = ? WHERE id = ?";
    tx.run(sql!(update, firing.state, firing.run, json(&firing), firing.id)).await?;
    Ok(firing)
}

async fn step_run(tx: &mut Tx, firing: &Firing, step: RunStep) -> Result<RunId, StoreError> {
    let run = match (firing.run, &step) {
        (Some(run), _) => run,
        (None, RunStep::Reserve(by)) => reserve_run(tx, firing, *by).await?,
        (None, _) => reserve_run(tx, firing, None).await?,
    };
    if !Books::open(tx, vec![run]).await?.is_unfinished(run) {
        return Ok(run);
    }
    let update = "UPDATE run SET revision = ?, reason = ? WHERE id = ?";
    tx.run(sql!(update, firing.revision.clone(), firing.reason.clone(), run)).await?;
    match step {
        RunStep::Reserve(_) => {}
        RunStep::Fill(submission) => fill_run(tx, firing, run, *submission).await?,
        RunStep::End(status) => {
            let reason = firing.reason.as_deref().unwrap_or_default();
            end_run::end(tx, run, status, Verdict::Cancelled, reason).await?;
            tx.announce_work().await?;
        }
    }
    Ok(run)
}

/// Its suite's name is not known before the build, so it takes that of the schedule's last run.
async fn reserve_run(
    tx: &mut Tx,
    firing: &Firing,
    by: Option<TokenId>,
) -> Result<RunId, StoreError> {
    let schedule = &firing.schedule;
    let insert = sql!(
        "INSERT INTO run (suite, status, variant, branch, priority, token_id, created_at_ms,
            partial, retries, wait_ms, labels, origin, verdicts)
         VALUES (COALESCE((SELECT suite FROM firing JOIN run ON run.id = run_id WHERE schedule = ?
                           ORDER BY firing.id DESC LIMIT 1), ?),
            ?, ?, ?, ?, ?, ?, FALSE, 0, 0, '[]', 'null', 0) RETURNING id",
        schedule.name.clone(),
        schedule.name.clone(),
        RunStatus::Queued,
        schedule.variant.clone(),
        firing.branch(),
        schedule.priority,
        by,
        tx.now_ms().await?,
    );
    let run: RunId = tx.one(insert).await?.get("id")?;
    let insert = "INSERT INTO run_input (run_id, context) VALUES (?, ?)";
    tx.run(sql!(insert, run, json(&RunContext::default()))).await?;
    Ok(run)
}

async fn fill_run(
    tx: &mut Tx,
    firing: &Firing,
    run: RunId,
    mut submission: Submission,
) -> Result<(), StoreError> {
    let plan = &mut submission.plan;
    let simulated = submit::kind_of(tx, plan).await?;
    // Held to somebody else's run of the branch, a failure could be old before it was ever reported.
    let own_last = sql!(
        "run.id IN (SELECT run_id FROM firing WHERE schedule = ? AND state = 'done')
         AND run.id < ? AND suite = ? AND variant = ? AND branch = ? AND simulated = ?
         ORDER BY run.id DESC LIMIT 1",
        firing.schedule.name.clone(),
        run,
        plan.suite.clone(),
        plan.variant.clone(),
        firing.schedule.branch.clone(),
        simulated.unwrap_or(true),
    );
    let is_whole = |last: &Run| plan.archs.iter().all(|arch| last.can_be_baseline(*arch));
    if let Some(last) = runs::select(tx, own_last).await?.pop().filter(is_whole) {
        plan.baseline = Some(Baseline::Run(last.id));
    }
    tx.run(sql!(
        "UPDATE run SET suite = ?, simulated = ?, retries = ?, wait_ms = ?, share = ?,
            lean_contexts = ?, labels = ? WHERE id = ?",
        plan.suite.clone(),
        simulated,
        plan.retries,
        plan.context.wait_ms,
        plan.context.share,
        plan.context.lean_contexts,
        json(&plan.labels),
        run,
    ))
    .await?;
    tx.run(sql!("DELETE FROM run_input WHERE run_id = ?", run)).await?;
    submit::insert_plan(tx, run, submission, simulated).await
}

fn firing(row: &Row) -> Result<Firing, StoreError> {
    row.json("document")
}

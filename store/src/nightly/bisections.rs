use gpulane_model::nightly::{Bisection, BisectionState, BuildOrder};
use gpulane_model::{RunStatus, Verdict};

use super::builds;
use super::outbox::{self, Message};
use crate::database::Tx;
use crate::sql::{Row, Sql, json, sql};
use crate::{Store, StoreError, Submission, end_run, submit};

/// What is stored together with a bisection's change. Numbers are places among its commits.
#[derive(Default)]
pub struct BisectionStep {
    pub priority: i32,
    pub listing: Option<BuildOrder>,
    pub builds: Vec<(usize, BuildOrder)>,
    pub probes: Vec<(usize, Submission)>,
    pub messages: Vec<Message>,
}

impl Store {
    /// Returns it with its id.
    pub async fn add_bisection(&self, bisection: Bisection) -> Result<Bisection, StoreError> {
        let mut tx = self.write().await?;
        let id = insert(&mut tx, &bisection).await?;
        tx.commit().await?;
        Ok(Bisection { id, ..bisection })
    }

    /// False, and nothing is stored, if another step has been taken since it was read.
    pub async fn advance_bisection(
        &self,
        mut bisection: Bisection,
        step: BisectionStep,
    ) -> Result<bool, StoreError> {
        let mut tx = self.write().await?;
        let select = "SELECT id FROM bisection WHERE id = ? AND step = ?";
        if tx.lock(sql!(select, bisection.id, bisection.step)).await?.is_empty() {
            return Ok(false);
        }
        if let Some(order) = &step.listing {
            bisection.listing = Some(builds::shared(&mut tx, order, step.priority).await?);
        }
        for (commit, order) in &step.builds {
            bisection.builds.insert(*commit, builds::shared(&mut tx, order, step.priority).await?);
        }
        for (commit, submission) in step.probes {
            bisection.probes.insert(submit::insert(&mut tx, submission).await?.run, commit);
        }
        if bisection.state != BisectionState::Searching {
            for run in std::mem::take(&mut bisection.probes).into_keys() {
                let reason = "its bisection has ended";
                end_run::end(&mut tx, run, RunStatus::Cancelled, Verdict::Cancelled, reason)
                    .await?;
            }
        }
        outbox::insert(&mut tx, step.messages).await?;
        bisection.step += 1;
        let update = "UPDATE bisection SET state = ?, step = ?, document = ? WHERE id = ?";
        tx.run(sql!(update, bisection.state, bisection.step, json(&bisection), bisection.id))
            .await?;
        tx.commit().await?;
        Ok(true)
    }

    pub async fn bisection(&self, id: i64) -> Result<Option<Bisection>, StoreError> {
        Ok(self.select_bisections(sql!("id = ?", id)).await?.pop())
    }

    /// Newest first.
    pub async fn bisections(
        &self,
        schedule: Option<&str>,
        limit: u32,
    ) -> Result<Vec<Bisection>, StoreError> {
        let condition = sql!("TRUE").then_if("AND schedule = ?", schedule.map(str::to_owned));
        self.select_bisections(condition.then(sql!("ORDER BY id DESC LIMIT ?", limit))).await
    }

    pub async fn open_bisections(&self) -> Result<Vec<Bisection>, StoreError> {
        self.select_bisections(sql!("state = 'searching' ORDER BY id")).await
    }

    async fn select_bisections(&self, condition: Sql) -> Result<Vec<Bisection>, StoreError> {
        let select = sql!("SELECT id, document FROM bisection WHERE").then(condition);
        let bisection = |row: &Row| Ok(Bisection { id: row.get("id")?, ..row.json("document")? });
        self.read().await?.all(select).await?.iter().map(bisection).collect()
    }
}

pub(super) async fn insert(tx: &mut Tx, new: &Bisection) -> Result<i64, StoreError> {
    let insert = "INSERT INTO bisection (schedule, state, step, document) VALUES (?, ?, ?, ?)
                  RETURNING id";
    let insert = sql!(insert, new.schedule.name.clone(), new.state, new.step, json(new));
    tx.one(insert).await?.get("id")
}

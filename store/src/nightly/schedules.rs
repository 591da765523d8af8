use gpulane_model::nightly::ScheduleInfo;

use super::firings::{self, NewFiring};
use crate::sql::{Row, json, sql};
use crate::{Store, StoreError};

impl Store {
    /// The time that all servers agree on.
    pub async fn time_ms(&self) -> Result<u64, StoreError> {
        self.read().await?.now_ms().await
    }

    pub async fn schedules(&self) -> Result<Vec<ScheduleInfo>, StoreError> {
        let rows = self.read().await?.all(sql!("SELECT * FROM schedule ORDER BY name")).await?;
        rows.iter().map(schedule).collect()
    }

    pub async fn schedule(&self, name: &str) -> Result<Option<ScheduleInfo>, StoreError> {
        let select = sql!("SELECT * FROM schedule WHERE name = ?", name.to_owned());
        self.read().await?.optional(select).await?.as_ref().map(schedule).transpose()
    }

    /// False if the name is taken and it may not `replace`.
    pub async fn put_schedule(
        &self,
        info: &ScheduleInfo,
        replace: bool,
    ) -> Result<bool, StoreError> {
        let mut tx = self.write().await?;
        let insert = sql!(
            "INSERT INTO schedule (name, definition, paused, configured, token_id, next_at_ms)
             VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (name) DO UPDATE SET
                definition = excluded.definition, paused = excluded.paused,
                configured = excluded.configured, token_id = excluded.token_id,
                next_at_ms = excluded.next_at_ms
             WHERE ? RETURNING name",
            info.schedule.name.clone(),
            json(&info.schedule),
            info.paused,
            info.configured,
            info.owner,
            info.next_at_ms,
            replace,
        );
        let is_stored = tx.optional(insert).await?.is_some();
        tx.commit().await?;
        Ok(is_stored)
    }

    /// Its firings and runs stay.
    pub async fn remove_schedule(&self, name: &str) -> Result<(), StoreError> {
        let mut tx = self.write().await?;
        tx.run(sql!("DELETE FROM schedule WHERE name = ?", name.to_owned())).await?;
        tx.commit().await
    }

    /// Moves a due schedule on to its next time, with its firings, unless another server has.
    pub async fn fire_due(
        &self,
        due: &ScheduleInfo,
        next_at_ms: Option<u64>,
        firings: Vec<NewFiring>,
    ) -> Result<(), StoreError> {
        let mut tx = self.write().await?;
        let update = "UPDATE schedule SET next_at_ms = ? WHERE name = ? AND next_at_ms = ?
                      RETURNING name";
        let update = sql!(update, next_at_ms, due.schedule.name.clone(), due.next_at_ms);
        if tx.optional(update).await?.is_some() {
            for new in firings {
                firings::insert(&mut tx, new).await?;
            }
        }
        tx.commit().await
    }
}

fn schedule(row: &Row) -> Result<ScheduleInfo, StoreError> {
    Ok(ScheduleInfo {
        schedule: row.json("definition")?,
        paused: row.get("paused")?,
        configured: row.get("configured")?,
        owner: row.get("token_id")?,
        next_at_ms: row.get("next_at_ms")?,
    })
}

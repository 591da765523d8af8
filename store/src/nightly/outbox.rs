//! Messages are stored with the change that they tell of, and leave in order for each receiver.

use gpulane_model::DeviceId;
use gpulane_model::nightly::{Delivery, DeliveryState};

use crate::database::Tx;
use crate::sql::{Row, sql, values};
use crate::{Store, StoreError};

#[derive(Debug, Clone)]
pub struct Message {
    pub receiver: String,
    pub summary: String,
    /// JSON.
    pub payload: String,
}

/// A message that one server has taken to send.
#[derive(Debug, Clone)]
pub struct Parcel {
    pub id: i64,
    /// From 1. It is the fence.
    pub attempt: u32,
    pub created_at_ms: u64,
    pub payload: String,
}

impl Store {
    /// The receiver's oldest pending message, if it is due. Nobody else takes it for `lease_ms`.
    pub async fn take_parcel(
        &self,
        receiver: &str,
        lease_ms: u64,
    ) -> Result<Option<Parcel>, StoreError> {
        let select = "SELECT * FROM delivery WHERE state = 'pending' AND receiver = ?
                      ORDER BY id LIMIT 1";
        let mut tx = self.read().await?;
        let Some(row) = tx.optional(sql!(select, receiver.to_owned())).await? else {
            return Ok(None);
        };
        let (now_ms, Delivery { id, attempts, at_ms, created_at_ms, .. }) =
            (tx.now_ms().await?, delivery(&row)?);
        drop(tx);
        if at_ms > now_ms {
            return Ok(None);
        }
        let mut tx = self.write().await?;
        let update = "UPDATE delivery SET attempts = attempts + 1, at_ms = ?
                      WHERE id = ? AND attempts = ? AND at_ms = ? RETURNING id";
        let taken = tx.optional(sql!(update, now_ms + lease_ms, id, attempts, at_ms)).await?;
        tx.commit().await?;
        let payload = row.get("payload")?;
        Ok(taken.map(|_| Parcel { id, attempt: attempts + 1, created_at_ms, payload }))
    }

    /// One that stays pending is due again in `pause_ms`.
    pub async fn settle_parcel(
        &self,
        parcel: &Parcel,
        state: DeliveryState,
        error: Option<String>,
        pause_ms: u64,
    ) -> Result<(), StoreError> {
        let mut tx = self.write().await?;
        let at_ms = tx.now_ms().await? + pause_ms;
        let update = "UPDATE delivery SET state = ?, error = ?, at_ms = ?
                      WHERE id = ? AND attempts = ? AND state = 'pending'";
        tx.run(sql!(update, state, error, at_ms, parcel.id, parcel.attempt)).await?;
        tx.commit().await
    }

    /// Puts a refused message back in line. `None` if there is no such one.
    pub async fn retry_delivery(&self, id: i64) -> Result<Option<Delivery>, StoreError> {
        let mut tx = self.write().await?;
        let update = "UPDATE delivery SET state = 'pending' WHERE id = ? AND state = 'refused'
                      RETURNING *";
        let row = tx.optional(sql!(update, id)).await?;
        tx.commit().await?;
        row.as_ref().map(delivery).transpose()
    }

    /// The ids and payloads of message `of`'s receiver, a page at a time, from id `from`.
    pub async fn payloads(&self, of: i64, from: i64) -> Result<Vec<(i64, String)>, StoreError> {
        let select = "SELECT id, payload FROM delivery WHERE id >= ?
            AND receiver = (SELECT receiver FROM delivery WHERE id = ?) ORDER BY id LIMIT 100";
        let rows = self.read().await?.all(sql!(select, from, of)).await?;
        rows.iter().map(|row| Ok((row.get("id")?, row.get("payload")?))).collect()
    }

    /// Newest first.
    pub async fn deliveries(&self, limit: u32) -> Result<Vec<Delivery>, StoreError> {
        let select = sql!("SELECT * FROM delivery ORDER BY id DESC LIMIT ?", limit);
        self.read().await?.all(select).await?.iter().map(delivery).collect()
    }

    /// Each by host and id.
    pub async fn reported_quarantines(&self) -> Result<Vec<(String, DeviceId)>, StoreError> {
        let rows = self.read().await?.all(sql!("SELECT * FROM reported_quarantine")).await?;
        rows.iter().map(|row| Ok((row.get("host")?, row.get("device_id")?))).collect()
    }

    /// Stores the messages unless this quarantine has been reported. `None` says that it is over.
    pub async fn report_quarantine(
        &self,
        (host, device): (String, DeviceId),
        messages: Option<Vec<Message>>,
    ) -> Result<(), StoreError> {
        let mut tx = self.write().await?;
        let change = match messages {
            Some(_) => "INSERT INTO reported_quarantine VALUES (?, ?) ON CONFLICT DO NOTHING",
            None => "DELETE FROM reported_quarantine WHERE host = ? AND device_id = ?",
        };
        if tx.optional(sql!(change, host, device).then(sql!("RETURNING host"))).await?.is_some() {
            insert(&mut tx, messages.unwrap_or_default()).await?;
        }
        tx.commit().await
    }
}

pub(super) async fn insert(tx: &mut Tx, messages: Vec<Message>) -> Result<(), StoreError> {
    let now_ms = tx.now_ms().await?;
    let row = |Message { receiver, summary, payload }| {
        values![receiver, summary, payload, DeliveryState::Pending, now_ms, now_ms]
    };
    let insert =
        "INSERT INTO delivery (receiver, summary, payload, state, created_at_ms, at_ms) VALUES";
    tx.insert(insert, messages.into_iter().map(row).collect(), "").await
}

fn delivery(row: &Row) -> Result<Delivery, StoreError> {
    Ok(Delivery {
        id: row.get("id")?,
        receiver: row.get("receiver")?,
        summary: row.get("summary")?,
        state: row.get("state")?,
        attempts: row.get("attempts")?,
        error: row.get("error")?,
        created_at_ms: row.get("created_at_ms")?,
        at_ms: row.get("at_ms")?,
    })
}

//! The two databases behind one interface. They differ here in locking, the clock and wake-ups.

use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use sqlx::postgres::PgListener;
use sqlx::{AssertSqlSafe, PgPool, Postgres, Sqlite, SqlitePool, Transaction};

use crate::StoreError;
use crate::sql::{CHUNK, Row, Sql, Value, sql};

#[derive(Debug, Clone)]
pub struct Store {
    pub(crate) pools: Pools,
    pub(crate) clock: Clock,
    pub(crate) digests: Arc<crate::digest::Digests>,
    pub(crate) fleet_sizes: Arc<crate::fleet_size::FleetSizes>,
}

#[derive(Debug, Clone)]
pub(crate) enum Pools {
    /// The writer is one connection, so that this process's writes queue instead of polling.
    Sqlite {
        writer: SqlitePool,
        readers: SqlitePool,
    },
    Postgres(PgPool),
}

#[derive(Debug, Clone)]
pub enum Clock {
    /// The database's own, which all servers share.
    Database,
    /// Milliseconds set by hand, for simulations.
    Manual(Arc<AtomicU64>),
}

pub(crate) struct Tx {
    connection: Connection,
    clock: Clock,
}

enum Connection {
    Sqlite(Transaction<'static, Sqlite>),
    Postgres(Transaction<'static, Postgres>),
}

/// Hears of new work that other servers stored.
pub struct WorkListener(PgListener);

const WORK_CHANNEL: &str = "gpulane_work";

/// A queue goes from empty to a million rows between two samples of its statistics, so PostgreSQL
/// must not trust them to say that reading all of it is cheap.
const BEGIN_WRITE: &str =
    "BEGIN; SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off;
    SET LOCAL enable_sort = off; SET LOCAL enable_incremental_sort = off; SET LOCAL jit = off";

impl Store {
    #[must_use]
    pub fn with_clock(self, clock: Clock) -> Self {
        Self { clock, ..self }
    }

    /// One snapshot, however many statements read it.
    pub(crate) async fn read(&self) -> Result<Tx, StoreError> {
        let connection = match &self.pools {
            Pools::Sqlite { readers, .. } => Connection::Sqlite(readers.begin().await?),
            Pools::Postgres(pool) => Connection::Postgres(
                pool.begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await?,
            ),
        };
        Ok(Tx { connection, clock: self.clock.clone() })
    }

    pub(crate) async fn write(&self) -> Result<Tx, StoreError> {
        let connection = match &self.pools {
            Pools::Sqlite { writer, .. } => {
                Connection::Sqlite(writer.begin_with("BEGIN IMMEDIATE").await?)
            }
            Pools::Postgres(pool) => Connection::Postgres(pool.begin_with(BEGIN_WRITE).await?),
        };
        Ok(Tx { connection, clock: self.clock.clone() })
    }

    /// `None` on SQLite, which has one server.
    pub async fn listen_for_work(&self) -> Result<Option<WorkListener>, StoreError> {
        let Pools::Postgres(pool) = &self.pools else { return Ok(None) };
        let mut listener = PgListener::connect_with(pool).await?;
        listener.listen(WORK_CHANNEL).await?;
        Ok(Some(WorkListener(listener)))
    }

    pub async fn close(&self) {
        match &self.pools {
            Pools::Sqlite { writer, readers } => {
                // The last connection to close folds the write-ahead log into the file.
                readers.close().await;
                writer.close().await;
            }
            Pools::Postgres(pool) => pool.close().await,
        }
    }
}

impl WorkListener {
    /// Also returns when the connection was lost, since news may have been missed.
    pub async fn next(&mut self) -> Result<(), StoreError> {
        self.0.try_recv().await?;
        Ok(())
    }
}

macro_rules! query {
    ($text:expr, $sql:expr) => {{
        let mut query = sqlx::query(AssertSqlSafe($text)).persistent(!$sql.is_one_off);
        for value in $sql.values {
            query = match value {
                Value::Bool(value) => query.bind(value),
                Value::Int(value) => query.bind(value),
                // Only PostgreSQL refuses it, and both must behave alike.
                Value::Text(Some(text)) if text.contains('\0') => {
                    return Err(StoreError::NulInText);
                }
                Value::Text(value) => query.bind(value),
                Value::Bytes(value) => query.bind(value),
            };
        }
        query
    }};
}

impl Tx {
    pub async fn all(&mut self, sql: Sql) -> Result<Vec<Row>, StoreError> {
        Ok(match &mut self.connection {
            Connection::Sqlite(tx) => {
                let rows = query!(sql.text, sql).fetch_all(&mut **tx).await?;
                rows.into_iter().map(Row::Sqlite).collect()
            }
            Connection::Postgres(tx) => {
                let rows = query!(number_placeholders(&sql.text), sql).fetch_all(&mut **tx).await?;
                rows.into_iter().map(Row::Postgres).collect()
            }
        })
    }

    /// For more rows than fit in memory.
    pub fn stream(&mut self, select: String) -> BoxStream<'_, Result<Row, sqlx::Error>> {
        let select = AssertSqlSafe(select);
        match &mut self.connection {
            Connection::Sqlite(tx) => {
                sqlx::query(select).fetch(&mut **tx).map_ok(Row::Sqlite).boxed()
            }
            Connection::Postgres(tx) => {
                sqlx::query(select).fetch(&mut **tx).map_ok(Row::Postgres).boxed()
            }
        }
    }

    pub fn is_sqlite(&self) -> bool {
        matches!(self.connection, Connection::Sqlite(_))
    }

    pub async fn run(&mut self, sql: Sql) -> Result<(), StoreError> {
        self.all(sql).await.map(drop)
    }

    pub async fn optional(&mut self, sql: Sql) -> Result<Option<Row>, StoreError> {
        Ok(self.all(sql).await?.pop())
    }

    pub async fn one(&mut self, sql: Sql) -> Result<Row, StoreError> {
        Ok(self.optional(sql).await?.ok_or(sqlx::Error::RowNotFound)?)
    }

    /// Like [`Tx::all`], and nobody else changes the rows until this transaction ends.
    pub async fn lock(&mut self, select: Sql) -> Result<Vec<Row>, StoreError> {
        match self.connection {
            Connection::Sqlite(_) => self.all(select).await,
            Connection::Postgres(_) => self.all(select.then(sql!("FOR NO KEY UPDATE"))).await,
        }
    }

    /// The `job` table, to be read through its index of waiting jobs. On PostgreSQL, ordering by
    /// that index's columns has the same effect.
    pub fn waiting_jobs(&self) -> Sql {
        match self.connection {
            Connection::Sqlite(_) => sql!("job INDEXED BY job_waiting"),
            Connection::Postgres(_) => sql!("job"),
        }
    }

    /// Joins each verdict `v` to its counted attempts `a`. PostgreSQL is made to look them up one
    /// by one, since its statistics take a new run to be empty.
    pub fn attempts_of_verdict(&self) -> Sql {
        let key = sql!(
            "a.run_id = v.run_id AND a.test_id = v.test_id AND a.variant_id = v.variant_id
             AND a.late = FALSE"
        );
        match self.connection {
            Connection::Sqlite(_) => sql!("LEFT JOIN attempt a ON").then(key),
            Connection::Postgres(_) => sql!("LEFT JOIN LATERAL (SELECT * FROM attempt a WHERE")
                .then(key)
                .then(sql!("OFFSET 0) a ON TRUE")),
        }
    }

    /// `head` ends with `VALUES`; `tail` may say what to do on a conflict.
    pub async fn insert(
        &mut self,
        head: &'static str,
        rows: Vec<Vec<Value>>,
        tail: &'static str,
    ) -> Result<(), StoreError> {
        let mut rows = rows.into_iter();
        while rows.len() > 0 {
            self.run(sql!(head).rows(rows.by_ref().take(CHUNK)).then(sql!(tail))).await?;
        }
        Ok(())
    }

    pub async fn now_ms(&mut self) -> Result<u64, StoreError> {
        let select = match (&self.clock, &self.connection) {
            (Clock::Manual(now_ms), _) => return Ok(now_ms.load(Ordering::Relaxed)),
            (_, Connection::Sqlite(_)) => {
                "SELECT CAST(unixepoch('subsec') * 1000 AS INTEGER) AS now"
            }
            (_, Connection::Postgres(_)) => {
                "SELECT CAST(extract(epoch FROM clock_timestamp()) * 1000 AS BIGINT) AS now"
            }
        };
        self.one(sql!(select)).await?.get("now")
    }

    /// Tells other servers, on commit, that their workers should sync.
    pub async fn announce_work(&mut self) -> Result<(), StoreError> {
        match self.connection {
            Connection::Sqlite(_) => Ok(()),
            Connection::Postgres(_) => {
                self.run(sql!("SELECT pg_notify(?, '')", WORK_CHANNEL.to_owned())).await
            }
        }
    }

    pub async fn commit(self) -> Result<(), StoreError> {
        match self.connection {
            Connection::Sqlite(tx) => tx.commit().await?,
            Connection::Postgres(tx) => tx.commit().await?,
        }
        Ok(())
    }
}

/// `?` becomes `$1`, `$2`, …. SQLite takes those too, but in time that grows with their square.
fn number_placeholders(text: &str) -> String {
    let mut numbered = String::with_capacity(text.len() * 2);
    for (number, part) in text.split('?').enumerate() {
        if number > 0 {
            let _ = write!(numbered, "${number}");
        }
        numbered.push_str(part);
    }
    numbered
}

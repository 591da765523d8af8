//! Copying a whole store into another, of either kind: backups, restores and moves.

use std::collections::BTreeMap;
use std::path::Path;

use futures_util::TryStreamExt;
use gpulane_model::RunStatus;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, Connection};

use crate::database::Tx;
use crate::schema::{self, ColumnType, name};
use crate::sql::{Value, sql};
use crate::{Location, Store, StoreError};

/// For one statement. Both databases take 32,766 values.
const VALUES_AT_ONCE: usize = 16_000;
const BYTES_AT_ONCE: usize = 8 << 20;

impl Store {
    /// Opens a copy of a SQLite store, made at `copy`, so that bringing an older schema up to date
    /// leaves the original as it is.
    pub async fn open_copy(original: &Path, copy: &Path) -> Result<Self, StoreError> {
        // Without a write-ahead log nobody has it open, and it may be on a read-only disk.
        let mut log = original.as_os_str().to_owned();
        log.push("-wal");
        let options = SqliteConnectOptions::new().filename(original).read_only(true);
        let options = options.immutable(!Path::new(&log).exists()).disable_statement_logging();
        let mut connection = options.connect().await?;
        sqlx::query("SELECT version FROM _sqlx_migrations").execute(&mut connection).await?;
        let vacuum = sqlx::query("VACUUM INTO CAST(? AS TEXT)");
        vacuum.bind(copy.as_os_str().as_encoded_bytes()).execute(&mut connection).await?;
        connection.close().await?;
        Self::open(&Location::Sqlite(copy.to_owned())).await
    }

    /// Whether it has never had a run, a token or anything else that is numbered.
    pub async fn is_unused(&self) -> Result<bool, StoreError> {
        is_unused(&mut self.read().await?).await
    }

    /// Copies one snapshot into an unused store, in one transaction, while this one stays in use.
    /// Returns each table's number of rows.
    pub async fn copy_into(&self, other: &Self) -> Result<BTreeMap<String, u64>, StoreError> {
        let (mut from, mut to) = (self.read().await?, other.write().await?);
        for tx in [&mut from, &mut to].into_iter().filter(|tx| !tx.is_sqlite()) {
            // Each waits for the other.
            tx.run(sql!("SET LOCAL idle_in_transaction_session_timeout = 0")).await?;
        }
        let (tables, theirs) = (schema::read(&mut from).await?, schema::read(&mut to).await?);
        if let Some(table) =
            tables.keys().chain(theirs.keys()).find(|t| tables.get(*t) != theirs.get(*t))
        {
            return Err(StoreError::ForeignTable(table.clone()));
        }
        let afterwards = schema::suspend_foreign_keys(&mut to).await?;
        if !is_unused(&mut to).await? {
            return Err(StoreError::InUse);
        }
        let own_id: String = to.one(sql!("SELECT * FROM retention")).await?.get("store_id")?;
        // Migrations put a row in some.
        for table in tables.keys() {
            to.run(sql!("DELETE FROM").then(name(table))).await?;
        }
        let mut rows = BTreeMap::new();
        for (table, columns) in &tables {
            rows.insert(table.clone(), copy_table(&mut from, &mut to, table, columns).await?);
        }
        // From here on the two differ, and neither may prune the files of the other.
        to.run(sql!("UPDATE retention SET store_id = ?", own_id)).await?;
        for statement in afterwards {
            to.run(statement).await?;
        }
        schema::continue_ids(&mut to, &schema::last_ids(&mut from).await?).await?;
        to.commit().await?;
        Ok(rows)
    }

    /// In a copy, a run without a server has no process that could finish it.
    pub async fn end_runs_without_a_server(&self) -> Result<(), StoreError> {
        let select = "SELECT owner FROM run WHERE owner IS NOT NULL AND finished_at_ms IS NULL
            UNION SELECT owner FROM worker WHERE owner IS NOT NULL";
        let rows = self.read().await?.all(sql!(select)).await?;
        for row in rows {
            let reason = "it was still running when the store was copied";
            self.retire_owner(&row.get::<String>("owner")?, RunStatus::Incomplete, reason).await?;
        }
        Ok(())
    }
}

async fn is_unused(tx: &mut Tx) -> Result<bool, StoreError> {
    Ok(schema::last_ids(tx).await?.values().all(|id| *id == 0))
}

async fn copy_table(
    from: &mut Tx,
    to: &mut Tx,
    table: &str,
    columns: &BTreeMap<String, ColumnType>,
) -> Result<u64, StoreError> {
    let names = columns.keys().map(|column| name(column));
    let names = names.reduce(|all, next| all.then(sql!(",")).then(next)).unwrap_or(sql!(""));
    let insert = sql!("INSERT INTO").then(name(table)).then(sql!("(")).then(names);
    let insert = insert.then(sql!(") VALUES"));
    let mut rows = from.stream(sql!("SELECT * FROM").then(name(table)).text);
    let (mut batch, mut bytes, mut count) = (Vec::new(), 0, 0);
    while let Some(row) = rows.try_next().await? {
        let values = columns.iter().map(|(column, column_type)| column_type.read(&row, column));
        let values = values.collect::<Result<Vec<Value>, _>>()?;
        bytes += values.iter().map(size).sum::<usize>();
        batch.push(values);
        count += 1;
        if bytes >= BYTES_AT_ONCE || batch.len() * columns.len() >= VALUES_AT_ONCE {
            to.run(insert.clone().rows(batch.drain(..))).await?;
            bytes = 0;
        }
    }
    if !batch.is_empty() {
        to.run(insert.rows(batch)).await?;
    }
    Ok(count)
}

fn size(value: &Value) -> usize {
    match value {
        Value::Text(Some(text)) => text.len(),
        Value::Bytes(Some(bytes)) => bytes.len(),
        _ => size_of::<i64>(),
    }
}

//! What a database says of its own tables, so that copying needs no list of them.

use std::collections::BTreeMap;

use crate::StoreError;
use crate::database::Tx;
use crate::sql::{Row, Sql, Stored, Value, sql};

/// Each table's columns, by name.
pub(crate) type Schema = BTreeMap<String, BTreeMap<String, ColumnType>>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ColumnType {
    Bool,
    Int,
    Text,
    Bytes,
}

impl ColumnType {
    pub fn read(self, row: &Row, column: &str) -> Result<Value, StoreError> {
        Ok(match self {
            Self::Bool => Value::Bool(Stored::read(row, column)?),
            Self::Int => Value::Int(Stored::read(row, column)?),
            Self::Text => Value::Text(Stored::read(row, column)?),
            Self::Bytes => Value::Bytes(Stored::read(row, column)?),
        })
    }
}

/// A name that the database itself gave, as SQL.
pub(crate) fn name(name: &str) -> Sql {
    Sql { text: format!("\"{}\"", name.replace('"', "\"\"")), ..sql!("") }
}

pub(crate) async fn read(tx: &mut Tx) -> Result<Schema, StoreError> {
    let select = if tx.is_sqlite() {
        "SELECT t.name AS owner, c.name AS name, lower(c.type) AS type
         FROM sqlite_schema t, pragma_table_info(t.name) c
         WHERE t.type = 'table' AND t.name NOT LIKE 'sqlite%' AND t.name <> '_sqlx_migrations'"
    } else {
        "SELECT CAST(c.table_name AS TEXT) AS owner, CAST(column_name AS TEXT) AS name,
            CAST(udt_name AS TEXT) AS type
         FROM information_schema.columns c JOIN pg_tables t
           ON t.schemaname = c.table_schema AND t.tablename = c.table_name
         WHERE c.table_schema = current_schema() AND c.table_name <> '_sqlx_migrations'"
    };
    let mut schema = Schema::new();
    for row in tx.all(sql!(select)).await? {
        let (table, column): (String, String) = (row.get("owner")?, row.get("name")?);
        let column_type = match row.get::<String>("type")?.as_str() {
            "int" | "bool" => ColumnType::Bool,
            "integer" | "int8" => ColumnType::Int,
            "text" => ColumnType::Text,
            "blob" | "bytea" => ColumnType::Bytes,
            _ => return Err(StoreError::ForeignTable(table)),
        };
        schema.entry(table).or_default().insert(column, column_type);
    }
    Ok(schema)
}

/// The highest `id` that each table has ever given out, where it has given any.
pub(crate) async fn last_ids(tx: &mut Tx) -> Result<BTreeMap<String, i64>, StoreError> {
    let select = if tx.is_sqlite() {
        "SELECT name, seq AS id FROM sqlite_sequence"
    } else {
        "SELECT CAST(table_name AS TEXT) AS name, COALESCE(pg_sequence_last_value(CAST(
            pg_get_serial_sequence(quote_ident(table_name), column_name) AS regclass)), 0) AS id
         FROM information_schema.columns
         WHERE table_schema = current_schema() AND is_identity = 'YES'"
    };
    let rows = tx.all(sql!(select)).await?;
    let last_id = |row: &Row| Ok((row.get("name")?, row.get("id")?));
    rows.iter().map(last_id).collect()
}

/// Makes each table's next `id` higher than any in it, and than any in `given`.
pub(crate) async fn continue_ids(
    tx: &mut Tx,
    given: &BTreeMap<String, i64>,
) -> Result<(), StoreError> {
    if tx.is_sqlite() {
        for (table, &id) in given {
            tx.run(sql!("DELETE FROM sqlite_sequence WHERE name = ?", table.clone())).await?;
            tx.run(sql!("INSERT INTO sqlite_sequence VALUES (?, ?)", table.clone(), id)).await?;
        }
        return Ok(());
    }
    for table in last_ids(tx).await?.into_keys() {
        let set = sql!(
            "SELECT setval(pg_get_serial_sequence(quote_ident(?), 'id'),
                NULLIF(GREATEST(max(id), ?), 0)) FROM",
            table.clone(),
            given.get(&table).copied().unwrap_or(0),
        );
        tx.run(set.then(name(&table))).await?;
    }
    Ok(())
}

/// Lets tables be filled in any order. Returns what to run before committing, to check the keys.
pub(crate) async fn suspend_foreign_keys(tx: &mut Tx) -> Result<Vec<Sql>, StoreError> {
    if tx.is_sqlite() {
        tx.run(sql!("PRAGMA defer_foreign_keys = ON")).await?;
        return Ok(Vec::new());
    }
    let select = "SELECT
            format('ALTER TABLE %s DROP CONSTRAINT %I', CAST(conrelid AS regclass), conname) AS lift,
            format('ALTER TABLE %s ADD CONSTRAINT %I %s', CAST(conrelid AS regclass), conname,
                pg_get_constraintdef(c.oid)) AS restore
        FROM pg_constraint c JOIN pg_namespace n ON n.oid = connamespace
        WHERE contype = 'f' AND nspname = current_schema()";
    let mut afterwards = Vec::new();
    for row in tx.all(sql!(select)).await? {
        tx.run(Sql { text: row.get("lift")?, ..sql!("") }).await?;
        afterwards.push(Sql { text: row.get("restore")?, ..sql!("") });
    }
    Ok(afterwards)
}

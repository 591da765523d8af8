//! Backups and migrations. Tables are found by asking SQLite, so a new one is covered unasked.

use std::collections::BTreeMap;

use gpulane_model::{Outcome, RunStatus};
use gpulane_store::{Store, StoreError};
use gpulane_test_database::TestDatabase;
use sqlx::{AssertSqlSafe, Connection, PgConnection, SqliteConnection};

use crate::rig::{Rig, numbered, plan, plan_of};

on_both!(
    every_table_and_column_survives_a_round_trip,
    every_numbered_table_goes_on_from_the_last_id_given_out,
    a_copy_carries_on_where_the_original_was,
    a_store_that_has_been_used_is_not_overwritten,
    each_migration_applies_to_a_populated_database,
);

/// Each table's columns and their types, in the order of creation.
type Tables = Vec<(String, Vec<(String, String)>)>;

fn another(rig: &Rig) -> TestDatabase {
    if rig.database.file().is_some() { TestDatabase::sqlite() } else { TestDatabase::postgres() }
}

async fn open(database: &TestDatabase) -> Store {
    Store::open(&database.url().parse().unwrap()).await.unwrap()
}

async fn tables(sqlite: &TestDatabase) -> Tables {
    let select = "SELECT t.name, c.name, c.type FROM sqlite_schema t, pragma_table_info(t.name) c
        WHERE t.type = 'table' AND t.name NOT LIKE '%sql%' ORDER BY t.rowid, c.cid";
    let mut connection = SqliteConnection::connect(sqlite.url()).await.unwrap();
    let rows: Vec<(String, String, String)> =
        sqlx::query_as(select).fetch_all(&mut connection).await.unwrap();
    let table = |rows: &[(String, String, String)]| {
        (rows[0].0.clone(), rows.iter().map(|row| (row.1.clone(), row.2.clone())).collect())
    };
    rows.chunk_by(|a, b| a.0 == b.0).map(table).collect()
}

/// Adds a row without nulls, whose texts end in `text`. Every id is 1, so its keys hold.
fn insert(database: &TestDatabase, table: &str, columns: &[(String, String)], text: &str) {
    let value = |(name, kind): &(String, String)| match kind.as_str() {
        "INT" => "TRUE".to_owned(),
        "INTEGER" if name.ends_with("id") => "1".to_owned(),
        "INTEGER" => ((1_usize << 40) + name.len()).to_string(),
        "BLOB" if database.file().is_some() => "x'00ff'".to_owned(),
        "BLOB" => r"'\x00ff'".to_owned(),
        _ => format!("'{name} {text}'"),
    };
    let names: Vec<&str> = columns.iter().map(|column| column.0.as_str()).collect();
    let values: Vec<String> = columns.iter().map(value).collect();
    let (names, values) = (names.join(","), values.join(","));
    database.execute(&format!("INSERT INTO {table} ({names}) VALUES ({values})"));
}

/// Gives each empty table a row.
fn populate(database: &TestDatabase, tables: &Tables) {
    for (table, columns) in tables {
        if database.number(&format!("SELECT count(*) FROM {table}")) == 0 {
            insert(database, table, columns, "é?");
        }
    }
}

/// Every value but the store's own id.
async fn contents(sqlite: &TestDatabase) -> BTreeMap<String, Vec<String>> {
    let mut connection = SqliteConnection::connect(sqlite.url()).await.unwrap();
    let mut contents = BTreeMap::new();
    for (table, columns) in tables(sqlite).await {
        for (column, _) in columns.iter().filter(|column| column.0 != "store_id") {
            let select = AssertSqlSafe(format!("SELECT quote({column}) FROM {table} ORDER BY 1"));
            let values = sqlx::query_scalar(select).fetch_all(&mut connection).await.unwrap();
            contents.insert(format!("{table}.{column}"), values);
        }
    }
    contents
}

async fn every_table_and_column_survives_a_round_trip(rig: Rig) {
    let databases = [TestDatabase::sqlite(), another(&rig), TestDatabase::sqlite()];
    let [first, between, last] = &databases;
    let stores = [open(first).await, open(between).await, open(last).await];
    populate(first, &tables(first).await);
    first.execute("UPDATE retention SET logs_ms = NULL");
    stores[0].copy_into(&stores[1]).await.unwrap();
    stores[1].copy_into(&stores[2]).await.unwrap();
    let expected = contents(first).await;
    assert!(expected.len() > 100 && expected.values().all(|values| values.len() == 1));
    for table in ["schedule", "firing", "build", "delivery", "slurm_job", "session"] {
        assert!(expected.keys().any(|column| column.starts_with(&format!("{table}."))), "{table}");
    }
    assert_eq!(contents(last).await, expected);
    let id = async |store: &Store| store.retention().await.unwrap().store_id;
    assert_ne!(id(&stores[0]).await, id(&stores[2]).await);
}

async fn every_numbered_table_goes_on_from_the_last_id_given_out(rig: Rig) {
    let databases = [TestDatabase::sqlite(), another(&rig), TestDatabase::sqlite()];
    let [first, between, last] = &databases;
    let stores = [open(first).await, open(between).await, open(last).await];
    let mut tables = tables(first).await;
    populate(first, &tables);
    // As if each table's later rows had been deleted.
    first.execute("UPDATE sqlite_sequence SET seq = 100 + rowid");
    stores[0].copy_into(&stores[1]).await.unwrap();
    stores[1].copy_into(&stores[2]).await.unwrap();

    tables.retain(|(_, columns)| columns[0].0 == "id");
    assert!(tables.len() >= 10, "{tables:?}");
    for (table, columns) in &tables {
        let next_ids = databases.each_ref().map(|database| {
            insert(database, table, &columns[1..], "again");
            database.number(&format!("SELECT max(id) FROM {table}"))
        });
        // Rows of these two are never deleted.
        assert!(next_ids[0] > 100 || ["test", "variant"].contains(&table.as_str()), "{table}");
        assert_eq!(next_ids, [next_ids[0]; 3], "{table}");
    }
}

async fn a_copy_carries_on_where_the_original_was(mut rig: Rig) {
    // More rows than one statement takes.
    let large = rig.submit(plan_of(numbered(2500), serde_json::json!({}))).await;
    rig.store.cancel(large, "enough").await.unwrap();
    let run = rig.submit(plan(&["a"])).await;
    let (mut worker, gone) = (rig.worker("w").await, rig.worker("gone").await);
    rig.store.goodbye(&gone.by, gone.id).await.unwrap();
    let job = worker.take_one().await;

    let (backup, restored) = (TestDatabase::sqlite(), another(&rig));
    let (backup_store, restored_store) = (open(&backup).await, open(&restored).await);
    rig.store.copy_into(&backup_store).await.unwrap();
    assert_eq!(backup_store.copy_into(&restored_store).await.unwrap()["verdict"], 2500);
    assert_eq!(restored.number("SELECT count(*) FROM verdict"), 2500);
    (rig.store, worker.store) = (restored_store.clone(), restored_store);

    assert!(!worker.report(&job, Outcome::Passed).await.lease_lost);
    assert_eq!(rig.run(run).await.status, RunStatus::Passed);
    assert!(rig.submit(plan(&["a new name"])).await > run);
    assert!(rig.worker("next").await.id > gone.id);
}

async fn a_store_that_has_been_used_is_not_overwritten(rig: Rig) {
    let (run, empty) = (rig.submit(plan(&["a"])).await, TestDatabase::sqlite());
    let refused = open(&empty).await.copy_into(&rig.store).await;
    assert!(matches!(refused, Err(StoreError::InUse)), "{refused:?}");
    assert_eq!(rig.run(run).await.status, RunStatus::Queued);

    rig.database.execute("CREATE TABLE stray (note TEXT)");
    let refused = rig.store.copy_into(&open(&empty).await).await;
    assert!(
        matches!(&refused, Err(StoreError::ForeignTable(name)) if name == "stray"),
        "{refused:?}"
    );
}

async fn migrate(database: &TestDatabase, version: i64) {
    if database.file().is_some() {
        let url = format!("{}?mode=rwc", database.url());
        let mut connection = SqliteConnection::connect(&url).await.unwrap();
        gpulane_migrations::sqlite().run_direct(Some(version), &mut connection, false).await
    } else {
        let mut connection = PgConnection::connect(database.url()).await.unwrap();
        gpulane_migrations::postgres().run_direct(Some(version), &mut connection, false).await
    }
    .unwrap_or_else(|error| panic!("migration {version}: {error}"));
}

async fn each_migration_applies_to_a_populated_database(rig: Rig) {
    let (database, pattern) = (another(&rig), TestDatabase::sqlite());
    let mut earlier = Tables::new();
    for version in gpulane_migrations::sqlite().iter().map(|step| step.version) {
        migrate(&database, version).await;
        assert_eq!(database.number("SELECT max(version) FROM _sqlx_migrations"), version);
        for (table, _) in &earlier {
            let rows = database.number(&format!("SELECT count(*) FROM {table}"));
            assert_eq!(rows, 1, "{table} after migration {version}");
        }
        migrate(&pattern, version).await;
        earlier = tables(&pattern).await;
        populate(&database, &earlier);
    }
}

//! Names and what is known of them from earlier runs.

use std::collections::HashMap;
use std::sync::Arc;

use gpulane_model::Arch;

use crate::StoreError;
use crate::database::Tx;
use crate::sql::{CHUNK, Row, sql, values};

/// A test's latest answer on one variant.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Past {
    pub failed: bool,
    pub wants_own_gpu: bool,
    pub duration_ms: u64,
}

pub(crate) async fn variant_id(tx: &mut Tx, arch: Arch, label: &str) -> Result<i64, StoreError> {
    let insert = "INSERT INTO variant (arch, label) VALUES (?, ?) ON CONFLICT DO NOTHING";
    tx.run(sql!(insert, arch, label.to_owned())).await?;
    let select = "SELECT id FROM variant WHERE arch = ? AND label = ?";
    tx.one(sql!(select, arch, label.to_owned())).await?.get("id")
}

/// The id of each name, which is stored if it is new.
pub(crate) async fn test_ids(
    tx: &mut Tx,
    suite: &str,
    mut names: Vec<Arc<str>>,
) -> Result<HashMap<Arc<str>, i64>, StoreError> {
    // In order, so that two submissions of the same new names cannot deadlock.
    names.sort_unstable();
    names.dedup();
    let mut ids = HashMap::with_capacity(names.len());
    let pair = |row: &Row| Ok((row.get("name")?, row.get("id")?));
    let pairs = |rows: Vec<Row>| rows.iter().map(pair).collect::<Result<Vec<_>, StoreError>>();
    for chunk in names.chunks(CHUNK) {
        let mut missing = chunk.to_vec();
        // A second round finds the names that another transaction stored in between.
        while !missing.is_empty() {
            let select =
                sql!("SELECT id, name FROM test WHERE suite = ? AND name IN", suite.to_owned());
            ids.extend(pairs(tx.all(select.list(missing.clone())).await?)?);
            missing.retain(|name| !ids.contains_key(name));
            if !missing.is_empty() {
                let rows = missing.iter().map(|name| values![suite.to_owned(), name.clone()]);
                let insert = sql!("INSERT INTO test (suite, name) VALUES").rows(rows);
                let insert = insert.then(sql!("ON CONFLICT DO NOTHING RETURNING id, name"));
                ids.extend(pairs(tx.all(insert).await?)?);
                missing.retain(|name| !ids.contains_key(name));
            }
        }
    }
    Ok(ids)
}

/// By test and variant. Simulated and real runs never learn from each other.
pub(crate) async fn past(
    tx: &mut Tx,
    test_ids: &[i64],
    variant_ids: &[i64],
    simulated: bool,
) -> Result<HashMap<(i64, i64), Past>, StoreError> {
    let mut past = HashMap::new();
    for chunk in test_ids.chunks(CHUNK) {
        let select =
            sql!("SELECT test_id, variant_id, failed, alone_runs, duration_ms FROM test_stats")
                .then(
                    sql!("WHERE simulated = ? AND test_id IN", simulated)
                        .list(chunk.iter().copied()),
                )
                .then(sql!("AND variant_id IN").list(variant_ids.iter().copied()));
        for row in tx.all(select).await? {
            let latest = Past {
                failed: row.get("failed")?,
                wants_own_gpu: row.get::<u32>("alone_runs")? > 0,
                duration_ms: row.get("duration_ms")?,
            };
            past.insert((row.get("test_id")?, row.get("variant_id")?), latest);
        }
    }
    Ok(past)
}

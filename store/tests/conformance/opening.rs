use std::time::{Duration, SystemTime};

use gpulane_model::{Outcome, Role, RunStatus};
use gpulane_store::{Clock, Store, StoreError};
use gpulane_test_database::TestDatabase;
use tokio::task::JoinSet;

use crate::rig::{Rig, plan};

on_both!(
    a_reopened_store_carries_on,
    a_store_from_a_newer_version_is_refused_untouched,
    servers_that_start_together_set_a_database_up_once,
    the_databases_clock_is_in_milliseconds_since_1970,
    servers_that_share_a_database_hear_of_each_others_work,
);

async fn a_reopened_store_carries_on(mut rig: Rig) {
    let run = rig.submit(plan(&["a"])).await;
    let mut worker = rig.worker("w").await;
    let job = worker.take_one().await;
    rig.store.close().await;

    rig.store = rig.second_store().await;
    worker.store = rig.store.clone();
    assert!(!worker.report(&job, Outcome::Passed).await.lease_lost);
    assert_eq!(rig.run(run).await.status, RunStatus::Passed);
}

async fn a_store_from_a_newer_version_is_refused_untouched(rig: Rig) {
    rig.submit(plan(&["a"])).await;
    rig.store.close().await;
    rig.database.execute(
        "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time)
         SELECT 9000, 'the future', success, checksum, 0 FROM _sqlx_migrations WHERE version = 1",
    );
    let contents = || {
        let rows = "SELECT count(*) + (SELECT count(*) FROM job) FROM _sqlx_migrations";
        (rig.database.file().map(|file| std::fs::read(file).unwrap()), rig.database.number(rows))
    };
    let before = contents();
    let refused = Store::open(&rig.database.url().parse().unwrap()).await;
    assert!(matches!(refused, Err(StoreError::TooNew(9000))), "{refused:?}");
    assert!(contents() == before);
}

async fn servers_that_start_together_set_a_database_up_once(rig: Rig) {
    let is_sqlite = rig.database.file().is_some();
    let empty = if is_sqlite { TestDatabase::sqlite() } else { TestDatabase::postgres() };
    let mut servers = JoinSet::new();
    for _ in 0..4 {
        let location = empty.url().parse().unwrap();
        servers.spawn(async move { Store::open(&location).await.unwrap().close().await });
    }
    servers.join_all().await;
    assert_eq!(empty.number("SELECT count(*) FROM fleet"), 1);
}

async fn the_databases_clock_is_in_milliseconds_since_1970(rig: Rig) {
    let store = rig.store.clone().with_clock(Clock::Database);
    let stored_ms = store.add_token("now", Role::Read, "now").await.unwrap().created_at_ms;
    let now_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
    assert!(stored_ms.abs_diff(now_ms) < 600_000, "{stored_ms} at {now_ms}");
}

async fn servers_that_share_a_database_hear_of_each_others_work(rig: Rig) {
    let other = rig.second_store().await;
    let listener = other.listen_for_work().await.unwrap();
    assert_eq!(listener.is_none(), rig.database.file().is_some());
    let Some(mut listener) = listener else { return };
    let mut hear = async || {
        tokio::time::timeout(Duration::from_secs(60), listener.next()).await.unwrap().unwrap();
    };

    let run = rig.submit(plan(&["a"])).await;
    hear().await;
    let mut worker = rig.worker("w").await;
    worker.take_one().await;
    rig.store.goodbye(&worker.by, worker.id).await.unwrap();
    hear().await;
    rig.store.cancel(run, "enough").await.unwrap();
    hear().await;
}

//! PostgreSQL plans by statistics, which are always stale for a queue. SQLite's plans are fixed.

use std::time::Duration;

use gpulane_model::Outcome;
use gpulane_model::protocol::SyncRequest;
use gpulane_test_database::TestDatabase;
use serde_json::json;

use crate::rig::{Rig, Worker, numbered, plan_of, report};

const QUEUED: usize = 20_000;

/// Uses every statement of a sync: it reports, returns, repeats, and misses a reply.
async fn exercise(worker: &mut Worker) {
    for _ in 0..12 {
        let lost = worker.next(worker.hungry());
        worker.deliver(&lost).await;
        worker.deliver(&lost).await;
        let jobs = worker.take().await;
        let mut reports: Vec<_> =
            jobs.iter().skip(1).map(|job| report(job, Outcome::Lost)).collect();
        // Long tests keep the batches small.
        reports.iter_mut().for_each(|report| report.cases[0].duration_ms = 500);
        let returned = jobs.iter().take(1).map(|job| job.attempt).collect();
        worker.tell(SyncRequest { reports: reports.clone(), returned, ..Default::default() }).await;
        worker.send(reports).await;
    }
}

/// A connection hands in its counts when it ends.
async fn rows_read(rig: &Rig) -> i64 {
    rig.store.close().await;
    let others = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()
                  AND backend_type = 'client backend' AND pid <> pg_backend_pid()";
    while rig.database.number(others) > 0 {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    rig.database.number(
        "SELECT CAST((SELECT seq_tup_read FROM pg_stat_user_tables WHERE relname = 'job')
            + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE relname = 'job') AS BIGINT)",
    )
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_sync_never_reads_the_whole_queue_whatever_the_statistics_say() {
    for analyzed in ["never", "when empty", "when short", "when long"] {
        let rig = Rig::open(TestDatabase::postgres()).await;
        let analyze = |now| {
            if analyzed == now {
                rig.database.execute("ANALYZE")
            }
        };
        rig.database.execute("ALTER TABLE job SET (autovacuum_enabled = false)");
        let mut worker = rig.worker("w").await;
        let short = rig.submit(plan_of(numbered(40), json!({}))).await;
        analyze("when short");
        // Statements are prepared now, and their plans kept.
        exercise(&mut worker).await;
        rig.store.cancel(short, "enough").await.unwrap();
        if analyzed == "when empty" {
            rig.database.execute("VACUUM ANALYZE");
            exercise(&mut worker).await;
        }

        rig.submit(plan_of(numbered(QUEUED), json!({}))).await;
        analyze("when long");
        exercise(&mut worker).await;
        let rows = rows_read(&rig).await;
        assert!((100..QUEUED as i64).contains(&rows), "{rows} rows, analyzed {analyzed}");
    }
}

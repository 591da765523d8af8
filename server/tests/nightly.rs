//! Schedules and builds under a clock that is set by hand, on both databases.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use gpulane_model::Log;
use gpulane_model::nightly::{
    BuildClaim, BuildEnd, BuildLease, BuildOutcome, BuildProgress, BuildState, Firing,
};
use gpulane_server::{Bot, Config, Coordinator};
use gpulane_store::{Actor, Clock, Store};
use gpulane_test_database::TestDatabase;
use jiff::Timestamp;

const HOUR_MS: u64 = 3_600_000;
const LEASE_MS: u64 = 30_000;

macro_rules! on_both {
    ($($story:ident),+) => {$(
        mod $story {
            #[tokio::test]
            async fn sqlite() {
                super::$story(super::TestDatabase::sqlite).await;
            }

            #[tokio::test]
            #[ignore = "needs PostgreSQL"]
            async fn postgres() {
                super::$story(super::TestDatabase::postgres).await;
            }
        }
    )+};
}

on_both!(
    each_local_date_has_one_firing_across_both_clock_changes,
    three_nights_down_give_one_catch_up_and_show_as_missed,
    a_build_moves_to_another_host_and_the_first_is_fenced_off,
    a_build_that_no_host_takes_ends_its_run
);

/// Two servers on one database. Nothing empties their outbox.
struct Site {
    bots: Vec<Bot>,
    coordinator: Coordinator,
    now_ms: Arc<AtomicU64>,
    _database: TestDatabase,
}

impl Site {
    async fn open(database: TestDatabase, cron: &str, start: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let config = format!(
            "[[schedule]]\nname = 'n'\ncron = '{cron}'\ntime_zone = 'America/New_York'\n\
             repository = '/nowhere'\nbuild_labels = ['big']\n\
             [[webhook]]\nname = 'w'\nschedules = ['n']\nurl = 'http://127.0.0.1:1'\n\
             secret = {{ file = 'key' }}\n"
        );
        std::fs::write(folder.path().join("config.toml"), config).unwrap();
        std::fs::write(folder.path().join("key"), "key\r\n").unwrap();
        let start_ms = start.parse::<Timestamp>().unwrap().as_millisecond() as u64;
        let (now_ms, mut bots, mut last) = (Arc::new(AtomicU64::new(start_ms)), Vec::new(), None);
        for _ in 0..2 {
            let store = Store::open(&database.url().parse().unwrap()).await.unwrap();
            let store = store.with_clock(Clock::Manual(now_ms.clone()));
            let coordinator = last.insert(Coordinator::new(store, Duration::from_millis(LEASE_MS)));
            let (config, _) = Config::load(&folder.path().join("config.toml")).unwrap();
            bots.push(Bot::new(coordinator.clone(), config));
        }
        let site = Self { bots, coordinator: last.unwrap(), now_ms, _database: database };
        site.bots[0].adopt_schedules().await.unwrap();
        site
    }

    fn store(&self) -> &Store {
        self.coordinator.store()
    }

    async fn pass(&self, ms: u64) {
        self.now_ms.fetch_add(ms, Ordering::Relaxed);
        let [a, b] = [&self.bots[0], &self.bots[1]];
        let fired = tokio::join!(a.fire_due_schedules(), b.fire_due_schedules());
        fired.0.and(fired.1).unwrap();
        for _ in 0..2 {
            let advanced = tokio::join!(a.advance_firings(), b.advance_firings());
            advanced.0.and(advanced.1).unwrap();
        }
    }

    /// Time passes under a server's watch.
    async fn watch(&self, ms: u64) {
        for _ in 0..ms / 10_000 {
            self.now_ms.fetch_add(10_000, Ordering::Relaxed);
            self.store().expire_leases(LEASE_MS).await.unwrap();
            self.store().expire_builds(LEASE_MS).await.unwrap();
        }
    }

    async fn claim(&self, label: &str) -> Option<BuildLease> {
        let claim = BuildClaim { host: "h".into(), labels: vec![label.into()] };
        self.coordinator.claim_build(&Actor::Server, &claim).await.unwrap()
    }

    async fn fail(&self, lease: &BuildLease, reason: &str) {
        let outcome = BuildOutcome::Failed { revision: "a".repeat(40), reason: reason.into() };
        let end = BuildEnd { fence: lease.fence, outcome, log: Log::default() };
        self.store().end_build(&Actor::Server, lease.id, &end).await.unwrap();
    }

    /// Oldest first, each by its local time.
    async fn firings(&self) -> Vec<String> {
        let line = |firing: &Firing| {
            let due = Timestamp::from_millisecond(firing.due_at_ms as i64).unwrap();
            let due = due.in_tz("America/New_York").unwrap().datetime().to_string();
            format!("{} {} {}", &due[5..16], firing.cause, firing.state)
        };
        self.store().firings("n", None, 100).await.unwrap().iter().rev().map(line).collect()
    }
}

async fn each_local_date_has_one_firing_across_both_clock_changes(database: fn() -> TestDatabase) {
    for (cron, start, expected) in [
        ("30 1 * * *", "2026-03-07T00:00Z", ["03-07T01:30", "03-08T01:30", "03-09T01:30"]),
        ("30 2 * * *", "2026-03-07T00:00Z", ["03-07T02:30", "03-08T03:00", "03-09T02:30"]),
        ("30 1 * * *", "2026-10-31T00:00Z", ["10-31T01:30", "11-01T01:30", "11-02T01:30"]),
        ("30 2 * * *", "2026-10-31T00:00Z", ["10-31T02:30", "11-01T02:30", "11-02T02:30"]),
    ] {
        // Whole hours put a late firing into the repeated hour, before its second 01:30.
        let site = Site::open(database(), cron, start).await;
        for _ in 0..60 {
            site.pass(HOUR_MS).await;
            if let Some(lease) = site.claim("big").await {
                site.fail(&lease, "no").await;
            }
        }
        let firings = site.firings().await;
        assert_eq!(firings.iter().map(|line| &line[..11]).collect::<Vec<_>>(), expected);
        assert!(firings.iter().all(|line| line.ends_with("done")), "{firings:?}");
        assert_eq!(site.store().runs(&Default::default()).await.unwrap().items.len(), 3);
    }
}

async fn three_nights_down_give_one_catch_up_and_show_as_missed(database: fn() -> TestDatabase) {
    let site = Site::open(database(), "30 2 * * *", "2026-06-01T00:00Z").await;
    site.now_ms.fetch_add(66 * HOUR_MS, Ordering::Relaxed);
    site.bots[1].adopt_schedules().await.unwrap();
    site.pass(0).await;
    site.pass(HOUR_MS).await;
    assert_eq!(
        site.firings().await,
        ["06-01T02:30 clock missed", "06-02T02:30 clock missed", "06-03T02:30 catch_up building"]
    );
    assert_eq!(site.store().builds(9).await.unwrap().len(), 1);
    let told = site.store().deliveries(9).await.unwrap();
    assert_eq!(told.iter().map(|it| &it.summary).collect::<Vec<_>>(), ["n: missed 2 runs"]);

    site.pass(12 * HOUR_MS).await;
    assert_eq!(site.firings().await[3], "06-04T02:30 clock missed", "the last is still building");
}

async fn a_build_moves_to_another_host_and_the_first_is_fenced_off(database: fn() -> TestDatabase) {
    let site = Site::open(database(), "0 20 * * *", "2026-06-01T23:59Z").await;
    site.pass(60_000).await;
    assert_eq!(site.claim("small").await, None);
    let first = site.claim("big").await.unwrap();
    // An outage of the servers costs nobody a lease.
    site.now_ms.fetch_add(HOUR_MS, Ordering::Relaxed);
    site.watch(20_000).await;
    assert_eq!(site.claim("big").await, None);

    site.watch(40_000).await;
    let second = site.claim("big").await.unwrap();
    let progress = BuildProgress { fence: first.fence, log_tail: Log::default() };
    assert!(!site.store().renew_build(&Actor::Server, first.id, &progress).await.unwrap());
    site.fail(&first, "stale").await;
    site.fail(&second, "fresh").await;
    site.fail(&second, "repeated").await;
    let build = site.store().build(first.id).await.unwrap().unwrap();
    assert_eq!((build.state, build.reason.as_deref()), (BuildState::Failed, Some("fresh")));
}

async fn a_build_that_no_host_takes_ends_its_run(database: fn() -> TestDatabase) {
    let site = Site::open(database(), "0 20 * * *", "2026-06-01T23:59Z").await;
    site.pass(60_000).await;
    site.now_ms.fetch_add(HOUR_MS, Ordering::Relaxed);
    site.watch(60_000).await;
    site.pass(0).await;
    let run = site.store().runs(&Default::default()).await.unwrap().items.remove(0);
    assert_eq!(run.status.as_str(), "incomplete");
    assert!(run.reason.unwrap().starts_with("no host"));
    assert_eq!(site.store().deliveries(9).await.unwrap()[0].summary, "n: incomplete");
}

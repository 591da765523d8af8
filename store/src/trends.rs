//! Tests over many runs. Every query starts from the suite's runs, so verdicts need no index by test.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use gpulane_model::{
    Breakage, Flakiness, FlakyTest, History, HistoryPoint, Run, RunId, SlowTest, TestQuery, Trends,
};

use crate::database::Tx;
use crate::runs::{line_of, listed_on, on_branch};
use crate::sql::{Sql, sql};
use crate::{Store, StoreError, compare, digest, known};

const HISTORY_RUNS: usize = 60;
const FLAKE_RUNS: usize = 30;
const LISTED: usize = 40;

/// SQLite uses the index `verdict_notable` only for a query that repeats its condition.
pub(crate) const NOTABLE: &str = "AND verdict IN ('flaky', 'failed', 'unexpected_pass', 'errored')";

/// One test on one variant, in a run and those before it on its branch and on its baseline's.
struct Trail<'a> {
    run: &'a Run,
    branches: [Option<&'a str>; 2],
    test_id: i64,
    variant_id: i64,
}

impl Store {
    pub async fn history(&self, run: &Run, query: &TestQuery) -> Result<History, StoreError> {
        let (mut tx, TestQuery { test, arch }) = (self.read().await?, query.clone());
        let missing = || StoreError::NoSuchTest(format!("run {} on {arch}", run.id), test.clone());
        let variant = digest::archs(&mut tx, run.id).await?.into_iter().find(|on| on.1 == arch);
        let select = "SELECT id FROM test WHERE suite = ? AND name = ?";
        let row = tx.optional(sql!(select, run.suite.clone(), test.clone())).await?;
        let (row, (variant_id, _)) = row.zip(variant).ok_or_else(missing)?;
        let baselines = compare::baselines(&mut tx, run).await?;
        let baseline = baselines.values().find(|(_, archs)| archs.contains(&arch));
        let branches = [run, baseline.map_or(run, |found| &found.0)].map(|r| r.branch.as_deref());
        let trail = Trail { run, branches, test_id: row.get("id")?, variant_id };

        let points =
            trail.points(&mut tx, sql!("ORDER BY run.id DESC LIMIT ?", HISTORY_RUNS)).await?;
        let mut breakage = Breakage::of(&points);
        if points.len() == HISTORY_RUNS && breakage.as_ref().is_some_and(|b| b.last_good.is_none())
        {
            breakage = trail.old_breakage(&mut tx).await?;
        }
        let known = known::in_force(&mut tx, run, Some(&test)).await?.on(&test, arch);
        Ok(History { test, arch, flakiness: Flakiness::of(&points), points, breakage, known })
    }

    pub async fn trends(&self, run: &Run) -> Result<Trends, StoreError> {
        let sheet = self.sheet(run).await?;
        let mut cells = Vec::new();
        for on in &run.archs {
            let timed = sheet.cells_on(on.arch).filter(|(_, cell)| cell.duration_ms > 0);
            cells.extend(timed.map(|(test, c)| (Reverse(c.duration_ms), test, on.arch, c.verdict)));
        }
        if cells.len() > LISTED {
            cells.select_nth_unstable(LISTED);
            cells.truncate(LISTED);
        }
        cells.sort_unstable();
        let slowest = cells.into_iter().map(|(Reverse(duration_ms), test, arch, verdict)| {
            SlowTest { test: test.to_owned(), arch, verdict, duration_ms }
        });
        let slowest = slowest.collect();

        let mut tx = self.read().await?;
        let select = sql!("SELECT id, revision FROM run WHERE").then(line_of(run));
        let select = select.then(sql!("AND")).then(listed_on(None));
        let select = select.then(sql!("AND id <= ? ORDER BY id DESC LIMIT ?", run.id, FLAKE_RUNS));
        let mut runs = Vec::new();
        for row in tx.all(select).await? {
            runs.push((row.get("id")?, row.get("revision")?));
        }
        Ok(Trends { runs: runs.len() as u32, flaky: flakiest(&mut tx, &runs).await?, slowest })
    }
}

impl Trail<'_> {
    async fn points(&self, tx: &mut Tx, rest: Sql) -> Result<Vec<HistoryPoint>, StoreError> {
        let last_attempt = |column| {
            sql!("(SELECT").then(sql!(column)).then(sql!(
                "FROM attempt a WHERE a.run_id = run.id AND a.test_id = v.test_id
                 AND a.variant_id = v.variant_id AND late = FALSE ORDER BY fence DESC LIMIT 1) AS"
            ))
        };
        let select = sql!("SELECT run.id, revision, created_at_ms, verdict,")
            .then(last_attempt("duration_ms").then(sql!("duration_ms,")))
            .then(last_attempt("driver").then(sql!("driver")))
            .then(sql!("FROM run CROSS JOIN verdict v WHERE v.run_id = run.id"))
            .then(sql!("AND v.test_id = ? AND v.variant_id = ?", self.test_id, self.variant_id))
            .then(sql!("AND run.id <= ? AND", self.run.id).then(line_of(self.run)))
            .then(sql!("AND (").then(on_branch(self.branches[0])))
            .then(sql!("OR").then(on_branch(self.branches[1])).then(sql!(")")));
        let mut points = Vec::new();
        for row in tx.all(select.then(rest)).await? {
            points.push(HistoryPoint {
                run: row.get("id")?,
                revision: row.get("revision")?,
                created_at_ms: row.get("created_at_ms")?,
                verdict: row.get("verdict")?,
                duration_ms: row.get::<Option<u64>>("duration_ms")?.unwrap_or(0),
                driver: row.get("driver")?,
            });
        }
        Ok(points)
    }

    /// For a test that has failed for longer than its history shows.
    async fn old_breakage(&self, tx: &mut Tx) -> Result<Option<Breakage>, StoreError> {
        let good =
            "AND verdict IN ('passed', 'flaky', 'expected_failure') ORDER BY run.id DESC LIMIT 1";
        let good = self.points(tx, sql!(good)).await?;
        let bad =
            "AND verdict IN ('failed', 'unexpected_pass') AND run.id > ? ORDER BY run.id LIMIT 1";
        let bad = self.points(tx, sql!(bad, good.first().map_or(RunId(0), |p| p.run))).await?;
        Ok(Breakage::of(&[bad, good].concat()))
    }
}

/// By the rule of [`Flakiness::of`], for all tests at once.
async fn flakiest(
    tx: &mut Tx,
    runs: &[(RunId, Option<String>)],
) -> Result<Vec<FlakyTest>, StoreError> {
    let ids = || runs.iter().map(|run| run.0);
    let count = |runs: Vec<RunId>| {
        sql!("SELECT test_id, variant_id, count(*) AS flakes, max(run_id) AS last FROM verdict v")
            .then(sql!("WHERE run_id IN").list(runs))
            .then(sql!(NOTABLE))
    };
    let mut selects = vec![count(ids().collect()).then(sql!("AND verdict = 'flaky'"))];
    let mut by_revision: BTreeMap<&String, Vec<RunId>> = BTreeMap::new();
    for (id, revision) in runs.iter().filter_map(|(id, at)| Some((*id, at.as_ref()?))) {
        by_revision.entry(revision).or_default().push(id);
    }
    for twins in by_revision.into_values().filter(|twins| twins.len() > 1) {
        let passes = sql!(
            "AND verdict = 'failed' AND 0 < (SELECT count(*) FROM verdict w
             WHERE w.test_id = v.test_id AND w.variant_id = v.variant_id
               AND w.verdict IN ('passed', 'flaky') AND w.run_id IN"
        );
        selects.push(count(twins.clone()).then(passes.list(twins)).then(sql!(")")));
    }
    let mut flakes: HashMap<(i64, i64), (u32, RunId)> = HashMap::new();
    for select in selects {
        for row in tx.all(select.then(sql!("GROUP BY test_id, variant_id"))).await? {
            let key = (row.get("test_id")?, row.get("variant_id")?);
            let sum = flakes.entry(key).or_insert((0, RunId(0)));
            *sum = (sum.0 + row.get::<u32>("flakes")?, sum.1.max(row.get("last")?));
        }
    }
    let mut flakes: Vec<_> = flakes.into_iter().collect();
    flakes.sort_unstable_by_key(|&(key, worst)| (Reverse(worst), key));

    let mut flaky = Vec::new();
    for ((test_id, variant_id), (flakes, last_flake)) in flakes.into_iter().take(LISTED) {
        let select = sql!(
            "SELECT (SELECT name FROM test WHERE id = ?) AS name,
                (SELECT arch FROM variant WHERE id = ?) AS arch, count(*) AS answers
             FROM verdict WHERE test_id = ? AND variant_id = ?
               AND verdict NOT IN ('skipped', 'errored', 'cancelled') AND run_id IN",
            test_id,
            variant_id,
            test_id,
            variant_id,
        );
        let row = tx.one(select.list(ids())).await?;
        let flakiness = Flakiness { flakes, answers: row.get("answers")? };
        flaky.push(FlakyTest {
            test: row.get("name")?,
            arch: row.get("arch")?,
            flakiness,
            last_flake,
        });
    }
    Ok(flaky)
}

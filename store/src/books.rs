//! The one way that attempts and verdicts are written. It gathers a transaction's changes, writes
//! them in bulk, keeps the summaries in step and ends the runs that are complete.

use std::collections::{BTreeMap, HashMap};

use gpulane_model::protocol::{CaseReport, JobReport};
use gpulane_model::{Arch, AttemptId, Counts, Outcome, RunId, RunStatus, Settlement, Verdict};

use crate::database::Tx;
use crate::gates::{self, Gates};
use crate::job::{Job, OpenTest, rows_of};
use crate::need::NeedKey;
use crate::sql::{CHUNK, Value, compress, json, sql, values};
use crate::{StoreError, groups, runs};

/// A worker's figure is not trusted to keep a sum within 64 bits.
const LONGEST_ATTEMPT_MS: u64 = 400 * 24 * 3600 * 1000;

/// A test that failed only beside others runs alone this many times before it is tried again.
const ALONE_AFTER_INTERFERENCE: u32 = 10;

#[derive(Debug, Clone, Copy)]
pub(crate) struct AttemptKey {
    pub id: AttemptId,
    pub test_id: i64,
    pub variant_id: i64,
    pub late: bool,
    /// 0 for an attempt in company that was then confirmed alone, else 1.
    pub step: u32,
}

#[derive(Default)]
pub(crate) struct Books {
    pub now_ms: u64,
    runs: HashMap<RunId, OpenRun>,
    changes: BTreeMap<(RunId, i64), SummaryChange>,
    attempts: Vec<Vec<Value>>,
    logs: Vec<Vec<Value>>,
    verdicts: Vec<Vec<Value>>,
    withdrawn: Vec<Vec<Value>>,
    /// In key order, so that two transactions lock its rows in the same order.
    stats: BTreeMap<(i64, i64, bool), (bool, u32, u64)>,
    finished_jobs: Vec<AttemptId>,
    finished_needs: BTreeMap<NeedKey, i64>,
    released_jobs: Vec<AttemptId>,
    changed_jobs: Vec<Job>,
    gates: Gates,
    finished_providers: Vec<Job>,
    effects: Effects,
}

struct OpenRun {
    retries: u32,
    simulated: bool,
    verdicts: u32,
    is_finished: bool,
    ending: Option<(RunStatus, String)>,
}

#[derive(Default)]
struct SummaryChange {
    counts: Counts,
    attempts: u32,
    duration_ms: u64,
    predicted_ms: u64,
}

/// Who should be woken once the transaction is committed.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Effects {
    pub has_verdicts: bool,
    pub has_work: bool,
}

impl Books {
    /// Locks the runs. Only their jobs may be changed through these books.
    pub async fn open(tx: &mut Tx, mut runs: Vec<RunId>) -> Result<Self, StoreError> {
        runs.sort_unstable();
        runs.dedup();
        let mut books = Self::default();
        for chunk in runs.chunks(CHUNK) {
            let select = sql!(
                "SELECT id, retries, simulated, verdicts, finished_at_ms FROM run WHERE id IN"
            );
            for row in tx.lock(select.list(chunk.iter().copied()).then(sql!("ORDER BY id"))).await?
            {
                let run = OpenRun {
                    retries: row.get("retries")?,
                    simulated: row.get::<Option<bool>>("simulated")? == Some(true),
                    verdicts: row.get("verdicts")?,
                    is_finished: row.get::<Option<u64>>("finished_at_ms")?.is_some(),
                    ending: None,
                };
                books.runs.insert(row.get("id")?, run);
            }
        }
        books.now_ms = tx.now_ms().await?;
        Ok(books)
    }

    pub fn is_unfinished(&self, run: RunId) -> bool {
        self.runs.get(&run).is_some_and(|run| !run.is_finished)
    }

    /// Settles a job by the report of its current hand-out.
    pub fn settle(&mut self, mut job: Job, report: &JobReport) {
        let executions: Vec<(&JobReport, HashMap<&str, &CaseReport>)> = (report.executions())
            .map(|one| (one, one.cases.iter().map(|case| (case.test.as_str(), case)).collect()))
            .collect();
        let host = job.holder.take().map(|holder| holder.host).unwrap_or_default();
        let &OpenRun { retries, simulated, .. } = &self.runs[&job.run()];
        for mut test in std::mem::take(&mut job.tests) {
            let tried =
                executions.iter().filter_map(|(one, cases)| Some((*one, *cases.get(&*test.name)?)));
            let tried: Vec<(&JobReport, &CaseReport)> = tried.collect();
            let Some(&(_, case)) = tried.last() else {
                let verdict = test.tries.without_answer(Verdict::Errored);
                let reason = Some("its job ended without reporting it");
                self.conclude(&job, &test, verdict, reason);
                continue;
            };
            for (step, (execution, case)) in
                tried.iter().rev().zip([1, 0]).map(|(one, step)| (step, one))
            {
                let key = AttemptKey {
                    id: report.attempt,
                    test_id: test.id,
                    variant_id: job.need.variant_id,
                    late: job.is_replay(),
                    step,
                };
                self.add_attempt(key, execution, case, &host);
                self.count_attempt(job.run(), job.need.variant_id, case.duration_ms);
            }
            match test.tries.settle_remarked(
                case.outcome,
                case.remark,
                test.expect_failure,
                retries,
            ) {
                Settlement::Again(tries) => {
                    test.tries = tries;
                    job.tests.push(test);
                }
                Settlement::Final(verdict) => {
                    self.conclude(&job, &test, verdict, None);
                    if verdict.is_answer() && !job.is_replay() {
                        let key = (test.id, job.need.variant_id, simulated);
                        let alone_runs = match verdict {
                            Verdict::Flaky if tried.len() > 1 => ALONE_AFTER_INTERFERENCE,
                            Verdict::ExpectedFailure => 1,
                            _ => 0,
                        };
                        let solo_ms = case
                            .company
                            .as_ref()
                            .map_or(case.duration_ms, |company| company.solo_ms);
                        self.stats.insert(
                            key,
                            (verdict.is_failure(), alone_runs, solo_ms.min(LONGEST_ATTEMPT_MS)),
                        );
                    }
                }
            }
        }
        if !job.tests.is_empty() {
            return self.changed_jobs.push(job);
        }
        self.finish_job(&job);
        // A job that keeps losing its worker must not be brought back for ever.
        if job.group.is_some()
            && job.ties.as_ref().is_some_and(|ties| !ties.order.provides.is_empty())
            && report.cases.iter().all(|case| case.outcome != Outcome::Lost)
        {
            self.finished_providers.push(job);
        }
    }

    fn conclude(&mut self, job: &Job, test: &OpenTest, verdict: Verdict, reason: Option<&str>) {
        self.gates.note_verdict(job, &test.name, verdict);
        if !job.is_replay() {
            self.add_verdict(job.run(), job.need.variant_id, test.id, verdict, reason);
        }
    }

    /// Settles a job that was running on a worker that has gone.
    pub fn settle_as_lost(&mut self, job: Job, devices: Vec<gpulane_model::DeviceId>, note: &str) {
        let lost = |test: &OpenTest| {
            CaseReport::unfinished(test.name.to_string(), Outcome::Lost, note.into(), self.now_ms)
        };
        let cases = job.tests.iter().map(lost).collect();
        let report =
            JobReport { attempt: job.attempt, devices, driver: None, cases, unconfirmed: None };
        self.settle(job, &report);
    }

    /// Gives a job's tests a verdict without an attempt.
    pub fn decide(&mut self, job: &Job, verdict: Verdict, reason: &str) {
        for test in &job.tests {
            let given = test.tries.without_answer(verdict);
            let reason = (given == verdict).then_some(reason);
            self.conclude(job, test, given, reason);
        }
        self.finish_job(job);
    }

    /// Decides those of these jobs that are not to run. Their turn must have come.
    pub fn decide_fated(&mut self, jobs: &[Job]) {
        for (job, fate) in jobs.iter().filter_map(|job| Some((job, job.fate.as_ref()?))) {
            self.decide(job, fate.verdict, &fate.reason);
        }
    }

    /// Puts a job that never started back in the queue.
    pub fn release(&mut self, job: &Job) {
        self.released_jobs.push(job.attempt);
    }

    /// Like [`Books::release`], and stores the job's changed counts.
    pub fn requeue(&mut self, job: Job) {
        self.changed_jobs.push(job);
    }

    /// Notes that the job's holder may still report it, too late to count.
    pub fn withdraw(&mut self, job: &Job) {
        if job.is_replay() {
            return;
        }
        let (Some(holder), AttemptId { run, job: position, fence }) = (&job.holder, job.attempt)
        else {
            return;
        };
        let (host, tests) = (holder.host.clone(), json(&job.tests));
        self.withdrawn.push(values![
            run,
            position,
            fence,
            job.need.variant_id,
            holder.token,
            host,
            tests,
            self.now_ms
        ]);
    }

    /// Overrules the status that the run's verdicts would give it.
    pub fn end_as(&mut self, run: RunId, status: RunStatus, reason: &str) {
        if let Some(run) = self.runs.get_mut(&run) {
            run.ending = Some((status, reason.to_owned()));
        }
    }

    pub fn add_verdict(
        &mut self,
        run: RunId,
        variant_id: i64,
        test_id: i64,
        verdict: Verdict,
        reason: Option<&str>,
    ) {
        let sequence = &mut self.runs.get_mut(&run).expect("the run is locked").verdicts;
        *sequence += 1;
        let reason = reason.map(str::to_owned);
        self.verdicts.push(values![run, *sequence, test_id, variant_id, verdict, reason]);
        *self.changes.entry((run, variant_id)).or_default().counts.of_mut(verdict) += 1;
    }

    pub fn add_attempt(
        &mut self,
        key: AttemptKey,
        report: &JobReport,
        case: &CaseReport,
        host: &str,
    ) {
        let key =
            values![key.id.run, key.test_id, key.variant_id, key.late, key.id.fence, key.step];
        if !case.log.0.is_empty() {
            self.logs.push([key.clone(), values![compress(&case.log.0)]].concat());
        }
        let mut row = key;
        row.extend(values![
            case.company.as_ref().map(json),
            case.outcome,
            case.exit_code,
            case.signal,
            host.to_owned(),
            json(if case.devices.is_empty() { &report.devices } else { &case.devices }),
            // Refusing it would hold up every result behind it in the worker's spool.
            report.driver.as_ref().map(|driver| driver.replace('\0', "")),
            case.started_at_ms,
            case.duration_ms.min(LONGEST_ATTEMPT_MS),
            case.output_bytes,
            json(&case.notes),
            json(&case.attachments),
            case.code.as_ref().map(|code| code.replace('\0', "")),
        ]);
        self.attempts.push(row);
    }

    pub fn count_attempt(&mut self, run: RunId, variant_id: i64, duration_ms: u64) {
        let change = self.changes.entry((run, variant_id)).or_default();
        change.attempts += 1;
        change.duration_ms += duration_ms.min(LONGEST_ATTEMPT_MS);
    }

    fn finish_job(&mut self, job: &Job) {
        self.finished_jobs.push(job.attempt);
        *self.finished_needs.entry(job.need).or_default() += 1;
        if self.runs[&job.run()].ending.is_none() {
            self.gates.note_finished(job);
        }
        let change = self.changes.entry((job.run(), job.need.variant_id)).or_default();
        change.predicted_ms += job.predicted_ms.unwrap_or(0);
    }

    /// Writes the rows gathered so far, so that a long transaction's memory stays bounded.
    pub async fn flush(&mut self, tx: &mut Tx) -> Result<(), StoreError> {
        use std::mem::take;
        self.effects.has_verdicts |= !self.verdicts.is_empty();
        self.effects.has_work |= !self.released_jobs.is_empty() || !self.changed_jobs.is_empty();
        let attempts =
            "INSERT INTO attempt (run_id, test_id, variant_id, late, fence, step, company, outcome,
            exit_code, signal, host, devices, driver, started_at_ms, duration_ms, output_bytes,
            notes, attachments, code) VALUES";
        let logs =
            "INSERT INTO log (run_id, test_id, variant_id, late, fence, step, compressed) VALUES";
        let verdicts =
            "INSERT INTO verdict (run_id, sequence, test_id, variant_id, verdict, reason) VALUES";
        let withdrawn = "INSERT INTO withdrawn
            (run_id, position, fence, variant_id, token_id, host, tests, at_ms) VALUES";
        tx.insert(attempts, take(&mut self.attempts), "").await?;
        tx.insert(logs, take(&mut self.logs), "").await?;
        tx.insert(verdicts, take(&mut self.verdicts), "").await?;
        tx.insert(withdrawn, take(&mut self.withdrawn), "").await?;

        let stats = take(&mut self.stats).into_iter();
        tx.insert(
            "INSERT INTO test_stats (test_id, variant_id, simulated, failed, alone_runs, duration_ms) VALUES",
            stats.map(|(key, (failed, alone, ms))| values![key.0, key.1, key.2, failed, alone, ms]).collect(),
            "ON CONFLICT (test_id, variant_id, simulated)
             DO UPDATE SET failed = excluded.failed, duration_ms = excluded.duration_ms,
                alone_runs = CASE WHEN test_stats.alone_runs > excluded.alone_runs
                    THEN test_stats.alone_runs - 1 ELSE excluded.alone_runs END",
        )
        .await?;

        for rows in rows_of(&self.finished_jobs) {
            tx.run(sql!("DELETE FROM live_output WHERE").then(rows)).await?;
        }
        for rows in rows_of(&take(&mut self.finished_jobs)) {
            tx.run(sql!("DELETE FROM job WHERE").then(rows)).await?;
        }
        for (need, jobs) in take(&mut self.finished_needs) {
            need.add_jobs(tx, -jobs).await?;
        }
        for rows in rows_of(&take(&mut self.released_jobs)) {
            tx.run(sql!("UPDATE job SET worker_id = NULL WHERE").then(rows)).await?;
        }
        for job in take(&mut self.finished_providers) {
            groups::note_provided(tx, &job).await?;
        }
        for job in take(&mut self.changed_jobs) {
            tx.run(sql!(
                "UPDATE job SET worker_id = NULL, tests = ?, recalls = ? WHERE run_id = ? AND position = ?",
                json(&job.tests),
                job.recalls,
                job.run(),
                job.attempt.job,
            ))
            .await?;
        }
        Ok(())
    }

    /// Writes everything. The runs stay locked until the caller commits.
    pub async fn close(mut self, tx: &mut Tx) -> Result<Effects, StoreError> {
        loop {
            self.flush(tx).await?;
            let released = self.gates.release(tx).await?;
            self.effects.has_work |= released.has_work;
            if released.fated.is_empty() {
                break;
            }
            self.decide_fated(&Job::of_attempts(tx, &released.fated).await?);
        }
        let mut changed_runs = Vec::new();
        for (&(run, variant_id), change) in &self.changes {
            change.apply(tx, run, variant_id).await?;
            changed_runs.push(run);
        }
        changed_runs.dedup();
        for run in changed_runs {
            let OpenRun { verdicts, ending, .. } = &self.runs[&run];
            tx.run(sql!("UPDATE run SET verdicts = ? WHERE id = ?", *verdicts, run)).await?;
            finish_if_complete(tx, run, ending.clone(), self.now_ms).await?;
        }
        if self.effects.has_work {
            tx.announce_work().await?;
        }
        Ok(self.effects)
    }
}

impl SummaryChange {
    async fn apply(&self, tx: &mut Tx, run: RunId, variant_id: i64) -> Result<(), StoreError> {
        let mut update = sql!("UPDATE run_summary SET");
        for &verdict in Verdict::ALL {
            let column = || sql!(verdict.as_str());
            update = update.then(column()).then(sql!("=")).then(column());
            update = update.then(sql!("+ ?,", self.counts.of(verdict)));
        }
        tx.run(update.then(sql!(
            "attempts = attempts + ?, duration_ms = duration_ms + ?,
             predicted_remaining_ms = predicted_remaining_ms - ?
             WHERE run_id = ? AND variant_id = ?",
            self.attempts,
            self.duration_ms,
            self.predicted_ms,
            run,
            variant_id,
        )))
        .await
    }
}

pub(crate) async fn finish_if_complete(
    tx: &mut Tx,
    run: RunId,
    ending: Option<(RunStatus, String)>,
    now_ms: u64,
) -> Result<(), StoreError> {
    let archs = runs::summaries(tx, &[run]).await?.remove(&run).unwrap_or_default();
    if archs.iter().any(|arch| arch.counts.total() < arch.total) {
        return Ok(());
    }
    let (status, reason) = match ending {
        Some((status, reason)) => (status, Some(reason)),
        None => RunStatus::conclude(&archs),
    };
    let (status, reason) = match status {
        RunStatus::Passed => {
            archs_without_a_gpu_answer(tx, run).await?.pop().map_or((status, reason), |arch| {
                (
                    RunStatus::Incomplete,
                    Some(format!("every test that needs a GPU was skipped on {arch}")),
                )
            })
        }
        _ => (status, reason),
    };
    // A build that failed for some architectures has given the reason already.
    let update = "UPDATE run SET status = ?, reason = COALESCE(reason, ?), finished_at_ms = ?
                  WHERE id = ?";
    tx.run(sql!(update, status, reason, now_ms, run)).await?;
    gates::remove(tx, run).await?;
    crate::compare::conclude(tx, run).await?;
    tx.run(sql!("DELETE FROM need WHERE run_id = ?", run)).await
}

/// A host-only step that passes does not make an architecture green.
pub(crate) async fn archs_without_a_gpu_answer(
    tx: &mut Tx,
    run: RunId,
) -> Result<Vec<Arch>, StoreError> {
    let select = "SELECT arch FROM run_summary JOIN variant ON id = variant_id
        WHERE run_id = ? AND host_only_tests > 0 AND total > host_only_tests AND skipped > 0
          AND NOT EXISTS (SELECT 1 FROM attempt
              WHERE attempt.run_id = run_summary.run_id AND attempt.variant_id = variant.id
                AND devices <> '[]' AND outcome IN ('passed', 'failed', 'crashed'))";
    tx.all(sql!(select, run)).await?.iter().map(|row| row.get("arch")).collect()
}

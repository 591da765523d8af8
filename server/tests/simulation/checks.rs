//! The promises, each checked on its own against the ledger. None calls the rules that it checks.

use std::collections::{BTreeMap, BTreeSet};

use gpulane_model::protocol::JobReport;
use gpulane_model::{
    Attempt, Counts, Outcome, Plan, ResultFilter, Run, RunStatus, TestResult, Verdict, limits,
};
use gpulane_store::Store;

use crate::ledger::{Execution, Ledger, signature};

/// A run as the store tells it, and as it was.
struct Case<'a> {
    run: Run,
    results: Vec<TestResult>,
    plan: &'a Plan,
    was_cancelled: bool,
    /// Those that ran to their end, by signature.
    executions: BTreeMap<String, (&'a Execution, &'a JobReport)>,
}

pub async fn check_all(store: &Store, ledger: &mut Ledger) {
    let Ledger { runs, cancelled, executions, coverage, .. } = ledger;
    for (&id, plan) in runs.iter() {
        let own = executions.iter().filter(|(attempt, _)| attempt.run == id);
        let finished = own.filter_map(|(attempt, execution)| {
            Some((signature(*attempt), (execution, execution.report.as_ref()?)))
        });
        let case = Case {
            run: store.run(id).await.unwrap(),
            results: store.results(id, &ResultFilter::default()).await.unwrap().items,
            plan,
            was_cancelled: cancelled.contains(&id),
            executions: finished.collect(),
        };
        assert!(case.run.status.is_finished(), "never ended: {:#?}", store.queue(Some(id)).await);
        case.each_test_has_one_verdict();
        case.each_attempt_happened_and_is_recorded_once();
        case.nothing_acknowledged_is_lost();
        case.a_result_counts_only_if_it_came_in_time();
        case.green_means_a_pass_really_ran();
        case.the_code_is_blamed_only_for_its_own_failures();
        case.no_answer_always_has_a_cause();
        case.the_summary_equals_the_verdicts();

        for result in &case.results {
            coverage.note_if(true, result.verdict.as_str());
            for attempt in &result.attempts {
                coverage.note_if(attempt.late, "late result");
                coverage.note_if(attempt.outcome == Outcome::Lost, "lost attempt");
            }
        }
    }
    assert_eq!(store.queue(None).await.unwrap(), []);
}

fn is_failure(attempt: &&Attempt) -> bool {
    matches!(attempt.outcome, Outcome::Failed | Outcome::Crashed | Outcome::TimedOut)
}

impl Case<'_> {
    fn each_test_has_one_verdict(&self) {
        let planned = self.plan.jobs.iter().flat_map(|job| &job.tests);
        let mut planned: Vec<&str> = planned.map(|test| &*test.name).collect();
        let mut decided: Vec<&str> = self.results.iter().map(|result| &*result.test).collect();
        planned.sort_unstable();
        decided.sort_unstable();
        assert_eq!(planned, decided);
        assert!(self.results.iter().map(|result| result.sequence).eq(1..=planned.len() as u32));
    }

    /// Only a loss is the server's own account.
    fn each_attempt_happened_and_is_recorded_once(&self) {
        for result in &self.results {
            let mut seen = BTreeSet::new();
            for attempt in result.attempts.iter().filter(|a| a.outcome != Outcome::Lost) {
                assert!(seen.insert(&attempt.notes[0]), "recorded twice: {result:#?}");
                let (_, report) = self.executions[&attempt.notes[0]];
                let case = report.cases.iter().find(|case| case.test == result.test).unwrap();
                assert_eq!((attempt.outcome, &attempt.devices), (case.outcome, &report.devices));
            }
        }
    }

    fn stored(&self, test: &str, signature: &str) -> Option<&Attempt> {
        let result = self.results.iter().find(|result| result.test == test)?;
        result.attempts.iter().find(|attempt| attempt.notes[0] == signature)
    }

    fn nothing_acknowledged_is_lost(&self) {
        for (signature, (execution, report)) in &self.executions {
            for case in report.cases.iter().filter(|_| execution.is_acknowledged) {
                assert!(self.stored(&case.test, signature).is_some(), "lost: {report:#?}");
            }
        }
    }

    fn a_result_counts_only_if_it_came_in_time(&self) {
        for (signature, (execution, report)) in &self.executions {
            for case in &report.cases {
                let late = self.stored(&case.test, signature).map(|attempt| attempt.late);
                assert_eq!(late, execution.came_late, "stored as late, and came late: {report:#?}");
            }
        }
    }

    fn green_means_a_pass_really_ran(&self) {
        let is_green =
            |result: &TestResult| matches!(result.verdict, Verdict::Passed | Verdict::Flaky);
        for result in &self.results {
            let last = result.counted_attempts().next_back().map(|attempt| attempt.outcome);
            assert_eq!(is_green(result), last == Some(Outcome::Passed), "{result:#?}");
        }
        let all_green = self.results.iter().all(is_green);
        assert_eq!(self.run.status == RunStatus::Passed, all_green, "{:#?}", self.run);
    }

    fn the_code_is_blamed_only_for_its_own_failures(&self) {
        for result in &self.results {
            let failures = result.counted_attempts().filter(is_failure).count() as u32;
            let is_blamed = matches!(result.verdict, Verdict::Failed | Verdict::Flaky);
            assert_eq!(is_blamed, failures > 0, "{result:#?}");
            assert!(failures <= self.plan.retries + 1, "too many retries: {result:#?}");
        }
        let has_failure = self.results.iter().any(|result| result.verdict == Verdict::Failed);
        assert!(self.run.status != RunStatus::Failed || has_failure, "{:#?}", self.run);
    }

    fn no_answer_always_has_a_cause(&self) {
        let has_short_deadline = self.plan.context.wait_ms < 60_000;
        for result in &self.results {
            let is_loss = |a: &&Attempt| matches!(a.outcome, Outcome::Lost | Outcome::DeviceError);
            let losses = result.counted_attempts().filter(is_loss).count() as u32;
            let gave_up = has_short_deadline && result.cause().starts_with("gave up");
            let is_explained = match result.verdict {
                Verdict::Errored => losses == limits::LOSSES || gave_up,
                Verdict::Cancelled => self.was_cancelled,
                _ => losses <= limits::LOSSES,
            };
            assert!(is_explained, "{result:#?}");
        }
    }

    fn the_summary_equals_the_verdicts(&self) {
        let mut counts = Counts::default();
        self.results.iter().for_each(|result| *counts.of_mut(result.verdict) += 1);
        let attempts = self.results.iter().flat_map(TestResult::counted_attempts);
        let duration_ms: u64 = attempts.map(|attempt| attempt.duration_ms).sum();
        let summary = &self.run.archs[0];
        assert_eq!((summary.counts, summary.total), (counts, counts.total()));
        assert_eq!((summary.duration_ms, summary.predicted_remaining_ms), (duration_ms, 0));
    }
}

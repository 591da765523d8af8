//! The logs that a JUnit report shows, gathered beforehand because fetching them may be slow.

use std::collections::HashMap;

use gpulane_model::{Attempt, Report, TestResult, Verdict};

use super::text::LOG_TAIL_BYTES;

#[derive(Debug, Default)]
pub struct JunitLogs(HashMap<(u32, u32), Vec<u8>>);

impl JunitLogs {
    /// The attempts whose logs to fetch: those of every test that did not simply pass or skip.
    pub fn wanted(report: &Report) -> Vec<(&TestResult, &Attempt)> {
        let results = report.results.iter();
        let notable = results.filter(|r| !matches!(r.verdict, Verdict::Passed | Verdict::Skipped));
        let attempts = notable.flat_map(|r| r.counted_attempts().map(move |attempt| (r, attempt)));
        attempts.filter(|(_, attempt)| attempt.output_bytes > 0).collect()
    }

    pub fn keep(&mut self, result: &TestResult, attempt: &Attempt, log: &[u8]) {
        // One byte more than is shown, so that the report can say that it was cut.
        let tail = &log[log.len().saturating_sub(LOG_TAIL_BYTES + 1)..];
        self.0.insert((result.sequence, attempt.number), tail.to_vec());
    }

    pub fn get(&self, result: &TestResult, attempt: &Attempt) -> Option<Vec<u8>> {
        self.0.get(&(result.sequence, attempt.number)).cloned()
    }
}

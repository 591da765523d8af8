//! Anything but a clean pass is confirmed alone before it counts.
//!
//! It happens here and not on the server, because a test that then passes must wait for its
//! neighbours' confirmations: only those tell whether it is flaky or was the victim of a fault.

use std::collections::{BTreeMap, BTreeSet};

use gpulane_model::protocol::JobReport;
use gpulane_model::{Arch, AttemptId, Outcome, Remark, RunId};

use crate::backlog::Job;
use crate::done::{is_failure, is_in_doubt};

#[derive(Default)]
pub(crate) struct Confirmations {
    /// Jobs that started in company and whose part in any fault is not yet known.
    open: BTreeMap<AttemptId, Open>,
    /// Jobs that faulted the GPU alone too, by name.
    faulters: BTreeMap<AttemptId, String>,
    /// Confirmed jobs that wait for their neighbours.
    waiting: Vec<(JobReport, Open)>,
    reports: Vec<JobReport>,
    /// Runs whose tests have suffered from sharing, and from what.
    interference: Vec<((RunId, Arch), &'static str)>,
    /// Faulters whose victims have been counted as interference.
    counted: BTreeSet<AttemptId>,
}

struct Open {
    job: Job,
    neighbours: Vec<AttemptId>,
    first: Option<JobReport>,
    has_faulted: bool,
}

impl Confirmations {
    pub fn started(&mut self, job: &Job) {
        let open =
            Open { job: job.clone(), neighbours: Vec::new(), first: None, has_faulted: false };
        self.open.insert(job.assignment.attempt, open);
    }

    /// `has_faulted` is the device's word that a kernel faulted while the job ran.
    pub fn ended(&mut self, attempt: AttemptId, neighbours: Vec<AttemptId>, has_faulted: bool) {
        let Some(open) = self.open.get_mut(&attempt) else { return };
        open.has_faulted = has_faulted;
        if open.first.is_none() {
            open.neighbours = neighbours;
        }
    }

    /// Takes a report whose outcomes stand. Returns the job to run alone, if it needs that.
    pub fn receive(&mut self, mut report: JobReport) -> Option<Job> {
        let attempt = report.attempt;
        let Some(mut open) = self.open.remove(&attempt) else {
            self.reports.push(report);
            return None;
        };
        if let Some(first) = &open.first {
            // Those that ran again only for the others' sake keep their one attempt.
            let passed = first.cases.iter().filter(|case| case.outcome == Outcome::Passed);
            let passed: BTreeSet<&String> = passed.map(|case| &case.test).collect();
            report.cases.retain(|case| !passed.contains(&case.test) || is_failure(case));
            if open.has_faulted && report.cases.iter().any(is_in_doubt) {
                self.faulters.insert(attempt, open.job.assignment.tests[0].clone());
            }
            report.unconfirmed = open.first.take().map(Box::new);
            self.waiting.push((report, open));
            return None;
        }
        let mut alone = open.job.clone();
        let in_doubt = report.cases.iter().filter(|case| is_in_doubt(case)).map(|case| &case.test);
        let wanted: BTreeSet<&String> = in_doubt.chain(&open.job.assignment.alone).collect();
        let has_ended_badly =
            report.cases.iter().any(|case| is_in_doubt(case) && case.outcome != Outcome::Skipped);
        if !(open.job.is_one_process() && has_ended_badly) {
            alone.assignment.tests.retain(|test| wanted.contains(test));
        }
        alone.assignment.alone.clone_from(&alone.assignment.tests);
        // A job that did not get to run in company goes back to the server as it is.
        if alone.assignment.tests.is_empty()
            || report.cases.iter().all(|case| case.company.is_none())
        {
            self.reports.push(report);
            return None;
        }
        open.first = Some(report);
        self.open.insert(attempt, open);
        Some(alone)
    }

    /// Forgets jobs that the worker no longer has.
    pub fn retain(&mut self, is_held: impl Fn(AttemptId) -> bool) {
        self.open.retain(|attempt, _| is_held(*attempt));
        if self.open.is_empty() && self.waiting.is_empty() {
            self.faulters.clear();
            self.counted.clear();
        }
    }

    /// The reports that are complete.
    pub fn take_reports(&mut self) -> Vec<JobReport> {
        let is_ready = |(report, open): &mut (JobReport, Open)| {
            let has_a_pass = report.cases.iter().any(|case| case.outcome == Outcome::Passed);
            let is_explained =
                open.neighbours.iter().any(|other| self.faulters.contains_key(other));
            !has_a_pass
                || is_explained
                || open.neighbours.iter().all(|other| !self.open.contains_key(other))
        };
        for (report, open) in self.waiting.extract_if(.., is_ready).collect::<Vec<_>>() {
            let report = self.explain(report, &open);
            self.reports.push(report);
        }
        std::mem::take(&mut self.reports)
    }

    pub fn take_interference(&mut self) -> Vec<((RunId, Arch), &'static str)> {
        std::mem::take(&mut self.interference)
    }

    fn explain(&mut self, mut report: JobReport, open: &Open) -> JobReport {
        let key = (report.attempt.run, open.job.assignment.need.arch);
        let faulter = open.neighbours.iter().find_map(|other| self.faulters.get_key_value(other));
        let first = report.unconfirmed.iter().flat_map(|first| &first.cases);
        let doubted: BTreeMap<String, Outcome> = first
            .filter(|case| is_in_doubt(case))
            .map(|case| (case.test.clone(), case.outcome))
            .collect();
        // In a job of many tests, the fault of one explains the others.
        let own_fault = self.faulters.get_key_value(&report.attempt);
        for case in report.cases.iter_mut().filter(|case| case.outcome == Outcome::Passed) {
            let Some(first_outcome) = doubted.get(&case.test) else { continue };
            if let Some((attempt, name)) = faulter.or(own_fault) {
                case.notes.push(format!("its first attempt was spoilt by a GPU fault in `{name}`"));
                if self.counted.insert(*attempt) {
                    self.interference.push((key, "a GPU fault has spoilt its neighbours"));
                }
            } else {
                case.remark.get_or_insert(Remark::FailedFirst);
                if *first_outcome == Outcome::TimedOut
                    && self
                        .counted
                        .insert(open.neighbours.iter().min().copied().unwrap_or(report.attempt))
                {
                    self.interference.push((key, "tests time out beside others"));
                }
            }
        }
        report
    }
}

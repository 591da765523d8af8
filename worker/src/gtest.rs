//! GoogleTest exits 0 for much that is not a pass, so its own report has the last word.

use std::path::PathBuf;
use std::{fs, io};

use gpulane_model::protocol::CaseReport;
use gpulane_model::{Outcome, Runner};
use gpulane_suites::gtest::{Report, ReportedCase, SELECTION_VARIABLES};
use tempfile::TempDir;

use crate::supervisor::Launch;

pub(crate) struct Witness {
    folder: TempDir,
    /// Under CTest, the program may be behind a launcher that keeps the report from us.
    needs_report: bool,
}

impl Witness {
    /// `None` if the launch is not of a GoogleTest case.
    pub fn attach(launch: &mut Launch) -> io::Result<Option<Self>> {
        let needs_report = match &launch.runner {
            Runner::Gtest => true,
            Runner::Ctest(rules) if rules.is_gtest_case => {
                if rules.will_fail || rules.ignores_exit_code {
                    return Ok(None);
                }
                false
            }
            _ => return Ok(None),
        };
        let witness = Self { folder: TempDir::new()?, needs_report };
        // Only what is inherited is cleared; the test's own variables come later.
        launch.env.splice(0..0, SELECTION_VARIABLES.map(|name| (name.to_owned(), None)));
        let output = format!("json:{}", witness.report_file().display());
        match needs_report {
            true => launch.args.push(format!("--gtest_output={output}")),
            false => {
                launch.env.insert(SELECTION_VARIABLES.len(), ("GTEST_OUTPUT".into(), Some(output)))
            }
        }
        let running = witness.running_file().to_string_lossy().into_owned();
        launch.env.push(("TEST_PREMATURE_EXIT_FILE".into(), Some(running)));
        Ok(Some(witness))
    }

    fn report_file(&self) -> PathBuf {
        self.folder.path().join("report.json")
    }

    /// GoogleTest makes it at the start, and removes it at an orderly end.
    fn running_file(&self) -> PathBuf {
        self.folder.path().join("running")
    }

    pub fn review(&self, case: &mut CaseReport, launch: &Launch) {
        let report = fs::read(self.report_file()).ok().and_then(|json| Report::parse(&json).ok());
        let cases = || report.iter().flat_map(Report::cases);
        let checks = &launch.checks;
        // CMake gives discovered cases this pattern, which a failed set-up matches too.
        let hides_failure = case.exit_code.is_some_and(|code| code != 0)
            && case.exit_code != checks.skip_exit_code.map(i32::from)
            && checks
                .skip_pattern
                .as_ref()
                .is_some_and(|skip| skip.as_str().contains("  SKIPPED "));
        let (outcome, cause) = match case.outcome {
            Outcome::Failed => {
                let failure = cases().find_map(ReportedCase::first_failure).map(|text| {
                    text.lines().take(2).collect::<Vec<_>>().join(": ").chars().take(250).collect()
                });
                return case.notes.extend(failure);
            }
            Outcome::Skipped if hides_failure => {
                case.notes.clear();
                (Outcome::Failed, "GoogleTest skipped it, but exited with a failure")
            }
            Outcome::Passed if self.running_file().exists() => {
                (Outcome::Failed, "the program exited before GoogleTest had finished")
            }
            Outcome::Passed if report.is_none() && !self.needs_report => return,
            Outcome::Passed if report.is_none() => {
                (Outcome::NotStarted, "GoogleTest wrote no report, as when it does not know a flag")
            }
            Outcome::Passed
                if self.needs_report && cases().any(|one| one.first_failure().is_some()) =>
            {
                (Outcome::Failed, "it failed, although the program exited with 0")
            }
            Outcome::Passed if cases().any(|one| one.was_started() && !one.was_skipped()) => return,
            Outcome::Passed if cases().any(ReportedCase::was_started) => {
                (Outcome::Skipped, "it skipped itself")
            }
            Outcome::Passed if cases().next().is_some() => (
                Outcome::Skipped,
                "GoogleTest did not run it: it is disabled, or set-up skipped it",
            ),
            Outcome::Passed => (Outcome::NotStarted, "the program has no such case"),
            _ => return,
        };
        case.outcome = outcome;
        case.notes.insert(0, cause.to_owned());
    }
}

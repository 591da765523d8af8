//! The documented exit statuses.

use std::io::{self, ErrorKind};
use std::process::ExitCode;

use gpulane_model::{FieldError, Run, RunStatus, Verdict};
use gpulane_server::ListenError;
use gpulane_store::StoreError;
use gpulane_suites::SuiteError;
use gpulane_worker::WorkerError;

use crate::remote::ClientError;
use crate::report::show_error;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Success = 0,
    TestFailed = 1,
    BadInput = 2,
    /// No test failed, but the answer is not whole.
    Incomplete = 3,
    Interrupted = 130,
}

/// An error that the user can mend by asking differently.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadInput(pub String);

impl Exit {
    pub fn of(run: &Run) -> Self {
        match run.status {
            _ if run.counts().count(Verdict::is_failure) > 0 => Self::TestFailed,
            RunStatus::Passed => Self::Success,
            _ => Self::Incomplete,
        }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

/// Prints an error. One of gpulane's own is never status 1, which would blame the code under test.
pub fn report(error: &anyhow::Error) -> Exit {
    let reader_left =
        error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == ErrorKind::BrokenPipe);
    if !reader_left {
        show_error(&format!("{error:#}"));
    }
    let is_bad_input = error.is::<BadInput>()
        || error.is::<SuiteError>()
        || error.is::<FieldError>()
        || matches!(error.downcast_ref(), Some(ClientError::Refused(..)))
        || matches!(error.downcast_ref(), Some(WorkerError::Refused(_)))
        || matches!(
            error.downcast_ref(),
            Some(ListenError::NeedsTls(_) | ListenError::Certificate(..))
        )
        || matches!(
            error.downcast_ref(),
            Some(
                StoreError::NoSuchRun(_)
                    | StoreError::NoSuchTest(..)
                    | StoreError::NoSuchMark(_)
                    | StoreError::Incomparable(_)
                    | StoreError::UnknownLocation(_)
            )
        );
    if is_bad_input { Exit::BadInput } else { Exit::Incomplete }
}

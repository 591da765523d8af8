//! From the bytes of reports to results. A report is told by its content, never by its name.

use std::path::{Path, PathBuf};

use gpulane_model::{ImportedResults, limits};

use super::case::Gathered;
use super::{junit, lit};
use crate::diagnostic::{Diagnostic, Fault};

#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    #[error("{0}: the reports are over the limit of {mib} MiB in all; import them as several runs", mib = limits::IMPORT_BYTES >> 20)]
    TooLarge(PathBuf),
    #[error("{0}: is empty; did the runner finish?")]
    Empty(PathBuf),
    #[error(transparent)]
    Invalid(#[from] Diagnostic),
}

/// Gathers the reports of one run.
#[derive(Default)]
pub struct ReportReader {
    gathered: Gathered,
    bytes_read: usize,
}

impl ReportReader {
    /// `bytes` may be several reports, one after another. `file` names them in errors.
    pub fn read(mut self, file: &Path, bytes: &[u8]) -> Result<Self, ImportError> {
        self.bytes_read += bytes.len();
        if self.bytes_read > limits::IMPORT_BYTES {
            return Err(ImportError::TooLarge(file.to_owned()));
        }
        let text = str::from_utf8(bytes).map_err(|error| {
            let fault = Fault::new(error.valid_up_to(), "this is not UTF-8; save it as UTF-8");
            fault.in_file(file, &String::from_utf8_lossy(bytes))
        })?;
        if skip_blank(text).is_empty() {
            return Err(ImportError::Empty(file.to_owned()));
        }
        let mut rest = skip_blank(text);
        while !rest.is_empty() {
            let length = match rest.as_bytes()[0] {
                b'<' => junit::read(rest, &mut self.gathered),
                b'{' => lit::read(rest, &mut self.gathered),
                _ => Err(Fault::new(0, "this is neither JUnit XML nor lit's JSON")),
            };
            let start = text.len() - rest.len();
            let place = |fault: Fault| Fault { offset: start + fault.offset, ..fault };
            rest = skip_blank(&rest[length.map_err(|fault| place(fault).in_file(file, text))?..]);
        }
        Ok(self)
    }

    pub fn finish(self) -> ImportedResults {
        self.gathered.results
    }
}

fn skip_blank(text: &str) -> &str {
    text.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}')
}

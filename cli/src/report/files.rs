//! `--json` and `--junit`.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use gpulane_model::{Report, ResultFilter, Run};
use gpulane_suites::{JunitLogs, write_junit};

use crate::backend::Backend;
use crate::exit::BadInput;

#[derive(Debug, clap::Args)]
pub struct ReportOptions {
    /// Write the results as JSON; - or no FILE is standard output
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-")]
    json: Option<PathBuf>,

    /// Write the results as JUnit XML; - is standard output
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
}

pub struct ReportFiles {
    json: Option<Destination>,
    junit: Option<Destination>,
}

struct Destination {
    path: PathBuf,
    out: BufWriter<Box<dyn Write>>,
    is_written: bool,
}

impl ReportOptions {
    pub fn use_stdout(&self) -> bool {
        [&self.json, &self.junit].into_iter().flatten().any(|path| path == Path::new("-"))
    }

    pub fn refuse_to_replace(&self, inputs: &[PathBuf]) -> Result<(), BadInput> {
        for output in [&self.json, &self.junit].into_iter().flatten() {
            let Ok(real) = output.canonicalize() else { continue };
            if inputs.iter().any(|input| input.canonicalize().is_ok_and(|input| input == real)) {
                return Err(BadInput(format!("the report would replace {}", output.display())));
            }
        }
        Ok(())
    }

    /// Call it before the run: a bad path then costs no GPU time, and if the run dies, no earlier
    /// run's green report is left to be taken for its own.
    pub fn create(&self) -> Result<ReportFiles> {
        if self.json.is_some() && self.json == self.junit {
            return Err(BadInput("--json and --junit need different files".into()).into());
        }
        let create = |path: &Option<PathBuf>| path.as_deref().map(Destination::create).transpose();
        Ok(ReportFiles { json: create(&self.json)?, junit: create(&self.junit)? })
    }
}

impl Destination {
    fn create(path: &Path) -> Result<Self> {
        let create = || -> io::Result<Box<dyn Write>> {
            if path == Path::new("-") {
                return Ok(Box::new(io::stdout()));
            }
            if holds_something_else(path) {
                return Err(io::Error::other("it exists and is not a report; is it the suite?"));
            }
            std::fs::create_dir_all(path.parent().unwrap_or(path))?;
            Ok(Box::new(File::create(path)?))
        };
        let out = create()
            .map_err(|error| BadInput(format!("cannot write {}: {error}", path.display())))?;
        Ok(Self { path: path.to_owned(), out: BufWriter::new(out), is_written: false })
    }

    fn write(mut self, content: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        let written = content(&mut self.out).and_then(|()| Ok(self.out.flush()?));
        self.is_written = written.is_ok();
        written.with_context(|| format!("cannot write {}", self.path.display()))
    }
}

/// No report is better than an empty or half-written one.
impl Drop for Destination {
    fn drop(&mut self) {
        let is_ours =
            self.path != Path::new("-") && self.path.symlink_metadata().is_ok_and(|m| m.is_file());
        if is_ours && !self.is_written {
            let _ = std::fs::remove_file(&self.path);
        }
    }
}

/// `gpulane run --json tests.txt` is an easy slip, and must not wipe out the list.
fn holds_something_else(path: &Path) -> bool {
    let is_named_as_report = path.extension().is_some_and(|end| end == "json" || end == "xml");
    let first_byte = || io::BufReader::new(File::open(path).ok()?).bytes().next()?.ok();
    !is_named_as_report && path.is_file() && first_byte().is_some_and(|byte| !b"{<".contains(&byte))
}

impl ReportFiles {
    pub async fn write(self, backend: &Backend, run: &Run) -> Result<()> {
        if self.json.is_none() && self.junit.is_none() {
            return Ok(());
        }
        let results = backend.results(run.id, ResultFilter::default()).await?;
        let report = Report { run: run.clone(), results };
        if let Some(json) = self.json {
            json.write(|out| {
                serde_json::to_writer_pretty(&mut *out, &report).map_err(io::Error::from)?;
                Ok(writeln!(out)?)
            })?;
        }
        if let Some(junit) = self.junit {
            let mut logs = JunitLogs::default();
            for (result, attempt) in JunitLogs::wanted(&report) {
                let log = backend.log(run.id, &result.test, result.arch, attempt.number).await?;
                logs.keep(result, attempt, &log.0);
            }
            junit.write(|out| {
                Ok(write_junit(&report, |result, attempt| logs.get(result, attempt), out)?)
            })?;
        }
        Ok(())
    }
}

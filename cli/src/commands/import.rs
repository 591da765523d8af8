use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use gpulane_model::{Arch, Import, ImportLabels, limits};
use gpulane_suites::ReportReader;

use crate::backend::Backend;
use crate::exit::{BadInput, Exit};
use crate::report::{ReportOptions, write_totals};
use crate::settings::Settings;

/// Store another runner's JUnit XML or lit JSON as a run
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Exit status: 0 stored, whatever the tests' results; 2 refused, and nothing \
    was stored."
)]
pub struct Args {
    /// The reports of one run; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    /// The suite whose history the run joins
    #[arg(long, value_name = "NAME")]
    suite: String,

    /// The architecture that the tests ran on, such as sm_90
    #[arg(long)]
    arch: Arch,

    /// A label for this build, such as vendor-math; each has its own history
    #[arg(long, value_name = "NAME")]
    variant: Option<String>,

    /// The revision under test, kept with the results
    #[arg(long)]
    revision: Option<String>,

    /// Its branch
    #[arg(long)]
    branch: Option<String>,

    #[command(flatten)]
    reports: ReportOptions,
}

pub async fn execute(args: Args, settings: &Settings) -> Result<Exit> {
    let Args { files, suite, arch, variant, revision, branch, reports } = args;
    let labels =
        ImportLabels { suite, arch, variant: variant.unwrap_or_default(), revision, branch };
    reports.refuse_to_replace(&files)?;
    let (mut reader, mut bytes) = (ReportReader::default(), Vec::new());
    for file in &files {
        let start = bytes.len();
        append(file, &mut bytes)
            .map_err(|error| BadInput(format!("cannot read {}: {error}", file.display())))?;
        reader = reader.read(file, &bytes[start..]).map_err(|e| BadInput(e.to_string()))?;
    }
    let import = Import::new(labels, reader.finish()).map_err(|e| BadInput(format!("--{e}")))?;
    let report_files = reports.create()?;

    let backend = Backend::open(settings).await?;
    let run = backend.import(import, bytes).await?;
    report_files.write(&backend, &run).await?;
    backend.close().await;
    let mut out: Box<dyn Write> =
        if reports.use_stdout() { Box::new(io::stderr()) } else { Box::new(io::stdout()) };
    write_totals(&run, &mut out)?;
    Ok(Exit::Success)
}

/// Stops just past the limit: a pipe or a device may have no end.
fn append(file: &Path, bytes: &mut Vec<u8>) -> io::Result<usize> {
    let source: Box<dyn Read> =
        if file == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(file)?) };
    source.take((limits::IMPORT_BYTES + 1 - bytes.len()) as u64).read_to_end(bytes)
}

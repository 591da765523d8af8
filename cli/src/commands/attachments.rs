use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use gpulane_model::{Arch, ResultFilter};

use crate::backend::{Backend, RunChoice};
use crate::exit::Exit;
use crate::report::text;
use crate::settings::Settings;

/// List or save the files that tests left in $GPULANE_OUTPUT_DIR
#[derive(Debug, clap::Args)]
pub struct Args {
    /// A run's number
    #[arg(default_value = "last")]
    run: RunChoice,

    /// Only this test's
    test: Option<String>,

    /// Only on this architecture
    #[arg(long)]
    arch: Option<Arch>,

    /// Save them as DIR/ARCH/TEST/ATTEMPT/NAME
    #[arg(long, short, value_name = "DIR")]
    output: Option<PathBuf>,
}

pub async fn execute(args: Args, settings: &Settings) -> Result<Exit> {
    let backend = Backend::open(settings).await?;
    let run = backend.find(args.run).await?.id;
    let filter = ResultFilter { test: args.test, arch: args.arch, ..ResultFilter::default() };
    for result in backend.results(run, filter).await? {
        for (attempt, file) in
            result.attempts.iter().flat_map(|a| a.attachments.iter().map(move |f| (a, f)))
        {
            file.check()?;
            let path = format!(
                "{}/{}/{}/{}",
                result.arch,
                folder_name(&result.test),
                attempt.number,
                file.name
            );
            if let Some(output) = &args.output {
                let to = output.join(&path);
                std::fs::create_dir_all(to.parent().unwrap_or(output))?;
                backend
                    .download(settings, &file.digest, &to)
                    .await
                    .with_context(|| format!("cannot save {path}"))?;
            }
            writeln!(io::stdout(), "{:>12}  {}", file.bytes, text::plain(&path))?;
        }
    }
    Ok(Exit::Success)
}

/// A name that is not a plain path is made one, with a hash so that it stays its own.
fn folder_name(test: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "._-+".contains(c);
    let is_name = |part: &str| {
        !matches!(part, "" | "." | "..") && part.len() < 200 && part.chars().all(is_plain)
    };
    if test.split('/').all(is_name) {
        return test.to_owned();
    }
    let start: String = test.chars().take(40).map(|c| if is_plain(c) { c } else { '_' }).collect();
    format!("{start}-{:.8}", blake3::hash(test.as_bytes()).to_hex())
}

use std::io::{self, Write};

use anyhow::Result;
use gpulane_model::api::LogQuery;
use gpulane_model::{Arch, ResultFilter, RunId, closest};

use crate::backend::{Backend, RunChoice};
use crate::exit::{BadInput, Exit};
use crate::report::text;
use crate::settings::Settings;

/// Print a test's output, byte for byte
///
/// Several logs are each given a heading.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// A run's number
    #[arg(default_value = "last")]
    run: RunChoice,

    /// The test's name [default: every test that blocks the run]
    test: Option<String>,

    /// Only on this architecture
    #[arg(long)]
    arch: Option<Arch>,

    /// Which attempt, from 1 [default: the last that failed, else the last]
    #[arg(long, value_name = "N")]
    attempt: Option<u32>,

    /// Keep printing a test's output until it has its verdict
    #[arg(long, short, requires = "test", conflicts_with = "attempt")]
    follow: bool,
}

pub async fn execute(args: Args, settings: &Settings) -> Result<Exit> {
    let backend = Backend::open(settings).await?;
    let whole_run = backend.find(args.run).await?;
    let run = whole_run.id;
    let blocking = args.test.is_none().then_some(true);
    let filter = ResultFilter {
        test: args.test.clone(),
        arch: args.arch,
        blocking,
        ..ResultFilter::default()
    };
    let results = backend.results(run, filter).await?;
    if let Some(test) = args.test.as_ref().filter(|_| !whole_run.status.is_finished()) {
        let archs = whole_run.archs.iter().map(|summary| summary.arch);
        let asked = archs.filter(|arch| args.arch.is_none_or(|asked| asked == *arch));
        for arch in asked.filter(|arch| results.iter().all(|result| result.arch != *arch)) {
            let query =
                LogQuery { test: test.clone(), arch, attempt: args.attempt, follow: args.follow };
            if backend.write_log(run, query, &mut io::stdout()).await? {
                return Ok(Exit::Success);
            }
        }
    }
    match &args.test {
        Some(test) if results.is_empty() => {
            return Err(no_such_test(&backend, run, test, args.arch).await?.into());
        }
        None if results.is_empty() => {
            eprintln!("No test blocks run {run}. Name one to see its log.")
        }
        _ => {}
    }
    let mut out = io::stdout();
    for result in &results {
        let name = format!("{} on {}", text::plain(&result.test), result.arch);
        let attempt = match args.attempt {
            Some(number) => result.attempts.iter().find(|attempt| attempt.number == number),
            None => result.telling_attempt(),
        };
        let Some(attempt) = attempt else {
            if args.attempt.is_some() && results.len() == 1 {
                let attempts = text::count(result.attempts.len() as u32, "attempt");
                return Err(BadInput(format!("{name} has {attempts}")).into());
            }
            eprintln!("{name} has no such log: {}", text::plain(&result.cause()));
            continue;
        };
        let log = backend.log(run, &result.test, result.arch, attempt.number).await?.0;
        let has_heading = results.len() > 1 || args.test.is_none();
        if has_heading {
            writeln!(out, "==> {name}, attempt {}: {} <==", attempt.number, attempt.outcome)?;
        }
        out.write_all(&log)?;
        if has_heading && log.last().is_some_and(|last| *last != b'\n') {
            writeln!(out)?;
        }
    }
    out.flush()?;
    Ok(Exit::Success)
}

async fn no_such_test(
    backend: &Backend,
    run: RunId,
    test: &str,
    arch: Option<Arch>,
) -> Result<BadInput> {
    let results = backend.results(run, ResultFilter { arch, ..ResultFilter::default() }).await?;
    let names = || results.iter().map(|result| result.test.as_str());
    let likely = names().find(|name| name.contains(test)).or_else(|| closest(test, names()));
    let advice = likely.map(|name| format!("; did you mean `{name}`?")).unwrap_or_default();
    let place = arch.map(|arch| format!(" on {arch}")).unwrap_or_default();
    Ok(BadInput(text::plain(&format!("run {run} has no result for `{test}`{place}{advice}"))))
}

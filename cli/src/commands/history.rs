use std::io::{self, Write};

use anyhow::Result;
use gpulane_model::{Arch, History, HistoryPoint, TestQuery};

use crate::backend::Backend;
use crate::comparing::{Anchor, print_json};
use crate::exit::Exit;
use crate::report::{table, text};
use crate::settings::Settings;

/// Show a test's earlier results, its flake rate, and the revision at which it broke
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The test's exact name
    test: String,

    /// Only on these architectures
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    arch: Vec<Arch>,

    #[command(flatten)]
    anchor: Anchor,

    /// Print a JSON array, with an item for each architecture
    #[arg(long)]
    json: bool,
}

pub async fn execute(mut args: Args, settings: &Settings) -> Result<Exit> {
    let backend = Backend::open(settings).await?;
    let run = args.anchor.find(&backend).await?;
    if args.arch.is_empty() {
        args.arch.extend(run.archs.iter().map(|on| on.arch));
    }
    let mut histories = Vec::new();
    for arch in args.arch {
        histories.push(backend.history(&run, &TestQuery { test: args.test.clone(), arch }).await?);
    }
    if args.json {
        return print_json(&histories);
    }
    histories.iter().try_for_each(|history| write_history(history, &mut io::stdout()))?;
    Ok(Exit::Success)
}

fn write_history(history: &History, out: &mut impl Write) -> io::Result<()> {
    let History { test, arch, flakiness, .. } = history;
    let (flakes, answers, percent) = (flakiness.flakes, flakiness.answers, flakiness.percent());
    let mut lines =
        vec![format!("{test} on {arch}: flaky in {flakes} of {answers} ({percent:.0}%)")];
    if let Some(breakage) = &history.breakage {
        let at = |point: &HistoryPoint| {
            format!("{} (run {})", point.revision.as_deref().unwrap_or("no revision"), point.run)
        };
        let last_good = breakage.last_good.as_ref().map_or_else(|| "none".to_owned(), at);
        lines.push(format!("last good: {last_good}; first bad: {}", at(&breakage.first_bad)));
        lines.extend(breakage.note.as_ref().map(|note| format!("note: {note}")));
    }
    lines.extend(history.known.as_ref().map(|known| format!("known: {}", known.reason)));
    lines.iter().try_for_each(|line| writeln!(out, "{}", text::plain(line)))?;
    let row = |point: &HistoryPoint| {
        vec![
            point.run.to_string(),
            text::verdict_style(point.verdict)
                .apply_to(text::verdict_words(point.verdict))
                .to_string(),
            text::duration(point.duration_ms),
            text::time(point.created_at_ms),
            text::plain(point.revision.as_deref().unwrap_or_default()),
            text::plain(point.driver.as_deref().unwrap_or_default()),
        ]
    };
    let rows: Vec<_> = history.points.iter().map(row).collect();
    table::write(out, &["run", "verdict", "took", "created", "revision", "driver"], &rows)?;
    writeln!(out)
}

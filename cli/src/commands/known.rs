use anyhow::Result;
use gpulane_model::{Arch, KnownFailure, NewKnownFailure, Span};

use crate::backend::Backend;
use crate::comparing::Anchor;
use crate::exit::Exit;
use crate::report::{table, text};
use crate::settings::Settings;

/// Mark failures as known, for a while; no verdict changes
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Mark a test, in the suite and variant of a run
    Add {
        /// The test's exact name
        test: String,
        /// Why it fails
        #[arg(long)]
        reason: String,
        /// The bug's address
        #[arg(long, value_name = "URL")]
        link: Option<String>,
        /// Only on this architecture
        #[arg(long)]
        arch: Option<Arch>,
        /// How long the mark holds [default: 30d]
        #[arg(long, value_name = "TIME")]
        expires_in: Option<Span>,
        #[command(flatten)]
        anchor: Anchor,
    },
    /// List the marks, the soonest to expire first
    List {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Remove a mark
    Remove { id: i64 },
}

pub async fn execute(args: Args, settings: &Settings) -> Result<Exit> {
    let backend = Backend::open(settings).await?;
    let (marks, json) = match args.action {
        Action::Add { test, reason, link, arch, expires_in, anchor } => {
            let run = anchor.find(&backend).await?;
            let (suite, variant) = (run.suite, run.variant);
            let new = NewKnownFailure { suite, variant, test, arch, reason, link, expires_in };
            (vec![backend.mark_known(new).await?], false)
        }
        Action::List { json } => (backend.known_failures().await?, json),
        Action::Remove { id } => {
            eprintln!(
                "Removed the mark on {}.",
                text::plain(&backend.forget_known(id).await?.test)
            );
            return Ok(Exit::Success);
        }
    };
    table::print(json, &marks, &["id", "suite", "arch", "test", "expires", "reason"], row)?;
    Ok(Exit::Success)
}

fn row(known: &KnownFailure) -> Vec<String> {
    let words = |first: &str, second: &str| text::plain(format!("{first} {second}").trim_end());
    vec![
        known.id.to_string(),
        words(&known.suite, &known.variant),
        known.arch.map_or_else(|| "all".to_owned(), |arch| arch.to_string()),
        text::plain(&known.test),
        if known.expired { "expired".to_owned() } else { text::time(known.expires_at_ms) },
        words(&known.reason, known.link.as_deref().unwrap_or_default()),
    ]
}

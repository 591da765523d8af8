use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;
use gpulane_model::Arch;
use gpulane_model::nightly::{BisectRequest, Bisection, BisectionState, Finding};
use serde_json::json;

use crate::backend::{Backend, RunChoice};
use crate::exit::{BadInput, Exit};
use crate::local_bisect::{self, commit_id};
use crate::remote::Client;
use crate::report::text;
use crate::settings::Settings;

/// Find the commits that broke tests: of a schedule's run on a server, or in this repository
#[derive(Debug, clap::Args)]
pub struct Args {
    /// With --server: a run's number, or `last`
    #[arg(conflicts_with_all = ["bad", "build", "suite"])]
    run: Option<RunChoice>,

    /// A commit at which they passed; with --server, its whole id [default: the baseline's]
    #[arg(long, value_name = "COMMIT", required_unless_present = "run")]
    good: Option<String>,

    /// A commit at which they fail
    #[arg(long, value_name = "COMMIT", default_value = "HEAD")]
    bad: String,

    /// The shell command that builds a checkout; with {arch}, it is run for each architecture
    #[arg(long, value_name = "COMMAND")]
    build: Option<String>,

    /// The suite, from the top of the repository
    #[arg(long, value_name = "PATH", default_value = "gpulane.toml")]
    suite: String,

    /// Only on these architectures
    #[arg(long, value_delimiter = ',')]
    arch: Vec<Arch>,

    /// Only this test; may be repeated [default: the new failures, or with --good all]
    #[arg(long, value_name = "NAME")]
    test: Vec<String>,

    /// Print the bisections' numbers, and do not wait for them
    #[arg(long, requires = "run")]
    detach: bool,

    /// Print the bisections as a JSON array
    #[arg(long, conflicts_with = "detach")]
    json: bool,
}

pub async fn execute(args: Args, settings: &Settings) -> Result<Exit> {
    let mut request = BisectRequest { good: args.good, archs: args.arch, tests: args.test };
    let bisections = match (args.run, settings.client()?) {
        (Some(run), Some(client)) => {
            let run = Backend::Remote(client.clone()).find(run).await?.id;
            request.good = request.good.map(|commit| commit.trim().to_lowercase());
            let started: Vec<Bisection> =
                client.post(&format!("/runs/{run}/bisect"), &request).await?;
            if args.detach {
                started.iter().try_for_each(|it| writeln!(io::stdout(), "{}", it.id))?;
                return Ok(Exit::Success);
            }
            follow(&client, started).await?
        }
        (Some(_), None) => {
            let advice =
                "only a server can build a run's commits; here, give --good and --build and no run";
            return Err(BadInput(advice.into()).into());
        }
        (None, _) => {
            let schedule = serde_json::from_value(json!({
                "name": "bisect", "repository": local_bisect::repository()?, "build": args.build,
                "suite": args.suite, "archs": request.archs, "bisect": false,
            }))?;
            request.good = request.good.as_deref().map(commit_id).transpose()?;
            match local_bisect::bisect(schedule, commit_id(&args.bad)?, &request, settings).await? {
                Some(bisections) => bisections,
                None => return Ok(Exit::Interrupted),
            }
        }
    };
    let suspects = || bisections.iter().flat_map(|it| it.suspects.iter().map(move |one| (it, one)));
    if args.json {
        writeln!(io::stdout(), "{}", serde_json::to_string_pretty(&bisections)?)?;
    } else {
        for (it, one) in suspects() {
            let found = it.describe(one, |words| format!("\"{}\"", text::plain(words)));
            writeln!(io::stdout(), "{} on {}: {found}", text::plain(&one.test), it.arch)?;
        }
    }
    let has_all = suspects().all(|(_, one)| matches!(one.finding, Some(Finding::Culprit { .. })));
    Ok(if has_all { Exit::Success } else { Exit::Incomplete })
}

async fn follow(client: &Client, mut bisections: Vec<Bisection>) -> Result<Vec<Bisection>> {
    for it in &mut bisections {
        tracing::info!(
            "bisection {} searches {:.12}..{:.12} on {}",
            it.id,
            it.good,
            it.bad,
            it.arch
        );
        while it.state == BisectionState::Searching {
            tokio::time::sleep(Duration::from_millis(500)).await;
            *it = client.get(&format!("/bisections/{}", it.id), &()).await?;
        }
    }
    Ok(bisections)
}

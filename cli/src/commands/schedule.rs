use std::io::{self, Write};

use anyhow::Result;
use gpulane_model::nightly::{Approval, Firing, ScheduleInfo};
use gpulane_model::{BuildId, Run};
use reqwest::Method;

use crate::exit::Exit;
use crate::report::{table, text};
use crate::settings::Settings;

/// List, fire and pause a server's schedules
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,

    /// Print lists as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// List them, with when each next fires
    List,
    /// List one's latest firings
    Show { name: String },
    /// Fire one now, and print its run's number
    Run { name: String },
    /// Stop the clock and the triggers from firing one
    Pause { name: String },
    /// End a pause
    Resume { name: String },
    /// Let one commit of a pull request from a fork be built and run
    Approve { name: String, commit: String },
    /// Print a build's log
    Log { build: BuildId },
}

pub async fn execute(args: Args, settings: &Settings) -> Result<Exit> {
    let client = settings.require_client()?;
    let route = |name: &str, what: &str| {
        format!(
            "/schedules/{}/{what}",
            form_urlencoded::byte_serialize(name.as_bytes()).collect::<String>()
        )
    };
    match args.action {
        Action::List => {
            let all: Vec<ScheduleInfo> = client.get("/schedules", &()).await?;
            table::print(
                args.json,
                &all,
                &["name", "cron", "time zone", "branch", "next"],
                schedule_row,
            )?;
        }
        Action::Show { name } => {
            let all: Vec<Firing> = client.get(&route(&name, "firings"), &()).await?;
            let heading = ["due", "cause", "state", "revision", "build", "run", "reason"];
            table::print(args.json, &all, &heading, firing_row)?;
        }
        Action::Run { name } => {
            writeln!(io::stdout(), "{}", client.post::<Run>(&route(&name, "run"), &()).await?.id)?;
        }
        Action::Pause { name } => {
            drop(client.post::<ScheduleInfo>(&route(&name, "pause"), &()).await?)
        }
        Action::Resume { name } => {
            drop(client.post::<ScheduleInfo>(&route(&name, "resume"), &()).await?)
        }
        Action::Approve { name, commit } => {
            let approval = Approval { revision: commit.trim().to_lowercase() };
            let firing: Firing = client.post(&route(&name, "approve"), &approval).await?;
            writeln!(io::stdout(), "{}", shown(firing.run))?;
        }
        Action::Log { build } => {
            let log =
                client.send(client.request(Method::GET, &format!("/builds/{build}/log"))).await?;
            io::stdout().write_all(&log.bytes().await?)?;
        }
    }
    Ok(Exit::Success)
}

fn schedule_row(info: &ScheduleInfo) -> Vec<String> {
    let ScheduleInfo { schedule, paused, next_at_ms, .. } = info;
    let next = if *paused { "paused".to_owned() } else { shown(next_at_ms.map(text::time)) };
    let cron = shown(schedule.cron.as_ref());
    vec![
        schedule.name.clone(),
        cron,
        text::plain(&schedule.time_zone),
        schedule.branch.clone(),
        next,
    ]
}

fn firing_row(firing: &Firing) -> Vec<String> {
    vec![
        text::time(firing.due_at_ms),
        firing.cause.as_str().replace('_', " "),
        firing.status.map_or(firing.state.as_str(), |status| status.as_str()).replace('_', " "),
        format!("{:.12}", shown(firing.revision.as_ref())),
        shown(firing.build),
        shown(firing.run),
        shown(firing.reason.as_ref()),
    ]
}

fn shown(value: Option<impl ToString>) -> String {
    value.map(|value| text::plain(&value.to_string())).unwrap_or_default()
}

use anyhow::Result;
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use tokio::runtime::Builder;

use super::{
    attachments, backup, bisect, cancel, cap, causes, cmake_module, completions, devices, diff,
    doctor, drain, exec, history, hook, import, known, logs, man, queue, rerun, restore, resume,
    retention, run, runs, schedule, serve, show, simulate, token, trends, worker, workers,
};
use crate::exit::{BadInput, Exit};
use crate::report::show_messages;
use crate::settings::Settings;

/// Runs GPU test suites: each test on a GPU of its own, under a lock, with the results kept.
#[derive(clap::Parser)]
#[command(name = "gpulane", version, max_term_width = 100)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,

    #[command(flatten)]
    settings: Settings,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    Run(Box<run::Args>),
    Exec(exec::Args),
    Hook(hook::Args),
    Devices(devices::Args),
    Cap(cap::Args),
    Doctor(doctor::Args),
    Runs(runs::Args),
    Show(show::Args),
    Logs(logs::Args),
    Diff(diff::Args),
    History(history::Args),
    Causes(causes::Args),
    Trends(trends::Args),
    Known(known::Args),
    Rerun(rerun::Args),
    Cancel(cancel::Args),
    Bisect(bisect::Args),
    Import(import::Args),
    CmakeModule(cmake_module::Args),
    Attachments(attachments::Args),
    Serve(Box<serve::Args>),
    Schedule(schedule::Args),
    Worker(worker::Args),
    Token(token::Args),
    Queue(queue::Args),
    Workers(workers::Args),
    Drain(drain::Args),
    Resume(resume::Args),
    Simulate(simulate::Args),
    Retention(retention::Args),
    Backup(backup::Args),
    Restore(restore::Args),
    Completions(completions::Args),
    Man(man::Args),
}

impl Cli {
    pub fn execute(mut self) -> Result<Exit> {
        let is_daemon = matches!(self.command, Command::Serve(_) | Command::Worker(_));
        show_messages(self.settings.log_format, is_daemon);
        let (config, secrets) = match &self.command {
            Command::Serve(args) => {
                let (config, mut secrets) = args.read_config()?;
                secrets.extend(self.settings.read_storage_secrets());
                (config, secrets)
            }
            _ => Default::default(),
        };
        keep_secrets_from_tests(is_daemon, &secrets)?;
        let mut runtime = match self.command {
            Command::Serve(_) => Builder::new_multi_thread(),
            _ => Builder::new_current_thread(),
        };
        let runtime = runtime.enable_all().build()?;
        let settings = self.settings;
        runtime.block_on(async {
            match self.command {
                Command::Run(args) => run::execute(*args, settings).await,
                // `main` has run it, unless an option that it does not know came first.
                Command::Exec(_) => Err(BadInput("put `exec` before its options".into()).into()),
                Command::Hook(args) => hook::execute(args, &settings),
                Command::Devices(args) => devices::execute(&args, &settings).await,
                Command::Cap(args) => cap::execute(&args, &settings),
                Command::Doctor(_) => doctor::execute(&settings).await,
                Command::Runs(args) => runs::execute(args, &settings).await,
                Command::Show(args) => show::execute(args, &settings).await,
                Command::Logs(args) => logs::execute(args, &settings).await,
                Command::Diff(args) => diff::execute(args, &settings).await,
                Command::History(args) => history::execute(args, &settings).await,
                Command::Causes(args) => causes::execute(args, &settings).await,
                Command::Trends(args) => trends::execute(args, &settings).await,
                Command::Known(args) => known::execute(args, &settings).await,
                Command::Rerun(args) => rerun::execute(args, settings).await,
                Command::Import(args) => import::execute(args, &settings).await,
                Command::CmakeModule(_) => cmake_module::execute(),
                Command::Completions(args) => completions::execute(&args),
                Command::Man(args) => man::execute(&args),
                Command::Cancel(args) => cancel::execute(&args, &settings).await,
                Command::Attachments(args) => attachments::execute(args, &settings).await,
                Command::Serve(args) => serve::execute(*args, config, &settings).await,
                Command::Schedule(args) => schedule::execute(args, &settings).await,
                Command::Bisect(args) => bisect::execute(args, &settings).await,
                Command::Worker(args) => worker::execute(args, &settings).await,
                Command::Retention(args) => retention::execute(args, &settings).await,
                Command::Backup(args) => backup::execute(args, &settings).await,
                Command::Restore(args) => restore::execute(args, &settings).await,
                Command::Token(args) => token::execute(args, &settings).await,
                Command::Queue(args) => queue::execute(&args, &settings).await,
                Command::Workers(args) => workers::execute(&args, &settings).await,
                Command::Drain(args) => drain::execute(args, &settings).await,
                Command::Simulate(args) => simulate::execute(&args, &settings),
                Command::Resume(args) => resume::execute(args, &settings).await,
            }
        })
    }
}

/// Takes the variables that can hold a secret, and have been read, out of what children inherit.
#[expect(unsafe_code, reason = "changes the environment")]
fn keep_secrets_from_tests(is_daemon: bool, secrets: &[String]) -> Result<()> {
    let own = ["GPULANE_TOKEN", "GPULANE_TOKEN_FILE", "GPULANE_DATABASE"];
    for name in secrets.iter().map(String::as_str).chain(own) {
        // SAFETY: no other thread has been started yet.
        unsafe { std::env::remove_var(name) };
    }
    if is_daemon {
        // Others' tests run as this user, and could otherwise read our memory and /proc/PID/environ.
        set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    }
    Ok(())
}

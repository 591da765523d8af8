use anyhow::Result;

use super::{cancel, cmake_module, devices, exec, hook, import, logs, rerun, run, runs, show};
use crate::exit::{BadInput, Exit};
use crate::report::show_messages;
use crate::settings::Settings;

/// Runs GPU test suites: each test on a GPU of its own, under a lock, with the results kept.
#[derive(Debug, clap::Parser)]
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
    Runs(runs::Args),
    Show(show::Args),
    Logs(logs::Args),
    Rerun(rerun::Args),
    Cancel(cancel::Args),
    Import(import::Args),
    CmakeModule(cmake_module::Args),
}

impl Cli {
    pub fn execute(self) -> Result<Exit> {
        show_messages(false);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let settings = self.settings;
        runtime.block_on(async {
            match self.command {
                Command::Run(args) => run::execute(*args, settings).await,
                // `main` has run it, unless an option that it does not know came first.
                Command::Exec(_) => Err(BadInput("put `exec` before its options".into()).into()),
                Command::Hook(args) => hook::execute(args, &settings),
                Command::Devices(args) => devices::execute(&args, &settings),
                Command::Runs(args) => runs::execute(args, &settings).await,
                Command::Show(args) => show::execute(args, &settings).await,
                Command::Logs(args) => logs::execute(args, &settings).await,
                Command::Rerun(args) => rerun::execute(args, settings).await,
                Command::Import(args) => import::execute(args, &settings).await,
                Command::CmakeModule(_) => cmake_module::execute(),
                Command::Cancel(args) => cancel::execute(&args, &settings).await,
            }
        })
    }
}

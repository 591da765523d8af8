use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, value_parser};
use gpulane_model::{Pin, Span, limits};
use gpulane_worker::exec::{ExecOptions, OWN_FAILURE};

use crate::order::ArchChoice;
use crate::settings::Settings;

/// Wait for a GPU, pin a command to it and run it
#[derive(Debug, clap::Args)]
#[command(after_help = "It ends exactly as the command does; with 124 at --timeout, and with 125 \
    for a failure of its own.")]
pub struct Args {
    #[command(flatten)]
    wish: Wish,

    /// The program and its arguments, best put after `--`
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

// What `exec` and `hook` both take.
#[derive(Debug, clap::Args)]
pub struct Wish {
    /// Any of these architectures [default: any that can run the program's device code]
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    arch: Vec<ArchChoice>,

    /// How many GPUs, all of one architecture [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=limits::GPUS_PER_TEST.into()))]
    gpus: Option<u32>,

    /// Let up to N commands be on a GPU at once [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1024))]
    share: Option<u32>,

    /// How long to wait for a GPU that others hold [default: 1h]
    #[arg(long, value_name = "TIME")]
    wait: Option<Span>,

    /// End the command this long after it got its GPU [default: never]
    #[arg(long, value_name = "TIME", value_parser = positive_span)]
    timeout: Option<Span>,

    /// How the command is told its GPUs [default: uuid]
    #[arg(long, value_name = "uuid|index")]
    pin: Option<Pin>,

    /// Run commands under this loader; their first words are then its options
    #[arg(long, value_name = "PATH")]
    loader: Option<PathBuf>,
}

fn positive_span(text: &str) -> Result<Span> {
    let span: Span = text.parse()?;
    anyhow::ensure!(span.as_ms() > 0, "no command can end that soon; leave it out for no limit");
    Ok(span)
}

impl Wish {
    /// Its paths hold in any working folder.
    pub fn options(self, settings: &Settings) -> Result<ExecOptions> {
        let named = |choice: &ArchChoice| match choice {
            ArchChoice::One(arch) => Some(*arch),
            ArchChoice::Native => None,
        };
        let anchor = |loader: PathBuf| match loader.components().count() {
            1 => Ok(loader),
            _ => std::path::absolute(loader),
        };
        Ok(ExecOptions {
            archs: self.arch.iter().map(named).collect::<Option<_>>().unwrap_or_default(),
            gpus: self.gpus,
            share: self.share,
            wait: self.wait,
            timeout: self.timeout,
            pin: self.pin,
            loader: self.loader.map(anchor).transpose()?,
            lock_dir: settings.custom_lock_dir().map(std::path::absolute).transpose()?,
            simulate: settings.simulation()?.map(|gpus| gpus.to_string()),
        })
    }
}

// `exec` runs once a test, so it does not pay for building every other command's parser.
#[derive(Parser)]
#[command(name = "gpulane", max_term_width = 100)]
struct Alone {
    #[command(subcommand)]
    command: Only,

    #[command(flatten)]
    settings: Settings,
}

#[derive(clap::Subcommand)]
enum Only {
    Exec(Args),
}

/// Runs `gpulane exec`, if that is what was asked for. No thread may have been started.
pub fn main_if_asked() -> Option<ExitCode> {
    let mut words = std::env::args_os().skip(1);
    // Only settings can come before a command, and each has a value.
    let command = loop {
        let word = words.next()?;
        match word.as_encoded_bytes().strip_prefix(b"--") {
            None => break word,
            Some(setting) if setting.contains(&b'=') => {}
            Some(_) => _ = words.next(),
        }
    };
    (command == "exec").then(|| match Alone::try_parse() {
        Ok(Alone { command: Only::Exec(args), settings }) => execute(args, &settings),
        Err(error) => {
            let _ = error.print();
            ExitCode::from(if error.use_stderr() { OWN_FAILURE } else { 0 })
        }
    })
}

fn execute(args: Args, settings: &Settings) -> ExitCode {
    match args.wish.options(settings) {
        Ok(options) => gpulane_worker::exec::exec(options, args.command),
        Err(error) => {
            let _ = writeln!(io::stderr(), "gpulane: {error:#}");
            ExitCode::from(OWN_FAILURE)
        }
    }
}

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, bail};
use gpulane_model::{Arch, Baseline, FleetDevice, RunRequest, Share, Span};

use crate::comparing::FailOn;
use crate::exit::{BadInput, Exit};
use crate::host::Host;
use crate::order::{ArchChoice, Order};
use crate::pipeline;
use crate::remote::{Client, Depot, ship};
use crate::report::{Format, ReportOptions};
use crate::settings::Settings;

/// Run a suite and store its results
#[derive(Debug, clap::Args)]
#[command(after_help = "Exit status: 0 nothing blocks; 1 a test failed; 2 bad usage or input; \
    3 no failure, but the answer is incomplete; 130 interrupted.")]
pub struct Args {
    /// A gpulane.toml or its folder, a CMake build tree, a lit suite, a pytest folder, or a file with one shell command a line
    #[arg(default_value = ".")]
    suite: PathBuf,

    /// Architectures, such as sm_90,gfx942, or `native` for those present
    /// [default: the suite's, else native]
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    arch: Vec<ArchChoice>,

    /// A label for this build, such as vendor-math; each has its own history
    #[arg(long, value_name = "NAME")]
    variant: Option<String>,

    /// Set one of the suite's features: NAME, NAME=false or NAME=VERSION
    #[arg(long, value_name = "NAME[=VALUE]")]
    feature: Vec<String>,

    /// Only tests that have a matching label; if repeated, one for each
    #[arg(short = 'L', long, alias = "label-regex", value_name = "REGEX")]
    label: Vec<regex::Regex>,

    /// No test that has a matching label
    #[arg(long, value_name = "REGEX")]
    label_exclude: Option<regex::Regex>,

    /// The configuration to test, in a CMake build tree that has several
    #[arg(short = 'C', long, value_name = "NAME")]
    build_config: Option<String>,

    /// Give CUDA one work queue: tests start faster, but their streams run in turn
    #[arg(long)]
    lean_contexts: bool,

    /// With --server: upload this folder, and run in the workers' copy of it
    #[arg(long, value_name = "DIR")]
    ship: Option<PathBuf>,

    /// With --server: use only workers that have this label
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    worker_label: Vec<String>,

    #[command(flatten)]
    options: RunOptions,
}

/// What `run` and `rerun` both take.
#[derive(Debug, clap::Args)]
pub struct RunOptions {
    /// Only tests whose name matches
    #[arg(long, value_name = "REGEX", allow_hyphen_values = true)]
    pub filter: Option<regex::Regex>,

    /// For tests that set none of their own [default: the suite's, else 300s]
    #[arg(long, value_name = "TIME")]
    pub timeout: Option<Span>,

    /// How long to wait for a GPU that others hold [default: 1h]
    #[arg(long, value_name = "TIME")]
    pub wait: Option<Span>,

    /// Run a failed test again up to N times; one that then passes is flaky
    #[arg(long, value_name = "N")]
    pub retries: Option<u32>,

    /// Run up to N tests on each GPU at once, or `auto`; any that does not pass is confirmed
    /// alone [default: 1]
    #[arg(long, value_name = "N|auto")]
    pub share: Option<Share>,

    /// With --server: from -100 to 100; higher runs first [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    pub priority: Option<i32>,

    /// With --server: print the run's number and do not wait
    #[arg(long, conflicts_with_all = ["json", "junit"])]
    pub detach: bool,

    /// The revision under test, kept with the results
    #[arg(long)]
    pub revision: Option<String>,

    /// Its branch
    #[arg(long)]
    pub branch: Option<String>,

    /// Compare with this run, or with this branch's latest complete one
    /// [default: the latest on main or master, else on its own branch]
    #[arg(long, value_name = "RUN|BRANCH", value_parser = baseline)]
    pub baseline: Option<Baseline>,

    /// Which failures give exit status 1
    #[arg(long, value_enum, ignore_case = true, default_value_t, conflicts_with = "detach")]
    pub fail_on: FailOn,

    /// How to print the run
    #[arg(long, value_enum, default_value_t, ignore_case = true, conflicts_with = "detach")]
    pub format: Format,

    #[command(flatten)]
    pub reports: ReportOptions,
}

pub async fn execute(args: Args, settings: Settings) -> Result<Exit> {
    let Args { suite, arch, variant, feature, ship, worker_label, options, .. } = args;
    let request = RunRequest {
        variant: variant.unwrap_or_default(),
        labels: worker_label,
        lean_contexts: args.lean_contexts,
        label_regex: args.label.iter().map(ToString::to_string).collect(),
        label_exclude: args.label_exclude.as_ref().map(ToString::to_string),
        ..options.request()
    };
    let order =
        Order { suite, archs: arch, features: feature, build_config: args.build_config, request };
    if let Some(client) = settings.client()? {
        return submit(order, ship, client, &options, &settings).await;
    }
    if ship.is_some() || !order.request.labels.is_empty() {
        return Err(BadInput("--ship and --worker-label need --server".into()).into());
    }
    let host = Host::discover(&settings)?;
    let loaded = order.load(&host.archs(), &settings)?;
    if let Err(no_gpu) = host.require_a_gpu() {
        // An earlier run's reports must not be taken for this one's.
        drop(options.reports.create()?);
        return Err(no_gpu);
    }
    pipeline::on_this_host(loaded.discover(&settings)?, host, &options, &settings).await
}

async fn submit(
    order: Order,
    folder: Option<PathBuf>,
    client: Client,
    options: &RunOptions,
    settings: &Settings,
) -> Result<Exit> {
    let wants_simulated = settings.simulation()?.is_some();
    let gpus: Vec<FleetDevice> = client.get("/devices", &()).await?;
    let simulated = wants_simulated || gpus.iter().all(|gpu| gpu.device.simulated);
    let of_kind =
        gpus.iter().filter(|gpu| gpu.device.simulated == simulated && gpu.is_in_service());
    let present: BTreeSet<Arch> = of_kind.filter_map(|gpu| gpu.device.arch).collect();
    let loaded = order.load(&Vec::from_iter(present), settings)?;
    if !loaded.has_archs() {
        bail!(
            "{} has no GPU just now; name the architectures with --arch to wait for one",
            client.url
        );
    }
    let mut request =
        RunRequest { simulated: wants_simulated.then_some(true), ..loaded.discover(settings)? };
    if let Some((folder, origin)) = folder.zip(request.origin.as_mut()) {
        origin.ship = request
            .shipment
            .insert(ship(Depot::Server(&client), &folder).await?)
            .built_at
            .first()
            .cloned();
    }
    pipeline::on_server(client, "/runs", &request, options).await
}

impl RunOptions {
    pub fn request(&self) -> RunRequest {
        RunRequest {
            filter: self.filter.as_ref().map(ToString::to_string),
            timeout: self.timeout,
            wait: self.wait,
            retries: self.retries.unwrap_or(0),
            share: self.share.unwrap_or_default(),
            priority: self.priority.unwrap_or(0),
            revision: self.revision.clone(),
            branch: self.branch.clone(),
            baseline: self.baseline.clone(),
            ..RunRequest::default()
        }
    }
}

fn baseline(text: &str) -> Result<Baseline, &'static str> {
    match text.trim_start_matches('#').parse() {
        Ok(run) => Ok(Baseline::Run(run)),
        Err(_) if text.is_empty() || text.eq_ignore_ascii_case("last") => {
            Err("give a run's number or a branch's name, or leave it out for the latest run")
        }
        Err(_) => Ok(Baseline::Branch(text.to_owned())),
    }
}

use std::path::{Path, PathBuf};

use anyhow::Result;
use gpulane_model::{Arch, ArchError, Feature, Origin, Plan, RunRequest, Span};
use gpulane_suites::SuiteFile;

use crate::backend::{Backend, RunChoice};
use crate::exit::{BadInput, Exit};
use crate::host::Host;
use crate::local_run;
use crate::report::{ReportOptions, Reporter, write_summary};
use crate::settings::Settings;

/// Run a suite and store its results
#[derive(Debug, clap::Args)]
#[command(after_help = "Exit status: 0 nothing blocks; 1 a test failed; 2 bad usage or input; \
    3 no failure, but the answer is incomplete; 130 interrupted.")]
pub struct Args {
    /// A gpulane.toml or its folder, or a file with one shell command a line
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
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub retries: u32,

    /// The revision under test, kept with the results
    #[arg(long)]
    pub revision: Option<String>,

    /// Its branch
    #[arg(long)]
    pub branch: Option<String>,

    #[command(flatten)]
    pub reports: ReportOptions,
}

#[derive(Debug, Clone, Copy)]
pub enum ArchChoice {
    Native,
    One(Arch),
}

impl std::str::FromStr for ArchChoice {
    type Err = ArchError;

    fn from_str(text: &str) -> Result<Self, ArchError> {
        if text.trim().eq_ignore_ascii_case("native") {
            Ok(Self::Native)
        } else {
            text.parse().map(Self::One)
        }
    }
}

/// A suite on this machine, and what to run of it.
pub struct Order {
    pub suite: PathBuf,
    pub archs: Vec<ArchChoice>,
    pub features: Vec<String>,
    /// All but the suite and the architectures.
    pub request: RunRequest,
}

pub async fn execute(args: Args, settings: Settings) -> Result<Exit> {
    let Args { suite, arch, variant, feature, options } = args;
    let request = RunRequest { variant: variant.unwrap_or_default(), ..options.request() };
    start(Order { suite, archs: arch, features: feature, request }, &options, &settings).await
}

impl RunOptions {
    pub fn request(&self) -> RunRequest {
        RunRequest {
            filter: self.filter.as_ref().map(ToString::to_string),
            timeout: self.timeout,
            wait: self.wait,
            retries: self.retries,
            revision: self.revision.clone(),
            branch: self.branch.clone(),
            ..RunRequest::default()
        }
    }
}

/// Discover, plan, run, report.
pub async fn start(order: Order, options: &RunOptions, settings: &Settings) -> Result<Exit> {
    let host = Host::discover(settings)?;
    let present = host.archs();
    let (file, mut request) = order.load(&present, settings)?;
    let files = options.reports.create()?;
    host.require_a_gpu()?;
    fill_in(&mut request, file, &present)?;
    let plan = Plan::new(request, &present)?;
    for gpu in &host.visible.unavailable {
        tracing::warn!("{} is unavailable: {}", gpu.id, gpu.reason);
    }

    let coordinator = local_run::open(settings).await?;
    let mut reporter = Reporter::new(options.reports.use_stdout());
    let ended = local_run::run(settings, &coordinator, host, plan, &mut reporter).await?;

    let backend = Backend::Local(coordinator);
    let run = backend.find(RunChoice::Id(ended.run)).await?;
    let mut summary = Vec::new();
    write_summary(&backend, &run, &mut summary).await?;
    reporter.print(&summary);
    files.write(&backend, &run).await?;
    backend.close().await;
    Ok(if ended.was_interrupted { Exit::Interrupted } else { Exit::of(&run) })
}

impl Order {
    fn load(self, present: &[Arch], settings: &Settings) -> Result<(SuiteFile, RunRequest)> {
        let mut request = self.request;
        for choice in self.archs {
            match choice {
                ArchChoice::Native => request.archs.extend(present),
                ArchChoice::One(arch) => {
                    let exists = arch.check_exists(present);
                    request
                        .archs
                        .push(exists.map_err(|error| BadInput(format!("--arch: {error}")))?);
                }
            }
        }
        let features =
            self.features.iter().map(|text| parse_feature(text)).collect::<Result<Vec<_>, _>>()?;
        let file = SuiteFile::load(&self.suite, &features, present)?;
        request.origin = Some(Origin {
            suite_file: text_of(&file.path),
            features: self.features,
            timeout: request.timeout,
            simulate: settings.simulation()?.map(|gpus| gpus.to_string()),
            lock_dir: settings
                .custom_lock_dir()
                .map(std::path::absolute)
                .transpose()?
                .as_deref()
                .map(text_of),
            ship: None,
        });
        Ok((file, request))
    }
}

/// Finds the suite's tests for the architectures that the request comes to.
fn fill_in(request: &mut RunRequest, mut file: SuiteFile, present: &[Arch]) -> Result<()> {
    request.suite.archs.clone_from(&file.suite.archs);
    request.archs = request.chosen_archs(present);
    file.discover(&request.archs)?;
    request.root = Some(text_of(&file.root));
    request.suite = file.suite;
    Ok(())
}

fn parse_feature(text: &str) -> Result<(String, Feature), BadInput> {
    let (name, value) = text.split_once('=').unwrap_or((text, "true"));
    let value = value.parse().map_err(|error| BadInput(format!("--feature {name}: {error}")))?;
    Ok((name.trim().to_owned(), value))
}

fn text_of(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

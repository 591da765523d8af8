use std::io::{self, IsTerminal};
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;

use anyhow::Result;
use gpulane_model::api::NewToken;
use gpulane_model::{Role, Span, TokenId};
use gpulane_server::{
    Bot, Config, Coordinator, Listener, Pruner, Service, SlurmConfig, Tls, issue_token,
};
use gpulane_store::{Actor, Store};

use crate::builder::Source;
use crate::exit::{BadInput, Exit};
use crate::fleet_worker::{self, WorkerArgs};
use crate::host::Host;
use crate::in_memory::{InMemory, LocalArtifacts};
use crate::interrupt::Interrupts;
use crate::local_run;
use crate::remote::Announcement;
use crate::settings::Settings;

/// Serve the queue, the dashboard and the REST API, and run this host's GPUs for them
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Where to listen; any address but loopback needs TLS
    #[arg(long, default_value = "127.0.0.1:7480", value_name = "HOST:PORT", value_parser = address)]
    listen: SocketAddr,

    /// Schedules, and who is told of their results, as TOML
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Run no test and no build on this host
    #[arg(long, conflicts_with = "build_only")]
    no_worker: bool,

    /// The certificate chain, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,

    /// Its private key, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,

    /// A proxy in front provides TLS
    #[arg(long)]
    behind_proxy: bool,

    /// Let anyone read runs, logs and the fleet without a token
    #[arg(long)]
    public_read: bool,

    /// How long a worker may be silent before its tests go to others
    #[arg(long, default_value = "30s", value_name = "TIME")]
    lease: Span,

    /// Start workers on a Slurm cluster when work waits, as this file describes
    #[arg(long, value_name = "FILE")]
    slurm: Option<PathBuf>,

    #[command(flatten)]
    worker: WorkerArgs,
}

impl Args {
    /// Also returns the environment variables that its secrets came from.
    pub fn read_config(&self) -> Result<(Config, Vec<String>)> {
        let read = self.config.as_deref().map(Config::load).transpose();
        Ok(read.map_err(|error| BadInput(error.to_string()))?.unwrap_or_default())
    }
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let found =
        text.to_socket_addrs().map_err(|error| format!("{error}; write it like 127.0.0.1:7480"))?;
    found.min().ok_or_else(|| "the name has no address".to_owned())
}

pub async fn execute(args: Args, mut config: Config, settings: &Settings) -> Result<Exit> {
    if args.lease.as_ms() < 1000 {
        return Err(BadInput("--lease must be at least 1s".into()).into());
    }
    let slurm = args.slurm.as_deref().map(SlurmConfig::load).transpose();
    let slurm = slurm.map_err(|error| BadInput(error.to_string()))?;
    let tls = match args.tls_cert.zip(args.tls_key) {
        Some((certificate, key)) => Tls::Own { certificate, key },
        None if args.behind_proxy => Tls::ByProxy,
        None => Tls::None,
    };
    let uses_gpus = !args.no_worker && !args.worker.build_only;
    let host = uses_gpus.then(|| Host::discover(settings)).transpose()?;
    let listener = Listener::bind(args.listen, tls).await?;
    let data_dir = settings.data_dir()?;
    let artifacts = settings.artifacts()?;
    let store = local_run::open(settings).await?.store().clone();
    let pruner = Pruner { store: store.clone(), artifacts: artifacts.clone() };
    // Before the first token, after which the store could no longer be restored into.
    pruner.sign_in().await?;
    let admin = ensure_admin_token(&store, &data_dir).await?;
    let _announcement = Announcement::make(&data_dir, listener.address)?;
    let coordinator = Coordinator::new(store, args.lease.duration());
    config.public_url.get_or_insert_with(|| listener.url());
    let bot = Bot::new(coordinator.clone(), config);
    bot.adopt_schedules().await?;
    let source = (!args.no_worker).then(|| Source::Here(coordinator.clone(), artifacts.clone()));
    let building = args.worker.build(source, settings)?;
    let service = Service::new(bot.clone(), artifacts.clone(), args.public_read);
    let mut interrupts = Interrupts::catch()?;
    tracing::info!("listening on {0} (the API is described at {0}/api/docs)", listener.url());
    // Anywhere else, the link would stay in a log.
    if io::stderr().is_terminal() {
        let path = service.sign_in_link(admin).await?;
        eprintln!(
            "To sign in to the dashboard, open this in a browser, once: {}{path}",
            listener.url()
        );
    }

    let mut transport = InMemory::new(&coordinator, Actor::Server);
    let greeted = transport.greeted();
    let working = async {
        match host {
            Some(host) if !host.visible.gpus.is_empty() => {
                let link = (transport, Arc::new(LocalArtifacts(artifacts)) as _);
                let database = settings.database().unwrap_or_default();
                fleet_worker::work(args.worker, settings, host, database, link, &mut interrupts)
                    .await
            }
            _ => {
                drop(transport);
                if let Some(host) = host {
                    tracing::warn!(
                        "tests will run only on workers that connect: {}",
                        host.why_no_gpu()
                    );
                }
                interrupts.next().await;
                Ok(())
            }
        }
    };
    let serving = async {
        let mut working = pin!(working);
        // Requests wait at the socket meanwhile, so that none finds this host without its GPUs.
        tokio::select! {
            worked = &mut working => return worked,
            () = greeted => {}
        }
        let mut worked = Ok(());
        listener.serve(service, async { worked = working.await }).await?;
        worked
    };
    let launching = async {
        match &slurm {
            Some(slurm) => slurm.launch_workers(coordinator.store()).await,
            None => std::future::pending().await,
        }
    };
    tokio::select! {
        () = launching => {}
        served = serving => served?,
        () = coordinator.do_duties() => {}
        () = bot.do_duties() => {}
        never = building => match never {},
        () = pruner.prune_hourly() => {}
    }
    Ok(Exit::Success)
}

/// A new store has no token, and whoever can open it could make one anyway.
async fn ensure_admin_token(store: &Store, data_dir: &Path) -> Result<TokenId> {
    let secret = Announcement::stored_token(data_dir).unwrap_or_default();
    if let Some(token) = store.token_for(&secret).await? {
        return Ok(token.id);
    }
    let issued = issue_token(store, &NewToken { role: Role::Admin, name: None }).await?;
    Announcement::store_token(data_dir, &issued.secret)?;
    tracing::info!("wrote an admin token to {}", Announcement::token_file(data_dir).display());
    Ok(issued.token.id)
}

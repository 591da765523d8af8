use anyhow::{Context, Result, bail};
use gpulane_devices::health::Quarantine;
use gpulane_devices::locks::LockFolder;
use gpulane_model::api::Drain;
use gpulane_model::{DeviceId, DeviceState, FleetDevice};

use crate::exit::{BadInput, Exit};
use crate::host::Host;
use crate::report::text;
use crate::settings::Settings;

/// Take a GPU of this host, or of a server, out of service; its running test finishes
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    gpu: Which,

    /// Why, for others to see
    #[arg(long)]
    reason: Option<String>,
}

#[derive(Debug, clap::Args)]
pub struct Which {
    /// The GPU's id, or the start of it
    pub id: String,

    /// Its host, if several have that id
    #[arg(long)]
    pub host: Option<String>,
}

pub async fn execute(args: Args, settings: &Settings) -> Result<Exit> {
    if settings.client()?.is_some() {
        return args.gpu.change("drain", args.reason, settings).await;
    }
    let (gpu, locks) = args.gpu.on_this_host(settings)?;
    let reason = args.reason.unwrap_or_else(|| "no reason was given".to_owned());
    let written = Quarantine::manual(reason).write(&locks, &gpu);
    written.with_context(|| format!("cannot write in {}", locks.path().display()))?;
    eprintln!("{gpu} is drained.");
    Ok(Exit::Success)
}

impl Which {
    pub fn on_this_host(&self, settings: &Settings) -> Result<(DeviceId, LockFolder)> {
        if self.host.is_some() {
            bail!(BadInput("--host needs --server; without both, this host is meant".into()));
        }
        let host = Host::unmasked(settings)?;
        let devices = host.devices();
        let id = self.among(devices.iter().map(|device| device.id.as_str()))?;
        Ok((DeviceId::new(id), host.locks))
    }

    /// `action` is the last part of the route.
    pub async fn change(
        self,
        action: &str,
        reason: Option<String>,
        settings: &Settings,
    ) -> Result<Exit> {
        let client = settings.require_client()?;
        let gpus: Vec<FleetDevice> = client.get("/devices", &()).await?;
        let id = self.among(gpus.iter().map(|gpu| gpu.device.id.as_str()))?;
        let id: String = form_urlencoded::byte_serialize(id.as_bytes()).collect();
        let gpu: FleetDevice = client
            .post(&format!("/devices/{id}/{action}"), &Drain { host: self.host, reason })
            .await?;
        // The quarantine is the host's own record, so only its worker can end it.
        let state = match gpu.device.state {
            DeviceState::Quarantined if action == "resume" => {
                "returns to service when its worker next syncs".to_owned()
            }
            state => format!("is {state}"),
        };
        eprintln!("{}", text::plain(&format!("{} on {} {state}.", gpu.device.id, gpu.host)));
        Ok(Exit::Success)
    }

    pub fn among<'a>(&self, ids: impl Iterator<Item = &'a str>) -> Result<&'a str, BadInput> {
        by_id_prefix(&self.id, ids)
    }
}

pub fn by_id_prefix<'a>(
    prefix: &str,
    ids: impl Iterator<Item = &'a str>,
) -> Result<&'a str, BadInput> {
    let wanted = prefix.trim().to_lowercase();
    let mut matching = ids.filter(|id| id.to_lowercase().starts_with(&wanted));
    let refuse = |how_many| {
        BadInput(format!("{how_many} GPU's id starts with `{prefix}`; see `gpulane devices`"))
    };
    let first = matching.next().ok_or_else(|| refuse("no"))?;
    if matching.all(|other| other == first) { Ok(first) } else { Err(refuse("more than one")) }
}

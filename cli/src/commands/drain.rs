use anyhow::Result;
use gpulane_model::FleetDevice;
use gpulane_model::api::Drain;

use crate::exit::{BadInput, Exit};
use crate::report::text;
use crate::settings::Settings;

/// Take one of a server's GPUs out of service; its running test finishes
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
    args.gpu.change("drain", args.reason, settings).await
}

impl Which {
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
        eprintln!(
            "{}",
            text::plain(&format!("{} on {} is {}.", gpu.device.id, gpu.host, gpu.device.state))
        );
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

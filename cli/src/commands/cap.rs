use std::num::NonZeroU32;

use anyhow::{Result, bail};
use gpulane_model::DeviceId;

use super::drain::Which;
use crate::exit::{BadInput, Exit};
use crate::host::Host;
use crate::settings::Settings;

/// Limit how many tests may share a GPU of this host, for every user; with no N, show the limits
#[derive(Debug, clap::Args)]
#[command(override_usage = "gpulane cap [[ID] N|none]")]
pub struct Args {
    /// A GPU's id or the start of it [default: every GPU], then the most tests at once, or `none`
    #[arg(value_name = "[ID] N|none", num_args = 0..=2, allow_negative_numbers = true)]
    words: Vec<String>,
}

pub fn execute(args: &Args, settings: &Settings) -> Result<Exit> {
    if settings.client()?.is_some() {
        bail!(BadInput("a cap is set on the GPU's own host; leave out --server".into()));
    }
    let wanted = args.words.last().map(|word| parse_cap(word)).transpose()?;
    let host = Host::unmasked(settings)?;
    let mut gpus: Vec<DeviceId> = host.devices().into_iter().map(|device| device.id).collect();
    if gpus.is_empty() {
        bail!("{}", host.why_no_gpu());
    }
    if let [id, _] = &args.words[..] {
        let which = Which { id: id.clone(), host: None };
        gpus = vec![DeviceId::new(which.among(gpus.iter().map(DeviceId::as_str))?)];
    }

    let mut is_overruled = false;
    for gpu in &gpus {
        if let Some(cap) = wanted {
            host.locks.set_share_cap(gpu, cap)?;
        }
        let cap = host.locks.share_cap(gpu);
        is_overruled |= wanted.is_some_and(|wanted| wanted.map(NonZeroU32::get) != cap);
        println!("{gpu}  {}", cap.map_or_else(|| "none".to_owned(), |cap| cap.to_string()));
    }
    if is_overruled {
        bail!("another user has set a lower cap, which only they or root can lift");
    }
    Ok(Exit::Success)
}

fn parse_cap(word: &str) -> Result<Option<NonZeroU32>, BadInput> {
    if word.trim().eq_ignore_ascii_case("none") {
        return Ok(None);
    }
    let refuse = |_| BadInput(format!("`{word}` is no cap; give a number from 1 up, or `none`"));
    word.trim().parse().map(Some).map_err(refuse)
}

//! The lock folder, and where results go.

use std::os::unix::fs::PermissionsExt;

use anyhow::Result;
use gpulane_devices::locks::LockFolder;
use gpulane_model::WorkerInfo;
use reqwest::StatusCode;

use super::Finding;
use crate::remote::{Client, ClientError};
use crate::settings::Settings;

pub fn lock_folder(locks: &Result<LockFolder>) -> Finding {
    let advice = "Create it with `install -d -m 1777`, or have every user set the same --lock-dir.";
    let path = match locks {
        Ok(locks) => locks.path(),
        Err(error) => return Finding::problem("locks", format!("{error:#}"), advice),
    };
    let shown = path.display();
    match tempfile::tempfile_in(path).and_then(|_| path.metadata()) {
        Err(error) => {
            Finding::problem("locks", format!("cannot write in {shown}: {error}"), advice)
        }
        Ok(about) if about.permissions().mode() & 0o022 == 0 => Finding::note(
            "locks",
            format!("only its owner can write in {shown}"),
            "If others use these GPUs, give it to their group, or `chmod 1777` it.",
        ),
        Ok(_) if path.as_os_str() != LockFolder::DEFAULT => Finding::note(
            "locks",
            format!("{shown} is not the default, {}", LockFolder::DEFAULT),
            "Runs keep out of each other's way only if all of them use this folder.",
        ),
        Ok(_) => Finding::ok("locks", shown.to_string()),
    }
}

pub async fn database(settings: &Settings) -> Finding {
    match settings.open_store().await {
        Ok(_) => Finding::ok("database", "it opens, and its schema is current"),
        Err(error) => Finding::problem(
            "database",
            format!("{error:#}"),
            "Check --database and --data-dir, and that this user may write there.",
        ),
    }
}

pub async fn server(client: &Client) -> Finding {
    let url = &client.url;
    match client.get::<Vec<WorkerInfo>>("/workers", &()).await {
        Ok(workers) if workers.is_empty() => Finding::note(
            "server",
            format!("{url} has no worker"),
            "Runs wait until `gpulane worker --server URL` is started on a host with GPUs.",
        ),
        Ok(workers) => Finding::ok("server", format!("{url}, workers: {}", workers.len())),
        // A worker's token may not read.
        Err(ClientError::Refused(StatusCode::FORBIDDEN, _)) => {
            Finding::ok("server", format!("{url} knows this token"))
        }
        Err(error @ ClientError::Refused(StatusCode::UNAUTHORIZED, _)) => Finding::problem(
            "server",
            format!("{url}: {error}"),
            "Set GPULANE_TOKEN or --token-file to a token from `gpulane token create`.",
        ),
        Err(error) => Finding::problem(
            "server",
            error.to_string(),
            "Check --server, and that `gpulane serve` is running there.",
        ),
    }
}

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use gpulane_server::ArtifactStore;
use gpulane_store::{Location, Store};

use crate::exit::{BadInput, Exit};
use crate::local_run;
use crate::report::text::count;
use crate::settings::Settings;
use crate::storage::files_in_use;

/// Copy the database and the artifacts into a new folder, while they stay in use
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The folder to make
    folder: PathBuf,
}

pub async fn execute(args: Args, settings: &Settings) -> Result<Exit> {
    settings.refuse_server()?;
    let folder = std::path::absolute(&args.folder)?;
    let cannot = || format!("cannot make {}", folder.display());
    if folder.exists() && !fs::read_dir(&folder).is_ok_and(|mut all| all.next().is_none()) {
        return Err(BadInput(format!("{} is in use; name a new folder", folder.display())).into());
    }
    let artifacts = settings.artifacts()?;
    settings.require_store().await?;
    let store = local_run::open(settings).await?.store().clone();
    fs::create_dir_all(&folder).with_context(cannot)?;
    // Logs can hold secrets.
    fs::set_permissions(&folder, Permissions::from_mode(0o700)).with_context(cannot)?;

    let draft = tempfile::tempdir_in(&folder).with_context(cannot)?;
    let database = draft.path().join("gpulane.db");
    let copy = Store::open(&Location::Sqlite(database.clone())).await?;
    let rows = store.copy_into(&copy).await?;
    let named = files_in_use(&copy, &artifacts).await?;
    copy.close().await;
    // After the snapshot, since a file is stored before any row names it.
    let saved = ArtifactStore::new(folder.join("artifacts"));
    let files = artifacts.copy_into(&saved).await?;
    // The database comes last, so that a backup which was cut short cannot be restored.
    fs::rename(database, folder.join("gpulane.db"))?;
    File::open(&folder)?.sync_all()?;
    let (runs, files) = (count(rows["run"] as u32, "run"), count(files as u32, "file"));
    eprintln!("Saved {runs} and {files} in {}.", folder.display());
    let mut lacking = saved.missing(named.into_iter().collect()).await?;
    if !lacking.is_empty() {
        // A file that was pruned meanwhile is no loss.
        let still_named = files_in_use(&store, &artifacts).await?;
        lacking.retain(|file| still_named.contains(file));
    }
    ensure!(
        lacking.is_empty(),
        "the backup lacks {} that its runs name; is --artifacts the same as the server's?",
        count(lacking.len() as u32, "file")
    );
    Ok(Exit::Success)
}

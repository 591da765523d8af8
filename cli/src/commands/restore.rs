use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use gpulane_server::{ArtifactStore, Pruner};
use gpulane_store::{Store, StoreError};

use crate::exit::{BadInput, Exit};
use crate::report::text::count;
use crate::settings::Settings;
use crate::storage::files_in_use;

/// Fill a new store, SQLite or PostgreSQL, from a backup or from another data folder
#[derive(Debug, clap::Args)]
pub struct Args {
    /// A folder that `gpulane backup` made, or the data folder of a SQLite store
    folder: PathBuf,
}

pub async fn execute(args: Args, settings: &Settings) -> Result<Exit> {
    settings.refuse_server()?;
    let database = args.folder.join("gpulane.db");
    if !database.is_file() {
        let folder = args.folder.display();
        return Err(
            BadInput(format!("{folder} has no gpulane.db, so it is no whole backup")).into()
        );
    }
    let artifacts = settings.artifacts()?;
    let store = settings.open_store().await?;
    if !store.is_unused().await? {
        return Err(BadInput(StoreError::InUse.to_string()).into());
    }
    let scratch = tempfile::tempdir_in(settings.data_dir()?)?;
    let backup = Store::open_copy(&database, &scratch.path().join("gpulane.db")).await;
    let backup = backup.with_context(|| format!("cannot read {}", database.display()))?;
    backup.end_runs_without_a_server().await?;
    // The files first: until the database is filled, all of this can be tried again.
    let files = ArtifactStore::new(args.folder.join("artifacts")).copy_into(&artifacts).await?;
    let rows = backup.copy_into(&store).await?;
    backup.close().await;
    let wanted = files_in_use(&store, &artifacts).await?;
    let lacking = artifacts.missing(wanted.into_iter().collect()).await?.len();
    if let Err(error) = (Pruner { store: store.clone(), artifacts }).require_sole_use().await {
        tracing::warn!("{error}");
    }
    store.close().await;
    let (runs, files) = (count(rows["run"] as u32, "run"), count(files as u32, "file"));
    eprintln!("Restored {runs} and {files}.");
    ensure!(
        lacking == 0,
        "the artifact store lacks {} that the runs name; copy the old artifacts into it",
        count(lacking as u32, "file")
    );
    Ok(Exit::Success)
}

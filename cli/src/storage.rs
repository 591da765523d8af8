//! Where artifacts are kept, and the secrets that lead there.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use anyhow::Result;
use clap::builder::FalseyValueParser;
use gpulane_model::Digest;
use gpulane_server::{ArtifactStore, BucketSettings};
use gpulane_store::Store;

use crate::exit::BadInput;

/// The shortest time that `gpulane retention` accepts.
pub const SHORTEST_POLICY_MS: u64 = 24 * 3600 * 1000;
use crate::settings::given;

#[derive(Clone, clap::Args)]
pub struct ArtifactSettings {
    /// A folder or s3://BUCKET/PREFIX for builds and attachments [default: in the data folder]
    #[arg(long, global = true, env = "GPULANE_ARTIFACTS", value_name = "PLACE")]
    artifacts: Option<String>,

    /// Without AWS_ACCESS_KEY_ID, ask this host's metadata service for S3 keys
    #[arg(long, global = true, env = "GPULANE_S3_INSTANCE_CREDENTIALS", value_parser = FalseyValueParser::new())]
    s3_instance_credentials: bool,

    #[arg(skip = aws_variables())]
    aws_variables: BTreeMap<String, String>,
}

fn aws_variables() -> BTreeMap<String, String> {
    std::env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
        .filter(|(name, _)| name.starts_with("AWS_"))
        .collect()
}

impl ArtifactSettings {
    fn url(&self) -> Option<(String, &str)> {
        let (scheme, path) = given(&self.artifacts)?.split_once("://")?;
        Some((scheme.to_lowercase(), path))
    }

    /// The variables that were meant for the bucket, if there is one.
    pub fn secret_variables(&self) -> impl Iterator<Item = String> {
        let names = self.aws_variables.keys().cloned().chain(["GPULANE_ARTIFACTS".to_owned()]);
        names.filter(|_| self.url().is_some())
    }

    pub fn open(&self, data_dir: impl FnOnce() -> Result<PathBuf>) -> Result<ArtifactStore> {
        let refuse = |why: String| BadInput(format!("--artifacts: {why}"));
        Ok(match (self.url(), given(&self.artifacts)) {
            (Some((scheme, path)), _) if scheme == "s3" => {
                let (variables, instance_credentials) =
                    (&self.aws_variables, self.s3_instance_credentials);
                ArtifactStore::in_bucket(&BucketSettings { path, variables, instance_credentials })
                    .map_err(|error| refuse(error.to_string()))?
            }
            (Some((scheme, _)), _) => {
                return Err(refuse(format!("give a folder or s3://…, not {scheme}://…")).into());
            }
            (None, Some(text)) if text.to_lowercase().starts_with("s3:") => {
                return Err(refuse("write a bucket as s3://BUCKET/PREFIX".into()).into());
            }
            (None, Some(folder)) => ArtifactStore::new(std::path::absolute(folder)?),
            (None, None) => ArtifactStore::new(data_dir()?.join("artifacts")),
        })
    }
}

/// The files that no retention policy can have removed from this store's artifacts.
pub async fn files_in_use(store: &Store, artifacts: &ArtifactStore) -> Result<HashSet<Digest>> {
    Ok(gpulane_server::files_in_use(store, artifacts, SHORTEST_POLICY_MS).await?)
}

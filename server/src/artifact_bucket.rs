//! Artifacts in S3-compatible storage. An object's time cannot be changed, so an empty object under
//! `used/` says when it was last used.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{fmt, io};

use axum::body::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use gpulane_model::Digest;
use object_store::aws::AmazonS3Builder;
use object_store::buffered::BufWriter;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ClientOptions, ObjectStore, ObjectStoreExt, PutPayload, RetryConfig};
use tokio::io::AsyncWriteExt;

use crate::ArtifactError;
use crate::artifacts::{Content, USERS, key};

const REQUESTS_AT_ONCE: usize = 32;
/// A large file may take any time, so long as it moves.
const STALL_PATIENCE: Duration = Duration::from_secs(120);
/// A use so soon after the upload is not worth noting.
const FRESH: Duration = Duration::from_secs(3600);

/// Where a bucket is, and how to get in.
pub struct BucketSettings<'a> {
    /// `BUCKET` or `BUCKET/PREFIX`.
    pub path: &'a str,
    /// The `AWS_…` environment variables.
    pub variables: &'a BTreeMap<String, String>,
    /// Whether the host's metadata service may be asked for keys.
    pub instance_credentials: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum BucketError {
    #[error("name a bucket, as in s3://BUCKET/PREFIX")]
    NoBucket,
    #[error(
        "S3 needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or a web identity, or \
         --s3-instance-credentials to ask this host's metadata service"
    )]
    NoKeys,
    #[error("the S3 endpoint is plain HTTP; set AWS_ALLOW_HTTP=true to accept that")]
    PlainHttp,
    #[error("the S3 endpoint must be a URL, such as https://s3.example.com")]
    NoUrl,
    #[error("{0}")]
    Unusable(String),
}

#[derive(Clone)]
pub(crate) struct Bucket(Arc<dyn ObjectStore>);

/// The client's own would show its keys.
impl fmt::Debug for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

impl Bucket {
    pub fn new(settings: &BucketSettings) -> Result<Self, BucketError> {
        let (bucket, prefix) = settings.path.split_once('/').unwrap_or((settings.path, ""));
        let variable = |name: &str| settings.variables.get(name).filter(|value| !value.is_empty());
        let has = |names: [&str; 2]| names.into_iter().all(|name| variable(name).is_some());
        let endpoint = ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"].map(variable);
        let endpoint = endpoint.iter().flatten().next().map(|url| url.to_lowercase());
        let is_plain = endpoint.as_ref().is_some_and(|url| url.starts_with("http://"));
        // The words that the client takes for true.
        let may_be_plain = variable("AWS_ALLOW_HTTP")
            .is_some_and(|word| ["true", "1", "yes", "y", "on"].contains(&&*word.to_lowercase()));
        if bucket.is_empty() {
            return Err(BucketError::NoBucket);
        } else if is_plain && !may_be_plain {
            return Err(BucketError::PlainHttp);
        } else if !is_plain && endpoint.is_some_and(|url| !url.starts_with("https://")) {
            return Err(BucketError::NoUrl);
        }
        // With neither, the client would turn to a metadata service by itself.
        if !has(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"])
            && !has(["AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"])
            && !settings.instance_credentials
        {
            return Err(BucketError::NoKeys);
        }

        crate::install_tls_provider();
        let client = ClientOptions::new().with_timeout_disabled().with_read_timeout(STALL_PATIENCE);
        let mut builder = AmazonS3Builder::new()
            .with_client_options(client)
            .with_retry(RetryConfig { max_retries: 5, ..RetryConfig::default() });
        for (name, value) in settings.variables.iter().filter(|(_, value)| !value.is_empty()) {
            if let Ok(setting) = name.to_ascii_lowercase().parse() {
                builder = builder.with_config(setting, value);
            }
        }
        let unusable = |error: &dyn fmt::Display| BucketError::Unusable(error.to_string());
        let bucket = builder.with_bucket_name(bucket).build().map_err(|e| unusable(&e))?;
        let prefix = Path::parse(prefix).map_err(|e| unusable(&e))?;
        Ok(Self(Arc::new(PrefixStore::new(bucket, prefix))))
    }

    async fn written_at(&self, path: &Path) -> io::Result<Option<SystemTime>> {
        match self.0.head(path).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            found => Ok(Some(found?.last_modified.into())),
        }
    }

    pub async fn missing(&self, digests: Vec<Digest>) -> io::Result<Vec<Digest>> {
        let looks = stream::iter(digests).map(|digest| self.clone().if_missing(digest));
        let found: Vec<Option<Digest>> = looks.buffered(REQUESTS_AT_ONCE).try_collect().await?;
        Ok(found.into_iter().flatten().collect())
    }

    async fn if_missing(self, digest: Digest) -> io::Result<Option<Digest>> {
        let Some(at) = self.written_at(&key(&digest).into()).await? else {
            return Ok(Some(digest));
        };
        if at.elapsed().is_ok_and(|age| age > FRESH) {
            self.0.put(&last_use(&digest), PutPayload::new()).await?;
        }
        Ok(None)
    }

    pub async fn get(&self, digest: &Digest) -> io::Result<(u64, Content)> {
        let object = self.0.get(&key(digest).into()).await?;
        Ok((object.meta.size, object.into_stream().err_into().boxed()))
    }

    pub async fn put(
        &self,
        digest: &Digest,
        mut content: impl Stream<Item = Result<Bytes, ArtifactError>> + Unpin,
    ) -> Result<(), ArtifactError> {
        let mut object = BufWriter::new(self.0.clone(), key(digest).into()).with_max_concurrency(2);
        let sent = async {
            while let Some(bytes) = content.try_next().await? {
                object.put(bytes).await.map_err(io::Error::from)?;
            }
            Ok(())
        };
        if let Err(error) = sent.await {
            let _ = object.abort().await;
            return Err(error);
        }
        Ok(object.shutdown().await?)
    }

    /// With the time of each upload. Whatever else is under the prefix is not ours.
    async fn list(&self) -> io::Result<Vec<(Digest, SystemTime)>> {
        let (mut objects, mut ours) = (self.0.list(None), Vec::new());
        while let Some(object) = objects.try_next().await? {
            let digest = object.location.filename().and_then(|name| name.parse().ok());
            let digest = digest.filter(|digest| key(digest) == object.location.as_ref());
            ours.extend(digest.map(|digest| (digest, object.last_modified.into())));
        }
        Ok(ours)
    }

    pub async fn digests(&self) -> io::Result<Vec<Digest>> {
        Ok(self.list().await?.into_iter().map(|(digest, _)| digest).collect())
    }

    pub async fn remove_unused(&self, keep: HashSet<Digest>, since: SystemTime) -> io::Result<u64> {
        let mut old = self.list().await?;
        old.retain(|(digest, at)| *at < since && !keep.contains(digest));
        let removals = stream::iter(old).map(|(digest, _)| self.clone().remove(digest, since));
        let removed: Vec<bool> = removals.buffer_unordered(REQUESTS_AT_ONCE).try_collect().await?;
        Ok(removed.into_iter().map(u64::from).sum())
    }

    /// Unless it has been used or uploaded again `since`.
    async fn remove(self, digest: Digest, since: SystemTime) -> io::Result<bool> {
        let mut found = Vec::new();
        for path in [key(&digest).into(), last_use(&digest)] {
            match self.written_at(&path).await? {
                Some(at) if at >= since => return Ok(false),
                Some(_) => found.push(path),
                None => {}
            }
        }
        for path in found {
            self.0.delete(&path).await?;
        }
        Ok(true)
    }

    pub async fn sign_in(&self, store_id: String) -> io::Result<Vec<String>> {
        self.0.put(&format!("{USERS}/{store_id}").into(), PutPayload::new()).await?;
        let users: Vec<_> = self.0.list(Some(&USERS.into())).try_collect().await?;
        Ok(users.iter().filter_map(|user| user.location.filename()).map(str::to_owned).collect())
    }
}

fn last_use(digest: &Digest) -> Path {
    format!("used/{digest}").into()
}

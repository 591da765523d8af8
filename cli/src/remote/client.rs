//! Requests to the REST API.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use gpulane_model::Digest;
use gpulane_model::api::Problem;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use reqwest::{ClientBuilder, Method, RequestBuilder, Response, StatusCode, Url, redirect};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::AsyncWriteExt;
use tokio_util::io::ReaderStream;

use crate::exit::BadInput;

/// How long a server that has answered may then be away, for a restart or a failover.
const OUTAGE_PATIENCE: Duration = Duration::from_secs(600);
/// A million tests take a while to store.
const ANSWER_PATIENCE: Duration = Duration::from_secs(300);

#[derive(Debug, Clone)]
pub struct Client {
    http: reqwest::Client,
    /// With no slash at the end.
    pub url: String,
    has_token: bool,
    has_answered: Arc<AtomicBool>,
}

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    /// Trying again may help.
    #[error("cannot reach {0}: {1}")]
    Away(String, String),
    #[error("{1}")]
    Refused(StatusCode, String),
    #[error(transparent)]
    File(#[from] io::Error),
}

impl Client {
    pub(super) fn new(http: ClientBuilder, url: &Url, token: Option<&str>) -> anyhow::Result<Self> {
        let mut headers = HeaderMap::new();
        if let Some(token) = token {
            let value = HeaderValue::try_from(format!("Bearer {token}"));
            let mut value =
                value.map_err(|_| BadInput("the token is more than one plain line".into()))?;
            value.set_sensitive(true);
            headers.insert(AUTHORIZATION, value);
        }
        let http = (http.default_headers(headers).redirect(redirect::Policy::none()))
            .connect_timeout(Duration::from_secs(10))
            .pool_idle_timeout(Duration::from_secs(30))
            .tcp_keepalive(Duration::from_secs(15));
        let url = url.as_str().trim_end_matches('/').to_owned();
        Ok(Self {
            http: http.build()?,
            url,
            has_token: token.is_some(),
            has_answered: Arc::default(),
        })
    }

    /// `path` is below `/api/v1`.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}/api/v1{path}", self.url))
    }

    pub async fn get<T: DeserializeOwned>(
        &self,
        path: &str,
        query: &impl Serialize,
    ) -> Result<T, ClientError> {
        self.patiently(|| {
            self.json(self.request(Method::GET, path).query(query).timeout(ANSWER_PATIENCE))
        })
        .await
    }

    /// Repeats carry the same idempotency key, so a run is never submitted twice.
    pub async fn post<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T, ClientError> {
        let key = uuid::Uuid::new_v4().to_string();
        let request =
            || self.request(Method::POST, path).header("Idempotency-Key", &key).json(body);
        self.patiently(|| self.json(request().timeout(ANSWER_PATIENCE))).await
    }

    /// One try.
    pub async fn post_bytes<T: DeserializeOwned>(
        &self,
        path: &str,
        query: &impl Serialize,
        body: Vec<u8>,
    ) -> Result<T, ClientError> {
        let request = self.request(Method::POST, path).query(query).body(body);
        self.json(request.timeout(ANSWER_PATIENCE)).await
    }

    /// Tries again through an outage, but not if the server was never there.
    pub async fn patiently<T, F: Future<Output = Result<T, ClientError>>>(
        &self,
        mut attempt: impl FnMut() -> F,
    ) -> Result<T, ClientError> {
        let mut away_since: Option<Instant> = None;
        loop {
            match attempt().await {
                Err(error @ ClientError::Away(..))
                    if self.has_answered.load(Ordering::Relaxed)
                        && away_since.is_none_or(|since| since.elapsed() < OUTAGE_PATIENCE) =>
                {
                    away_since.get_or_insert_with(|| {
                        tracing::warn!("{error}; trying again");
                        Instant::now()
                    });
                    tokio::time::sleep(Duration::from_millis(500)).await;
                }
                answered => return answered,
            }
        }
    }

    /// One try.
    pub async fn json<T: DeserializeOwned>(
        &self,
        request: RequestBuilder,
    ) -> Result<T, ClientError> {
        let body = self.send(request).await?.bytes().await.map_err(|error| self.away(&error))?;
        serde_json::from_slice(&body).map_err(|error| {
            let message = format!("{} is not a gpulane server of this version ({error})", self.url);
            ClientError::Refused(StatusCode::NOT_ACCEPTABLE, message)
        })
    }

    /// One try. Any status but success is an error.
    pub async fn send(&self, request: RequestBuilder) -> Result<Response, ClientError> {
        let response = request.send().await.map_err(|error| self.away(&error))?;
        let status = response.status();
        if status.is_success() {
            self.has_answered.store(true, Ordering::Relaxed);
            return Ok(response);
        }
        let problem = response
            .json::<Problem>()
            .await
            .map(|problem| crate::report::text::plain(&problem.detail));
        let detail = problem.unwrap_or_else(|_| format!("{} answered {status}", self.url));
        Err(match status {
            StatusCode::UNAUTHORIZED if !self.has_token => ClientError::Refused(
                status,
                format!("{} needs a token: set GPULANE_TOKEN or --token-file", self.url),
            ),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT => {
                ClientError::Away(self.url.clone(), detail)
            }
            _ if status.is_server_error() => ClientError::Away(self.url.clone(), detail),
            _ => ClientError::Refused(status, detail),
        })
    }

    /// Only the deepest cause says anything.
    pub fn away(&self, error: &reqwest::Error) -> ClientError {
        let causes =
            std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
        let cause = causes.last().map(ToString::to_string).unwrap_or_default();
        let advice = [
            (
                "CaUsedAsEndEntity",
                "; make the server's certificate with `basicConstraints=CA:FALSE`, and name it \
                 with --ca-cert",
            ),
            ("UnknownIssuer", "; name its certificate authority with --ca-cert"),
            ("InvalidContentType", "; should the URL start with http?"),
            ("invalid HTTP version", "; should the URL start with https?"),
        ];
        let advice =
            advice.iter().find(|(sign, _)| cause.contains(sign)).map_or("", |found| found.1);
        ClientError::Away(self.url.clone(), cause + advice)
    }

    pub async fn upload_file(&self, digest: &Digest, from: &Path) -> Result<(), ClientError> {
        let content = ReaderStream::with_capacity(tokio::fs::File::open(from).await?, 256 << 10);
        let request = self.request(Method::PUT, &format!("/artifacts/{digest}"));
        self.send(request.body(reqwest::Body::wrap_stream(content))).await.map(drop)
    }

    pub async fn download_file(&self, digest: &Digest, to: &Path) -> Result<(), ClientError> {
        let mut response =
            self.send(self.request(Method::GET, &format!("/artifacts/{digest}"))).await?;
        let mut file = tokio::fs::File::create(to).await?;
        while let Some(bytes) = response.chunk().await.map_err(|error| self.away(&error))? {
            file.write_all(&bytes).await?;
        }
        Ok(file.flush().await?)
    }
}

//! The REST API, as any client sees it.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use gpulane_model::{Run, RunId, RunStatus};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, RequestBuilder};
use serde::de::DeserializeOwned;

#[derive(Clone)]
pub struct Api {
    client: Client,
    url: String,
    token: String,
}

impl Api {
    pub fn new(url: String, token: String) -> Result<Self> {
        gpulane_server::install_tls_provider();
        let client = Client::builder().no_proxy().timeout(Duration::from_secs(120)).build()?;
        Ok(Self { client, url, token })
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.send(self.client.get(format!("{}/api/v1{path}", self.url))).await
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, json: Vec<u8>) -> Result<T> {
        let request = self.client.post(format!("{}/api/v1{path}", self.url));
        self.send(request.header(CONTENT_TYPE, "application/json").body(json)).await
    }

    /// Fetches a page of the dashboard, and returns its size.
    pub async fn page_bytes(&self, path: &str) -> Result<usize> {
        let request = self.client.get(format!("{}{path}", self.url)).bearer_auth(&self.token);
        Ok(request.send().await?.error_for_status()?.bytes().await?.len())
    }

    async fn send<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        let response = request.bearer_auth(&self.token).send().await?;
        let (status, body) = (response.status(), response.bytes().await?);
        ensure!(status.is_success(), "{status}: {}", String::from_utf8_lossy(&body));
        serde_json::from_slice(&body).context("the server's answer is not what was expected")
    }

    /// The values of metrics that have no labels.
    pub async fn metrics<const N: usize>(&self, names: [&str; N]) -> Result<[f64; N]> {
        let request = self.client.get(format!("{}/metrics", self.url)).bearer_auth(&self.token);
        let text = request.send().await?.error_for_status()?.text().await?;
        let mut values = [0.0; N];
        for (value, name) in values.iter_mut().zip(names) {
            let found = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
            *value = found.with_context(|| format!("no metric {name}"))?.parse()?;
        }
        Ok(values)
    }

    /// Fails unless the run has ended with every test passed.
    pub async fn require_passed(&self, id: RunId, tests: usize) -> Result<()> {
        let run: Run = self.get(&format!("/runs/{id}")).await?;
        let has_passed = run.status == RunStatus::Passed && run.counts().passed as usize == tests;
        ensure!(has_passed, "run {id} of {tests} tests is {}: {:?}", run.status, run.counts());
        Ok(())
    }
}

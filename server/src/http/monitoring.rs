//! The routes for load balancers and Prometheus, and the counting of requests.

use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::{MatchedPath, Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;

use super::Service;
use super::auth::Reader;
use super::problem::{ApiError, ApiResult};

const READY_PATIENCE: Duration = Duration::from_secs(5);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(super) fn routes() -> Router<Service> {
    Router::new().route("/readyz", get(ready)).route("/metrics", get(metrics))
}

/// Counts and times the requests to every route of `router`.
pub(super) fn watch(router: Router<Service>, service: &Service) -> Router<Service> {
    router.layer(middleware::from_fn_with_state(service.clone(), note_request))
}

async fn ready(State(service): State<Service>) -> ApiResult<&'static str> {
    match tokio::time::timeout(READY_PATIENCE, service.store().retention()).await {
        Ok(Ok(_)) => Ok("ok\n"),
        _ => Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "the database is unavailable")),
    }
}

async fn metrics(State(service): State<Service>, _: Reader) -> ApiResult<impl IntoResponse> {
    Ok(([(header::CONTENT_TYPE, OPEN_METRICS)], service.metrics.scrape(service.store()).await?))
}

/// Only the route's pattern is kept: a path may hold a secret, and there is no end to them.
async fn note_request(State(service): State<Service>, request: Request, next: Next) -> Response {
    let (route, started) = (request.extensions().get::<MatchedPath>().cloned(), Instant::now());
    let response = next.run(request).await;
    let route = route.as_ref().map_or("none", MatchedPath::as_str);
    let (status, took) = (response.status().as_u16(), started.elapsed());
    service.metrics.note_request(route, status, took);
    tracing::debug!(route, status, duration_ms = took.as_millis() as u64, "answered a request");
    response
}

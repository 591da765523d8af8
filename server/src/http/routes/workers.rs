//! The worker protocol. Its messages are gpulane's own, and change with its protocol version.

use std::time::Duration;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use gpulane_model::protocol::{self, Hello, News, SyncReply, SyncRequest, Welcome};
use gpulane_model::{WorkerId, WorkerInfo};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::http::Service;
use crate::http::auth::{Reader, WorkerToken};
use crate::http::extract::{Body, MIB, Path, Query, parse_json, read_body};
use crate::http::problem::{ApiError, ApiResult};

/// A request is a few MiB, unless one job has many tests with long logs.
const SYNC_BYTES: u64 = 512 * MIB;
const LONG_POLL: Duration = Duration::from_secs(25);

pub(super) fn routes() -> OpenApiRouter<Service> {
    OpenApiRouter::new()
        .routes(routes!(list_workers, say_hello))
        .routes(routes!(sync_worker))
        .routes(routes!(say_goodbye))
        .routes(routes!(wait_for_news))
}

/// The connected workers
#[utoipa::path(get, path = "/workers", tag = "fleet", responses((status = OK, body = Vec<WorkerInfo>)))]
async fn list_workers(
    State(service): State<Service>,
    _: Reader,
) -> ApiResult<Json<Vec<WorkerInfo>>> {
    Ok(Json(service.store().workers().await?))
}

/// Take a lease
#[utoipa::path(post, path = "/workers", tag = "worker protocol", request_body = Hello, responses((status = OK, body = Welcome)))]
async fn say_hello(
    State(service): State<Service>,
    WorkerToken(caller): WorkerToken,
    request: Request,
) -> ApiResult<Json<Welcome>> {
    /// The part that every version has.
    #[derive(Deserialize)]
    struct Versioned {
        protocol: u32,
    }
    let body = read_body(request, 4 * MIB).await?;
    let Versioned { protocol: theirs } = parse_json(&body)?;
    if theirs != protocol::VERSION {
        let older = if theirs < protocol::VERSION { "worker" } else { "server" };
        let message = format!(
            "the worker speaks version {theirs}, and the server (gpulane {}) version {}; upgrade the {older}",
            env!("CARGO_PKG_VERSION"),
            protocol::VERSION,
        );
        return Err(ApiError::in_field(StatusCode::CONFLICT, "protocol".into(), message));
    }
    let hello: Hello = parse_json(&body)?;
    hello.check()?;
    let welcome = service.coordinator.hello(&caller.actor(), &hello).await?;
    tracing::info!(
        "worker {} connected from {:?}; GPUs: {}",
        welcome.worker,
        hello.host,
        hello.devices.len()
    );
    Ok(Json(welcome))
}

/// Report results, renew the lease and take work
#[utoipa::path(
    post, path = "/workers/{id}/sync", tag = "worker protocol", params(("id" = i64, Path)),
    request_body = SyncRequest, responses((status = OK, body = SyncReply)),
)]
async fn sync_worker(
    State(service): State<Service>,
    WorkerToken(caller): WorkerToken,
    Path(id): Path<WorkerId>,
    Body(request): Body<SyncRequest, SYNC_BYTES>,
) -> ApiResult<Json<SyncReply>> {
    request.check()?;
    Ok(Json(service.coordinator.sync(&caller.actor(), id, &request).await?))
}

/// End a lease
#[utoipa::path(delete, path = "/workers/{id}", tag = "worker protocol", params(("id" = i64, Path)), responses((status = NO_CONTENT)))]
async fn say_goodbye(
    State(service): State<Service>,
    WorkerToken(caller): WorkerToken,
    Path(id): Path<WorkerId>,
) -> ApiResult<StatusCode> {
    service.coordinator.goodbye(&caller.actor(), id).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct NewsQuery {
    /// The `at_us` of the last answer.
    #[serde(default)]
    after_us: u64,
}

/// Wait for a reason to sync
#[utoipa::path(get, path = "/news", tag = "worker protocol", params(NewsQuery), responses((status = OK, body = News)))]
async fn wait_for_news(
    State(service): State<Service>,
    _: WorkerToken,
    Query(query): Query<NewsQuery>,
) -> Json<News> {
    Json(News { at_us: service.coordinator.news_after(query.after_us, LONG_POLL).await })
}

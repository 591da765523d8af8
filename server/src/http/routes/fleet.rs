//! GPUs, workers and the queue, as people see them.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use gpulane_model::api::Drain;
use gpulane_model::{DeviceId, FieldError, FleetDevice, QueueEntry, RunId, limits};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::http::Service;
use crate::http::auth::{Admin, Reader};
use crate::http::extract::{Body, Path, Query};
use crate::http::problem::{ApiError, ApiResult};

pub(super) fn routes() -> OpenApiRouter<Service> {
    OpenApiRouter::new()
        .routes(routes!(list_devices))
        .routes(routes!(drain_device))
        .routes(routes!(resume_device))
        .routes(routes!(get_queue))
}

async fn devices(service: &Service) -> ApiResult<Vec<FleetDevice>> {
    Ok(service.store().workers().await?.into_iter().flat_map(|worker| worker.devices).collect())
}

/// The GPUs of every connected worker
#[utoipa::path(get, path = "/devices", tag = "fleet", responses((status = OK, body = Vec<FleetDevice>)))]
async fn list_devices(
    State(service): State<Service>,
    _: Reader,
) -> ApiResult<Json<Vec<FleetDevice>>> {
    devices(&service).await.map(Json)
}

/// Take a GPU out of service
///
/// Needs the `admin` role. Its running test finishes. It stays drained across restarts.
#[utoipa::path(
    post, path = "/devices/{id}/drain", tag = "fleet", params(("id" = String, Path)),
    request_body = Option<Drain>, responses((status = OK, body = FleetDevice)),
)]
async fn drain_device(
    State(service): State<Service>,
    Admin(caller): Admin,
    Path(id): Path<DeviceId>,
    Body(Drain { host, reason }): Body<Drain>,
) -> ApiResult<Json<FleetDevice>> {
    let reason = reason.unwrap_or_else(|| format!("drained by {}", caller.token.name));
    set_drain(&service, &id, host, Some(&reason)).await.map(Json)
}

/// Put a GPU back in service
#[utoipa::path(
    post, path = "/devices/{id}/resume", tag = "fleet", params(("id" = String, Path)),
    request_body = Option<Drain>, responses((status = OK, body = FleetDevice)),
)]
async fn resume_device(
    State(service): State<Service>,
    Admin(_): Admin,
    Path(id): Path<DeviceId>,
    Body(Drain { host, .. }): Body<Drain>,
) -> ApiResult<Json<FleetDevice>> {
    set_drain(&service, &id, host, None).await.map(Json)
}

pub(crate) async fn set_drain(
    service: &Service,
    id: &DeviceId,
    host: Option<String>,
    reason: Option<&str>,
) -> ApiResult<FleetDevice> {
    if reason.is_some_and(|reason| reason.len() > limits::TEST_NAME_BYTES) {
        let message = format!("is over {} bytes", limits::TEST_NAME_BYTES);
        return Err(FieldError::new(message).in_key("reason").into());
    }
    let missing = || ApiError::not_found(format!("no connected worker has the GPU {id}"));
    let is_meant = |gpu: &FleetDevice| {
        gpu.device.id == *id && host.as_ref().is_none_or(|host| *host == gpu.host)
    };
    let found: Vec<FleetDevice> = devices(service).await?.into_iter().filter(is_meant).collect();
    let first = found.first().ok_or_else(missing)?;
    if found.iter().any(|other| other.host != first.host) {
        return Err(ApiError::in_field(
            StatusCode::CONFLICT,
            "host".into(),
            "several hosts have this GPU id; name one",
        ));
    }
    service.store().set_drain(&first.host, id, reason).await?;
    service.coordinator.wake_workers();
    devices(service).await?.into_iter().find(is_meant).ok_or_else(missing)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct QueueQuery {
    /// Only this run's jobs.
    #[param(value_type = Option<i64>)]
    run: Option<RunId>,
}

/// Unfinished jobs, and why they wait
#[utoipa::path(get, path = "/queue", tag = "fleet", params(QueueQuery), responses((status = OK, body = Vec<QueueEntry>)))]
async fn get_queue(
    State(service): State<Service>,
    _: Reader,
    Query(query): Query<QueueQuery>,
) -> ApiResult<Json<Vec<QueueEntry>>> {
    Ok(Json(service.store().queue(query.run).await?))
}

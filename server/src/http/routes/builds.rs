//! Builds: their logs for users, and their leases for the hosts that build.

use axum::Json;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use gpulane_model::nightly::{
    Build, BuildClaim, BuildEnd, BuildLease, BuildOutcome, BuildProgress, BuildWanted,
    check_commit_id,
};
use gpulane_model::{BuildId, FieldError, limits};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::artifacts::check_shipment;
use super::schedules::LATEST;
use crate::http::Service;
use crate::http::auth::{Reader, WorkerToken};
use crate::http::extract::{Body, MIB, Path};
use crate::http::problem::{ApiError, ApiResult};

/// A suite and a log.
const END_BYTES: u64 = limits::SUITE_BYTES + 32 * MIB;

pub(super) fn routes() -> OpenApiRouter<Service> {
    OpenApiRouter::new()
        .routes(routes!(list_builds, claim_build))
        .routes(routes!(get_build))
        .routes(routes!(get_build_log))
        .routes(routes!(renew_build))
        .routes(routes!(end_build))
}

/// The latest builds
#[utoipa::path(get, path = "/builds", tag = "schedules", responses((status = OK, body = Vec<Build>)))]
async fn list_builds(State(service): State<Service>, _: Reader) -> ApiResult<Json<Vec<Build>>> {
    Ok(Json(service.store().builds(LATEST).await?))
}

/// A build
#[utoipa::path(get, path = "/builds/{id}", tag = "schedules", params(("id" = i64, Path)), responses((status = OK, body = Build)))]
async fn get_build(
    State(service): State<Service>,
    _: Reader,
    Path(id): Path<BuildId>,
) -> ApiResult<Json<Build>> {
    service.store().build(id).await?.map(Json).ok_or_else(|| no_such_build(id))
}

/// What a build printed; while it runs, the end of that
#[utoipa::path(
    get, path = "/builds/{id}/log", tag = "schedules", params(("id" = i64, Path)),
    responses((status = OK, content_type = "text/plain", body = String)),
)]
async fn get_build_log(
    State(service): State<Service>,
    _: Reader,
    Path(id): Path<BuildId>,
) -> ApiResult<impl IntoResponse> {
    let log = service.store().build_log(id).await?.ok_or_else(|| no_such_build(id))?;
    Ok(([(header::CONTENT_TYPE, "text/plain; charset=utf-8")], log.0))
}

pub(crate) fn no_such_build(id: BuildId) -> ApiError {
    ApiError::not_found(format!("there is no build {id}"))
}

/// Take a build, if one waits
#[utoipa::path(post, path = "/builds", tag = "worker protocol", request_body = BuildClaim, responses((status = OK, body = Option<BuildLease>)))]
async fn claim_build(
    State(service): State<Service>,
    WorkerToken(caller): WorkerToken,
    Body(claim): Body<BuildClaim>,
) -> ApiResult<Json<Option<BuildLease>>> {
    Ok(Json(service.coordinator.claim_build(&caller.actor(), &claim).await?))
}

/// Renew a build's lease
#[utoipa::path(
    post, path = "/builds/{id}/progress", tag = "worker protocol", params(("id" = i64, Path)),
    request_body = BuildProgress, responses((status = OK, body = BuildWanted)),
)]
async fn renew_build(
    State(service): State<Service>,
    WorkerToken(caller): WorkerToken,
    Path(id): Path<BuildId>,
    Body(progress): Body<BuildProgress>,
) -> ApiResult<Json<BuildWanted>> {
    let wanted = service.store().renew_build(&caller.actor(), id, &progress).await?;
    Ok(Json(BuildWanted { wanted }))
}

/// Report how a build ended
#[utoipa::path(
    post, path = "/builds/{id}/end", tag = "worker protocol", params(("id" = i64, Path)),
    request_body = BuildEnd, responses((status = NO_CONTENT)),
)]
async fn end_build(
    State(service): State<Service>,
    WorkerToken(caller): WorkerToken,
    Path(id): Path<BuildId>,
    Body(end): Body<BuildEnd, END_BYTES>,
) -> ApiResult<StatusCode> {
    // Revisions go into reports and their URLs unquoted.
    let revisions = match &end.outcome {
        BuildOutcome::Built { request, .. } => {
            let shipment = request.shipment.as_ref();
            check_shipment(
                &service,
                shipment.ok_or_else(|| FieldError::new("nothing was shipped"))?,
            )
            .await?;
            vec![request.revision.as_deref().unwrap_or_default()]
        }
        BuildOutcome::Failed { revision, .. } | BuildOutcome::Unchanged { revision } => {
            vec![&**revision]
        }
        BuildOutcome::History { commits } => commits.iter().map(|commit| &*commit.id).collect(),
        BuildOutcome::Errored { .. } => Vec::new(),
    };
    revisions.into_iter().try_for_each(check_commit_id).map_err(|error| error.in_key("outcome"))?;
    service.store().end_build(&caller.actor(), id, &end).await?;
    Ok(StatusCode::NO_CONTENT)
}

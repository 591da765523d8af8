//! What changed, since when, and why.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use gpulane_model::{
    Causes, Comparison, DiffQuery, History, KnownFailure, NewKnownFailure, RunId, TestQuery, Trends,
};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::http::Service;
use crate::http::auth::{Reader, Submitter};
use crate::http::extract::{Body, Path, Query};
use crate::http::problem::ApiResult;

pub(super) fn routes() -> OpenApiRouter<Service> {
    OpenApiRouter::new()
        .routes(routes!(get_diff))
        .routes(routes!(get_causes))
        .routes(routes!(get_history))
        .routes(routes!(get_trends))
        .routes(routes!(list_known_failures, mark_known_failure))
        .routes(routes!(forget_known_failure))
}

/// What changed against a run's baselines, another run, or another architecture
#[utoipa::path(
    get, path = "/runs/{id}/diff", tag = "comparing", params(("id" = i64, Path), DiffQuery),
    responses((status = OK, body = Comparison)),
)]
async fn get_diff(
    State(service): State<Service>,
    _: Reader,
    Path(id): Path<RunId>,
    Query(query): Query<DiffQuery>,
) -> ApiResult<Json<Comparison>> {
    let store = service.store();
    Ok(Json(store.compare(&store.run(id).await?, query).await?))
}

/// A run's failures, grouped by cause
#[utoipa::path(get, path = "/runs/{id}/causes", tag = "comparing", params(("id" = i64, Path)), responses((status = OK, body = Causes)))]
async fn get_causes(
    State(service): State<Service>,
    _: Reader,
    Path(id): Path<RunId>,
) -> ApiResult<Json<Causes>> {
    let store = service.store();
    Ok(Json(store.causes(&store.run(id).await?).await?))
}

/// A test in this run and those before it, with its flake rate and when it broke
#[utoipa::path(
    get, path = "/runs/{id}/history", tag = "comparing", params(("id" = i64, Path), TestQuery),
    responses((status = OK, body = History)),
)]
async fn get_history(
    State(service): State<Service>,
    _: Reader,
    Path(id): Path<RunId>,
    Query(query): Query<TestQuery>,
) -> ApiResult<Json<History>> {
    let store = service.store();
    Ok(Json(store.history(&store.run(id).await?, &query).await?))
}

/// The flakiest tests up to this run, and its slowest
#[utoipa::path(get, path = "/runs/{id}/trends", tag = "comparing", params(("id" = i64, Path)), responses((status = OK, body = Trends)))]
async fn get_trends(
    State(service): State<Service>,
    _: Reader,
    Path(id): Path<RunId>,
) -> ApiResult<Json<Trends>> {
    let store = service.store();
    Ok(Json(store.trends(&store.run(id).await?).await?))
}

/// Known failures, the soonest to expire first
#[utoipa::path(get, path = "/known-failures", tag = "comparing", responses((status = OK, body = Vec<KnownFailure>)))]
async fn list_known_failures(
    State(service): State<Service>,
    _: Reader,
) -> ApiResult<Json<Vec<KnownFailure>>> {
    Ok(Json(service.store().known_failures().await?))
}

/// Mark a failure as known
///
/// Needs the `submit` role. No verdict changes.
#[utoipa::path(
    post, path = "/known-failures", tag = "comparing", request_body = NewKnownFailure,
    responses((status = CREATED, body = KnownFailure)),
)]
async fn mark_known_failure(
    State(service): State<Service>,
    Submitter(caller): Submitter,
    Body(new): Body<NewKnownFailure>,
) -> ApiResult<(StatusCode, Json<KnownFailure>)> {
    new.check()?;
    Ok((StatusCode::CREATED, Json(service.store().mark_known(new, Some(caller.token.name)).await?)))
}

/// Remove a mark
#[utoipa::path(delete, path = "/known-failures/{id}", tag = "comparing", params(("id" = i64, Path)), responses((status = OK, body = KnownFailure)))]
async fn forget_known_failure(
    State(service): State<Service>,
    Submitter(_): Submitter,
    Path(id): Path<i64>,
) -> ApiResult<Json<KnownFailure>> {
    Ok(Json(service.store().forget_known(id).await?))
}

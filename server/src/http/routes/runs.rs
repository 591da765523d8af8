use axum::Json;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use gpulane_model::api::Rerun;
use gpulane_model::{
    Page, Plan, ResultFilter, Role, Run, RunFilter, RunId, RunRequest, TestResult, Token, limits,
};
use gpulane_store::Submission;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::artifacts::check_shipment;
use crate::http::Service;
use crate::http::auth::{Caller, Reader, Submitter};
use crate::http::extract::{Body, Path, Query, off_thread, parse_json, read_body};
use crate::http::problem::{ApiError, ApiResult};

pub(super) type Created = (StatusCode, [(HeaderName, String); 1], Json<Run>);

pub(super) fn routes() -> OpenApiRouter<Service> {
    OpenApiRouter::new()
        .routes(routes!(submit_run, list_runs))
        .routes(routes!(get_run))
        .routes(routes!(list_results))
        .routes(routes!(cancel_run))
        .routes(routes!(rerun_failures))
}

/// Submit a run
///
/// Needs the `submit` role. The run is stored whole before the answer, or not at all.
#[utoipa::path(
    post, path = "/runs", tag = "runs", request_body = RunRequest,
    params(("Idempotency-Key" = Option<String>, Header, description = "Repeating a request with the same key gives the same run")),
    responses((status = CREATED, body = Run)),
)]
async fn submit_run(
    State(service): State<Service>,
    Submitter(caller): Submitter,
    request: Request,
) -> ApiResult<Created> {
    let key = idempotency_key(request.headers())?;
    let body = read_body(request, limits::SUITE_BYTES).await?;
    let _turn = service.large_work.acquire().await.map_err(ApiError::internal)?;
    submit(&service, &caller, off_thread(move || parse_json(&body)).await?, key).await
}

/// Run again what did not pass
///
/// Starts a new run of the tests that blocked this one, from its stored suite and shipped files.
#[utoipa::path(
    post, path = "/runs/{id}/rerun", tag = "runs", request_body = Option<Rerun>,
    params(("id" = i64, Path), ("Idempotency-Key" = Option<String>, Header)),
    responses((status = CREATED, body = Run)),
)]
async fn rerun_failures(
    State(service): State<Service>,
    Submitter(caller): Submitter,
    Path(id): Path<RunId>,
    headers: HeaderMap,
    Body(changes): Body<Rerun>,
) -> ApiResult<Created> {
    let _turn = service.large_work.acquire().await.map_err(ApiError::internal)?;
    let run = service.store().run(id).await?;
    let request = service.coordinator.rerun_request(&run, &changes).await?;
    submit(&service, &caller, request, idempotency_key(&headers)?).await
}

pub(super) fn idempotency_key(headers: &HeaderMap) -> ApiResult<Option<String>> {
    let Some(value) = headers.get("idempotency-key") else { return Ok(None) };
    match value.to_str() {
        Ok(key) if (1..=limits::LABEL_BYTES).contains(&key.len()) => Ok(Some(key.to_owned())),
        _ => {
            let message = format!("must be 1 to {} ASCII characters", limits::LABEL_BYTES);
            Err(ApiError::in_field(StatusCode::BAD_REQUEST, "Idempotency-Key".into(), message))
        }
    }
}

pub(crate) async fn submit(
    service: &Service,
    caller: &Caller,
    request: RunRequest,
    idempotency_key: Option<String>,
) -> ApiResult<Created> {
    let present = service.store().archs_present(request.simulated).await?;
    let (stored, plan) = off_thread(move || {
        Ok((
            serde_json::to_vec(&request).map_err(ApiError::internal)?,
            Plan::new(request, &present)?,
        ))
    })
    .await?;
    if let Some(shipment) = &plan.context.shipment {
        check_shipment(service, shipment).await?;
    }
    let submission =
        Submission { plan, by: caller.actor(), request: Some(stored), idempotency_key };
    let id = service.coordinator.submit(submission).await?.run;
    let location = [(header::LOCATION, format!("/api/v1/runs/{id}"))];
    Ok((StatusCode::CREATED, location, Json(service.store().run(id).await?)))
}

/// List runs, newest first
#[utoipa::path(get, path = "/runs", tag = "runs", params(RunFilter), responses((status = OK, body = Page<Run>)))]
async fn list_runs(
    State(service): State<Service>,
    _: Reader,
    Query(filter): Query<RunFilter>,
) -> ApiResult<Json<Page<Run>>> {
    check_limit(filter.limit)?;
    Ok(Json(service.store().runs(&filter).await?))
}

/// A run's status, and its counts by architecture
#[utoipa::path(get, path = "/runs/{id}", tag = "runs", params(("id" = i64, Path)), responses((status = OK, body = Run)))]
async fn get_run(
    State(service): State<Service>,
    _: Reader,
    Path(id): Path<RunId>,
) -> ApiResult<Json<Run>> {
    Ok(Json(service.store().run(id).await?))
}

/// A page of a run's results
#[utoipa::path(
    get, path = "/runs/{id}/results", tag = "runs", params(("id" = i64, Path), ResultFilter),
    responses((status = OK, body = Page<TestResult>)),
)]
async fn list_results(
    State(service): State<Service>,
    _: Reader,
    Path(id): Path<RunId>,
    Query(filter): Query<ResultFilter>,
) -> ApiResult<Json<Page<TestResult>>> {
    check_limit(filter.limit)?;
    Ok(Json(service.store().results(id, &filter).await?))
}

fn check_limit(limit: Option<u32>) -> ApiResult<()> {
    match limit {
        None | Some(1..=limits::PAGE) => Ok(()),
        Some(_) => {
            let message = format!("must be from 1 to {}", limits::PAGE);
            Err(ApiError::in_field(StatusCode::BAD_REQUEST, "limit".into(), message))
        }
    }
}

/// Cancel a run
///
/// Its submitter or an admin may. Results so far are kept, and a run that has ended is left alone.
#[utoipa::path(post, path = "/runs/{id}/cancel", tag = "runs", params(("id" = i64, Path)), responses((status = OK, body = Run)))]
async fn cancel_run(
    State(service): State<Service>,
    Submitter(caller): Submitter,
    Path(id): Path<RunId>,
) -> ApiResult<Json<Run>> {
    cancel(&service, &caller, id).await?;
    Ok(Json(service.store().run(id).await?))
}

pub(crate) async fn cancel(service: &Service, caller: &Caller, id: RunId) -> ApiResult<()> {
    if !service.may_cancel(&caller.token, id).await? {
        return Err(ApiError::new(
            StatusCode::FORBIDDEN,
            "only its submitter or an admin may cancel a run",
        ));
    }
    Ok(service.coordinator.cancel(id, &format!("cancelled by {}", caller.token.name)).await?)
}

impl Service {
    pub(crate) async fn may_cancel(&self, token: &Token, run: RunId) -> ApiResult<bool> {
        Ok(self.store().submitter_of(run).await? == Some(token.id) || token.role == Role::Admin)
    }
}

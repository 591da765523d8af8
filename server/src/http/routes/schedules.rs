use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use gpulane_model::nightly::{Approval, Firing, Schedule, ScheduleInfo};
use gpulane_model::{FieldError, Role, RunId};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::runs::{Created, idempotency_key};
use crate::http::Service;
use crate::http::auth::{Admin, Caller, Reader, Submitter};
use crate::http::extract::{Body, Path};
use crate::http::problem::{ApiError, ApiResult};
use crate::nightly::Calendar;

/// Firings, builds, bisections or deliveries in a list.
pub(super) const LATEST: u32 = 100;

pub(super) fn routes() -> OpenApiRouter<Service> {
    OpenApiRouter::new()
        .routes(routes!(list_schedules, add_schedule))
        .routes(routes!(get_schedule, replace_schedule, remove_schedule))
        .routes(routes!(run_schedule))
        .routes(routes!(pause_schedule))
        .routes(routes!(resume_schedule))
        .routes(routes!(list_firings))
        .routes(routes!(approve_commit))
}

/// The schedules, and when each next fires
#[utoipa::path(get, path = "/schedules", tag = "schedules", responses((status = OK, body = Vec<ScheduleInfo>)))]
async fn list_schedules(
    State(service): State<Service>,
    _: Reader,
) -> ApiResult<Json<Vec<ScheduleInfo>>> {
    Ok(Json(service.store().schedules().await?))
}

/// Add a schedule
///
/// Needs the `submit` role, or `admin` for a name that a receiver in the configuration lists.
#[utoipa::path(post, path = "/schedules", tag = "schedules", request_body = Schedule, responses((status = CREATED, body = ScheduleInfo)))]
async fn add_schedule(
    State(service): State<Service>,
    Submitter(caller): Submitter,
    Body(schedule): Body<Schedule>,
) -> ApiResult<(StatusCode, Json<ScheduleInfo>)> {
    let info = define(&service, &caller, schedule, None).await?;
    if !service.store().put_schedule(&info, false).await? {
        let message = "a schedule has that name; replace it with PUT, or choose another";
        return Err(ApiError::in_field(StatusCode::CONFLICT, "name".into(), message));
    }
    Ok((StatusCode::CREATED, Json(info)))
}

/// A schedule
#[utoipa::path(get, path = "/schedules/{name}", tag = "schedules", params(("name" = String, Path)), responses((status = OK, body = ScheduleInfo)))]
async fn get_schedule(
    State(service): State<Service>,
    _: Reader,
    Path(name): Path<String>,
) -> ApiResult<Json<ScheduleInfo>> {
    find(&service, &name).await.map(Json)
}

/// Replace a schedule
#[utoipa::path(
    put, path = "/schedules/{name}", tag = "schedules", params(("name" = String, Path)),
    request_body = Schedule, responses((status = OK, body = ScheduleInfo)),
)]
async fn replace_schedule(
    State(service): State<Service>,
    Submitter(caller): Submitter,
    Path(name): Path<String>,
    Body(schedule): Body<Schedule>,
) -> ApiResult<Json<ScheduleInfo>> {
    let old = changeable(&service, &caller, &name).await?;
    if schedule.name != name {
        return Err(FieldError::new("must be the one in the path").in_key("name").into());
    }
    let info = define(&service, &caller, schedule, Some(&old)).await?;
    service.store().put_schedule(&info, true).await?;
    Ok(Json(info))
}

/// Remove a schedule, and keep its runs
#[utoipa::path(delete, path = "/schedules/{name}", tag = "schedules", params(("name" = String, Path)), responses((status = NO_CONTENT)))]
async fn remove_schedule(
    State(service): State<Service>,
    Submitter(caller): Submitter,
    Path(name): Path<String>,
) -> ApiResult<StatusCode> {
    changeable(&service, &caller, &name).await?;
    service.store().remove_schedule(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Fire a schedule now
///
/// The run is `queued`, and has no tests, until its build has ended.
#[utoipa::path(
    post, path = "/schedules/{name}/run", tag = "schedules",
    params(("name" = String, Path), ("Idempotency-Key" = Option<String>, Header)),
    responses((status = CREATED, body = gpulane_model::Run)),
)]
async fn run_schedule(
    State(service): State<Service>,
    Submitter(caller): Submitter,
    Path(name): Path<String>,
    headers: HeaderMap,
) -> ApiResult<Created> {
    let id = fire(&service, &caller, &name, idempotency_key(&headers)?).await?;
    let location = [(header::LOCATION, format!("/api/v1/runs/{id}"))];
    Ok((StatusCode::CREATED, location, Json(service.store().run(id).await?)))
}

/// Stop the clock and the triggers from firing a schedule
#[utoipa::path(post, path = "/schedules/{name}/pause", tag = "schedules", params(("name" = String, Path)), responses((status = OK, body = ScheduleInfo)))]
async fn pause_schedule(
    State(service): State<Service>,
    Submitter(caller): Submitter,
    Path(name): Path<String>,
) -> ApiResult<Json<ScheduleInfo>> {
    set_paused(&service, &caller, &name, true).await.map(Json)
}

/// End a schedule's pause
#[utoipa::path(post, path = "/schedules/{name}/resume", tag = "schedules", params(("name" = String, Path)), responses((status = OK, body = ScheduleInfo)))]
async fn resume_schedule(
    State(service): State<Service>,
    Submitter(caller): Submitter,
    Path(name): Path<String>,
) -> ApiResult<Json<ScheduleInfo>> {
    set_paused(&service, &caller, &name, false).await.map(Json)
}

/// A schedule's latest firings, with those that were missed or skipped
#[utoipa::path(get, path = "/schedules/{name}/firings", tag = "schedules", params(("name" = String, Path)), responses((status = OK, body = Vec<Firing>)))]
async fn list_firings(
    State(service): State<Service>,
    _: Reader,
    Path(name): Path<String>,
) -> ApiResult<Json<Vec<Firing>>> {
    find(&service, &name).await?;
    Ok(Json(service.store().firings(&name, None, LATEST).await?))
}

/// Let one commit of a pull request from a fork be built and run
#[utoipa::path(
    post, path = "/schedules/{name}/approve", tag = "schedules", params(("name" = String, Path)),
    request_body = Approval, responses((status = OK, body = Firing)),
)]
async fn approve_commit(
    State(service): State<Service>,
    Admin(caller): Admin,
    Path(name): Path<String>,
    Body(Approval { revision }): Body<Approval>,
) -> ApiResult<Json<Firing>> {
    let approved = service.bot.approve(&name, &revision, &caller.token.name).await?;
    let none = "no pull request waits with exactly that commit; give its whole id";
    approved
        .map(Json)
        .ok_or_else(|| ApiError::in_field(StatusCode::CONFLICT, "revision".into(), none))
}

pub(crate) async fn fire(
    service: &Service,
    caller: &Caller,
    name: &str,
    key: Option<String>,
) -> ApiResult<RunId> {
    let schedule = find(service, name).await?.schedule;
    let firing = service.bot.fire_now(&schedule, caller.token.id, key).await?;
    firing.run.ok_or_else(|| ApiError::internal("a firing reserved no run"))
}

pub(crate) async fn set_paused(
    service: &Service,
    caller: &Caller,
    name: &str,
    paused: bool,
) -> ApiResult<ScheduleInfo> {
    Ok(service.bot.set_paused(theirs(service, caller, name).await?, paused).await?)
}

async fn find(service: &Service, name: &str) -> ApiResult<ScheduleInfo> {
    let found = service.store().schedule(name).await?;
    found.ok_or_else(|| ApiError::not_found(format!("there is no schedule {name:?}")))
}

async fn theirs(service: &Service, caller: &Caller, name: &str) -> ApiResult<ScheduleInfo> {
    let info = find(service, name).await?;
    if info.owner != Some(caller.token.id) && caller.token.role != Role::Admin {
        let detail = "only the token that made it, or an admin, may change a schedule";
        return Err(ApiError::new(StatusCode::FORBIDDEN, detail));
    }
    Ok(info)
}

async fn changeable(service: &Service, caller: &Caller, name: &str) -> ApiResult<ScheduleInfo> {
    let info = theirs(service, caller, name).await?;
    if info.configured {
        let detail = "it is in the server's configuration file; change it there";
        return Err(ApiError::new(StatusCode::CONFLICT, detail));
    }
    Ok(info)
}

async fn define(
    service: &Service,
    caller: &Caller,
    schedule: Schedule,
    old: Option<&ScheduleInfo>,
) -> ApiResult<ScheduleInfo> {
    schedule.check(&service.store().archs_present(None).await?)?;
    Calendar::of(&schedule)?;
    if caller.token.role != Role::Admin
        && !service.bot.config.receivers_of(&schedule.name).is_empty()
    {
        let detail =
            "that schedule reports with the server's secrets, so only an admin may define it";
        return Err(ApiError::new(StatusCode::FORBIDDEN, detail));
    }
    Ok(service.bot.define(schedule, old, Some(caller.token.id)).await?)
}

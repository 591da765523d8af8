use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use gpulane_model::RunId;
use gpulane_model::nightly::{BisectRequest, Bisection, BisectionState, Suspect};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::schedules::LATEST;
use crate::http::Service;
use crate::http::auth::{Admin, Reader, Submitter};
use crate::http::extract::{Body, Path};
use crate::http::problem::{ApiError, ApiResult};
use crate::nightly::BisectError;

pub(super) fn routes() -> OpenApiRouter<Service> {
    OpenApiRouter::new()
        .routes(routes!(bisect_run))
        .routes(routes!(list_bisections))
        .routes(routes!(get_bisection))
        .routes(routes!(cancel_bisection))
}

/// Search for the commits behind a run's failures
///
/// The run must be a schedule's. The answer has a bisection for each architecture; where the same
/// search is under way, it is that one.
#[utoipa::path(
    post, path = "/runs/{id}/bisect", tag = "schedules", params(("id" = i64, Path)),
    request_body = Option<BisectRequest>, responses((status = CREATED, body = Vec<Bisection>)),
)]
async fn bisect_run(
    State(service): State<Service>,
    Submitter(_): Submitter,
    Path(id): Path<RunId>,
    Body(request): Body<BisectRequest>,
) -> ApiResult<(StatusCode, Json<Vec<Bisection>>)> {
    let run = service.store().run(id).await?;
    let Some(firing) = service.store().firing_of(id).await? else {
        let detail =
            format!("run {id} is not a schedule's, so the server cannot build its commits");
        return Err(ApiError::new(StatusCode::CONFLICT, detail));
    };
    let (open, mut bisections) = (service.store().open_bisections().await?, Vec::new());
    let subject = |it: &Bisection| {
        let tests: Vec<_> = it.suspects.iter().map(|Suspect { test, .. }| test.clone()).collect();
        (it.run, it.arch, it.good.clone(), tests)
    };
    for new in service.bot.bisections_of(&firing, &run, &request).await? {
        bisections.push(match open.iter().find(|old| subject(old) == subject(&new)) {
            Some(old) => old.clone(),
            None => service.store().add_bisection(new).await?,
        });
    }
    Ok((StatusCode::CREATED, Json(bisections)))
}

/// The latest bisections
#[utoipa::path(get, path = "/bisections", tag = "schedules", responses((status = OK, body = Vec<Bisection>)))]
async fn list_bisections(
    State(service): State<Service>,
    _: Reader,
) -> ApiResult<Json<Vec<Bisection>>> {
    Ok(Json(service.store().bisections(None, LATEST).await?))
}

/// A bisection, with what it has found
#[utoipa::path(get, path = "/bisections/{id}", tag = "schedules", params(("id" = i64, Path)), responses((status = OK, body = Bisection)))]
async fn get_bisection(
    State(service): State<Service>,
    _: Reader,
    Path(id): Path<i64>,
) -> ApiResult<Json<Bisection>> {
    find(&service, id).await.map(Json)
}

/// Stop a bisection
#[utoipa::path(post, path = "/bisections/{id}/cancel", tag = "schedules", params(("id" = i64, Path)), responses((status = OK, body = Bisection)))]
async fn cancel_bisection(
    State(service): State<Service>,
    Admin(caller): Admin,
    Path(id): Path<i64>,
) -> ApiResult<Json<Bisection>> {
    loop {
        let bisection = find(&service, id).await?;
        if bisection.state != BisectionState::Searching {
            return Ok(Json(bisection));
        }
        service.bot.abandon(bisection, format!("cancelled by {}", caller.token.name)).await?;
    }
}

async fn find(service: &Service, id: i64) -> ApiResult<Bisection> {
    let found = service.store().bisection(id).await?;
    found.ok_or_else(|| ApiError::not_found(format!("there is no bisection {id}")))
}

impl From<BisectError> for ApiError {
    fn from(error: BisectError) -> Self {
        match error {
            BisectError::Field(error) => error.into(),
            BisectError::Store(error) => error.into(),
            BisectError::Impossible(why) => Self::new(StatusCode::CONFLICT, why),
        }
    }
}

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use gpulane_model::nightly::Delivery;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::schedules::LATEST;
use crate::http::Service;
use crate::http::auth::{Admin, Reader};
use crate::http::extract::Path;
use crate::http::problem::{ApiError, ApiResult};

pub(super) fn routes() -> OpenApiRouter<Service> {
    OpenApiRouter::new().routes(routes!(list_deliveries)).routes(routes!(retry_delivery))
}

/// The latest messages in the outbox
#[utoipa::path(get, path = "/deliveries", tag = "schedules", responses((status = OK, body = Vec<Delivery>)))]
async fn list_deliveries(
    State(service): State<Service>,
    _: Reader,
) -> ApiResult<Json<Vec<Delivery>>> {
    Ok(Json(service.store().deliveries(LATEST).await?))
}

/// Send a refused message again
#[utoipa::path(post, path = "/deliveries/{id}/retry", tag = "schedules", params(("id" = i64, Path)), responses((status = OK, body = Delivery)))]
async fn retry_delivery(
    State(service): State<Service>,
    _: Admin,
    Path(id): Path<i64>,
) -> ApiResult<Json<Delivery>> {
    if let Some(later) = service.bot.successor_of(id).await? {
        let detail = format!("message {id} is out of date: message {later} has replaced it");
        return Err(ApiError::new(StatusCode::CONFLICT, detail));
    }
    let retried = service.store().retry_delivery(id).await?;
    retried
        .map(Json)
        .ok_or_else(|| ApiError::not_found(format!("there is no refused message {id}")))
}

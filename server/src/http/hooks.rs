//! Webhooks from GitHub and GitLab, which prove themselves by a shared secret and not by a token.

use axum::Json;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use gpulane_model::nightly::Firing;

use super::Service;
use super::extract::{MIB, Path, read_body};
use super::problem::{ApiError, ApiResult};
use crate::config::Receiver;
use crate::nightly::{Event, TriggerError};

/// The most that either sends.
const EVENT_BYTES: u64 = 25 * MIB;

pub(super) async fn receive(
    State(service): State<Service>,
    Path(name): Path<String>,
    request: Request,
) -> ApiResult<Json<Vec<Firing>>> {
    let receiver = service.bot.config.receivers().find(|receiver| receiver.name() == name);
    let Some(receiver @ (Receiver::Github(forge) | Receiver::Gitlab(forge))) = receiver else {
        return Err(ApiError::not_found("the configuration has no such GitHub or GitLab receiver"));
    };
    let headers = request.headers().clone();
    match Event::read(receiver, &headers, &read_body(request, EVENT_BYTES).await?) {
        Ok(Some(event)) => Ok(Json(service.bot.trigger(forge, &event).await?)),
        Ok(None) => Ok(Json(Vec::new())),
        Err(error @ TriggerError::Unsigned) => Err(ApiError::new(StatusCode::FORBIDDEN, error)),
        Err(error) => Err(ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, error)),
    }
}

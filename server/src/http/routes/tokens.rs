use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use gpulane_model::api::{IssuedToken, NewToken};
use gpulane_model::{FieldError, Token, TokenId, limits};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::http::Service;
use crate::http::auth::Admin;
use crate::http::extract::{Body, Path};
use crate::http::problem::{ApiError, ApiResult};
use crate::issue_token;

pub(super) fn routes() -> OpenApiRouter<Service> {
    OpenApiRouter::new().routes(routes!(list_tokens, create_token)).routes(routes!(revoke_token))
}

/// List tokens, without their secrets
#[utoipa::path(get, path = "/tokens", tag = "tokens", responses((status = OK, body = Vec<Token>)))]
async fn list_tokens(
    State(service): State<Service>,
    Admin(_): Admin,
) -> ApiResult<Json<Vec<Token>>> {
    Ok(Json(service.store().tokens().await?))
}

/// Create a token
#[utoipa::path(post, path = "/tokens", tag = "tokens", request_body = NewToken, responses((status = CREATED, body = IssuedToken)))]
async fn create_token(
    State(service): State<Service>,
    Admin(_): Admin,
    Body(new): Body<NewToken>,
) -> ApiResult<(StatusCode, Json<IssuedToken>)> {
    if new.name.as_ref().is_some_and(|name| name.len() > limits::LABEL_BYTES) {
        return Err(FieldError::new(format!("is over {} bytes", limits::LABEL_BYTES))
            .in_key("name")
            .into());
    }
    Ok((StatusCode::CREATED, Json(issue_token(service.store(), &new).await?)))
}

/// Revoke a token, with immediate effect
#[utoipa::path(delete, path = "/tokens/{id}", tag = "tokens", params(("id" = i64, Path)), responses((status = OK, body = Token)))]
async fn revoke_token(
    State(service): State<Service>,
    Admin(_): Admin,
    Path(id): Path<TokenId>,
) -> ApiResult<Json<Token>> {
    let revoked = service.store().revoke_token(id).await?;
    revoked.map(Json).ok_or_else(|| ApiError::not_found(format!("there is no token {id}")))
}

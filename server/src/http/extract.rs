//! Extractors whose refusals are problem documents that name the field.

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use serde_json::error::Category;

use super::problem::{ApiError, ApiResult};

pub(crate) const MIB: u64 = 1 << 20;

/// A JSON body of at most `LIMIT` bytes, whatever its content type: `curl -d` names another. No
/// body at all is read as `{}`.
pub(crate) struct Body<T, const LIMIT: u64 = MIB>(pub T);

pub(crate) struct Form<T>(pub T);

pub(crate) struct Query<T>(pub T);

pub(crate) struct Path<T>(pub T);

/// Refuses a body by its declared length, before any of it is read.
pub(crate) fn check_length(headers: &HeaderMap, limit: u64) -> ApiResult<()> {
    let declared =
        headers.get(header::CONTENT_LENGTH).and_then(|v| v.to_str().ok()?.parse::<u64>().ok());
    if declared.is_some_and(|bytes| bytes > limit) { Err(too_large(limit)) } else { Ok(()) }
}

fn too_large(limit: u64) -> ApiError {
    ApiError::new(
        StatusCode::PAYLOAD_TOO_LARGE,
        format!("the body is over the limit of {} MiB", limit / MIB),
    )
}

pub(crate) async fn read_body(request: Request, limit: u64) -> ApiResult<Vec<u8>> {
    check_length(request.headers(), limit)?;
    let (mut chunks, mut bytes) = (request.into_body().into_data_stream(), Vec::new());
    while let Some(chunk) = chunks.next().await {
        bytes.extend_from_slice(
            &chunk.map_err(|error| ApiError::new(StatusCode::BAD_REQUEST, error))?,
        );
        if bytes.len() as u64 > limit {
            return Err(too_large(limit));
        }
    }
    Ok(bytes)
}

pub(crate) fn parse_json<T: DeserializeOwned>(bytes: &[u8]) -> ApiResult<T> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let bytes = if bytes.is_empty() { b"{}" } else { bytes };
    // Tracking the path is slow, so it is done only for a body that is known to be wrong.
    serde_json::from_slice(bytes).map_err(|error| {
        let again = serde_path_to_error::deserialize::<_, T>(
            &mut serde_json::Deserializer::from_slice(bytes),
        );
        let field = again.err().map(|error| error.path().to_string()).unwrap_or_default();
        let is_json = error.classify() == Category::Data;
        let status =
            if is_json { StatusCode::UNPROCESSABLE_ENTITY } else { StatusCode::BAD_REQUEST };
        ApiError::in_field(status, field, error)
    })
}

/// Keeps long work off the threads that serve heartbeats.
pub(crate) async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> ApiResult<T> + Send + 'static,
) -> ApiResult<T> {
    tokio::task::spawn_blocking(work).await.map_err(ApiError::internal)?
}

impl<T: DeserializeOwned + Send + 'static, S: Sync, const LIMIT: u64> FromRequest<S>
    for Body<T, LIMIT>
{
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> ApiResult<Self> {
        let bytes = read_body(request, LIMIT).await?;
        match bytes.len() as u64 {
            0..MIB => parse_json(&bytes).map(Self),
            _ => off_thread(move || parse_json(&bytes)).await.map(Self),
        }
    }
}

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> ApiResult<Self> {
        parse_pairs(parts.uri.query().unwrap_or_default().as_bytes()).map(Self)
    }
}

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for Form<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> ApiResult<Self> {
        parse_pairs(&read_body(request, MIB).await?).map(Self)
    }
}

fn parse_pairs<T: DeserializeOwned>(encoded: &[u8]) -> ApiResult<T> {
    let pairs = serde_urlencoded::Deserializer::new(form_urlencoded::parse(encoded));
    serde_path_to_error::deserialize(pairs).map_err(|error| {
        ApiError::in_field(StatusCode::BAD_REQUEST, error.path().to_string(), error.inner())
    })
}

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> ApiResult<Self> {
        let extracted = axum::extract::Path::from_request_parts(parts, state).await;
        extracted
            .map(|path| Self(path.0))
            .map_err(|e| ApiError::new(StatusCode::BAD_REQUEST, e.body_text()))
    }
}

//! Files by content hash: shipped builds going out, and attachments coming back.

use std::io;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use futures_util::TryStreamExt;
use gpulane_model::api::Digests;
use gpulane_model::{Digest, FieldError, Manifest, Shipment, limits};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::ArtifactError;
use crate::http::Service;
use crate::http::auth::{Caller, Uploader};
use crate::http::extract::{Body, MIB, Path, check_length, off_thread};
use crate::http::problem::ApiResult;

const MANIFEST_BYTES: u64 = 256 * MIB;

pub(super) fn routes() -> OpenApiRouter<Service> {
    OpenApiRouter::new().routes(routes!(find_missing)).routes(routes!(get_artifact, put_artifact))
}

/// Which of these files the server lacks
#[utoipa::path(post, path = "/artifacts/missing", tag = "artifacts", request_body = Digests, responses((status = OK, body = Digests)))]
async fn find_missing(
    State(service): State<Service>,
    _: Uploader,
    Body(Digests { digests }): Body<Digests>,
) -> ApiResult<Json<Digests>> {
    Ok(Json(Digests { digests: service.artifacts.missing(digests).await? }))
}

/// Upload a file under its BLAKE3 hash
#[utoipa::path(
    put, path = "/artifacts/{digest}", tag = "artifacts", params(("digest" = Digest, Path)),
    request_body(content = String, content_type = "application/octet-stream"), responses((status = NO_CONTENT)),
)]
async fn put_artifact(
    State(service): State<Service>,
    _: Uploader,
    Path(digest): Path<Digest>,
    request: Request,
) -> ApiResult<StatusCode> {
    check_length(request.headers(), limits::FILE_BYTES)?;
    service
        .artifacts
        .put(&digest, request.into_body().into_data_stream().map_err(io::Error::other))
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Download a file, such as an attempt's attachment
#[utoipa::path(
    get, path = "/artifacts/{digest}", tag = "artifacts", params(("digest" = Digest, Path)),
    responses((status = OK, content_type = "application/octet-stream", body = String)),
)]
async fn get_artifact(
    State(service): State<Service>,
    caller: ApiResult<Caller>,
    Path(digest): Path<Digest>,
) -> ApiResult<impl IntoResponse> {
    if !service.public_read {
        caller?;
    }
    let (bytes, content) = service.artifacts.get(&digest).await?;
    // Never shown in the browser: a test may have written HTML.
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream".to_owned()),
        (header::CONTENT_DISPOSITION, "attachment".to_owned()),
        (header::CONTENT_LENGTH, bytes.to_string()),
    ];
    Ok((headers, axum::body::Body::from_stream(content)))
}

/// A run is accepted only if its workers will find every file, and can unpack them safely.
pub(super) async fn check_shipment(service: &Service, shipment: &Shipment) -> ApiResult<()> {
    let refuse = |message: String| FieldError::new(message).in_key("manifest").in_key("shipment");
    let content = match service.artifacts.get(&shipment.manifest).await {
        Err(ArtifactError::Missing(_)) => return Err(refuse("has not been uploaded".into()).into()),
        Ok((bytes, _)) if bytes > MANIFEST_BYTES => {
            return Err(refuse(format!("is over {} MiB", MANIFEST_BYTES / MIB)).into());
        }
        found => found?.1,
    };
    let json: Vec<u8> =
        content.map_ok(Vec::from).try_concat().await.map_err(ArtifactError::Storage)?;
    let digests = off_thread(move || {
        let manifest: Manifest =
            serde_json::from_slice(&json).map_err(|error| refuse(error.to_string()))?;
        manifest.check().map_err(|error| refuse(error.to_string()))?;
        Ok(manifest.files().map(|(digest, _)| digest.clone()).collect())
    });
    // Asking after the manifest too marks it as used, so that it is not pruned just now.
    let mut digests: Vec<Digest> = digests.await?;
    digests.push(shipment.manifest.clone());
    match service.artifacts.missing(digests).await?.first() {
        Some(digest) => Err(refuse(format!("lists {digest}, which has not been uploaded")).into()),
        None => Ok(()),
    }
}

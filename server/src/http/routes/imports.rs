use axum::Json;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use gpulane_model::{Import, ImportLabels, Run, limits};
use gpulane_store::Repeatable;
use gpulane_suites::{ImportError, ReportReader};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::runs::{Created, idempotency_key};
use crate::http::Service;
use crate::http::auth::Submitter;
use crate::http::extract::{Query, off_thread, read_body};
use crate::http::problem::{ApiError, ApiResult};

pub(super) fn routes() -> OpenApiRouter<Service> {
    OpenApiRouter::new().routes(routes!(import_reports))
}

/// Import another runner's results
///
/// Needs the `submit` role. The body is JUnit XML or lit's JSON, or several such reports one after
/// another. They are stored as one finished run, or not at all.
#[utoipa::path(
    post, path = "/imports", tag = "runs",
    request_body(content = String, content_type = "application/octet-stream"),
    params(ImportLabels, ("Idempotency-Key" = Option<String>, Header, description = "Repeating a request with the same key gives the same run")),
    responses((status = CREATED, body = Run)),
)]
async fn import_reports(
    State(service): State<Service>,
    Submitter(caller): Submitter,
    Query(labels): Query<ImportLabels>,
    request: Request,
) -> ApiResult<Created> {
    let key = idempotency_key(request.headers())?;
    let body = read_body(request, limits::IMPORT_BYTES as u64).await?;
    let _turn = service.large_work.acquire().await.map_err(ApiError::internal)?;
    let (import, repeatable) = off_thread(move || {
        let reader = ReportReader::default().read("the body".as_ref(), &body)?;
        let asked = || serde_json::json!([labels, blake3::hash(&body).to_string()]).to_string();
        let repeatable = key.map(|key| Repeatable { key, request: asked().into_bytes() });
        Ok((Import::new(labels, reader.finish())?, repeatable))
    })
    .await?;
    let id = service.store().import(import, Some(caller.token.id), repeatable).await?;
    let location = [(header::LOCATION, format!("/api/v1/runs/{id}"))];
    Ok((StatusCode::CREATED, location, Json(service.store().run(id).await?)))
}

impl From<ImportError> for ApiError {
    fn from(error: ImportError) -> Self {
        let detail = match error {
            ImportError::Invalid(at) => {
                format!("line {}, column {}: {}", at.line, at.column, at.message)
            }
            other => other.to_string(),
        };
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, detail)
    }
}

//! A whole run in one document.

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use gpulane_model::{Report, ResultFilter, RunId};
use gpulane_suites::{JunitLogs, markdown_report, write_junit};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::http::Service;
use crate::http::auth::Reader;
use crate::http::extract::{Path, off_thread};
use crate::http::problem::{ApiError, ApiResult};

pub(super) fn routes() -> OpenApiRouter<Service> {
    OpenApiRouter::new()
        .routes(routes!(report_json))
        .routes(routes!(report_xml))
        .routes(routes!(report_md))
}

async fn report(service: &Service, id: RunId) -> ApiResult<Report> {
    let run = service.store().run(id).await?;
    Ok(Report { run, results: service.coordinator.all_results(id, ResultFilter::default()).await? })
}

/// A run with all of its results, as `--json` writes it
#[utoipa::path(get, path = "/runs/{id}/report.json", tag = "runs", params(("id" = i64, Path)), responses((status = OK, body = Report)))]
async fn report_json(
    State(service): State<Service>,
    _: Reader,
    Path(id): Path<RunId>,
) -> ApiResult<impl IntoResponse> {
    let _turn = service.large_work.acquire().await.map_err(ApiError::internal)?;
    let report = report(&service, id).await?;
    let json = off_thread(move || serde_json::to_vec(&report).map_err(ApiError::internal)).await?;
    Ok(([(header::CONTENT_TYPE, "application/json")], json))
}

/// A run as JUnit XML
#[utoipa::path(
    get, path = "/runs/{id}/report.xml", tag = "runs", params(("id" = i64, Path)),
    responses((status = OK, content_type = "application/xml", body = String)),
)]
async fn report_xml(
    State(service): State<Service>,
    _: Reader,
    Path(id): Path<RunId>,
) -> ApiResult<impl IntoResponse> {
    let _turn = service.large_work.acquire().await.map_err(ApiError::internal)?;
    let report = report(&service, id).await?;
    let mut logs = JunitLogs::default();
    for (result, attempt) in JunitLogs::wanted(&report) {
        let log = service.store().log(id, &result.test, result.arch, Some(attempt.number)).await?;
        logs.keep(result, attempt, &log.unwrap_or_default().0);
    }
    let xml = off_thread(move || {
        let mut xml = Vec::new();
        write_junit(&report, |result, attempt| logs.get(result, attempt), &mut xml)
            .map_err(ApiError::internal)?;
        Ok(xml)
    });
    Ok(([(header::CONTENT_TYPE, "application/xml")], xml.await?))
}

/// A run's counts and failures as Markdown
#[utoipa::path(
    get, path = "/runs/{id}/report.md", tag = "runs", params(("id" = i64, Path)),
    responses((status = OK, content_type = "text/markdown", body = String)),
)]
async fn report_md(
    State(service): State<Service>,
    _: Reader,
    Path(id): Path<RunId>,
) -> ApiResult<impl IntoResponse> {
    let _turn = service.large_work.acquire().await.map_err(ApiError::internal)?;
    let Report { run, results } = report(&service, id).await?;
    Ok(([(header::CONTENT_TYPE, "text/markdown; charset=utf-8")], markdown_report(&run, &results)))
}

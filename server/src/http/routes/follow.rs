//! Following a run or a test as it goes.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, header};
use axum::response::IntoResponse;
use axum::response::sse::{Event, KeepAlive, Sse};
use futures_util::{StreamExt, stream};
use gpulane_model::api::LogQuery;
use gpulane_model::{Progress, RunId};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::http::Service;
use crate::http::auth::Reader;
use crate::http::extract::{Path, Query};
use crate::http::problem::{ApiError, ApiResult};

/// Below the idle limit of common proxies.
const LONGEST_WAIT_MS: u64 = 25_000;

pub(super) fn routes() -> OpenApiRouter<Service> {
    OpenApiRouter::new()
        .routes(routes!(get_progress))
        .routes(routes!(get_events))
        .routes(routes!(get_log))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct ProgressQuery {
    /// The `sequence` of the last result seen.
    #[serde(default)]
    after: u32,
    /// How long to wait for a result; at most 25000 is used.
    #[serde(default)]
    wait_ms: u64,
}

/// Wait for a run's next results
#[utoipa::path(
    get, path = "/runs/{id}/progress", tag = "runs", params(("id" = i64, Path), ProgressQuery),
    responses((status = OK, body = Progress)),
)]
async fn get_progress(
    State(service): State<Service>,
    _: Reader,
    Path(id): Path<RunId>,
    Query(query): Query<ProgressQuery>,
) -> ApiResult<Json<Progress>> {
    let patience = Duration::from_millis(query.wait_ms.min(LONGEST_WAIT_MS));
    Ok(Json(service.coordinator.progress(id, query.after, patience).await?))
}

/// A run as server-sent events
///
/// `result` carries a test's result, with its `sequence` as the event's id. `run` carries the run
/// whenever it changes. The last is `end`, with the finished run.
#[utoipa::path(
    get, path = "/runs/{id}/events", tag = "runs",
    params(("id" = i64, Path), ("Last-Event-ID" = Option<u32>, Header, description = "Resume after this result")),
    responses((status = OK, content_type = "text/event-stream", body = String)),
)]
async fn get_events(
    State(service): State<Service>,
    reader: Reader,
    Path(id): Path<RunId>,
    headers: HeaderMap,
) -> ApiResult<impl IntoResponse> {
    service.store().run(id).await?;
    let after = headers.get("last-event-id").and_then(|value| value.to_str().ok()?.parse().ok());
    let shared = Arc::new((service, reader));
    let batches = stream::unfold(Some((after.unwrap_or(0), None)), move |position| {
        let shared = shared.clone();
        async move {
            let ((service, reader), (after, shown)) = (&*shared, position?);
            let patience = if shown.is_some() { Duration::from_secs(2) } else { Duration::ZERO };
            // On an error the stream ends without `end`, and the client resumes.
            let Progress { run, results, is_last } =
                service.coordinator.progress(id, after, patience).await.ok()?;
            if reader.is_revoked(service).await {
                return None;
            }
            let named = |name| Event::default().event(name);
            let mut events: Vec<_> = results
                .iter()
                .map(|result| named("result").id(result.sequence.to_string()).json_data(result))
                .collect();
            if is_last || shown.as_ref() != Some(&run) {
                events.push(named(if is_last { "end" } else { "run" }).json_data(&run));
            }
            let after = results.last().map_or(after, |result| result.sequence);
            Some((stream::iter(events), (!is_last).then_some((after, Some(run)))))
        }
    });
    Ok(Sse::new(batches.flatten()).keep_alive(KeepAlive::default()))
}

/// A test's log, byte for byte
///
/// For a test that is still running, this is what it has printed so far, about a second behind.
#[utoipa::path(
    get, path = "/runs/{id}/log", tag = "runs", params(("id" = i64, Path), LogQuery),
    responses((status = OK, content_type = "text/plain", body = String)),
)]
async fn get_log(
    State(service): State<Service>,
    reader: Reader,
    Path(id): Path<RunId>,
    Query(query): Query<LogQuery>,
) -> ApiResult<impl IntoResponse> {
    let missing = ApiError::not_found(format!(
        "run {id} has no such log of `{}` on {}",
        query.test, query.arch
    ));
    let log = service.coordinator.log(id, query).await?.ok_or(missing)?;
    let shared = Arc::new((service, reader));
    let log = log.take_while(move |_| {
        let shared = shared.clone();
        async move { !shared.1.is_revoked(&shared.0).await }
    });
    Ok(([(header::CONTENT_TYPE, "text/plain; charset=utf-8")], Body::from_stream(log)))
}

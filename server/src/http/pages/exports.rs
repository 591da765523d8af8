//! What the dashboard serves besides HTML.

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use gpulane_model::{Arch, Run, StandingFilter};
use gpulane_suites::{status_csv, status_markdown};
use gpulane_web::Badge;
use serde::Deserialize;

use super::schedules::last_firing;
use super::shell::render;
use super::suites::{latest, require_latest};
use crate::http::Service;
use crate::http::auth::Reader;
use crate::http::extract::{Path, Query};
use crate::http::problem::{ApiError, ApiResult};

#[derive(Deserialize)]
pub(super) struct BadgeQuery {
    suite: String,
    variant: Option<String>,
    branch: Option<String>,
    arch: Option<Arch>,
}

pub(super) async fn markdown(
    State(service): State<Service>,
    _: Reader,
    Query(filter): Query<StandingFilter>,
) -> ApiResult<impl IntoResponse> {
    let run = require_latest(&service, &filter).await?;
    let table = status_markdown(&run, &*service.store().sheet(&run).await?);
    Ok(([(header::CONTENT_TYPE, "text/markdown; charset=utf-8")], table))
}

pub(super) async fn csv(
    State(service): State<Service>,
    _: Reader,
    Query(filter): Query<StandingFilter>,
) -> ApiResult<impl IntoResponse> {
    let run = require_latest(&service, &filter).await?;
    let table = status_csv(&*service.store().sheet(&run).await?);
    Ok(([(header::CONTENT_TYPE, "text/csv; charset=utf-8")], table))
}

pub(super) async fn badge(
    State(service): State<Service>,
    _: Reader,
    Query(BadgeQuery { suite, variant, branch, arch }): Query<BadgeQuery>,
) -> ApiResult<impl IntoResponse> {
    let run =
        latest(&service, &StandingFilter { suite: Some(suite.clone()), variant, branch }).await?;
    let is_stale = match &run {
        Some(run) => has_newer_untested_code(&service, run).await?,
        None => false,
    };
    let badge = match is_stale {
        true => Badge::untested(&suite, arch),
        false => Badge::new(&suite, arch, run.as_ref()),
    };
    let svg = render(badge)?.0;
    Ok(([(header::CONTENT_TYPE, "image/svg+xml")], svg))
}

/// A night on which nothing was built leaves no result, so the run before it stays the latest.
async fn has_newer_untested_code(service: &Service, run: &Run) -> ApiResult<bool> {
    let Some(own) = service.store().firing_of(run.id).await? else { return Ok(false) };
    let last = last_firing(service, &own.schedule.name).await?;
    Ok(last.is_some_and(|last| {
        last.id > own.id
            && last.revision.is_some()
            && last.revision != own.revision
            && last.branch() == own.branch()
    }))
}

pub(super) async fn asset(Path(name): Path<String>) -> ApiResult<impl IntoResponse> {
    let asset = gpulane_web::asset(&name).ok_or_else(|| ApiError::not_found("no such file"))?;
    let for_ever = (header::CACHE_CONTROL, "public, max-age=31536000, immutable");
    Ok(([(header::CONTENT_TYPE, asset.content_type), for_ever], asset.text))
}

//! What the dashboard serves besides HTML.

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use gpulane_model::{Arch, StandingFilter};
use gpulane_suites::{status_csv, status_markdown};
use gpulane_web::Badge;
use serde::Deserialize;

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
    let svg = render(Badge::new(&suite, arch, run.as_ref()))?.0;
    Ok(([(header::CONTENT_TYPE, "image/svg+xml")], svg))
}

pub(super) async fn asset(Path(name): Path<String>) -> ApiResult<impl IntoResponse> {
    let asset = gpulane_web::asset(&name).ok_or_else(|| ApiError::not_found("no such file"))?;
    let for_ever = (header::CACHE_CONTROL, "public, max-age=31536000, immutable");
    Ok(([(header::CONTENT_TYPE, asset.content_type), for_ever], asset.text))
}

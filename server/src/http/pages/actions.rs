//! The dashboard's forms. Each needs the same role as its route in the API.

use axum::extract::State;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use gpulane_model::api::Rerun;
use gpulane_model::{DeviceId, NewKnownFailure, Role, RunId, Span, TestQuery};
use gpulane_web::{SignInPage, test_link};
use serde::Deserialize;

use super::shell::{Page, frame, render};
use crate::http::Service;
use crate::http::auth::{Admin, Submitter};
use crate::http::extract::{Form, Path, Query};
use crate::http::problem::{ApiError, ApiResult};
use crate::http::routes::{fleet, runs};

#[derive(Deserialize)]
pub(super) struct SignIn {
    token: String,
    #[serde(default)]
    next: String,
}

#[derive(Deserialize)]
pub(super) struct Mark {
    reason: String,
    link: String,
    expires_in: Span,
    #[serde(default)]
    everywhere: bool,
}

#[derive(Deserialize)]
pub(super) struct Gpu {
    id: DeviceId,
    host: String,
    #[serde(default)]
    reason: String,
}

pub(super) async fn sign_in_page(State(service): State<Service>, parts: Parts) -> Page {
    render(SignInPage { frame: &frame(&service, &parts, None), next: "/", refusal: None })
}

pub(super) async fn sign_in(
    State(service): State<Service>,
    parts: Parts,
    Form(SignIn { token, next }): Form<SignIn>,
) -> ApiResult<Response> {
    let next = if is_own_path(&next) { &next } else { "/" };
    let refusal = match service.redeem(token.trim()).await? {
        Some(token) if token.role.includes(Role::Read) => {
            let cookie = [(header::SET_COOKIE, service.open_session(token.id).await?)];
            return Ok((cookie, Redirect::to(next)).into_response());
        }
        Some(_) => "A worker's token cannot sign in.",
        None => "That token is unknown or revoked, or the link is used or too old.",
    };
    let page = SignInPage { frame: &frame(&service, &parts, None), next, refusal: Some(refusal) };
    Ok((StatusCode::FORBIDDEN, render(page)?).into_response())
}

/// A browser reads `//host` and `/\host` as another site, and drops tabs and line ends first.
fn is_own_path(address: &str) -> bool {
    address.strip_prefix('/').is_some_and(|rest| !rest.starts_with(['/', '\\']))
        && address.bytes().all(|byte| byte.is_ascii_graphic())
}

pub(super) async fn sign_out(
    State(service): State<Service>,
    headers: HeaderMap,
) -> ApiResult<impl IntoResponse> {
    Ok(([(header::SET_COOKIE, service.close_session(&headers).await?)], Redirect::to("/")))
}

pub(super) async fn cancel(
    State(service): State<Service>,
    Submitter(caller): Submitter,
    Path(id): Path<RunId>,
) -> ApiResult<Redirect> {
    runs::cancel(&service, &caller, id).await?;
    Ok(Redirect::to(&format!("/runs/{id}")))
}

pub(super) async fn rerun(
    State(service): State<Service>,
    Submitter(caller): Submitter,
    Path(id): Path<RunId>,
) -> ApiResult<Redirect> {
    let _turn = service.large_work.acquire().await.map_err(ApiError::internal)?;
    let run = service.store().run(id).await?;
    let request = service.coordinator.rerun_request(&run, &Rerun::default()).await?;
    let (.., rerun) = runs::submit(&service, &caller, request, None).await?;
    Ok(Redirect::to(&format!("/runs/{}", rerun.id)))
}

pub(super) async fn mark_known(
    State(service): State<Service>,
    Submitter(caller): Submitter,
    Path(id): Path<RunId>,
    Query(TestQuery { test, arch }): Query<TestQuery>,
    Form(mark): Form<Mark>,
) -> ApiResult<Redirect> {
    let (run, back) = (service.store().run(id).await?, test_link(id, &test, arch));
    let new = NewKnownFailure {
        suite: run.suite,
        variant: run.variant,
        test,
        arch: (!mark.everywhere).then_some(arch),
        reason: mark.reason,
        link: Some(mark.link).filter(|link| !link.is_empty()),
        expires_in: Some(mark.expires_in),
    };
    new.check()?;
    service.store().mark_known(new, Some(caller.token.name)).await?;
    Ok(Redirect::to(&back))
}

pub(super) async fn forget_known(
    State(service): State<Service>,
    Submitter(_): Submitter,
    Path(id): Path<i64>,
) -> ApiResult<Redirect> {
    service.store().forget_known(id).await?;
    Ok(Redirect::to("/known"))
}

pub(super) async fn drain(
    State(service): State<Service>,
    Admin(caller): Admin,
    Form(Gpu { id, host, reason }): Form<Gpu>,
) -> ApiResult<Redirect> {
    let reason = Some(reason).filter(|reason| !reason.trim().is_empty());
    let reason = reason.unwrap_or_else(|| format!("drained by {}", caller.token.name));
    fleet::set_drain(&service, &id, Some(host), Some(&reason)).await?;
    Ok(Redirect::to("/fleet"))
}

pub(super) async fn resume(
    State(service): State<Service>,
    Admin(_): Admin,
    Form(Gpu { id, host, .. }): Form<Gpu>,
) -> ApiResult<Redirect> {
    fleet::set_drain(&service, &id, Some(host), None).await?;
    Ok(Redirect::to("/fleet"))
}

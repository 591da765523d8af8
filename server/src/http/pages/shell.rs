//! What happens around every page: the check for cross-site requests, errors as HTML, and the
//! headers that confine a browser.

use axum::extract::{FromRequestParts, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Response};
use gpulane_model::api::Problem;
use gpulane_model::{Role, Token};
use gpulane_web::{ErrorPage, Frame, SignInPage, Template};

use crate::http::Service;
use crate::http::auth::Caller;
use crate::http::problem::{ApiError, ApiResult};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub(super) type Page = ApiResult<Html<String>>;

/// Marks a form's request as coming from one of our own pages.
#[derive(Clone, Copy)]
pub(in crate::http) struct SameOrigin;

/// Someone who may read.
pub(super) struct Visit(pub Frame);

pub(super) fn render(page: impl Template) -> Page {
    page.render().map(Html).map_err(ApiError::internal)
}

pub(super) async fn around_page(
    State(service): State<Service>,
    request: Request,
    next: Next,
) -> Response {
    let (mut parts, body) = request.into_parts();
    let mut kept = parts.clone();
    let mut response = if parts.method.is_safe() || is_same_origin(&parts.headers) {
        parts.extensions.insert(SameOrigin);
        next.run(Request::from_parts(parts, body)).await
    } else {
        let detail = "this form was not sent from one of gpulane's own pages";
        ApiError::new(StatusCode::FORBIDDEN, detail).into_response()
    };
    if let Some(problem) = response.extensions_mut().remove::<Problem>() {
        response = explain(&service, &mut kept, &problem, response.status()).await;
    }
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY));
    headers.insert(header::REFERRER_POLICY, HeaderValue::from_static("same-origin"));
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    response
}

/// `SameSite` alone would trust every other port of the same host.
fn is_same_origin(headers: &HeaderMap) -> bool {
    let text = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    match text("sec-fetch-site") {
        Some(site) => site == "same-origin",
        None => (text("origin").and_then(|origin| origin.split_once("://")))
            .is_some_and(|(_, host)| Some(host) == text("host")),
    }
}

async fn explain(
    service: &Service,
    parts: &mut Parts,
    problem: &Problem,
    status: StatusCode,
) -> Response {
    if status == StatusCode::UNAUTHORIZED {
        let frame = &frame(service, parts, None);
        let next = if parts.method.is_safe() { &frame.address } else { "/" };
        let page = render(SignInPage { frame, next, refusal: None });
        return (status, [(header::WWW_AUTHENTICATE, "Bearer")], page).into_response();
    }
    parts.extensions.insert(SameOrigin);
    let viewer = Caller::from_request_parts(parts, service).await.ok().map(|caller| caller.token);
    let frame = &frame(service, parts, viewer);
    (status, render(ErrorPage { frame, title: &problem.title, detail: &problem.detail }))
        .into_response()
}

pub(super) fn frame(service: &Service, parts: &Parts, viewer: Option<Token>) -> Frame {
    let host = parts.headers.get(header::HOST).and_then(|value| value.to_str().ok());
    let host = host.or(parts.uri.authority().map(|authority| authority.as_str()));
    let scheme = if service.is_https { "https" } else { "http" };
    Frame {
        viewer,
        now_ms: std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64),
        address: parts.uri.path_and_query().map_or("/", |address| address.as_str()).to_owned(),
        server_url: format!("{scheme}://{}", host.unwrap_or("localhost")),
    }
}

impl FromRequestParts<Service> for Visit {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, service: &Service) -> ApiResult<Self> {
        let caller = Caller::from_request_parts(parts, service).await;
        let caller = caller.and_then(|caller| caller.require(Role::Read));
        let caller = if service.public_read { caller.ok() } else { Some(caller?) };
        Ok(Self(frame(service, parts, caller.map(|caller| caller.token))))
    }
}

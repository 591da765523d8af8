//! The routes put together, with the OpenAPI document that is generated from them.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use gpulane_model::api::Problem;
use gpulane_store::Store;
use tokio::sync::Semaphore;
use tower_http::catch_panic::CatchPanicLayer;
use tower_http::set_header::SetResponseHeaderLayer;
use tower_http::timeout::RequestBodyTimeoutLayer;
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{self, Content, Ref, ResponseBuilder};
use utoipa_axum::router::OpenApiRouter;
use utoipa_swagger_ui::{Config, SwaggerUi};

use super::problem::ApiError;
use super::{hooks, monitoring, pages, routes};
use crate::metrics::Metrics;
use crate::{ArtifactStore, Bot, Coordinator};

/// How long a body may stall.
const BODY_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Debug, Clone)]
pub struct Service {
    pub(crate) coordinator: Coordinator,
    pub(crate) bot: Bot,
    pub(crate) artifacts: ArtifactStore,
    pub(crate) public_read: bool,
    /// Browsers reach it over TLS, its own or a proxy's.
    pub(crate) is_https: bool,
    /// A large suite or report takes far more memory than its JSON, so few are in hand at once.
    pub(crate) large_work: Arc<Semaphore>,
    pub(crate) metrics: Metrics,
}

#[derive(OpenApi)]
#[openapi(
    info(title = "gpulane", description = "Runs GPU test suites. Errors are RFC 9457 problem documents."),
    security(("token" = [])),
    components(schemas(Problem, gpulane_model::Manifest)),
)]
struct Document;

impl Service {
    pub fn new(bot: Bot, artifacts: ArtifactStore, public_read: bool) -> Self {
        Self {
            coordinator: bot.coordinator.clone(),
            bot,
            artifacts,
            public_read,
            is_https: false,
            large_work: Arc::new(Semaphore::new(2)),
            metrics: Metrics::new(),
        }
    }

    pub(crate) fn store(&self) -> &Store {
        self.coordinator.store()
    }

    pub fn router(self) -> Router {
        let (api, mut document) = OpenApiRouter::with_openapi(Document::openapi())
            .nest("/api/v1", routes::all())
            .split_for_parts();
        add_what_all_share(&mut document);
        // The page would otherwise send the document to a validator on the internet.
        let page = Config::from("/api/openapi.json").validator_url("none");
        let docs = SwaggerUi::new("/api/docs").url("/api/openapi.json", document).config(page);
        let routes = api
            .merge(docs)
            .merge(pages::router(&self))
            .merge(monitoring::routes())
            .route("/hooks/{receiver}", post(hooks::receive));
        monitoring::watch(routes, &self)
            .route("/healthz", get("ok\n"))
            .fallback(async || ApiError::not_found("no such route; /api/docs lists them"))
            .method_not_allowed_fallback(async || {
                ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "this route takes another method")
            })
            .layer(RequestBodyTimeoutLayer::new(BODY_PATIENCE))
            .layer(CatchPanicLayer::custom(|_| {
                ApiError::internal("a handler panicked").into_response()
            }))
            .layer(SetResponseHeaderLayer::overriding(
                header::X_CONTENT_TYPE_OPTIONS,
                HeaderValue::from_static("nosniff"),
            ))
            .with_state(self)
    }
}

/// The token, and the problem document as every operation's other answer.
fn add_what_all_share(document: &mut openapi::OpenApi) {
    let components = document.components.get_or_insert_default();
    components
        .add_security_scheme("token", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
    let problem = ResponseBuilder::new()
        .description("What is wrong, and with which field")
        .content("application/problem+json", Content::new(Some(Ref::from_schema_name("Problem"))))
        .build();
    for path in document.paths.paths.values_mut() {
        for operation in
            [&mut path.get, &mut path.post, &mut path.put, &mut path.delete].into_iter().flatten()
        {
            operation.responses.responses.insert("default".into(), problem.clone().into());
        }
    }
}

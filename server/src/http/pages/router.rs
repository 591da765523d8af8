use axum::routing::{get, post};
use axum::{Router, middleware};

use super::{actions, exports, run, schedules, shell, suites};
use crate::http::Service;

pub(in crate::http) fn router(service: &Service) -> Router<Service> {
    Router::new()
        .route("/", get(suites::overview))
        .route("/runs", get(suites::runs))
        .route("/trends", get(suites::trends))
        .route("/status", get(suites::status))
        .route("/known", get(suites::known))
        .route("/fleet", get(suites::fleet))
        .route("/schedules", get(schedules::list))
        .route("/builds/{id}", get(schedules::build))
        .route("/runs/{id}", get(run::results))
        .route("/runs/{id}/causes", get(run::causes))
        .route("/runs/{id}/timeline", get(run::timeline))
        .route("/runs/{id}/test", get(run::test))
        .route("/status.md", get(exports::markdown))
        .route("/status.csv", get(exports::csv))
        .route("/badge.svg", get(exports::badge))
        .route("/assets/{name}", get(exports::asset))
        .route("/sign-in", get(actions::sign_in_page).post(actions::sign_in))
        .route("/sign-out", post(actions::sign_out))
        .route("/runs/{id}/cancel", post(actions::cancel))
        .route("/runs/{id}/rerun", post(actions::rerun))
        .route("/runs/{id}/known", post(actions::mark_known))
        .route("/known/{id}/remove", post(actions::forget_known))
        .route("/schedules/{name}/run", post(schedules::run))
        .route("/schedules/{name}/pause", post(schedules::pause))
        .route("/fleet/drain", post(actions::drain))
        .route("/fleet/resume", post(actions::resume))
        .route_layer(middleware::from_fn_with_state(service.clone(), shell::around_page))
}

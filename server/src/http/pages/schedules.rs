//! The schedules' page, its forms, and a build's page.

use axum::extract::State;
use axum::response::Redirect;
use gpulane_model::nightly::{Bisection, Firing};
use gpulane_model::{BuildId, RunId};
use gpulane_web::{BuildPage, BuildPageQuery, SchedulesPage};
use serde::Deserialize;

use super::shell::{Page, Visit, render};
use crate::http::Service;
use crate::http::auth::Submitter;
use crate::http::extract::{Path, Query};
use crate::http::problem::ApiResult;
use crate::http::routes::builds::no_such_build;
use crate::http::routes::schedules::{fire, set_paused};

/// Rows in each table.
const SHOWN: u32 = 20;
/// How many of a schedule's latest bisections are looked through for a run's.
const SEARCHED: u32 = 40;

#[derive(Deserialize)]
pub(super) struct Pause {
    paused: bool,
}

pub(super) async fn list(State(service): State<Service>, Visit(frame): Visit) -> Page {
    let (store, mut schedules) = (service.store(), Vec::new());
    for info in store.schedules().await? {
        let firings = store.firings(&info.schedule.name, None, SHOWN).await?;
        schedules.push((info, firings));
    }
    let (bisections, deliveries) =
        (&store.bisections(None, SHOWN).await?, &store.deliveries(SHOWN).await?);
    render(SchedulesPage { frame: &frame, schedules: &schedules, bisections, deliveries })
}

pub(super) async fn build(
    State(service): State<Service>,
    Visit(frame): Visit,
    Path(id): Path<BuildId>,
    Query(query): Query<BuildPageQuery>,
) -> Page {
    let build = &service.store().build(id).await?.ok_or_else(|| no_such_build(id))?;
    let log = service.store().build_log(id).await?.unwrap_or_default();
    render(BuildPage { frame: &frame, build, query, log: &log.0 })
}

pub(super) async fn run(
    State(service): State<Service>,
    Submitter(caller): Submitter,
    Path(name): Path<String>,
) -> ApiResult<Redirect> {
    fire(&service, &caller, &name, None).await?;
    Ok(Redirect::to("/schedules"))
}

pub(super) async fn pause(
    State(service): State<Service>,
    Submitter(caller): Submitter,
    Path(name): Path<String>,
    Query(Pause { paused }): Query<Pause>,
) -> ApiResult<Redirect> {
    set_paused(&service, &caller, &name, paused).await?;
    Ok(Redirect::to("/schedules"))
}

/// Of the schedule's own branch, and ended.
pub(super) async fn last_firing(service: &Service, schedule: &str) -> ApiResult<Option<Firing>> {
    // Only where pull requests fire it does this have to look far back.
    for limit in [SHOWN, 25 * SHOWN] {
        let mut firings = service.store().firings(schedule, None, limit).await?;
        firings.retain(|firing| firing.state.is_finished() && firing.pull_request.is_none());
        if !firings.is_empty() {
            return Ok(firings.into_iter().max_by_key(|firing| (firing.due_at_ms, firing.id)));
        }
    }
    Ok(None)
}

/// Newest first.
pub(super) async fn bisections_of(service: &Service, run: RunId) -> ApiResult<Vec<Bisection>> {
    let Some(firing) = service.store().firing_of(run).await? else { return Ok(Vec::new()) };
    let mut bisections = service.store().bisections(Some(&firing.schedule.name), SEARCHED).await?;
    bisections.retain(|bisection| bisection.run == run);
    Ok(bisections)
}

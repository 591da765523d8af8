//! The pages in the navigation.

use axum::extract::State;
use gpulane_model::{Change, Run, RunFilter, Standing, StandingFilter};
use gpulane_web::{FleetPage, KnownPage, OverviewPage, RunsPage, StatusPage, TrendsPage};

use super::schedules::{bisections_of, last_firing};
use super::shell::{Page, Visit, render};
use crate::http::Service;
use crate::http::extract::Query;
use crate::http::problem::{ApiError, ApiResult};

const RUNS_SHOWN: u32 = 50;

pub(super) async fn overview(
    State(service): State<Service>,
    Visit(frame): Visit,
    Query(filter): Query<StandingFilter>,
) -> Page {
    let store = service.store();
    let standings = &store.standings(&filter).await?;
    let unfinished = &store.unfinished_runs(RUNS_SHOWN).await?;
    let known = &store.known_failures().await?;
    let (mut schedules, workers) = (Vec::new(), &store.workers().await?);
    for info in store.schedules().await? {
        if filter.branch.as_ref().is_none_or(|branch| *branch == info.schedule.branch) {
            let last = last_firing(&service, &info.schedule.name).await?;
            schedules.push((info, last));
        }
    }
    let mut bisections = Vec::new();
    for Standing { run, .. } in standings {
        if run.changed(Change::NewFailure) > 0 {
            bisections.extend(bisections_of(&service, run.id).await?);
        }
    }
    let (schedules, bisections) = (&schedules, &bisections);
    render(OverviewPage {
        frame: &frame,
        standings,
        unfinished,
        known,
        schedules,
        bisections,
        workers,
    })
}

pub(super) async fn runs(
    State(service): State<Service>,
    Visit(frame): Visit,
    Query(filter): Query<RunFilter>,
) -> Page {
    let page = RunFilter { limit: Some(RUNS_SHOWN), ..filter.clone() };
    let runs = &service.store().runs(&page).await?;
    render(RunsPage { frame: &frame, filter: &filter, runs })
}

pub(super) async fn trends(
    State(service): State<Service>,
    Visit(frame): Visit,
    Query(filter): Query<StandingFilter>,
) -> Page {
    let (standings, run) = choose(&service, &filter).await?;
    let trends = match &run {
        Some(run) => Some(service.store().trends(run).await?),
        None => None,
    };
    let shown = run.as_ref().zip(trends.as_ref());
    render(TrendsPage { frame: &frame, standings: &standings, shown })
}

pub(super) async fn status(
    State(service): State<Service>,
    Visit(frame): Visit,
    Query(filter): Query<StandingFilter>,
) -> Page {
    let (standings, run) = choose(&service, &filter).await?;
    render(StatusPage { frame: &frame, standings: &standings, shown: run.as_ref() })
}

pub(super) async fn known(State(service): State<Service>, Visit(frame): Visit) -> Page {
    let marks = &service.store().known_failures().await?;
    render(KnownPage { frame: &frame, marks })
}

pub(super) async fn fleet(State(service): State<Service>, Visit(frame): Visit) -> Page {
    let store = service.store();
    let (workers, queue) = (&store.workers().await?, &store.queue(None).await?);
    let uses = &store.gpu_use(FleetPage::first_hour(frame.now_ms)).await?;
    render(FleetPage { frame: &frame, workers, queue, uses })
}

/// Every suite to choose from, and the run of the one that is chosen, or else of the first
/// that has ended.
async fn choose(
    service: &Service,
    filter: &StandingFilter,
) -> ApiResult<(Vec<Standing>, Option<Run>)> {
    let standings = service.store().standings(&StandingFilter::default()).await?;
    let run = match standings.iter().min_by_key(|one| !one.run.status.is_finished()) {
        first if *filter == StandingFilter::default() => first.map(|first| first.run.clone()),
        _ => Some(require_latest(service, filter).await?),
    };
    Ok((standings, run))
}

pub(super) async fn latest(service: &Service, filter: &StandingFilter) -> ApiResult<Option<Run>> {
    Ok(service.store().standings(filter).await?.into_iter().next().map(|first| first.run))
}

pub(super) async fn require_latest(service: &Service, filter: &StandingFilter) -> ApiResult<Run> {
    let missing = || ApiError::not_found("no run has that suite, variant and branch");
    latest(service, filter).await?.ok_or_else(missing)
}

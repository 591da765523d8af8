//! The REST API, a file for each resource.

mod artifacts;
mod bisections;
pub(super) mod builds;
mod compare;
mod deliveries;
pub(super) mod fleet;
mod follow;
mod imports;
mod reports;
pub(super) mod runs;
pub(super) mod schedules;
mod tokens;
mod workers;

use utoipa_axum::router::OpenApiRouter;

pub(super) fn all() -> OpenApiRouter<super::Service> {
    (runs::routes().merge(follow::routes()).merge(reports::routes()).merge(fleet::routes()))
        .merge(artifacts::routes())
        .merge(imports::routes())
        .merge(compare::routes())
        .merge(schedules::routes())
        .merge(builds::routes())
        .merge(bisections::routes())
        .merge(deliveries::routes())
        .merge(tokens::routes())
        .merge(workers::routes())
}

//! A file for each page, with its template of the same name.

mod build;
mod causes;
mod fleet;
mod known;
mod notice;
mod overview;
mod results;
mod run_head;
mod runs;
mod schedules;
mod status;
mod test;
mod timeline;
mod trends;

pub use build::BuildPage;
pub use causes::CausesPage;
pub use fleet::FleetPage;
pub use known::KnownPage;
pub use notice::{ErrorPage, SignInPage};
pub use overview::OverviewPage;
pub use results::ResultsPage;
pub use run_head::RunHead;
pub use runs::RunsPage;
pub use schedules::SchedulesPage;
pub use status::StatusPage;
pub use test::TestPage;
pub use timeline::TimelinePage;
pub use trends::TrendsPage;

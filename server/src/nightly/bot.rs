//! Like the coordinator, the bot keeps nothing in memory, so any server can take any step.

use std::sync::Arc;
use std::time::Duration;

use gpulane_model::nightly::{BuildClaim, BuildLease};
use gpulane_store::{Actor, Store, StoreError};

use crate::duties::every;
use crate::{Config, Coordinator};

const PACE: Duration = Duration::from_millis(500);

#[derive(Debug, Clone)]
pub struct Bot {
    pub(crate) coordinator: Coordinator,
    pub(crate) config: Arc<Config>,
}

impl Bot {
    pub fn new(coordinator: Coordinator, config: Config) -> Self {
        Self { coordinator, config: Arc::new(config) }
    }

    pub(crate) fn store(&self) -> &Store {
        self.coordinator.store()
    }

    /// `path` starts with a slash.
    pub(crate) fn link(&self, path: &str) -> String {
        let server = self.config.public_url.as_deref().unwrap_or_default();
        format!("{}{path}", server.trim_end_matches('/'))
    }

    /// Never returns.
    pub async fn do_duties(&self) {
        let lease = self.coordinator.lease;
        tokio::join!(
            every(PACE, "fire the schedules", || self.fire_due_schedules()),
            every(PACE, "follow the schedules' runs", || self.advance_firings()),
            every(PACE, "bisect", || self.advance_bisections()),
            every(lease / 6, "watch the builds", || {
                self.store().expire_builds(lease.as_millis() as u64)
            }),
            every(PACE * 4, "report quarantines", || self.report_quarantines()),
            self.deliver_messages(),
        );
    }
}

impl Coordinator {
    pub async fn claim_build(
        &self,
        by: &Actor,
        claim: &BuildClaim,
    ) -> Result<Option<BuildLease>, StoreError> {
        let Some((id, fence, order)) = self.store().claim_build(by, claim).await? else {
            return Ok(None);
        };
        let present = self.store().archs_present(None).await?;
        Ok(Some(BuildLease { id, fence, lease_ms: self.lease.as_millis() as u64, order, present }))
    }
}

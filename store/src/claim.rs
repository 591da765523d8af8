//! Handing jobs to a worker. The rules are in [`gpulane_model::fair_share`].

use std::collections::BTreeSet;

use gpulane_model::fair_share::{self, Contender, Offer, ShareClock};
use gpulane_model::protocol::{
    Assignment, ContextOfRun, Demand, GpuCondition, SyncReply, SyncRequest,
};
use gpulane_model::{Arch, AttemptId, Card, DeviceId, DeviceState, Need, RunId, RunStatus};

use crate::database::Tx;
use crate::fleet_size::FleetSizes;
use crate::job::{JobTies, OpenTest, attempt_id, rows_of};
use crate::lease::Lease;
use crate::sql::{Row, Sql, sql};
use crate::{StoreError, groups, runs};

/// The prediction for a run that has no history and no result yet.
const FIRST_GUESS_MS: u64 = 1000;

/// Runs are chosen before they are locked, and their jobs are taken after.
pub(crate) struct Claim<'a> {
    lease: &'a Lease,
    request: &'a SyncRequest,
    orders: Orders,
    pools: Vec<Pool<'a>>,
}

struct Pool<'a> {
    demand: &'a Demand,
    /// The worker's GPUs of this architecture that are in service.
    cards: Vec<Card>,
    offers: Vec<Offer>,
    variant_ids: Vec<i64>,
}

impl<'a> Claim<'a> {
    pub async fn prepare(
        tx: &mut Tx,
        lease: &'a Lease,
        request: &'a SyncRequest,
        fleet: &FleetSizes,
    ) -> Result<Self, StoreError> {
        let (gpus, orders) = gpus_of(tx, lease, &request.conditions).await?;
        let mut pools = Vec::new();
        for demand in request.demand.iter().filter(|demand| demand.slots > 0) {
            let cards: Vec<Card> =
                gpus.iter().copied().filter(|card| card.arch == demand.arch).collect();
            if !cards.is_empty() {
                let mut pool = Pool { demand, cards, offers: Vec::new(), variant_ids: Vec::new() };
                pool.choose_runs(tx, lease, fleet).await?;
                pools.push(pool);
            }
        }
        Ok(Self { lease, request, orders, pools })
    }

    pub fn runs(&self) -> Vec<RunId> {
        self.pools.iter().flat_map(|pool| &pool.offers).map(|offer| offer.run).collect()
    }

    pub async fn hand_out(
        self,
        tx: &mut Tx,
        now_ms: u64,
        reply: &mut SyncReply,
    ) -> Result<(), StoreError> {
        let Self { lease, request, orders, pools } = self;
        (reply.drained, reply.resumed) = (orders.drained, orders.resumed);
        for pool in pools {
            let assignments = pool.deal(tx, lease).await?;
            let attempts: Vec<AttemptId> = assignments.iter().map(|job| job.attempt).collect();
            for rows in rows_of(&attempts) {
                let update =
                    "UPDATE job SET worker_id = ?, sync_sequence = ?, fence = fence + 1 WHERE";
                tx.run(sql!(update, lease.worker, request.sequence).then(rows)).await?;
            }
            reply.assignments.extend(assignments);
        }
        add_contexts(tx, request, reply).await?;
        for &ContextOfRun { run, .. } in &reply.contexts {
            let start = "UPDATE run SET status = ?, started_at_ms = ?, simulated = ?
                         WHERE id = ? AND started_at_ms IS NULL";
            tx.run(sql!(start, RunStatus::Running, now_ms, lease.simulated, run)).await?;
        }
        Ok(())
    }
}

/// Answers a repeated request as it was first answered, since the worker takes either reply.
pub(crate) async fn hand_out_again(
    tx: &mut Tx,
    lease: &Lease,
    request: &SyncRequest,
    reply: &mut SyncReply,
) -> Result<(), StoreError> {
    (_, Orders { drained: reply.drained, resumed: reply.resumed }) =
        gpus_of(tx, lease, &request.conditions).await?;
    let select = "SELECT job.*, arch FROM job JOIN variant ON variant.id = variant_id
                  WHERE worker_id = ? AND sync_sequence = ?";
    for row in tx.all(sql!(select, lease.worker, request.sequence)).await? {
        let job = assignment(&row, attempt_id(&row)?, row.get("arch")?, FIRST_GUESS_MS)?;
        reply.assignments.push(job);
    }
    reply.assignments.sort_by_key(|job| job.attempt);
    add_contexts(tx, request, reply).await
}

async fn add_contexts(
    tx: &mut Tx,
    request: &SyncRequest,
    reply: &mut SyncReply,
) -> Result<(), StoreError> {
    let runs: BTreeSet<RunId> = reply.assignments.iter().map(|job| job.attempt.run).collect();
    for run in runs.into_iter().filter(|run| !request.runs.contains(run)) {
        reply.contexts.push(ContextOfRun { run, context: runs::context(tx, run).await?.into() });
    }
    Ok(())
}

/// The worker's GPUs that are in service, and those that are drained.
async fn gpus_of(
    tx: &mut Tx,
    lease: &Lease,
    conditions: &[GpuCondition],
) -> Result<(Vec<Card>, Orders), StoreError> {
    let select = "SELECT gpu.device_id, arch, memory_mib, is_resumed, reason FROM gpu
            LEFT JOIN drain ON drain.host = ? AND drain.device_id = gpu.device_id
            WHERE worker_id = ? AND arch IS NOT NULL";
    let (mut gpus, mut orders) = (Vec::new(), Orders::default());
    for row in tx.all(sql!(select, lease.host.clone(), lease.worker)).await? {
        let id: DeviceId = row.get("device_id")?;
        let is_out = conditions.iter().any(|gpu| gpu.id == id && gpu.state != DeviceState::Busy);
        // The order stands until the worker shows that it has heard, since a reply may be lost.
        match row.get("is_resumed")? {
            true if is_out => orders.resumed.push(id.clone()),
            true => {
                let heard =
                    "UPDATE gpu SET is_resumed = FALSE WHERE worker_id = ? AND device_id = ?";
                tx.run(sql!(heard, lease.worker, id.clone())).await?;
            }
            false => {}
        }
        match row.get::<Option<String>>("reason")? {
            Some(_) if lease.owner.is_none() => orders.drained.push(id),
            _ if conditions.iter().any(|gpu| gpu.id == id) => {}
            _ => gpus.push(Card::new(&id, row.get("arch")?, row.get("memory_mib")?)),
        }
    }
    Ok((gpus, orders))
}

/// What administrators have asked of a worker's GPUs.
#[derive(Default)]
struct Orders {
    drained: Vec<DeviceId>,
    resumed: Vec<DeviceId>,
}

/// Whether `run` may use this worker's kind of GPU. One that has not chosen takes real GPUs, and
/// simulated ones only where there has never been a real one.
fn suits(lease: &Lease) -> Sql {
    sql!(
        "COALESCE(run.simulated, ? AND NOT (SELECT has_had_real_gpu FROM fleet)) = ?",
        lease.simulated,
        lease.simulated,
    )
}

impl Pool<'_> {
    /// Selects the waiting jobs that these GPUs can run.
    fn fits(&self, lease: &Lease) -> Sql {
        let mut condition = sql!(
            "worker_id IS NULL AND closed_gates = 0 AND COALESCE(home_id, ?) = ?
             AND host_only = ? AND (FALSE",
            lease.worker,
            lease.worker,
            self.demand.host_only,
        );
        let size = |card: &Card| if card.memory_mib == 0 { u32::MAX } else { card.memory_mib };
        for memory_mib in self.cards.iter().map(size).collect::<BTreeSet<_>>() {
            let for_a_set = Need { arch: self.demand.arch, gpus: 2, memory_mib };
            let most = self.cards.iter().filter(|card| for_a_set.accepts(**card)).count().max(1);
            condition =
                condition.then(sql!("OR (gpus <= ? AND memory_mib <= ?)", most, memory_mib));
        }
        condition.then(sql!(")"))
    }

    async fn choose_runs(
        &mut self,
        tx: &mut Tx,
        lease: &Lease,
        fleet: &FleetSizes,
    ) -> Result<(), StoreError> {
        let select = sql!(
            "SELECT run_summary.*, priority, token_id, labels FROM run
             CROSS JOIN run_summary CROSS JOIN variant
             WHERE run_summary.run_id = run.id AND variant.id = variant_id
               AND finished_at_ms IS NULL AND arch = ? AND COALESCE(owner, '') = ? AND",
            self.demand.arch,
            lease.owner.clone().unwrap_or_default(),
        )
        .then(suits(lease))
        .then(sql!("AND (SELECT position FROM"))
        .then(tx.waiting_jobs())
        .then(sql!("WHERE job.run_id = run.id AND job.variant_id = variant.id AND"))
        .then(self.fits(lease))
        .then(sql!("ORDER BY position, gpus LIMIT 1) IS NOT NULL"));
        let (mut contenders, mut variant_ids) = (Vec::new(), Vec::<i64>::new());
        for row in tx.all(select).await? {
            if row.json::<Vec<String>>("labels")?.iter().all(|label| lease.labels.contains(label)) {
                contenders.push(contender(&row)?);
                variant_ids.push(row.get("variant_id")?);
            }
        }
        if contenders.is_empty() {
            return Ok(());
        }
        let fleet_slots = self.fleet_slots(tx, lease, fleet).await?;
        self.offers = fair_share::choose(&contenders, self.demand, fleet_slots);
        let index = |offer: &Offer| contenders.iter().position(|run| run.run == offer.run);
        self.variant_ids = self.offers.iter().filter_map(index).map(|i| variant_ids[i]).collect();
        Ok(())
    }

    /// Other workers are taken to have as many slots for each GPU as this one.
    async fn fleet_slots(
        &self,
        tx: &mut Tx,
        lease: &Lease,
        fleet: &FleetSizes,
    ) -> Result<u32, StoreError> {
        if lease.owner.is_some() {
            return Ok(self.demand.slots);
        }
        let gpus = fleet.gpus(tx, self.demand.arch, lease.simulated).await?;
        Ok(gpus.saturating_mul(self.demand.slots) / self.cards.len() as u32)
    }

    async fn deal(mut self, tx: &mut Tx, lease: &Lease) -> Result<Vec<Assignment>, StoreError> {
        let mut waiting: Vec<Vec<Row>> = Vec::new();
        let mut jobs_ms: Vec<Vec<u64>> = Vec::new();
        for (offer, variant_id) in self.offers.iter().zip(&self.variant_ids) {
            // Another kind of worker may have bound the run before we locked it.
            let select = sql!("SELECT * FROM")
                .then(tx.waiting_jobs())
                .then(sql!("WHERE run_id = ? AND variant_id = ? AND", offer.run, *variant_id))
                .then(self.fits(lease))
                .then(sql!("AND (SELECT").then(suits(lease)))
                .then(sql!(
                    "FROM run WHERE id = ?) ORDER BY position, gpus LIMIT ?",
                    offer.run,
                    offer.most_jobs
                ));
            let rows = tx.all(select).await?;
            let gpu_ms = |row: &Row| {
                Ok(predicted_ms(row, offer.typical_ms)? * row.get::<u64>("gpus")?.max(1))
            };
            jobs_ms.push(rows.iter().map(gpu_ms).collect::<Result<_, StoreError>>()?);
            waiting.push(rows);
        }
        let dealt = fair_share::deal(&mut self.offers, &jobs_ms, self.demand);

        let mut assignments = Vec::new();
        for (index, offer) in self.offers.iter().enumerate().filter(|(index, _)| dealt[*index] > 0)
        {
            let mut new_groups = BTreeSet::new();
            for row in &waiting[index][..dealt[index]] {
                if row.get::<Option<i64>>("home_id")?.is_none() {
                    new_groups.extend(row.get::<Option<u32>>("group_id")?);
                }
                let latest = attempt_id(row)?;
                let next = AttemptId { fence: latest.fence + 1, ..latest };
                assignments.push(assignment(row, next, self.demand.arch, offer.typical_ms)?);
            }
            for group in new_groups {
                groups::settle_on(tx, offer.run, group, lease.worker).await?;
            }
            let update = "UPDATE run_summary SET share_last_start_ms = ?, share_now_ms = ?
                          WHERE run_id = ? AND variant_id = ?";
            let ShareClock { last_start_ms, now_ms } = offer.clock;
            tx.run(sql!(update, last_start_ms, now_ms, offer.run, self.variant_ids[index])).await?;
        }
        Ok(assignments)
    }
}

fn contender(row: &Row) -> Result<Contender, StoreError> {
    let unfinished_tests = row.get::<u32>("total")? - runs::counts(row)?.total();
    let so_far = row.get::<u64>("duration_ms")?.checked_div(row.get("attempts")?);
    let from_history =
        row.get::<u64>("predicted_remaining_ms")? / u64::from(unfinished_tests.max(1));
    Ok(Contender {
        run: row.get("run_id")?,
        priority: row.get("priority")?,
        submitter: row.get("token_id")?,
        clock: ShareClock {
            last_start_ms: row.get("share_last_start_ms")?,
            now_ms: row.get("share_now_ms")?,
        },
        unfinished_tests,
        typical_ms: if from_history > 0 { from_history } else { so_far.unwrap_or(FIRST_GUESS_MS) },
    })
}

fn predicted_ms(row: &Row, typical_ms: u64) -> Result<u64, StoreError> {
    Ok(row.get::<Option<u64>>("predicted_ms")?.unwrap_or(typical_ms))
}

fn assignment(
    row: &Row,
    attempt: AttemptId,
    arch: Arch,
    typical_ms: u64,
) -> Result<Assignment, StoreError> {
    let tests: Vec<OpenTest> = row.json("tests")?;
    Ok(Assignment {
        attempt,
        need: match row.optional_json::<JobTies>("ties")? {
            Some(ties) => ties.need,
            None => Need { arch, gpus: row.get("gpus")?, memory_mib: row.get("memory_mib")? },
        },
        predicted_ms: predicted_ms(row, typical_ms)?,
        tests: tests.iter().map(|test| test.name.to_string()).collect(),
        // A retry is of a test that has just failed alone.
        alone: (tests.iter().filter(|test| test.alone || test.tries.failures > 0))
            .map(|test| test.name.to_string())
            .collect(),
        usual_ms: row.get::<Option<u64>>("predicted_ms")?.map(|_| typical_ms),
        is_suspect: tests.iter().any(|test| test.tries.is_suspect),
        process: row.json("process")?,
    })
}

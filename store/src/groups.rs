//! Keeping jobs that leave files for each other on one worker, and moving them when it is gone.

use std::collections::{BTreeSet, HashMap, HashSet};

use gpulane_model::{FleetDevice, Need, Plan, PlannedJob, RunId, WorkerId};

use crate::books::Books;
use crate::database::Tx;
use crate::job::{Job, JobTies};
use crate::need::NeedKey;
use crate::sql::{Sql, json, sql};
use crate::{Store, StoreError, fleet};

/// Above the number of any gate in a plan.
const FIRST_REPLAY_GATE: u32 = 1 << 30;

/// What a worker must have to take each group. A run without a server has one worker, and no groups.
#[derive(Default)]
pub(crate) struct Groups(HashMap<u32, Need>);

impl Groups {
    pub fn of(plan: &Plan) -> Self {
        let mut needs = HashMap::new();
        for job in &plan.jobs {
            if let Some(group) = group_in_plan(job) {
                let most = needs.entry(group).or_insert(job.need);
                most.gpus = most.gpus.max(job.need.gpus);
                most.memory_mib = most.memory_mib.max(job.need.memory_mib);
            }
        }
        Self(needs)
    }

    pub fn id(&self, job: &PlannedJob) -> Option<u32> {
        group_in_plan(job).filter(|group| self.0.contains_key(group))
    }

    pub fn need(&self, job: &PlannedJob) -> Need {
        self.id(job).map_or(job.need, |group| self.0[&group])
    }
}

fn group_in_plan(job: &PlannedJob) -> Option<u32> {
    job.ties.as_ref().filter(|ties| ties.fate.is_none())?.group
}

/// `jobs` is a condition that selects them.
pub(crate) async fn remember_providers(tx: &mut Tx, jobs: Sql) -> Result<(), StoreError> {
    let insert = sql!(
        "INSERT INTO provider (run_id, group_id, position, variant_id, host_only, gpus, memory_mib,
             tests, process, ties)
         SELECT run_id, group_id, position, variant_id, host_only, gpus, memory_mib,
             tests, process, ties FROM job WHERE"
    );
    tx.run(insert.then(jobs)).await
}

pub(crate) async fn note_provided(tx: &mut Tx, job: &Job) -> Result<(), StoreError> {
    let update = "UPDATE provider SET fence = ? WHERE run_id = ? AND group_id = ? AND position = ?";
    tx.run(sql!(update, job.attempt.fence, job.run(), job.group, job.attempt.job)).await
}

pub(crate) async fn settle_on(
    tx: &mut Tx,
    run: RunId,
    group: u32,
    worker: WorkerId,
) -> Result<(), StoreError> {
    tx.run(sql!("UPDATE job SET home_id = ? WHERE", worker).then(members(run, group))).await
}

fn members(run: RunId, group: u32) -> Sql {
    sql!("run_id = ? AND group_id = ?", run, group)
}

/// The unfinished groups that this worker has.
pub(crate) async fn of_worker(
    tx: &mut Tx,
    worker: WorkerId,
) -> Result<Vec<(RunId, u32)>, StoreError> {
    let select = sql!("SELECT DISTINCT run_id, group_id FROM job WHERE home_id = ?", worker);
    let rows = tx.all(select).await?;
    rows.iter().map(|row| Ok((row.get("run_id")?, row.get("group_id")?))).collect()
}

/// Frees a group for any worker. The finished jobs whose files the rest may need are replayed
/// there first, one at a time; their verdicts stand. The run must be locked.
pub(crate) async fn restart(tx: &mut Tx, run: RunId, group: u32) -> Result<(), StoreError> {
    let jobs = Job::select(tx, members(run, group)).await?;
    if jobs.iter().any(|job| job.holder.is_some()) {
        return Ok(());
    }
    tx.run(sql!("UPDATE job SET home_id = NULL WHERE").then(members(run, group))).await?;
    let replays = replays_for(tx, run, group, &jobs).await?;
    let last = sql!("SELECT max(id) AS id FROM gate WHERE run_id = ?", run);
    let last: Option<u32> = tx.one(last).await?.get("id")?;
    let first_gate = last.map_or(0, |id| id + 1).max(FIRST_REPLAY_GATE);

    // From the last to the first, each going before those that are queued so far.
    let mut queued = members(run, group);
    for ((position, mut ties), gate) in replays.into_iter().zip(first_gate..) {
        tx.run(sql!("INSERT INTO gate (run_id, id, pending) VALUES (?, ?, 1)", run, gate)).await?;
        let wait = "INSERT INTO waiter (run_id, gate_id, position)
                    SELECT run_id, ?, position FROM job WHERE";
        tx.run(sql!(wait, gate).then(queued.clone())).await?;
        tx.run(sql!("UPDATE job SET closed_gates = closed_gates + 1 WHERE").then(queued)).await?;

        queued = members(run, group).then(sql!("AND position = ?", position));
        (ties.is_replay, ties.order.opens) = (true, vec![gate]);
        let insert = "INSERT INTO job (run_id, group_id, position, variant_id, host_only, gpus,
                memory_mib, tests, process, fence, ties)
            SELECT run_id, group_id, position, variant_id, host_only, gpus,
                memory_mib, tests, process, fence, ? FROM provider WHERE";
        let insert = sql!(insert, json(&ties)).then(queued.clone());
        let row =
            tx.one(insert.then(sql!("RETURNING run_id, variant_id, gpus, memory_mib"))).await?;
        NeedKey::from_row(&row)?.add_jobs(tx, 1).await?;
        tx.run(sql!("UPDATE provider SET fence = NULL WHERE").then(queued.clone())).await?;
    }
    tx.announce_work().await
}

/// The positions and ties of the finished jobs that `jobs` rest on, the latest first.
async fn replays_for(
    tx: &mut Tx,
    run: RunId,
    group: u32,
    jobs: &[Job],
) -> Result<Vec<(u32, JobTies)>, StoreError> {
    let to_run = jobs.iter().filter(|job| job.fate.is_none()).flat_map(|job| &job.ties);
    let mut wanted: HashSet<u32> = to_run.flat_map(|ties| ties.order.uses.clone()).collect();
    let select = sql!("SELECT position, ties FROM provider WHERE fence IS NOT NULL AND");
    let mut providers: Vec<(u32, JobTies)> = Vec::new();
    for row in tx.all(select.then(members(run, group))).await? {
        providers.push((row.get("position")?, row.json("ties")?));
    }
    providers.sort_by_key(|(_, ties)| std::cmp::Reverse(ties.order.rank));
    providers.retain(|(_, ties)| {
        let is_wanted = ties.order.provides.iter().any(|gate| wanted.contains(gate));
        wanted.extend(ties.order.uses.iter().filter(|_| is_wanted));
        is_wanted
    });
    Ok(providers)
}

impl Store {
    /// Restarts the groups whose worker is still there, but has too few GPUs left in service.
    /// Says whether there were any.
    pub(crate) async fn restart_stranded_groups(&self) -> Result<bool, StoreError> {
        let mut tx = self.read().await?;
        let select = "SELECT run_id, group_id, home_id, arch, gpus, memory_mib
            FROM job JOIN variant ON variant.id = variant_id WHERE home_id IS NOT NULL
            GROUP BY home_id, run_id, group_id, arch, gpus, memory_mib HAVING count(worker_id) = 0";
        let idle = tx.all(sql!(select)).await?;
        if idle.is_empty() {
            return Ok(false);
        }
        let (workers, _) = fleet::workers(&mut tx).await?;
        drop(tx);
        let mut stranded = BTreeSet::<(RunId, u32)>::new();
        for row in idle {
            let (arch, gpus, memory_mib) =
                (row.get("arch")?, row.get("gpus")?, row.get("memory_mib")?);
            let home: WorkerId = row.get("home_id")?;
            let usable = |gpu: &&FleetDevice| gpu.worker == home && gpu.is_in_service();
            let at_home = workers.iter().flat_map(|worker| &worker.devices).filter(usable);
            if !(Need { arch, gpus, memory_mib }).fits(at_home.filter_map(|gpu| gpu.device.card()))
            {
                stranded.insert((row.get("run_id")?, row.get("group_id")?));
            }
        }
        for &(run, group) in &stranded {
            let mut tx = self.write().await?;
            Books::open(&mut tx, vec![run]).await?;
            restart(&mut tx, run, group).await?;
            tx.commit().await?;
        }
        Ok(!stranded.is_empty())
    }
}

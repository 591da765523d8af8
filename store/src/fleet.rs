//! A server's workers and their GPUs.

use std::collections::HashMap;

use gpulane_model::protocol::{GpuCondition, RunningJob};
use gpulane_model::{
    Arch, AttemptId, Device, DeviceId, DeviceState, FleetDevice, RunningTest, WorkerId, WorkerInfo,
};

use crate::database::Tx;
use crate::job::Job;
use crate::sql::sql;
use crate::{Store, StoreError};

impl Store {
    pub async fn workers(&self) -> Result<Vec<WorkerInfo>, StoreError> {
        let mut tx = self.read().await?;
        let (mut workers, running) = workers(&mut tx).await?;
        let attempts: Vec<AttemptId> = running.values().flatten().map(|job| job.attempt).collect();
        let jobs = Job::of_attempts(&mut tx, &attempts).await?;
        let jobs: HashMap<AttemptId, Job> =
            jobs.into_iter().map(|job| (job.attempt, job)).collect();
        for gpu in workers.iter_mut().flat_map(|worker| &mut worker.devices) {
            let here =
                running[&gpu.worker].iter().filter(|job| job.devices.contains(&gpu.device.id));
            for job in here.filter_map(|running| jobs.get(&running.attempt)) {
                let first = job.tests.first().map(|test| test.name.to_string());
                gpu.running.extend(first.map(|test| RunningTest { run: job.run(), test }));
            }
            if gpu.device.state == DeviceState::Idle && !gpu.running.is_empty() {
                gpu.device.state = DeviceState::Running;
            }
        }
        Ok(workers)
    }

    /// The architectures that a run would find GPUs for. `simulated` is the run's choice.
    pub async fn archs_present(&self, simulated: Option<bool>) -> Result<Vec<Arch>, StoreError> {
        let select = "SELECT DISTINCT arch FROM gpu JOIN worker ON id = worker_id
            WHERE arch IS NOT NULL AND owner IS NULL
              AND simulated = COALESCE(?, NOT (SELECT has_had_real_gpu FROM fleet))";
        let rows = self.read().await?.all(sql!(select, simulated)).await?;
        let mut archs = rows.iter().map(|row| row.get("arch")).collect::<Result<Vec<Arch>, _>>()?;
        archs.sort_unstable();
        Ok(archs)
    }

    /// Takes a GPU out of service for a reason, or with `None` puts it back, from quarantine too.
    pub async fn set_drain(
        &self,
        host: &str,
        device: &DeviceId,
        reason: Option<&str>,
    ) -> Result<(), StoreError> {
        let mut tx = self.write().await?;
        let (host, device) = (host.to_owned(), device.clone());
        let resume = "UPDATE gpu SET is_resumed = ? WHERE device_id = ?
            AND worker_id IN (SELECT id FROM worker WHERE host = ? AND owner IS NULL)";
        tx.run(sql!(resume, reason.is_none(), device.clone(), host.clone())).await?;
        tx.run(match reason {
            Some(reason) => sql!(
                "INSERT INTO drain (host, device_id, reason) VALUES (?, ?, ?)
                 ON CONFLICT (host, device_id) DO UPDATE SET reason = excluded.reason",
                host,
                device,
                reason.to_owned(),
            ),
            None => sql!("DELETE FROM drain WHERE host = ? AND device_id = ?", host, device),
        })
        .await?;
        tx.announce_work().await?;
        tx.commit().await
    }
}

/// The workers without the names of their tests, and each one's running jobs.
pub(crate) async fn workers(
    tx: &mut Tx,
) -> Result<(Vec<WorkerInfo>, HashMap<WorkerId, Vec<RunningJob>>), StoreError> {
    let select = "SELECT worker_id, device, reason FROM gpu JOIN worker ON id = worker_id
        LEFT JOIN drain ON drain.host = worker.host AND drain.device_id = gpu.device_id
        ORDER BY worker_id, position";
    let mut devices: HashMap<WorkerId, Vec<Device>> = HashMap::new();
    for row in tx.all(sql!(select)).await? {
        let mut device: Device = row.json("device")?;
        if device.state != DeviceState::Unavailable {
            device.reason = row.get("reason")?;
            device.state =
                device.reason.as_ref().map_or(DeviceState::Idle, |_| DeviceState::Drained);
        }
        devices.entry(row.get("worker_id")?).or_default().push(device);
    }

    let (mut workers, mut running) = (Vec::new(), HashMap::new());
    for row in tx.all(sql!("SELECT * FROM worker WHERE owner IS NULL ORDER BY host, id")).await? {
        let (id, host): (WorkerId, String) = (row.get("id")?, row.get("host")?);
        let blocked: Vec<DeviceId> = row.json("blocked")?;
        let conditions: Vec<GpuCondition> = row.json("conditions")?;
        let in_fleet = |mut device: Device| {
            let condition = conditions.iter().find(|gpu| gpu.id == device.id);
            if let Some(condition) = condition.filter(|_| device.state == DeviceState::Idle) {
                (device.state, device.reason) = (condition.state, Some(condition.reason.clone()));
            }
            let held_by_others = blocked.contains(&device.id) || device.state == DeviceState::Busy;
            if held_by_others && device.state == DeviceState::Idle {
                device.state = DeviceState::Running;
            }
            FleetDevice {
                device,
                host: host.clone(),
                worker: id,
                running: Vec::new(),
                held_by_others,
            }
        };
        running.insert(id, row.json("running")?);
        workers.push(WorkerInfo {
            id,
            devices: devices.remove(&id).unwrap_or_default().into_iter().map(in_fleet).collect(),
            host,
            version: row.get("version")?,
            labels: row.json("labels")?,
            simulated: row.get("simulated")?,
            connected_at_ms: row.get("connected_at_ms")?,
            seen_at_ms: row.get("seen_at_ms")?,
        });
    }
    Ok((workers, running))
}

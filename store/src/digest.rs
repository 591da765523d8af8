//! A run's sheet and timeline. They are stored when it ends, and gathered from its rows until then.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::{Arc, Mutex};

use gpulane_model::{Arch, Bar, Cell, DeviceId, GpuUse, Place, Run, RunId, Sheet, Timeline};
use serde::de::DeserializeOwned;

use crate::database::Tx;
use crate::sql::{Row, compress, json, sql, values};
use crate::{Store, StoreError};

const VERDICTS_AT_ONCE: u32 = 5000;
/// What each cache may hold beside its newest entry.
const CACHED_RESULTS: u32 = 1_000_000;
const CACHED_RUNS: usize = 64;

/// Verdicts are only ever added, so what was read of a run stays true, whichever server wrote it.
#[derive(Debug, Default)]
pub(crate) struct Digests {
    stored: Recent<Arc<Sheet>>,
    gathered: Recent<Arc<tokio::sync::Mutex<Gathering>>>,
}

#[derive(Debug, Default)]
struct Recent<T>(Mutex<VecDeque<(RunId, u32, T)>>);

#[derive(Debug, Default)]
pub(crate) struct Gathering {
    /// The last sequence number read.
    seen: u32,
    cells: BTreeMap<Arc<str>, Vec<Option<Cell>>>,
    stays: BTreeMap<Place, Vec<Bar>>,
}

impl Store {
    /// Of a run that has not ended, it has the tests that have a verdict so far.
    pub async fn sheet(&self, run: &Run) -> Result<Arc<Sheet>, StoreError> {
        if let Some(sheet) = self.digests.stored.get(run.id) {
            return Ok(sheet);
        }
        let stored = stored_sheet(&mut self.read().await?, run.id).await?;
        match stored {
            Some(sheet) => Ok(self.digests.stored.put(run, Arc::new(sheet))),
            None => self.gather(run, |gathering| Arc::new(gathering.sheet(run))).await,
        }
    }

    pub async fn timeline(&self, run: &Run) -> Result<Timeline, StoreError> {
        let select = sql!("SELECT timeline FROM run_digest WHERE run_id = ?", run.id);
        let row = self.read().await?.optional(select).await?;
        match row {
            Some(row) => unpack(&row, "timeline"),
            None => self.gather(run, |gathering| Timeline::new(&gathering.stays)).await,
        }
    }

    /// From `hour`, counted since 1970.
    pub async fn gpu_use(&self, hour: u64) -> Result<Vec<GpuUse>, StoreError> {
        let select = "SELECT host, device_id, hour, CAST(sum(busy_ms) AS BIGINT) AS busy_ms
            FROM gpu_use WHERE hour >= ? GROUP BY hour, host, device_id";
        let gpu_use = |row: &Row| {
            let (host, device) = (row.get("host")?, row.get("device_id")?);
            Ok(GpuUse { host, device, hour: row.get("hour")?, busy_ms: row.get("busy_ms")? })
        };
        self.read().await?.all(sql!(select, hour)).await?.iter().map(gpu_use).collect()
    }

    async fn gather<T>(&self, run: &Run, view: impl Fn(&Gathering) -> T) -> Result<T, StoreError> {
        let cache = &self.digests.gathered;
        let gathering = cache.get(run.id).unwrap_or_else(|| cache.put(run, Arc::default()));
        let mut gathering = gathering.lock().await;
        gathering.catch_up(&mut self.read().await?, run).await?;
        Ok(view(&gathering))
    }
}

/// Stores the digest of a run that has just ended.
pub(crate) async fn keep(tx: &mut Tx, run: &Run) -> Result<Sheet, StoreError> {
    let mut gathering = Gathering::default();
    gathering.catch_up(tx, run).await?;
    let (sheet, timeline) = (gathering.sheet(run), Timeline::new(&gathering.stays));
    let row =
        values![run.id, compress(json(&timeline).as_bytes()), compress(json(&sheet).as_bytes())];
    let insert = "INSERT INTO run_digest (run_id, timeline, sheet) VALUES";
    tx.insert(insert, vec![row], "ON CONFLICT DO NOTHING").await?;

    let mut rows = Vec::new();
    for gpu in &timeline.gpus {
        let (host, Some(device)) = &gpu.place else { continue };
        // Refusing it would keep the run from ending.
        let device = device.as_str().replace('\0', "");
        let row = |(&hour, &ms)| values![run.id, hour, host.clone(), device.clone(), ms];
        rows.extend(gpu.busy_ms.iter().map(row));
    }
    let insert = "INSERT INTO gpu_use (run_id, hour, host, device_id, busy_ms) VALUES";
    tx.insert(insert, rows, "").await?;
    Ok(sheet)
}

/// Like [`Store::sheet`], inside a transaction.
pub(crate) async fn sheet(tx: &mut Tx, run: &Run) -> Result<Sheet, StoreError> {
    if let Some(sheet) = stored_sheet(tx, run.id).await? {
        return Ok(sheet);
    }
    let mut gathering = Gathering::default();
    gathering.catch_up(tx, run).await?;
    Ok(gathering.sheet(run))
}

async fn stored_sheet(tx: &mut Tx, run: RunId) -> Result<Option<Sheet>, StoreError> {
    let row = tx.optional(sql!("SELECT sheet FROM run_digest WHERE run_id = ?", run)).await?;
    row.map(|row| unpack(&row, "sheet")).transpose()
}

fn unpack<T: DeserializeOwned>(row: &Row, column: &'static str) -> Result<T, StoreError> {
    serde_json::from_slice(&row.decompress(column)?.unwrap_or_default())
        .map_err(|error| StoreError::Unreadable { column, cause: error.to_string() })
}

/// The architecture of each of a run's variants.
pub(crate) async fn archs(tx: &mut Tx, run: RunId) -> Result<HashMap<i64, Arch>, StoreError> {
    let select =
        "SELECT id, arch FROM run_summary JOIN variant ON id = variant_id WHERE run_id = ?";
    let rows = tx.all(sql!(select, run)).await?;
    rows.iter().map(|row| Ok((row.get("id")?, row.get("arch")?))).collect()
}

impl Gathering {
    async fn catch_up(&mut self, tx: &mut Tx, run: &Run) -> Result<(), StoreError> {
        let (archs, verdicts) = (archs(tx, run.id).await?, run.counts().total());
        while self.seen < verdicts {
            let last = verdicts.min(self.seen + VERDICTS_AT_ONCE);
            let select = sql!(
                "SELECT v.sequence, (SELECT name FROM test WHERE id = v.test_id) AS name,
                    v.variant_id, v.verdict, a.fence, a.outcome, a.host, a.devices,
                    a.started_at_ms, a.duration_ms FROM verdict v"
            );
            let range = sql!("WHERE v.run_id = ? AND v.sequence > ?", run.id, self.seen);
            let select = select.then(tx.attempts_of_verdict()).then(range);
            let rows = tx.all(select.then(sql!("AND v.sequence <= ?", last))).await?;
            let mut ordered = Vec::with_capacity(rows.len());
            for row in &rows {
                ordered.push((row.get::<Option<u32>>("fence")?, row));
            }
            // A test's last attempt comes last, and leaves its duration.
            ordered.sort_by_key(|(fence, _)| *fence);
            for (fence, row) in ordered {
                self.add(run, archs[&row.get::<i64>("variant_id")?], row, fence.is_some())?;
            }
            self.seen = last;
        }
        Ok(())
    }

    fn add(&mut self, run: &Run, arch: Arch, row: &Row, ran: bool) -> Result<(), StoreError> {
        let test: Arc<str> = row.get("name")?;
        let duration_ms = row.get::<Option<u64>>("duration_ms")?.unwrap_or(0);
        let cells = self.cells.entry(test.clone()).or_insert_with(|| vec![None; run.archs.len()]);
        if let Some(column) = run.archs.iter().position(|on| on.arch == arch) {
            cells[column] = Some(Cell { verdict: row.get("verdict")?, duration_ms });
        }
        if !ran || run.imported {
            return Ok(());
        }
        let (host, devices): (String, Vec<DeviceId>) = (row.get("host")?, row.json("devices")?);
        let (start_ms, outcome): (u64, _) = (row.get("started_at_ms")?, row.get("outcome")?);
        let bar =
            Bar { test, arch, outcome, attempts: 1, start_ms, end_ms: start_ms + duration_ms };
        let on_host = (devices.is_empty() && duration_ms > 0).then_some(None);
        for device in devices.into_iter().map(Some).chain(on_host) {
            self.stays.entry((host.clone(), device)).or_default().push(bar.clone());
        }
        Ok(())
    }

    fn sheet(&self, run: &Run) -> Sheet {
        let archs: Vec<Arch> = run.archs.iter().map(|on| on.arch).collect();
        Sheet::new(&archs, self.cells.iter().map(|(test, cells)| (&**test, &cells[..])))
    }
}

impl<T: Clone> Recent<T> {
    fn get(&self, run: RunId) -> Option<T> {
        let mut entries = self.0.lock().expect("nothing panics under this lock");
        let index = entries.iter().position(|entry| entry.0 == run)?;
        let entry = entries.remove(index)?;
        entries.push_front(entry.clone());
        Some(entry.2)
    }

    fn put(&self, run: &Run, value: T) -> T {
        let mut entries = self.0.lock().expect("nothing panics under this lock");
        entries.retain(|entry| entry.0 != run.id);
        entries.truncate(CACHED_RUNS);
        while entries.iter().map(|entry| entry.1).sum::<u32>() > CACHED_RESULTS {
            entries.pop_back();
        }
        entries.push_front((run.id, run.total(), value.clone()));
        value
    }
}

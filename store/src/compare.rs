//! Finding a run's baselines, and comparing it with them or with any other run.

use std::collections::{BTreeMap, HashMap};

use gpulane_model::{
    Arch, ArchComparison, Baseline, Comparison, DiffQuery, Plan, Run, RunId, Side,
};

use crate::database::Tx;
use crate::runs::{line_of, on_branch};
use crate::sql::{json, sql};
use crate::{Store, StoreError, digest, known, runs};

/// Each baseline, and the architectures that it serves for.
type Baselines = BTreeMap<RunId, (Run, Vec<Arch>)>;

impl Store {
    pub async fn compare(&self, run: &Run, query: DiffQuery) -> Result<Comparison, StoreError> {
        let mut tx = self.read().await?;
        let baselines = match query.against.or(query.against_arch.map(|_| run.id)) {
            None => baselines(&mut tx, run).await?,
            Some(other) => chosen(runs::one(&mut tx, other).await?, run, query)?,
        };
        let marks = known::in_force(&mut tx, run, None).await?;
        drop(tx);
        if let Some(arch) = query.arch {
            require_arch(run, arch)?;
        }

        let (sheet, mut sheets) = (self.sheet(run).await?, HashMap::new());
        for (baseline, archs) in baselines.values() {
            let sheet = self.sheet(baseline).await?;
            sheets.extend(archs.iter().map(|arch| (*arch, (baseline, sheet.clone()))));
        }
        let mut comparison = Comparison::default();
        for arch in archs_of(run).filter(|arch| query.arch.is_none_or(|only| only == *arch)) {
            let their_arch = query.against_arch.unwrap_or(arch);
            let before =
                sheets.get(&arch).map(|(run, sheet)| (Side::of(run, their_arch), &**sheet));
            let mut on_arch = ArchComparison::new(before, (Side::of(run, arch), &sheet));
            for test in &mut on_arch.tests {
                if test.after.is_some_and(|cell| cell.verdict.is_failure()) {
                    test.known = marks.on(&test.test, arch);
                }
            }
            comparison.archs.push(on_arch);
        }
        Ok(comparison)
    }
}

/// Keeps a new run's choice of baseline, if that can serve. `simulated` is the run's kind.
pub(crate) async fn keep_choice(
    tx: &mut Tx,
    run: RunId,
    plan: &Plan,
    simulated: Option<bool>,
) -> Result<(), StoreError> {
    let Some(choice) = &plan.baseline else { return Ok(()) };
    if let Baseline::Run(id) = *choice {
        let refuse = |why: &str| StoreError::Incomparable(format!("baseline: run {id} {why}"));
        let found = runs::select(tx, sql!("run.id = ? AND run.id <> ?", id, run)).await?.pop();
        let baseline = found.ok_or_else(|| refuse("does not exist"))?;
        if baseline.suite != plan.suite {
            return Err(refuse("is of another suite"));
        } else if !baseline.status.is_finished() {
            return Err(refuse("has not ended"));
        } else if baseline.simulated && simulated == Some(false) {
            return Err(refuse("was simulated, and says nothing about real GPUs"));
        }
    }
    tx.run(sql!("UPDATE run SET baseline = ? WHERE id = ?", json(choice), run)).await
}

/// Stores the digest of a run that has just ended, and what changed in its summaries.
pub(crate) async fn conclude(tx: &mut Tx, run: RunId) -> Result<(), StoreError> {
    let run = runs::one(tx, run).await?;
    let sheet = digest::keep(tx, &run).await?;
    let mut changes = HashMap::new();
    for (baseline, archs) in baselines(tx, &run).await?.into_values() {
        let old = digest::sheet(tx, &baseline).await?;
        for arch in archs {
            let before = Some((Side::of(&baseline, arch), &old));
            changes
                .insert(arch, ArchComparison::new(before, (Side::of(&run, arch), &sheet)).changes);
        }
    }
    for (variant_id, arch) in digest::archs(tx, run.id).await? {
        let alone = || ArchComparison::new(None, (Side::of(&run, arch), &sheet)).changes;
        let changes = json(&changes.remove(&arch).unwrap_or_else(alone));
        let update = "UPDATE run_summary SET changes = ? WHERE run_id = ? AND variant_id = ?";
        tx.run(sql!(update, changes, run.id, variant_id)).await?;
    }
    Ok(())
}

/// Those that were settled when the run ended; until then, those that it would get now.
pub(crate) async fn baselines(tx: &mut Tx, run: &Run) -> Result<Baselines, StoreError> {
    let row = tx.one(sql!("SELECT baseline FROM run WHERE id = ?", run.id)).await?;
    let choice: Option<Baseline> = row.json("baseline")?;
    let mut baselines = Baselines::new();
    for on in &run.archs {
        let id = match (&on.changes, &choice) {
            (Some(changes), _) => changes.baseline,
            (None, Some(Baseline::Run(id))) => Some(*id),
            (None, Some(Baseline::Branch(branch))) => {
                latest_complete(tx, run, on.arch, &[Some(branch)]).await?
            }
            (None, None) => {
                let branches = Baseline::default_branches(run.branch.as_deref());
                latest_complete(tx, run, on.arch, &branches).await?
            }
        };
        let Some(id) = id else { continue };
        if !baselines.contains_key(&id) {
            let found = runs::select(tx, sql!("run.id = ?", id)).await?.pop();
            let usable = found.filter(|baseline| run.simulated || !baseline.simulated);
            baselines.extend(usable.map(|baseline| (id, (baseline, Vec::new()))));
        }
        if let Some((baseline, archs)) = baselines.get_mut(&id) {
            archs.extend(require_arch(baseline, on.arch).ok());
        }
    }
    Ok(baselines)
}

/// The SQL only narrows the search: [`Run::can_be_baseline`] decides.
async fn latest_complete(
    tx: &mut Tx,
    run: &Run,
    arch: Arch,
    branches: &[Option<&str>],
) -> Result<Option<RunId>, StoreError> {
    for branch in branches {
        let mut before = run.id;
        loop {
            let condition = line_of(run).then(sql!("AND")).then(on_branch(*branch)).then(sql!(
                "AND run.id < ? AND NOT partial AND finished_at_ms IS NOT NULL AND EXISTS (
                    SELECT 1 FROM run_summary s JOIN variant v ON v.id = s.variant_id
                    WHERE s.run_id = run.id AND v.arch = ? AND s.errored + s.cancelled = 0
                      AND s.skipped < s.total)
                 ORDER BY run.id DESC LIMIT 1",
                before,
                arch,
            ));
            match runs::select(tx, condition).await?.pop() {
                Some(found) if found.can_be_baseline(arch) => return Ok(Some(found.id)),
                Some(found) => before = found.id,
                None => break,
            }
        }
    }
    Ok(None)
}

fn chosen(other: Run, run: &Run, query: DiffQuery) -> Result<Baselines, StoreError> {
    let archs: Vec<Arch> = match (query.arch, query.against_arch) {
        (Some(arch), theirs) => require_arch(&other, theirs.unwrap_or(arch)).map(|_| vec![arch])?,
        (None, Some(theirs)) => require_arch(&other, theirs).map(|_| archs_of(run).collect())?,
        (None, None) => archs_of(run).filter(|arch| require_arch(&other, *arch).is_ok()).collect(),
    };
    if archs.is_empty() {
        return Err(StoreError::Incomparable(format!(
            "runs {} and {} have no architecture in common; name one of each",
            other.id, run.id
        )));
    }
    Ok([(other.id, (other, archs))].into())
}

fn archs_of(run: &Run) -> impl Iterator<Item = Arch> {
    run.archs.iter().map(|on| on.arch)
}

fn require_arch(run: &Run, arch: Arch) -> Result<Arch, StoreError> {
    let lacks = || StoreError::Incomparable(format!("run {} did not run on {arch}", run.id));
    archs_of(run).find(|own| *own == arch).ok_or_else(lacks)
}

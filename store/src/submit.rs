//! Storing a new run, whole or not at all.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use gpulane_model::{Arch, Plan, PlannedJob, RunId, RunStatus, Ties, TokenId, Tries};

use crate::books::{Books, finish_if_complete};
use crate::database::Tx;
use crate::groups::{self, Groups};
use crate::history::{self, Past};
use crate::job::{Job, JobTies, OpenTest};
use crate::sql::{CHUNK, compress, json, sql, values};
use crate::{Actor, Store, StoreError, gates};

pub struct Submission {
    pub plan: Plan,
    pub by: Actor,
    /// The request as JSON, kept for reruns and to tell a repeat from a reused key.
    pub request: Option<Vec<u8>>,
    pub idempotency_key: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Submitted {
    pub run: RunId,
    /// False if the idempotency key was seen before.
    pub is_new: bool,
}

struct Ids {
    run: RunId,
    tests: HashMap<Arc<str>, i64>,
    variants: BTreeMap<Arch, i64>,
}

impl Store {
    pub async fn submit(&self, submission: Submission) -> Result<Submitted, StoreError> {
        let mut tx = self.write().await?;
        let submitted = insert(&mut tx, submission).await?;
        tx.commit().await?;
        Ok(submitted)
    }

    /// The request that a server's run was made from, as JSON.
    pub async fn request_of(&self, run: RunId) -> Result<Option<Vec<u8>>, StoreError> {
        let select = sql!("SELECT request FROM run_input WHERE run_id = ?", run);
        let row = self.read().await?.optional(select).await?;
        row.ok_or(StoreError::NoSuchRun(run))?.decompress("request")
    }
}

pub(crate) async fn insert(tx: &mut Tx, submission: Submission) -> Result<Submitted, StoreError> {
    let simulated = kind_of(tx, &submission.plan).await?;
    let Some(run) = insert_run(tx, &submission, simulated).await? else {
        let Submission { by, idempotency_key, request, .. } = submission;
        let run = earlier_run(tx, by.token(), idempotency_key, request).await?;
        return Ok(Submitted { run, is_new: false });
    };
    insert_plan(tx, run, submission, simulated).await?;
    Ok(Submitted { run, is_new: true })
}

/// Whether the run is simulated. `None` leaves that to its first worker.
pub(crate) async fn kind_of(tx: &mut Tx, plan: &Plan) -> Result<Option<bool>, StoreError> {
    let fleet = tx.one(sql!("SELECT has_had_real_gpu FROM fleet")).await?;
    Ok(plan.simulated.or(fleet.get::<bool>("has_had_real_gpu")?.then_some(false)))
}

/// All of a run but its own row.
pub(crate) async fn insert_plan(
    tx: &mut Tx,
    run: RunId,
    submission: Submission,
    simulated: Option<bool>,
) -> Result<(), StoreError> {
    let Submission { plan, by, request, .. } = submission;
    crate::compare::keep_choice(tx, run, &plan, simulated).await?;
    let input = values![run, json(&plan.context), request.as_deref().map(compress)];
    tx.insert("INSERT INTO run_input (run_id, context, request) VALUES", vec![input], "").await?;

    let ids = name_everything(tx, run, &plan).await?;
    let groups = if by.owner().is_none() { Groups::of(&plan) } else { Groups::default() };
    // A run that is not yet bound is on a server that has had only simulated GPUs.
    let predicted_ms = insert_jobs(tx, &plan, &ids, &groups, simulated.unwrap_or(true)).await?;
    insert_summaries(tx, &plan, &ids, &predicted_ms).await?;
    if by.owner().is_none() {
        let mut needs = BTreeMap::<_, u32>::new();
        plan.jobs.iter().for_each(|job| *needs.entry(groups.need(job)).or_default() += 1);
        let rows = (needs.into_iter())
            .map(|(n, jobs)| values![run, ids.variants[&n.arch], n.gpus, n.memory_mib, jobs]);
        let insert = "INSERT INTO need (run_id, variant_id, gpus, memory_mib, jobs) VALUES";
        tx.insert(insert, rows.collect(), "").await?;
    }

    let mut books = Books::open(tx, vec![run]).await?;
    for chunk in plan.decided.chunks(CHUNK) {
        for test in chunk {
            let (variant_id, test_id) = (ids.variants[&test.arch], ids.tests[&test.name]);
            books.add_verdict(run, variant_id, test_id, test.verdict, Some(&test.reason));
        }
        books.flush(tx).await?;
    }
    if plan.jobs.iter().any(|job| job.ties.is_some()) {
        let fated = sql!("run_id = ? AND closed_gates = 0 AND fate IS NOT NULL", run);
        books.decide_fated(&Job::select(tx, fated).await?);
    }
    if plan.jobs.is_empty() && plan.decided.is_empty() {
        finish_if_complete(tx, run, None, books.now_ms).await?;
    }
    books.close(tx).await?;
    tx.announce_work().await
}

/// `None` if this token has used the idempotency key.
async fn insert_run(
    tx: &mut Tx,
    submission: &Submission,
    simulated: Option<bool>,
) -> Result<Option<RunId>, StoreError> {
    let Submission { plan, by, idempotency_key, .. } = submission;
    let row = values![
        RunStatus::Queued,
        plan.suite.clone(),
        plan.variant.clone(),
        plan.revision.clone(),
        plan.branch.clone(),
        simulated,
        plan.partial,
        plan.context.priority,
        plan.retries,
        plan.context.wait_ms,
        plan.context.share,
        plan.context.lean_contexts,
        json(&plan.labels),
        json(&plan.origin),
        by.token(),
        by.owner(),
        idempotency_key.clone(),
        0,
        tx.now_ms().await?,
    ];
    let insert = sql!(
        "INSERT INTO run (status, suite, variant, revision, branch, simulated, partial, priority,
            retries, wait_ms, share, lean_contexts, labels, origin, token_id, owner, idempotency_key, verdicts,
            created_at_ms) VALUES"
    );
    let insert = insert.rows([row]).then(sql!("ON CONFLICT DO NOTHING RETURNING id"));
    tx.optional(insert).await?.map(|row| row.get("id")).transpose()
}

pub(crate) async fn earlier_run(
    tx: &mut Tx,
    token: Option<TokenId>,
    key: Option<String>,
    request: Option<Vec<u8>>,
) -> Result<RunId, StoreError> {
    let select = "SELECT id, request FROM run JOIN run_input ON run_id = id
                  WHERE token_id = ? AND idempotency_key = ?";
    let row = tx.one(sql!(select, token, key)).await?;
    let run = row.get("id")?;
    let is_repeat = row.decompress("request")? == request;
    if is_repeat { Ok(run) } else { Err(StoreError::KeyReused(run)) }
}

async fn name_everything(tx: &mut Tx, run: RunId, plan: &Plan) -> Result<Ids, StoreError> {
    let mut variants = BTreeMap::new();
    for arch in BTreeSet::from_iter(plan.archs.iter().copied()) {
        variants.insert(arch, history::variant_id(tx, arch, &plan.variant).await?);
    }
    let planned = plan.jobs.iter().flat_map(|job| &job.tests).map(|test| test.name.clone());
    let names = planned.chain(plan.decided.iter().map(|test| test.name.clone())).collect();
    Ok(Ids { run, tests: history::test_ids(tx, &plan.suite, names).await?, variants })
}

/// Jobs are numbered in the order to run them: those that others rest on, last time's failures,
/// then new tests, which may be either slow or broken, then the longest.
/// Returns the predicted time for each architecture.
async fn insert_jobs(
    tx: &mut Tx,
    plan: &Plan,
    ids: &Ids,
    groups: &Groups,
    simulated: bool,
) -> Result<BTreeMap<Arch, u64>, StoreError> {
    let mut test_ids: Vec<i64> = ids.tests.values().copied().collect();
    test_ids.sort_unstable();
    let variant_ids: Vec<i64> = ids.variants.values().copied().collect();
    let past = history::past(tx, &test_ids, &variant_ids, simulated).await?;
    let past_of = |job: &PlannedJob| {
        let variant_id = ids.variants[&job.need.arch];
        let tests =
            job.tests.iter().filter_map(|test| past.get(&(ids.tests[&test.name], variant_id)));
        tests.copied().reduce(|a, b| Past {
            failed: a.failed || b.failed,
            wants_own_gpu: a.wants_own_gpu || b.wants_own_gpu,
            duration_ms: a.duration_ms + b.duration_ms,
        })
    };
    let has_company = !plan.context.share.is_serial() || plan.context.lean_contexts;
    let is_known_not_to_pass = |job: &PlannedJob, name: &Arc<str>| {
        let past = past.get(&(ids.tests[name], ids.variants[&job.need.arch]));
        past.is_some_and(|past| past.failed || past.wants_own_gpu)
    };
    let mut jobs: Vec<_> = plan.jobs.iter().map(|job| (job, past_of(job))).collect();
    jobs.sort_by_key(|(job, past)| {
        let past = past.map_or((false, u64::MAX), |past| (past.failed, past.duration_ms));
        Reverse((is_provider(job), past))
    });

    let (mut predicted_ms, mut tied) = (BTreeMap::new(), Vec::new());
    for (chunk, first) in jobs.chunks(CHUNK).zip((0_usize..).step_by(CHUNK)) {
        let (mut rows, mut providers) = (Vec::with_capacity(chunk.len()), Vec::new());
        for ((job, past), position) in chunk.iter().zip(first..) {
            let duration_ms = past.map(|past| past.duration_ms.max(1));
            *predicted_ms.entry(job.need.arch).or_default() += duration_ms.unwrap_or(0);
            let tests = job.tests.iter().map(|test| OpenTest {
                id: ids.tests[&test.name],
                name: test.name.clone(),
                expect_failure: test.expect_failure,
                alone: has_company
                    && (test.expect_failure || is_known_not_to_pass(job, &test.name)),
                tries: Tries::default(),
            });
            let (need, ties) = (groups.need(job), job.ties.as_deref());
            let own =
                |order: &Ties| JobTies { order: order.clone(), need: job.need, is_replay: false };
            tied.extend(ties.map(|ties| (position, ties)));
            if groups.id(job).is_some() && is_provider(job) {
                providers.push(position);
            }
            rows.push(values![
                ids.run,
                position,
                ids.variants[&job.need.arch],
                job.need.gpus == 0,
                need.gpus,
                need.memory_mib,
                duration_ms,
                json(&tests.collect::<Vec<_>>()),
                json(&job.process),
                ties.map_or(0, |ties| ties.waits_at.len()),
                ties.map(|ties| json(&own(ties))),
                ties.and_then(|ties| ties.fate.as_ref()).map(json),
                groups.id(job),
            ]);
        }
        let insert = "INSERT INTO job (run_id, position, variant_id, host_only, gpus, memory_mib,
                          predicted_ms, tests, process, closed_gates, ties, fate, group_id) VALUES";
        tx.insert(insert, rows, "").await?;
        if !providers.is_empty() {
            let providers = sql!("run_id = ? AND position IN", ids.run).list(providers);
            groups::remember_providers(tx, providers).await?;
        }
    }
    gates::insert(tx, ids.run, &tied).await?;
    Ok(predicted_ms)
}

fn is_provider(job: &PlannedJob) -> bool {
    job.ties.as_ref().is_some_and(|ties| !ties.provides.is_empty())
}

async fn insert_summaries(
    tx: &mut Tx,
    plan: &Plan,
    ids: &Ids,
    predicted_ms: &BTreeMap<Arch, u64>,
) -> Result<(), StoreError> {
    let mut totals: BTreeMap<Arch, usize> = BTreeMap::new();
    plan.jobs.iter().for_each(|job| *totals.entry(job.need.arch).or_default() += job.tests.len());
    plan.decided.iter().for_each(|test| *totals.entry(test.arch).or_default() += 1);
    let rows = plan.archs.iter().enumerate().map(|(position, arch)| {
        let host_only = plan.jobs.iter().filter(|job| job.need.arch == *arch && job.need.gpus == 0);
        let (total, predicted_ms) = (totals.get(arch), predicted_ms.get(arch));
        values![
            ids.run,
            ids.variants[arch],
            position,
            *total.unwrap_or(&0),
            host_only.map(|job| job.tests.len()).sum::<usize>(),
            *predicted_ms.unwrap_or(&0)
        ]
    });
    let insert = "INSERT INTO run_summary 
        (run_id, variant_id, position, total, host_only_tests, predicted_remaining_ms) VALUES";
    tx.insert(insert, rows.collect(), "").await
}

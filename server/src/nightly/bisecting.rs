//! Bisection in rounds: each test says which commit it wants tried, those are built once for all,
//! and their runs' verdicts go into the tests' trails.

use std::collections::{BTreeMap, HashSet};

use gpulane_model::nightly::{
    BisectRequest, Bisection, BisectionState, BuildOrder, BuildOutcome, BuildTarget, Finding,
    Firing, Next, REPEATS, Suspect, Tally, Trail, check_commit_id,
};
use gpulane_model::{
    Change, DiffQuery, Difference, FieldError, ResultFilter, Run, RunId, RunRequest, RunStatus,
    Selection, Verdict,
};
use gpulane_store::{BisectionStep, StoreError};

use super::Bot;
use super::firings::for_schedule;

/// On one architecture. A commit that breaks more than this is found by any of them.
const MOST_TESTS: usize = 200;
const MOST_BUILDS: usize = 64;
const PRIORITY: i32 = -100;

#[derive(Debug, thiserror::Error)]
pub enum BisectError {
    #[error("{0}")]
    Impossible(String),
    #[error(transparent)]
    Field(#[from] FieldError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// For each commit, the suspects to run there and how often.
type Wanted = BTreeMap<usize, Vec<(usize, u32)>>;

impl Bot {
    /// One for each architecture that has something to search for. They are not stored yet.
    pub(crate) async fn bisections_of(
        &self,
        firing: &Firing,
        run: &Run,
        request: &BisectRequest,
    ) -> Result<Vec<Bisection>, BisectError> {
        request.good.as_deref().map_or(Ok(()), check_commit_id).map_err(|e| e.in_key("good"))?;
        let impossible = |why: &str| BisectError::Impossible(format!("run {} {why}", run.id));
        if firing.approved_by.is_some() {
            return Err(impossible("is of a fork, whose other commits nobody has approved"));
        }
        let bad = run.revision.clone().filter(|_| run.status.is_finished());
        let bad = bad.ok_or_else(|| impossible("has not ended, or checked nothing out"))?;
        let is_wanted = |test: &&Difference| match (request.tests.is_empty(), test.change) {
            (false, Change::NewFailure | Change::StillFailing) => {
                request.tests.contains(&test.test)
            }
            (true, Change::NewFailure) => test.known.is_none(),
            (true, Change::StillFailing) => test.known.is_none() && request.good.is_some(),
            _ => false,
        };
        let (mut bisections, mut failing) = (Vec::new(), HashSet::new());
        for on in self.store().compare(run, DiffQuery::default()).await?.archs {
            failing.extend(on.tests.iter().filter(is_wanted).map(|test| test.test.clone()));
            let suspect = |test: &Difference| Suspect {
                test: test.test.clone(),
                trail: Trail::default(),
                finding: None,
            };
            let suspects: Vec<_> =
                on.tests.iter().filter(is_wanted).take(MOST_TESTS).map(suspect).collect();
            let before = on.before.as_ref().and_then(|side| side.revision.clone());
            let good = request.good.clone().or(before.clone());
            let arch = on.after.arch;
            let is_chosen = request.archs.is_empty() || request.archs.contains(&arch);
            let Some(good) = good.filter(|_| is_chosen && !suspects.is_empty()) else { continue };
            let mut good_run =
                on.before.map(|side| side.run).filter(|_| before == Some(good.clone()));
            if let Some(id) = good_run {
                let theirs = self.store().firing_of(id).await?;
                let is_alike = |it: Firing| it.schedule.recipe() == firing.schedule.recipe();
                good_run = theirs.is_some_and(is_alike).then_some(id);
            }
            bisections.push(Bisection {
                id: 0,
                schedule: firing.schedule.clone(),
                run: run.id,
                git_ref: firing.git_ref.clone(),
                arch,
                simulated: run.simulated,
                good,
                bad: bad.clone(),
                good_run,
                state: BisectionState::Searching,
                reason: None,
                step: 0,
                listing: None,
                commits: Vec::new(),
                builds: BTreeMap::new(),
                probes: BTreeMap::new(),
                suspects,
            });
        }
        if let Some(name) = request.tests.iter().find(|name| !failing.contains(*name)) {
            return Err(FieldError::new(format!("{name:?} does not fail at {bad:.12}"))
                .in_key("tests")
                .into());
        }
        match bisections.is_empty() {
            true => Err(impossible("has no such failure with a good revision; name one as `good`")),
            false => Ok(bisections),
        }
    }

    /// Trouble with one does not hold up the others.
    pub async fn advance_bisections(&self) -> Result<(), StoreError> {
        let mut done = Ok(());
        for mut bisection in self.store().open_bisections().await? {
            let stepped = match self.next_step(&mut bisection).await {
                Ok(None) => Ok(()),
                Ok(Some(step)) => self.take_step(bisection, step).await.map(drop),
                Err(BisectError::Store(error)) if !matches!(error, StoreError::NoSuchRun(_)) => {
                    Err(error)
                }
                Err(why) => self.abandon(bisection, why.to_string()).await.map(drop),
            };
            done = done.and(stepped);
        }
        done
    }

    /// False if it has moved on since it was read.
    pub(crate) async fn abandon(&self, mut it: Bisection, why: String) -> Result<bool, StoreError> {
        (it.state, it.reason) = (BisectionState::Abandoned, Some(why));
        self.take_step(it, BisectionStep::default()).await
    }

    async fn take_step(&self, it: Bisection, step: BisectionStep) -> Result<bool, StoreError> {
        let messages = match it.state {
            BisectionState::Searching => Vec::new(),
            _ => self.messages_on_bisection(&it).await?,
        };
        let step = BisectionStep { priority: PRIORITY, messages, ..step };
        let is_taken = self.store().advance_bisection(it, step).await?;
        self.coordinator.wake_all();
        Ok(is_taken)
    }

    /// `None` while it waits for a build or a run.
    async fn next_step(&self, it: &mut Bisection) -> Result<Option<BisectionStep>, BisectError> {
        let mut step = BisectionStep::default();
        let Some(listing) = it.listing else {
            let target = BuildTarget::History { good: it.good.clone(), bad: it.bad.clone() };
            let listing = BuildOrder { recipe: it.schedule.recipe(), ..order(it, target) };
            return Ok(Some(BisectionStep { listing: Some(listing), ..step }));
        };
        if it.commits.is_empty() {
            it.commits = match self.store().build_outcome(listing).await? {
                None => return Ok(None),
                Some(BuildOutcome::History { commits }) if commits.len() > 1 => commits,
                Some(other) => {
                    return Err(BisectError::Impossible(other.reason().unwrap_or_default()));
                }
            };
            return Ok(Some(step));
        }
        if !it.probes.is_empty() {
            return Ok(self.read_probes(it).await?.then_some(step));
        }
        let wanted = ask_suspects(it);
        if wanted.is_empty() {
            step.builds = rebuild_deciding_ends(it);
            if step.builds.is_empty() {
                it.state = BisectionState::Done;
            }
            return Ok(Some(step));
        }
        for &commit in wanted.keys() {
            if run_at(it, commit).is_none() && !it.builds.contains_key(&commit) {
                let id = it.commits[commit].id.clone();
                step.builds.push((commit, order(it, BuildTarget::Commit { id })));
            }
        }
        if it.builds.len() + step.builds.len() > MOST_BUILDS {
            return Err(BisectError::Impossible(format!("it needs over {MOST_BUILDS} builds")));
        } else if !step.builds.is_empty() {
            return Ok(Some(step));
        }
        for id in wanted.keys().filter_map(|commit| it.builds.get(commit)) {
            if self.store().build(*id).await?.is_some_and(|build| !build.state.is_finished()) {
                return Ok(None);
            }
        }
        for (commit, suspects) in wanted {
            self.add_probes(it, commit, suspects, &mut step).await?;
        }
        Ok(Some(step))
    }

    /// False until all have ended.
    async fn read_probes(&self, it: &mut Bisection) -> Result<bool, BisectError> {
        for run in it.probes.keys() {
            match self.store().run(*run).await?.status {
                RunStatus::Cancelled => {
                    return Err(BisectError::Impossible(format!("run {run} was cancelled")));
                }
                status if !status.is_finished() => return Ok(false),
                _ => {}
            }
        }
        for (run, commit) in std::mem::take(&mut it.probes) {
            for result in self.coordinator.all_results(run, ResultFilter::default()).await? {
                let is_it = |one: &&mut Suspect| one.test == result.test && one.finding.is_none();
                let Some(suspect) = it.suspects.iter_mut().find(is_it) else { continue };
                let tally = suspect.trail.at(commit);
                match result.verdict {
                    Verdict::Failed | Verdict::UnexpectedPass => tally.failures += 1,
                    Verdict::Flaky => {
                        tally.passes += 1;
                        tally.failures += 1;
                    }
                    Verdict::Passed | Verdict::ExpectedFailure => tally.passes += 1,
                    // Where the good commit skips it too, the commit that switched it on is meant.
                    Verdict::Skipped if it.commits.len() - 1 != commit => tally.passes += 1,
                    Verdict::Skipped | Verdict::Errored | Verdict::Cancelled => {
                        tally.untestable = true;
                    }
                }
            }
        }
        Ok(true)
    }

    async fn add_probes(
        &self,
        it: &mut Bisection,
        commit: usize,
        mut suspects: Vec<(usize, u32)>,
        step: &mut BisectionStep,
    ) -> Result<(), BisectError> {
        let built = self.built_at(it, commit).await?.map(|built| RunRequest {
            archs: vec![it.arch],
            branch: Some(it.branch()),
            priority: PRIORITY,
            simulated: Some(it.simulated),
            ..for_schedule(built, &it.schedule)
        });
        let whole = match &built {
            Some(request) => self.submission(request.clone()).await?.ok(),
            None => None,
        };
        let Some((request, whole)) = built.zip(whole) else {
            for (suspect, _) in suspects {
                it.suspects[suspect].trail.at(commit).untestable = true;
            }
            return Ok(());
        };
        let planned = whole.plan.jobs.iter().flat_map(|job| &job.tests).map(|test| &*test.name);
        let names: HashSet<&str> =
            planned.chain(whole.plan.decided.iter().map(|test| &*test.name)).collect();
        // A test that does not exist yet does not fail, which leads to the commit that added it.
        suspects.retain(|&(suspect, _)| {
            let Suspect { test, trail, .. } = &mut it.suspects[suspect];
            let exists = names.contains(test.as_str());
            if !exists {
                trail.at(commit).passes = REPEATS;
            }
            exists
        });
        for round in 0..suspects.iter().map(|(_, times)| *times).max().unwrap_or(0) {
            let select = |&(suspect, _): &(usize, u32)| Selection {
                test: it.suspects[suspect].test.clone(),
                arch: it.arch,
            };
            let only = suspects.iter().filter(|(_, times)| *times > round).map(select).collect();
            let narrowed = RunRequest { only: Some(only), ..request.clone() };
            step.probes.push((commit, self.submission(narrowed).await??));
        }
        Ok(())
    }

    /// `None` if that commit does not build for the architecture.
    async fn built_at(
        &self,
        it: &Bisection,
        commit: usize,
    ) -> Result<Option<RunRequest>, BisectError> {
        if let Some(run) = run_at(it, commit) {
            let stored = self.store().request_of(run).await?.unwrap_or_default();
            return Ok(serde_json::from_slice(&stored).ok());
        }
        match self.store().build_outcome(it.builds[&commit]).await? {
            Some(BuildOutcome::Errored { reason }) => Err(BisectError::Impossible(reason)),
            Some(BuildOutcome::Built { request, .. }) => {
                Ok(request.archs.contains(&it.arch).then_some(*request))
            }
            _ => Ok(None),
        }
    }
}

/// Also settles the findings of those that want no more.
fn ask_suspects(it: &mut Bisection) -> Wanted {
    let mut wanted = Wanted::new();
    for (place, suspect) in it.suspects.iter_mut().enumerate() {
        match suspect.trail.next(it.commits.len() - 1) {
            Next::Found(finding) => suspect.finding = Some(finding),
            Next::Try(commits) => {
                suspect.finding = None;
                for (commit, times) in commits {
                    wanted.entry(commit).or_default().push((place, times));
                }
            }
        }
    }
    wanted
}

/// The ends were built earlier than the commits between, perhaps by another compiler, which would
/// put the blame on the commit at the edge. So a finding that rests on one is tried on a new build.
fn rebuild_deciding_ends(it: &mut Bisection) -> Vec<(usize, BuildOrder)> {
    let mut builds = Vec::new();
    for end in [0, it.commits.len() - 1] {
        if run_at(it, end).is_none() {
            continue;
        }
        let mut is_deciding = false;
        for suspect in &mut it.suspects {
            let sides = suspect.finding.and_then(Finding::last_good_and_first_bad);
            if sides.is_some_and(|sides| sides.contains(&end)) {
                *suspect.trail.at(end) = Tally::default();
                is_deciding = true;
            }
        }
        if is_deciding {
            builds.push((end, order(it, BuildTarget::Commit { id: it.commits[end].id.clone() })));
        }
    }
    ask_suspects(it);
    builds
}

/// The schedule's run whose build serves for an end of the range.
fn run_at(it: &Bisection, commit: usize) -> Option<RunId> {
    match commit {
        _ if it.builds.contains_key(&commit) => None,
        0 => it.good_run,
        _ => (commit == it.commits.len() - 1).then_some(it.run),
    }
}

fn order(it: &Bisection, target: BuildTarget) -> BuildOrder {
    let recipe = it.schedule.recipe().narrowed_to(it.arch);
    BuildOrder { recipe, git_ref: it.git_ref.clone(), target }
}

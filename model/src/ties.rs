//! The order among a run's jobs.
//!
//! Jobs wait at gates. A gate opens when all the jobs before it have their final verdicts, so a
//! thousand set-ups before a thousand tests take two thousand ties, not a million.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashMap};

use serde::{Deserialize, Serialize};

use crate::text_form::is_default;
use crate::{Arch, FieldError, PlannedJob, Test, Verdict};

/// A job's place in the order. The numbers in its lists are gates.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ties {
    /// Running the jobs by rank would honour every gate.
    pub rank: u32,
    /// Jobs of one group may leave files for each other, so one worker runs them all.
    #[serde(skip)]
    pub group: Option<u32>,
    #[serde(skip)]
    pub waits_at: Vec<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub opens: Vec<u32>,
    /// If it fails, the jobs that wait at these do not run.
    #[serde(skip_serializing_if = "is_default")]
    pub sets_up: Vec<u32>,
    /// A job that `uses` one of these needs what this job left on its worker.
    #[serde(skip_serializing_if = "is_default")]
    pub provides: Vec<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub uses: Vec<u32>,
    #[serde(skip)]
    pub fate: Option<Fate>,
}

/// The verdict of a job that is not to run. It is given in the job's turn, so that the jobs on
/// either side of it stay in order.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fate {
    pub verdict: Verdict,
    pub reason: String,
}

/// A job, before the order is known.
pub(crate) struct Candidate<'a> {
    pub test: &'a Test,
    pub job: PlannedJob,
    pub fate: Option<Fate>,
    /// False for a set-up or clean-up that runs only if another test requires its fixture.
    pub is_selected: bool,
}

impl Test {
    pub(crate) fn serves_a_fixture(&self) -> bool {
        !self.fixtures_setup.is_empty() || !self.fixtures_cleanup.is_empty()
    }

    pub(crate) fn has_order(&self) -> bool {
        self.serves_a_fixture()
            || self.run_serial
            || self.build_tree.is_some()
            || !self.depends.is_empty()
            || !self.resource_lock.is_empty()
    }
}

/// Selects the set-ups and clean-ups of the fixtures that selected tests require, and theirs.
pub(crate) fn pull_in_fixtures(candidates: &mut Vec<Candidate>) {
    let mut servers: HashMap<(Arch, &str), Vec<usize>> = HashMap::new();
    for (index, &Candidate { test, ref job, .. }) in candidates.iter().enumerate() {
        for fixture in test.fixtures_setup.iter().chain(&test.fixtures_cleanup) {
            servers.entry((job.need.arch, fixture)).or_default().push(index);
        }
    }
    let mut unvisited: Vec<usize> =
        (0..candidates.len()).filter(|&index| candidates[index].is_selected).collect();
    while let Some(index) = unvisited.pop() {
        let &Candidate { test, ref job, fate: None, .. } = &candidates[index] else { continue };
        let arch = job.need.arch;
        for fixture in &test.fixtures_required {
            for server in servers.remove(&(arch, fixture)).unwrap_or_default() {
                if !std::mem::replace(&mut candidates[server].is_selected, true) {
                    unvisited.push(server);
                }
            }
        }
    }
    candidates.retain(|candidate| candidate.is_selected);
}

/// Each candidate's ties. `archs` are in the order in which they take turns in a build tree.
pub(crate) fn tie(candidates: &[Candidate], archs: &[Arch]) -> Result<Vec<Ties>, FieldError> {
    let mut graph = Graph {
        candidates,
        ties: vec![Ties::default(); candidates.len()],
        gates: Vec::new(),
        leaders: (0..candidates.len()).collect(),
    };
    graph.tie_fixtures();
    graph.tie_dependencies();
    graph.tie_build_trees(archs);
    // What follows ties only earlier jobs to later ones, so it cannot close a circle.
    let mut order = graph.rank()?;
    order.retain(|&index| candidates[index].fate.is_none());
    graph.tie_locks(&order);
    graph.tie_serial_tests(&order);
    Ok(graph.finish())
}

struct Gate {
    before: Vec<usize>,
    after: Vec<usize>,
}

struct Graph<'a> {
    candidates: &'a [Candidate<'a>],
    ties: Vec<Ties>,
    gates: Vec<Gate>,
    /// A union-find forest of the groups.
    leaders: Vec<usize>,
}

impl<'a> Graph<'a> {
    /// Returns the gate's number. One with nothing on either side holds nobody up.
    fn add_gate(&mut self, before: &[usize], after: &[usize]) -> u32 {
        let gate = self.gates.len() as u32;
        if !before.is_empty() && !after.is_empty() {
            before.iter().for_each(|&index| self.ties[index].opens.push(gate));
            after.iter().for_each(|&index| self.ties[index].waits_at.push(gate));
        }
        self.gates.push(Gate { before: before.to_vec(), after: after.to_vec() });
        gate
    }

    fn add_handover(&mut self, gate: u32, providers: &[usize], users: &[usize]) {
        providers.iter().for_each(|&index| self.ties[index].provides.push(gate));
        users.iter().for_each(|&index| self.ties[index].uses.push(gate));
    }

    /// The candidates under each word of one of their keys, for each architecture.
    fn by_word<W: IntoIterator<Item = &'a str>>(
        &self,
        words: impl Fn(&'a Test) -> W,
    ) -> BTreeMap<(Arch, &'a str), Vec<usize>> {
        let mut found: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for (index, candidate) in self.candidates.iter().enumerate() {
            for word in words(candidate.test) {
                let members = found.entry((candidate.job.need.arch, word)).or_default();
                if members.last() != Some(&index) {
                    members.push(index);
                }
            }
        }
        found
    }

    fn tie_fixtures(&mut self) {
        let setups = self.by_word(|test| words(&test.fixtures_setup));
        let users = self.by_word(|test| words(&test.fixtures_required));
        let cleanups = self.by_word(|test| words(&test.fixtures_cleanup));
        for key in setups.keys().chain(cleanups.keys().filter(|key| !setups.contains_key(key))) {
            let [setups, users, cleanups] =
                [&setups, &users, &cleanups].map(|all| all.get(key).map_or(&[][..], Vec::as_slice));
            let ready = self.add_gate(setups, users);
            setups.iter().for_each(|&index| self.ties[index].sets_up.push(ready));
            self.add_handover(ready, setups, &[users, cleanups].concat());
            self.add_gate(&[setups, users].concat(), cleanups);
            self.join(&[setups, users, cleanups].concat());
        }
    }

    fn tie_dependencies(&mut self) {
        let dependants = self.by_word(|test| words(&test.depends));
        if dependants.is_empty() {
            return;
        }
        let named = self.by_word(|test| test.names().chain([test.name.as_str()]));
        for (key, after) in &dependants {
            let Some(before) = named.get(key) else { continue };
            let gate = self.add_gate(before, after);
            self.add_handover(gate, before, after);
            self.join(&[&before[..], after].concat());
        }
    }

    fn tie_build_trees(&mut self, archs: &[Arch]) {
        let mut trees: BTreeMap<&str, BTreeMap<Option<usize>, Vec<usize>>> = BTreeMap::new();
        for ((arch, tree), mut members) in self.by_word(|test| test.build_tree.as_deref()) {
            members.retain(|&index| self.candidates[index].fate.is_none());
            if !members.is_empty() {
                let turn = archs.iter().position(|one| *one == arch);
                trees.entry(tree).or_default().insert(turn, members);
            }
        }
        for turns in trees.values() {
            for (before, after) in turns.values().zip(turns.values().skip(1)) {
                self.add_gate(before, after);
            }
        }
    }

    /// Sorts the candidates. Serial tests come as late as they can, so that the others run together.
    fn rank(&mut self) -> Result<Vec<usize>, FieldError> {
        let entry = |index: usize| Reverse((self.candidates[index].test.run_serial, index));
        let mut closed: Vec<usize> = self.ties.iter().map(|ties| ties.waits_at.len()).collect();
        let mut pending: Vec<usize> = self.gates.iter().map(|gate| gate.before.len()).collect();
        let mut ready: BinaryHeap<_> =
            (0..closed.len()).filter(|&index| closed[index] == 0).map(entry).collect();
        let mut order = Vec::with_capacity(closed.len());
        while let Some(Reverse((_, index))) = ready.pop() {
            self.ties[index].rank = order.len() as u32;
            order.push(index);
            for gate in self.ties[index].opens.iter().map(|&gate| gate as usize) {
                pending[gate] -= 1;
                for &next in self.gates[gate].after.iter().take_while(|_| pending[gate] == 0) {
                    closed[next] -= 1;
                    if closed[next] == 0 {
                        ready.push(entry(next));
                    }
                }
            }
        }
        match closed.iter().position(|&gates| gates > 0) {
            Some(stuck) => Err(self.describe_circle(stuck, &closed, &pending)),
            None => Ok(order),
        }
    }

    fn describe_circle(&self, mut index: usize, closed: &[usize], pending: &[usize]) -> FieldError {
        let (mut path, mut seen_at) = (Vec::new(), HashMap::new());
        while !seen_at.contains_key(&index) {
            seen_at.insert(index, path.len());
            path.push(format!("`{}`", self.candidates[index].test.name));
            let gates = self.ties[index].waits_at.iter().map(|&gate| gate as usize);
            let before =
                gates.filter(|&gate| pending[gate] > 0).flat_map(|g| &self.gates[g].before);
            index = before.copied().find(|&earlier| closed[earlier] > 0).unwrap_or(index);
        }
        let circle = &path[seen_at[&index]..];
        let shown = circle[..circle.len().min(20)].join(" after ");
        FieldError::new(format!(
            "tests wait for each other in a circle: {shown} after {}; remove one of their \
             dependencies or fixtures",
            circle[0]
        ))
    }

    /// A lock's holders go one after another, whatever their architecture.
    fn tie_locks(&mut self, order: &[usize]) {
        let mut latest: HashMap<&str, usize> = HashMap::new();
        for &index in order {
            for lock in &self.candidates[index].test.resource_lock {
                if let Some(earlier) = latest.insert(lock, index).filter(|one| *one != index) {
                    self.add_gate(&[earlier], &[index]);
                }
            }
        }
        for holders in self.by_word(|test| words(&test.resource_lock)).values() {
            self.join(holders);
        }
    }

    fn tie_serial_tests(&mut self, order: &[usize]) {
        let is_serial = |index: &usize| self.candidates[*index].test.run_serial;
        let phases: Vec<&[usize]> = order.chunk_by(|a, b| !is_serial(a) && !is_serial(b)).collect();
        for pair in phases.windows(2) {
            self.add_gate(pair[0], pair[1]);
        }
    }

    fn leader(&mut self, mut index: usize) -> usize {
        while self.leaders[index] != index {
            self.leaders[index] = self.leaders[self.leaders[index]];
            index = self.leaders[index];
        }
        index
    }

    fn join(&mut self, members: &[usize]) {
        for pair in members.windows(2) {
            let (one, other) = (self.leader(pair[0]), self.leader(pair[1]));
            self.leaders[other] = one;
            pair.iter().for_each(|&index| self.ties[index].group = Some(0));
        }
    }

    fn finish(mut self) -> Vec<Ties> {
        for index in 0..self.ties.len() {
            let leader = self.leader(index) as u32;
            self.ties[index].group = self.ties[index].group.and(Some(leader));
        }
        self.ties
    }
}

fn words(list: &[String]) -> impl Iterator<Item = &str> {
    list.iter().map(String::as_str)
}

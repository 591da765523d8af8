//! Which runs' jobs a worker gets, and how many.
//!
//! Priorities are strict. Within one, GPU time is shared by start-time fair queueing: each run has
//! a clock that advances by the work it is given, and the run whose clock is furthest behind goes
//! next. A newcomer starts level with the others, so it neither waits for them nor catches up.

use std::collections::HashMap;

use crate::protocol::{Demand, Holding};
use crate::{RunId, TokenId};

/// Predicted work kept ready behind each GPU, so that it never waits for the server.
const WINDOW_MS: u64 = 2000;
const MOST_QUEUED_PER_SLOT: u32 = 256;
/// How far behind a run may be, for each GPU. One that could not run for an hour is not owed it.
const MOST_CREDIT_MS: u64 = 20_000;
/// Runs served in one sync. The others' clocks fall behind, so they are next.
const RUNS_AT_ONCE: usize = 4;

/// A run with a waiting job that the worker could take.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Contender {
    pub run: RunId,
    pub priority: i32,
    /// Submitters share equally, however many runs each has.
    pub submitter: Option<TokenId>,
    pub clock: ShareClock,
    pub unfinished_tests: u32,
    /// The prediction for a job with no history.
    pub typical_ms: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ShareClock {
    /// The clock before and after the last job that the run was given.
    pub last_start_ms: u64,
    pub now_ms: u64,
}

/// A run chosen for this sync.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Offer {
    pub run: RunId,
    pub clock: ShareClock,
    pub typical_ms: u64,
    /// How many of its waiting jobs are worth looking at.
    pub most_jobs: u32,
    priority: i32,
    weight: u64,
    /// A new run goes ahead of a full queue, so that it starts as soon as a GPU comes free.
    is_new: bool,
}

/// What a run of one priority may still add to a worker's queue.
struct Room {
    least_jobs: u32,
    most_jobs: u32,
    work_ms: u64,
}

impl Room {
    /// Work of a lower priority will wait, so it takes up no room.
    fn at(priority: i32, slots: u32, held: &[Holding]) -> Self {
        let mut room = Self {
            least_jobs: slots,
            most_jobs: slots.saturating_mul(MOST_QUEUED_PER_SLOT),
            work_ms: u64::from(slots) * WINDOW_MS,
        };
        for holding in held.iter().filter(|holding| holding.priority >= priority) {
            room.least_jobs = room.least_jobs.saturating_sub(holding.running);
            room.take(holding.queued, holding.queued_ms);
        }
        room
    }

    fn take(&mut self, jobs: u32, work_ms: u64) {
        self.least_jobs = self.least_jobs.saturating_sub(jobs);
        self.most_jobs = self.most_jobs.saturating_sub(jobs);
        self.work_ms = self.work_ms.saturating_sub(work_ms);
    }

    fn is_open(&self) -> bool {
        self.least_jobs > 0 || (self.most_jobs > 0 && self.work_ms > 0)
    }
}

/// The runs to draw from, best first. `fleet_slots` counts this worker's and all others'.
pub fn choose(contenders: &[Contender], demand: &Demand, fleet_slots: u32) -> Vec<Offer> {
    let mut level_ms: HashMap<i32, u64> = HashMap::new();
    let mut runs_of = HashMap::new();
    for run in contenders {
        let level = level_ms.entry(run.priority).or_insert(0);
        *level = run.clock.last_start_ms.max(*level);
        *runs_of.entry((run.priority, run.submitter)).or_insert(0) += 1;
    }
    let offer = |run: &Contender| {
        let room = Room::at(run.priority, demand.slots, &demand.held);
        let is_new = run.clock.now_ms == 0;
        let to_fill = (room.work_ms.div_ceil(run.typical_ms.max(1)) as u32).min(room.most_jobs);
        let wanted = to_fill.max(if is_new { demand.slots } else { room.least_jobs });
        // As a run drains, a worker takes only its part of the rest, and leaves none idle.
        let part = (u64::from(run.unfinished_tests) * u64::from(demand.slots))
            .div_ceil(u64::from(fleet_slots.max(demand.slots).max(1))) as u32;
        let holding = demand.held.iter().find(|holding| holding.run == run.run);
        let held = holding.map_or(0, |holding| holding.running.saturating_add(holding.queued));
        let credit_ms = if is_new { 0 } else { MOST_CREDIT_MS * u64::from(fleet_slots) };
        let earliest_ms = level_ms[&run.priority].saturating_sub(credit_ms);
        Offer {
            run: run.run,
            clock: ShareClock { now_ms: run.clock.now_ms.max(earliest_ms), ..run.clock },
            typical_ms: run.typical_ms.max(1),
            most_jobs: wanted.min(part.saturating_sub(held).max(room.least_jobs)),
            priority: run.priority,
            weight: runs_of[&(run.priority, run.submitter)],
            is_new,
        }
    };
    let mut offers: Vec<Offer> = contenders.iter().map(offer).filter(|o| o.most_jobs > 0).collect();
    offers.sort_by_key(Offer::rank);
    offers.truncate(RUNS_AT_ONCE);
    offers
}

/// How many of each offer's jobs to hand out, given the predicted GPU time of each. Advances the
/// offers' clocks.
pub fn deal(offers: &mut [Offer], jobs_ms: &[Vec<u64>], demand: &Demand) -> Vec<usize> {
    let mut rooms: Vec<Room> =
        offers.iter().map(|offer| Room::at(offer.priority, demand.slots, &demand.held)).collect();
    // Newcomers may overfill the queue, but only so far: a thousand may arrive at once.
    let may_overfill = demand.held.len() < 2 * RUNS_AT_ONCE;
    let mut dealt = vec![0; offers.len()];
    loop {
        let can_take = |&index: &usize| {
            let jumps =
                may_overfill && offers[index].is_new && dealt[index] < demand.slots as usize;
            dealt[index] < jobs_ms[index].len() && (jumps || rooms[index].is_open())
        };
        let Some(next) = (0..offers.len()).filter(can_take).min_by_key(|&i| offers[i].rank())
        else {
            return dealt;
        };
        let job_ms = jobs_ms[next][dealt[next]].max(1);
        dealt[next] += 1;
        let Offer { clock, weight, priority, .. } = offers[next];
        let now_ms = clock.now_ms.saturating_add(job_ms.saturating_mul(weight));
        offers[next].clock = ShareClock { last_start_ms: clock.now_ms, now_ms };
        let below = rooms.iter_mut().zip(&*offers).filter(|(_, offer)| offer.priority <= priority);
        below.for_each(|(room, _)| room.take(1, job_ms));
    }
}

impl Offer {
    fn rank(&self) -> impl Ord + use<> {
        (std::cmp::Reverse(self.priority), self.clock.now_ms, !self.is_new, self.run)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Arch;

    fn run(id: i64, submitter: i64, typical_ms: u64) -> Contender {
        let (run, submitter, clock) = (RunId(id), Some(TokenId(submitter)), ShareClock::default());
        Contender { run, priority: 0, submitter, clock, unfinished_tests: 1_000_000, typical_ms }
    }

    /// One sync of a two-GPU worker. Returns the jobs that each run got.
    fn sync(runs: &mut [Contender], held: &[Holding], fleet_slots: u32) -> Vec<usize> {
        let demand =
            Demand { arch: Arch::nvidia(9, 0), host_only: false, slots: 2, held: held.into() };
        let mut offers = choose(runs, &demand, fleet_slots);
        let jobs: Vec<_> =
            offers.iter().map(|o| vec![o.typical_ms; o.most_jobs as usize]).collect();
        let dealt = deal(&mut offers, &jobs, &demand);
        let got = |run: &mut Contender| {
            let index = offers.iter().position(|offer| offer.run == run.run)?;
            run.clock = if dealt[index] > 0 { offers[index].clock } else { run.clock };
            Some(dealt[index])
        };
        runs.iter_mut().map(got).map(Option::unwrap_or_default).collect()
    }

    fn full_of(run: i64) -> Holding {
        Holding { run: RunId(run), priority: 0, running: 2, queued: 80, queued_ms: 4000 }
    }

    #[test]
    fn the_window_is_filled_and_no_more() {
        let runs = &mut [run(1, 1, 50)];
        assert_eq!(sync(runs, &[], 2), [80]);
        assert_eq!(sync(runs, &[full_of(1)], 2), [0]);
        assert_eq!(sync(&mut [run(1, 1, 60_000)], &[], 2), [2]);
        assert_eq!(sync(&mut [run(1, 1, 1)], &[], 2), [512]);
    }

    #[test]
    fn a_draining_run_is_spread_over_the_fleet() {
        assert_eq!(sync(&mut [Contender { unfinished_tests: 20, ..run(1, 1, 50) }], &[], 10), [4]);
    }

    #[test]
    fn a_new_run_passes_a_full_queue_and_a_higher_priority_gets_a_queue_of_its_own() {
        let mut runs = vec![run(1, 1, 50)];
        sync(&mut runs, &[], 2);
        runs.push(run(2, 1, 50));
        assert_eq!(sync(&mut runs, &[full_of(1)], 2), [0, 2]);
        runs.push(Contender { priority: 1, ..run(3, 1, 50) });
        assert_eq!(sync(&mut runs, &[full_of(1)], 2), [0, 0, 80]);
    }

    #[test]
    fn submitters_get_equal_time_whatever_their_tests_length_and_number_of_runs() {
        let mut runs = vec![run(1, 1, 1500), run(2, 2, 20)];
        runs.extend((3..9).map(|id| run(id, 3, 100)));
        let mut time_ms = [0; 3];
        for _ in 0..500 {
            for (index, jobs) in sync(&mut runs, &[], 2).into_iter().enumerate() {
                time_ms[index.min(2)] += jobs as u64 * runs[index].typical_ms;
            }
        }
        let (least, most) = (time_ms.iter().min().unwrap(), time_ms.iter().max().unwrap());
        assert!(most * 100 < least * 110, "{time_ms:?}");
    }
}

//! The real store and the real backlogs of several workers, on a simulated clock, under a network
//! and a fleet that misbehave as a seed decides.
//!
//! `GPULANE_SEED=17` runs one seed and prints what happens; `GPULANE_SEED=0..5000` runs many.

mod checks;
mod dice;
mod host;
mod ledger;
mod scenario;
mod world;

use std::ops::Range;
use std::sync::Mutex;

use gpulane_test_database::TestDatabase;

use crate::ledger::Coverage;
use crate::world::World;

const THREADS: usize = 2;

#[test]
fn the_promises_hold_on_sqlite() {
    let chosen = chosen_seeds();
    let coverage = simulate(chosen.clone().unwrap_or(0..200), TestDatabase::sqlite);
    if chosen.is_none() {
        coverage.assert_everything_happened();
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_promises_hold_on_postgres() {
    simulate(chosen_seeds().unwrap_or(0..12), TestDatabase::postgres);
}

fn chosen_seeds() -> Option<Range<u64>> {
    let text = std::env::var("GPULANE_SEED").ok()?;
    let number = |text: &str| text.parse::<u64>().expect("GPULANE_SEED is N or FROM..TO");
    Some(match text.split_once("..") {
        Some((from, to)) => number(from)..number(to),
        None => number(&text)..number(&text) + 1,
    })
}

fn simulate(seeds: Range<u64>, database: fn() -> TestDatabase) -> Coverage {
    let is_traced = seeds.end - seeds.start == 1;
    let (seeds, coverage) = (Mutex::new(seeds), Mutex::new(Coverage::default()));
    let next_seed = || seeds.lock().unwrap().next();
    // A thread for each seed, whose name puts the seed in the message of any panic.
    let simulate_one = |seed: u64| {
        let thread = std::thread::Builder::new().name(format!("GPULANE_SEED={seed}"));
        let simulation = move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.unwrap().block_on(World::simulate(seed, &database(), is_traced))
        };
        thread.spawn(simulation).unwrap().join().expect("a promise was broken")
    };
    std::thread::scope(|scope| {
        for _ in 0..THREADS {
            scope.spawn(|| {
                while let Some(seed) = next_seed() {
                    let seen = simulate_one(seed);
                    coverage.lock().unwrap().add(seen);
                }
            });
        }
    });
    coverage.into_inner().unwrap()
}

//! Where a run's time went on each GPU, in a size that does not grow with its tests.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Arch, DeviceId, Outcome};

pub const HOUR_MS: u64 = 3_600_000;
/// About how many bars a whole timeline has.
const BARS: usize = 700;

/// One attempt's stay on a GPU or, after merging, several short ones in a row.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Bar {
    /// Of the first attempt that did not pass, else of the first.
    pub test: Arc<str>,
    pub arch: Arch,
    pub outcome: Outcome,
    pub attempts: u32,
    pub start_ms: u64,
    pub end_ms: u64,
}

/// A host and one of its GPUs. Host-only steps have none.
pub type Place = (String, Option<DeviceId>);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Timeline {
    pub start_ms: u64,
    pub end_ms: u64,
    pub gpus: Vec<GpuTimeline>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct GpuTimeline {
    pub place: Place,
    pub attempts: u32,
    /// How long it had at least one test on it, by hours since 1970.
    pub busy_ms: BTreeMap<u64, u64>,
    /// Tests that shared the GPU are on different tracks.
    pub tracks: Vec<Vec<Bar>>,
}

/// How long finished runs used a GPU in one hour.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GpuUse {
    pub host: String,
    pub device: DeviceId,
    /// Since 1970.
    pub hour: u64,
    pub busy_ms: u64,
}

impl Timeline {
    pub fn new(stays: &BTreeMap<Place, Vec<Bar>>) -> Self {
        let start_ms = stays.values().flatten().map(|bar| bar.start_ms).min().unwrap_or(0);
        let end_ms = stays.values().flatten().map(|bar| bar.end_ms).max().unwrap_or(0);
        let mut laid_out = Vec::new();
        for (place, bars) in stays {
            let mut bars: Vec<&Bar> = bars.iter().collect();
            bars.sort_by_key(|bar| bar.start_ms);
            laid_out.push((place, bars.len() as u32, busy_by_hour(&bars), tracks(&bars)));
        }
        let track_count: usize = laid_out.iter().map(|(.., tracks)| tracks.len()).sum();
        let grain_ms = (end_ms - start_ms) / (BARS / track_count.max(1)).clamp(4, 300) as u64;
        let gpus = laid_out.into_iter().map(|(place, attempts, busy_ms, tracks)| GpuTimeline {
            place: place.clone(),
            attempts,
            busy_ms,
            tracks: tracks.iter().map(|track| merge(track, grain_ms)).collect(),
        });
        Self { start_ms, end_ms, gpus: gpus.collect() }
    }
}

fn busy_by_hour(bars: &[&Bar]) -> BTreeMap<u64, u64> {
    let (mut busy_ms, mut at_ms) = (BTreeMap::new(), 0);
    for bar in bars {
        at_ms = bar.start_ms.max(at_ms);
        while at_ms < bar.end_ms {
            let step_ms = (HOUR_MS - at_ms % HOUR_MS).min(bar.end_ms - at_ms);
            *busy_ms.entry(at_ms / HOUR_MS).or_default() += step_ms;
            at_ms += step_ms;
        }
    }
    busy_ms
}

fn tracks<'a>(bars: &[&'a Bar]) -> Vec<Vec<&'a Bar>> {
    /// The cases of one process may all claim the same start.
    const MOST: usize = 16;
    /// Starts and durations are each rounded to a millisecond.
    const SLACK_MS: u64 = 2;
    let mut tracks: Vec<Vec<&Bar>> = Vec::new();
    for &bar in bars {
        let is_free = |track: &Vec<&Bar>| {
            track.last().is_none_or(|last| last.end_ms.saturating_sub(SLACK_MS) <= bar.start_ms)
        };
        match tracks.iter().position(is_free) {
            None if tracks.len() < MOST => tracks.push(vec![bar]),
            free => tracks[free.unwrap_or(MOST - 1)].push(bar),
        }
    }
    tracks
}

/// Joins bars that together are no longer than `grain_ms`, or that lie within the one before.
fn merge(track: &[&Bar], grain_ms: u64) -> Vec<Bar> {
    let is_fine = |bar: &Bar| matches!(bar.outcome, Outcome::Passed | Outcome::Skipped);
    let mut merged: Vec<Bar> = Vec::new();
    for &bar in track {
        match merged.last_mut() {
            Some(last) if bar.end_ms - last.start_ms <= grain_ms || bar.end_ms <= last.end_ms => {
                if is_fine(last) && !is_fine(bar) {
                    (last.test, last.arch, last.outcome) =
                        (bar.test.clone(), bar.arch, bar.outcome);
                }
                last.attempts += 1;
                last.end_ms = last.end_ms.max(bar.end_ms);
            }
            _ => merged.push(bar.clone()),
        }
    }
    merged
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on_one_gpu(stays: impl Iterator<Item = (u64, u64, Outcome)>) -> GpuTimeline {
        let bar = |(start_ms, end_ms, outcome): (u64, u64, Outcome)| {
            let (test, arch) = (start_ms.to_string().into(), Arch::nvidia(9, 0));
            Bar { test, arch, outcome, attempts: 1, start_ms, end_ms }
        };
        Timeline::new(&[((String::new(), None), stays.map(bar).collect())].into()).gpus.remove(0)
    }

    #[test]
    fn many_short_tests_become_few_bars_and_the_failure_stays() {
        let outcome = |index| if index == 7777 { Outcome::Crashed } else { Outcome::Passed };
        let gpu = on_one_gpu((0..20_000).map(|i| (i * 10, i * 10 + 8, outcome(i))));
        let [bars] = &gpu.tracks[..] else { panic!("{} tracks", gpu.tracks.len()) };
        assert!(bars.len() < BARS, "{}", bars.len());
        assert_eq!(bars.iter().map(|bar| bar.attempts).sum::<u32>(), 20_000);
        assert_eq!(
            &*bars.iter().find(|bar| bar.outcome == Outcome::Crashed).unwrap().test,
            "77770"
        );
    }

    #[test]
    fn neighbours_get_tracks_of_their_own_and_their_time_counts_once() {
        let stays = [(HOUR_MS - 100, HOUR_MS + 50), (HOUR_MS - 50, HOUR_MS + 70)];
        let gpu = on_one_gpu(stays.into_iter().map(|(from, to)| (from, to, Outcome::Passed)));
        assert_eq!((gpu.tracks.len(), gpu.busy_ms), (2, [(0, 100), (1, 70)].into()));
    }
}

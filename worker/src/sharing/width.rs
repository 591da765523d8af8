//! `--share auto`: how many tests to run on a GPU at once. Pure, so that it can be tested.
//!
//! The driver creates and destroys contexts one at a time, which caps a GPU at a few tests a
//! second. Under MPS the best width is the least that reaches that cap: the longer the tests, the
//! wider. Time-slicing has no such rule, so there the width doubles while throughput follows.

use gpulane_model::CONTEXT_MS;

const NARROWEST_UNDER_MPS: f64 = 5.0;
const FIRST_TIME_SLICED: u32 = 4;
/// A doubling that gains less than this is undone.
const WORTHWHILE_GAIN: f64 = 1.25;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Mps,
    TimeSliced,
}

#[derive(Debug, Clone)]
pub(crate) struct Width {
    pub mode: Mode,
    lanes: u32,
    /// The cap at first, and less after interference.
    limit: u32,
    is_auto: bool,
    /// How long the driver is busy with each test's context.
    serial_ms: u64,
    /// How long a test would take alone, lately.
    solo_ms: f64,
    trial: Trial,
}

/// Tests that ran at the present width, and the throughput at the one before.
#[derive(Debug, Clone, Default)]
struct Trial {
    tests: u32,
    total_ms: u64,
    narrower: Option<(u32, f64)>,
    is_over: bool,
}

impl Width {
    /// `fixed` is `None` for `auto`. `past_ms` is what history says a test takes alone.
    pub fn new(
        mode: Mode,
        fixed: Option<u32>,
        cap: u32,
        is_lean: bool,
        past_ms: Option<u64>,
    ) -> Self {
        let mut width = Self {
            mode,
            lanes: fixed.unwrap_or(FIRST_TIME_SLICED),
            limit: cap.max(1),
            is_auto: fixed.is_none(),
            serial_ms: if is_lean { CONTEXT_MS / 2 } else { CONTEXT_MS },
            solo_ms: past_ms.unwrap_or(0) as f64,
            trial: Trial::default(),
        };
        width.follow_solo_time();
        width
    }

    pub fn lanes(&self) -> u32 {
        self.lanes.min(self.limit)
    }

    /// A test's duration, less the time that it queued behind its neighbours' contexts.
    pub fn solo_ms(&self, duration_ms: u64, neighbours: u32) -> u64 {
        let queued_ms =
            if self.mode == Mode::Mps { self.serial_ms * u64::from(neighbours) } else { 0 };
        duration_ms.saturating_sub(queued_ms).max(self.serial_ms.min(duration_ms))
    }

    /// `neighbours` were on the GPU when it started.
    pub fn note_pass(&mut self, duration_ms: u64, neighbours: u32) {
        self.solo_ms += (self.solo_ms(duration_ms, neighbours) as f64 - self.solo_ms) / 8.0;
        self.follow_solo_time();
        if self.is_auto && self.mode == Mode::TimeSliced && neighbours + 1 == self.lanes() {
            self.continue_trial(duration_ms);
        }
    }

    /// The youngest of a full GPU's tests is this old, so there is no need to wait for one to end.
    pub fn note_all_still_running(&mut self, age_ms: u64, neighbours: u32) {
        self.solo_ms = self.solo_ms.max(self.solo_ms(age_ms, neighbours) as f64);
        self.follow_solo_time();
    }

    /// Tests have suffered from their neighbours. Says whether the width changed.
    pub fn narrow(&mut self) -> bool {
        let before = self.lanes();
        if self.is_auto {
            self.limit = (before / 2).max(2).min(before);
        }
        self.lanes() != before
    }

    fn follow_solo_time(&mut self) {
        if self.is_auto && self.mode == Mode::Mps {
            self.lanes = (NARROWEST_UNDER_MPS + 2.0 * self.solo_ms / self.serial_ms as f64) as u32;
        }
    }

    fn continue_trial(&mut self, duration_ms: u64) {
        let (lanes, trial) = (self.lanes(), &mut self.trial);
        trial.tests += 1;
        trial.total_ms += duration_ms.max(1);
        if trial.is_over || trial.tests < lanes {
            return;
        }
        let throughput = f64::from(lanes * trial.tests) / trial.total_ms as f64;
        match trial.narrower {
            Some((narrower, before)) if throughput < before * WORTHWHILE_GAIN => {
                (self.lanes, trial.is_over) = (narrower, true);
            }
            _ => {
                *trial = Trial { narrower: Some((lanes, throughput)), ..Trial::default() };
                self.lanes = (lanes * 2).min(self.limit);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs a hundred tests whose duration depends on the width, and returns the last width.
    fn settle(mode: Mode, duration_ms: impl Fn(u64) -> u64) -> u32 {
        let mut width = Width::new(mode, None, 32, false, None);
        (0..100)
            .for_each(|_| width.note_pass(duration_ms(width.lanes().into()), width.lanes() - 1));
        width.lanes()
    }

    #[test]
    fn under_mps_short_tests_stay_narrow_and_long_ones_go_wide() {
        assert!((5..=9).contains(&settle(Mode::Mps, |lanes| lanes * 145)));
        assert_eq!(settle(Mode::Mps, |lanes| 2000 + lanes * 145), 32);
        assert_eq!(Width::new(Mode::Mps, None, 32, false, Some(2200)).lanes(), 32);
    }

    #[test]
    fn time_slicing_widens_only_while_it_pays() {
        assert_eq!(settle(Mode::TimeSliced, |lanes| lanes * 2000), 4);
        assert_eq!(settle(Mode::TimeSliced, |lanes| 1000.max(lanes * 125)), 8);
        assert_eq!(settle(Mode::TimeSliced, |_| 1000), 32);
    }

    #[test]
    fn interference_halves_auto_for_good_and_a_cap_binds_a_fixed_width() {
        let mut auto = Width::new(Mode::Mps, None, 32, false, Some(2200));
        assert!(auto.narrow());
        auto.note_pass(60_000, 0);
        assert_eq!(auto.lanes(), 16);
        let mut fixed = Width::new(Mode::Mps, Some(12), 8, false, None);
        assert!(!fixed.narrow() && fixed.lanes() == 8);
    }
}

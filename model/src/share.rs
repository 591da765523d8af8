//! How many of a run's tests may be on a GPU at once.

use std::fmt;
use std::str::FromStr;

use utoipa::openapi::{ObjectBuilder, RefOr, Schema, Type};

use crate::text_form::serde_as_text;
use crate::{Run, Vendor, Verdict, limits};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Share {
    Lanes(u32),
    Auto,
}

/// What the driver spends on each test's context, one test at a time.
pub const CONTEXT_MS: u64 = 145;

impl Default for Share {
    fn default() -> Self {
        Self::Lanes(1)
    }
}

impl Share {
    pub fn is_serial(self) -> bool {
        self == Self::Lanes(1)
    }

    /// About how long a serial run would have taken under MPS, if that is a lot less.
    pub fn estimate_ms(run: &Run) -> Option<u64> {
        /// Long kernels gain about this much, where the driver is not the limit.
        const BEST_GAIN: f64 = 9.0;
        let took_ms = run.finished_at_ms?.checked_sub(run.started_at_ms?)?;
        let slowest = run.archs.iter().max_by_key(|arch| arch.duration_ms)?;
        let tests = u64::from(slowest.counts.count(Verdict::is_answer));
        // Tests that do not pass are run alone whatever the width.
        let passed = f64::from(slowest.counts.passed) / tests as f64;
        let gain = (slowest.duration_ms as f64 / (tests * CONTEXT_MS) as f64)
            .min(BEST_GAIN)
            .min(tests as f64);
        let took_ms = took_ms as f64;
        let estimate_ms = took_ms * (passed / gain + 1.0 - passed);
        let is_worth_saying = took_ms > estimate_ms * 2.5 && took_ms - estimate_ms > 30_000.0;
        (is_worth_saying && slowest.arch.vendor() == Vendor::Nvidia).then_some(estimate_ms as u64)
    }
}

impl FromStr for Share {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().parse() {
            Ok(lanes @ 1..=limits::LANES) => Ok(Self::Lanes(lanes)),
            _ if text.trim().eq_ignore_ascii_case("auto") => Ok(Self::Auto),
            _ => Err(format!("give a number from 1 to {}, or `auto`", limits::LANES)),
        }
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Lanes(lanes) => lanes.fmt(f),
            Self::Auto => f.write_str("auto"),
        }
    }
}

serde_as_text!(Share, "\"auto\" or a number in quotes, such as \"8\"");

impl utoipa::ToSchema for Share {}

impl utoipa::PartialSchema for Share {
    fn schema() -> RefOr<Schema> {
        ObjectBuilder::new().schema_type(Type::String).examples(["1", "8", "auto"]).into()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{ArchSummary, Counts};

    fn estimate_s(passed: u32, failed: u32, each_ms: u64) -> Option<u64> {
        let duration_ms = u64::from(passed + failed) * each_ms;
        let counts = Counts { passed, failed, ..Counts::default() };
        let arch = json!({"arch": "sm_90", "total": 0, "counts": counts, "duration_ms": duration_ms, "predicted_remaining_ms": 0});
        let arch: ArchSummary = serde_json::from_value(arch).unwrap();
        let run = json!({
            "id": 1, "status": "passed", "suite": "s", "variant": "", "simulated": false, "partial": false,
            "imported": false, "priority": 0, "created_at_ms": 0, "started_at_ms": 0, "finished_at_ms": duration_ms + 5, "archs": [arch],
        });
        Share::estimate_ms(&serde_json::from_value(run).unwrap()).map(|ms| ms / 1000)
    }

    #[test]
    fn sharing_is_suggested_only_where_it_would_save_a_lot() {
        assert_eq!(estimate_s(128, 0, 2200), Some(31));
        for (passed, failed, each_ms) in
            [(1000, 0, 190), (8, 0, 2200), (1, 0, 600_000), (28, 100, 2200), (0, 0, 0), (1, 0, 0)]
        {
            assert_eq!(
                estimate_s(passed, failed, each_ms),
                None,
                "{passed} + {failed} of {each_ms} ms"
            );
        }
    }
}

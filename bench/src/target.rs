//! Speed targets, and whether they were met.

use crate::table::Table;

pub struct Target {
    claim: String,
    bound: Bound,
    unit: &'static str,
    /// None if its workload or one of its runners was left out.
    measured: Option<f64>,
}

#[derive(Clone, Copy)]
pub enum Bound {
    AtLeast(f64),
    AtMost(f64),
    Under(f64),
}

#[derive(Debug, PartialEq)]
pub enum Judgement {
    Met,
    Missed,
    NotMeasured,
}

impl Target {
    pub fn new(claim: String, bound: Bound, unit: &'static str, measured: Option<f64>) -> Self {
        Self { claim, bound, unit, measured }
    }

    pub fn ratio(claim: String, bound: Bound, above: Option<f64>, below: Option<f64>) -> Self {
        Self { claim, bound, unit: "x", measured: above.zip(below).map(|(a, b)| a / b) }
    }

    pub fn mib(claim: String, bound: Bound, measured: Option<f64>) -> Self {
        Self { claim, bound, unit: " MiB", measured }
    }

    pub fn ms(claim: String, bound: Bound, measured: Option<f64>) -> Self {
        Self { claim, bound, unit: " ms", measured }
    }

    pub fn judge(&self) -> Judgement {
        let Some(measured) = self.measured else { return Judgement::NotMeasured };
        let holds = match self.bound {
            Bound::AtLeast(limit) => measured >= limit,
            Bound::AtMost(limit) => measured <= limit,
            Bound::Under(limit) => measured < limit,
        };
        if holds && measured.is_finite() { Judgement::Met } else { Judgement::Missed }
    }
}

pub fn table(targets: &[Target]) -> Table {
    let mut table = Table::new(["Target", "Bound", "Measured", "Result"]);
    for target @ Target { claim, bound, unit, measured } in targets {
        let bound = match bound {
            Bound::AtLeast(limit) => format!("at least {limit}{unit}"),
            Bound::AtMost(limit) => format!("at most {limit}{unit}"),
            Bound::Under(limit) => format!("under {limit}{unit}"),
        };
        let measured = measured.map(|value| format!("{value:.3}{unit}")).unwrap_or_default();
        let result = match target.judge() {
            Judgement::Met => "met",
            Judgement::Missed => "MISSED",
            Judgement::NotMeasured => "not measured",
        };
        table.push([claim.as_str(), &bound, &measured, result]);
    }
    table
}

#[cfg(test)]
mod tests {
    use super::Bound::*;
    use super::Judgement::*;
    use super::*;

    #[test]
    fn a_bound_is_judged_on_the_unrounded_figure() {
        for (bound, measured, expected) in [
            (AtLeast(1.5), 1.5, Met),
            (AtLeast(1.5), 1.4999, Missed),
            (AtMost(1.05), 1.05, Met),
            (AtMost(1.05), 1.0501, Missed),
            (Under(100.0), 99.9999, Met),
            (Under(100.0), 100.0, Missed),
        ] {
            let target = Target::mib(String::new(), bound, Some(measured));
            assert_eq!(target.judge(), expected, "{measured}");
        }
    }

    #[test]
    fn a_missing_or_meaningless_figure_is_never_met() {
        let judge = |above, below| Target::ratio(String::new(), AtLeast(1.5), above, below).judge();
        assert_eq!(judge(Some(3.0), Some(1.0)), Met);
        assert_eq!(judge(Some(3.0), None), NotMeasured);
        assert_eq!(judge(None, Some(1.0)), NotMeasured);
        assert_eq!(judge(Some(3.0), Some(0.0)), Missed);
    }
}

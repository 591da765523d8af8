//! The variables by which a scheduler or a user limits a process to some GPUs.

use std::collections::BTreeMap;
use std::fmt;

use gpulane_model::MASK_VARIABLES;

pub(crate) const CUDA: &str = "CUDA_VISIBLE_DEVICES";
pub(crate) const CUDA_ORDER: &str = "CUDA_DEVICE_ORDER";
pub(crate) const ROCR: &str = "ROCR_VISIBLE_DEVICES";
pub(crate) const HIP: &str = "HIP_VISIBLE_DEVICES";
pub(crate) const OPENCL: &str = "GPU_DEVICE_ORDINAL";

/// The value of [`CUDA_ORDER`] that makes CUDA count by PCI address.
pub(crate) const PCI_ORDER: &str = "PCI_BUS_ID";

/// The masks in an environment. Collecting `(name, value)` pairs keeps those that are masks.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Masks(BTreeMap<&'static str, String>);

fn variables() -> impl Iterator<Item = &'static str> {
    MASK_VARIABLES.into_iter().chain([CUDA_ORDER])
}

impl Masks {
    pub fn from_env() -> Self {
        let value = |name| Some(std::env::var_os(name)?.to_string_lossy().into_owned());
        variables().filter_map(|name| Some((name, value(name)?))).collect()
    }

    /// These masks, with `others` where a variable is not set.
    #[must_use]
    pub fn or(self, others: Self) -> Self {
        Self(others.0.into_iter().chain(self.0).collect())
    }

    /// Variables to set (`Some`) or remove (`None`) so that a process has exactly these masks.
    pub(crate) fn environment(&self) -> Vec<(&'static str, Option<String>)> {
        variables().map(|name| (name, self.0.get(name).cloned())).collect()
    }

    pub(crate) fn get(&self, variable: &str) -> Option<&str> {
        self.0.get(variable).map(String::as_str)
    }

    /// Says what `variable` did, if it took any GPU away.
    pub(crate) fn note_hidden(
        &self,
        variable: &str,
        before: usize,
        after: usize,
    ) -> Option<String> {
        let value = self.get(variable)?;
        let plural = if before == 1 { "" } else { "s" };
        (after < before).then(|| {
            format!("{variable}={value:?} hides {} of {before} GPU{plural}", before - after)
        })
    }
}

impl<N: AsRef<str>, V: Into<String>> FromIterator<(N, V)> for Masks {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(environment: I) -> Self {
        let mask = |(name, value): (N, V)| {
            Some((variables().find(|known| *known == name.as_ref())?, value.into()))
        };
        Self(environment.into_iter().filter_map(mask).collect())
    }
}

impl fmt::Display for Masks {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.0.is_empty() {
            return f.pad("no mask");
        }
        let set: Vec<_> = self.0.iter().map(|(name, value)| format!("{name}={value:?}")).collect();
        f.pad(&set.join(" "))
    }
}

/// The one item that an abbreviated UUID names. An ambiguous one names nothing.
pub(crate) fn by_uuid_prefix<'a, T>(
    prefix: &str,
    candidates: impl Iterator<Item = (&'a str, T)>,
) -> Option<T> {
    let mut matches = candidates.filter(|(uuid, _)| {
        uuid.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix))
    });
    let (_, first) = matches.next()?;
    matches.next().is_none().then_some(first)
}

//! Which architectures a build that has no `{arch}` in its path is for.

use std::path::Path;

use gpulane_model::Arch;

use crate::device_code::{self, DeviceCode};
use crate::discovery::Search;

#[derive(Debug, thiserror::Error)]
#[error(
    "cannot tell which GPUs this was built for, and there are several kinds; \
     choose with --arch ({})", .0.iter().map(Arch::to_string).collect::<Vec<_>>().join(", ")
)]
pub struct UnknownBuild(Vec<Arch>);

pub(crate) struct Fit {
    pub archs: Vec<Arch>,
    /// Architectures that must not be green without it, but cannot run it, and why.
    pub misfits: Option<(Vec<Arch>, String)>,
}

/// A program need not be readable to run, and one that is missing says so when it is started.
pub(crate) fn code_of(program: &Path) -> DeviceCode {
    device_code::read(program).unwrap_or_default()
}

impl Search<'_> {
    /// `codes` are those of the build's programs.
    pub fn fit(&self, mut codes: Vec<DeviceCode>) -> Result<Fit, UnknownBuild> {
        codes.retain(|code| !code.is_empty());
        let were_named = self.options.archs_were_named || !self.rule.archs.is_empty();
        let Some(first) = codes.first() else {
            return match were_named || self.archs.len() == 1 {
                true => Ok(Fit { archs: self.archs.clone(), misfits: None }),
                false => Err(UnknownBuild(self.archs.clone())),
            };
        };
        let (mut archs, others): (Vec<Arch>, Vec<Arch>) =
            self.archs.iter().partition(|&&arch| codes.iter().any(|code| code.runs_on(arch)));
        // One portable program must not draw the rest to a GPU that they cannot use.
        let runs_all = |arch: &Arch| codes.iter().all(|code| code.runs_on(*arch));
        if !were_named && archs.iter().any(runs_all) {
            archs.retain(runs_all);
        }
        let misfits = (!others.is_empty() && (were_named || archs.is_empty())).then(|| {
            let names: Vec<String> = others.iter().map(Arch::to_string).collect();
            let reason = format!("it is built for {first}, which {} cannot run", names.join(", "));
            (others, reason)
        });
        Ok(Fit { archs, misfits })
    }
}

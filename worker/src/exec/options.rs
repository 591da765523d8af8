use std::path::PathBuf;

use gpulane_model::{Arch, Pin, Span};
use serde::{Deserialize, Serialize};

/// What a command asks for. A hook file holds one of these, so it needs no environment.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ExecOptions {
    /// Any of these will do. With none, the program's device code decides.
    pub archs: Vec<Arch>,
    /// 1 by default.
    pub gpus: Option<u32>,
    /// How many commands may be on a GPU at once. By default 1, or what an enclosing run says.
    pub share: Option<u32>,
    pub wait: Option<Span>,
    pub timeout: Option<Span>,
    pub pin: Option<Pin>,
    /// Goes before the command, whose first words are then its options.
    pub loader: Option<PathBuf>,
    pub lock_dir: Option<PathBuf>,
    pub simulate: Option<String>,
}

impl ExecOptions {
    pub(super) fn gpu_count(&self) -> usize {
        self.gpus.unwrap_or(1).max(1) as usize
    }
}

//! Meeting `RESOURCE_GROUPS` with the GPUs that a test will hold.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use gpulane_model::{Allocation, ResourceIds};

use super::listed::ResourceGroup;

/// A wrapper script is small; anything larger is a program or data.
const SCRIPT_BYTES: u64 = 256 << 10;

/// Returns the groups and how many GPUs they take. Slots have no fixed unit, so requirements share
/// a GPU only if the suite says how many it has.
pub(super) fn allocate(
    groups: &[ResourceGroup],
    gpu_slots: Option<u32>,
) -> (Vec<Vec<Allocation>>, u32) {
    let mut free_slots: Vec<u32> = Vec::new();
    let mut take_gpu = |slots: u32| {
        let with_room = gpu_slots.and_then(|_| free_slots.iter().position(|free| *free >= slots));
        let gpu = with_room.unwrap_or_else(|| {
            free_slots.push(gpu_slots.unwrap_or(0));
            free_slots.len() - 1
        });
        free_slots[gpu] = free_slots[gpu].saturating_sub(slots);
        gpu as u32
    };
    let mut allocations = Vec::new();
    for group in groups {
        let each = group.requirements.iter().map(|wanted| Allocation {
            resource: wanted.resource.clone(),
            slots: wanted.slots,
            gpu: is_gpu(&wanted.resource).then(|| take_gpu(wanted.slots)),
        });
        allocations.push(each.collect());
    }
    (allocations, free_slots.len() as u32)
}

fn is_gpu(resource: &str) -> bool {
    resource.contains("gpu") || resource.contains("cuda") || resource.starts_with("gfx")
}

/// Which scripts set a visibility variable.
#[derive(Default)]
pub(super) struct Scripts(HashMap<String, bool>);

impl Scripts {
    /// A wrapper that copies ordinal 0 into the mask would send every test to the host's first GPU.
    pub fn ids_for(&mut self, words: &[String], cwd: &Path) -> ResourceIds {
        let mut is_wrapper = |word: &String| {
            let path =
                cwd.join(word.strip_prefix("-P").map_or(&**word, |p| p.trim_start_matches('=')));
            *self.0.entry(path.to_string_lossy().into_owned()).or_insert_with(|| {
                path.metadata().is_ok_and(|file| file.is_file() && file.len() <= SCRIPT_BYTES)
                    && fs::read_to_string(&path).is_ok_and(|text| sets_a_mask(&text))
            })
        };
        match words.iter().any(|word| sets_a_mask(word) || is_wrapper(word)) {
            true => ResourceIds::Mask,
            false => ResourceIds::Ordinal,
        }
    }
}

/// HIP's own mask counts within ROCr's, so ordinals are right for it.
fn sets_a_mask(text: &str) -> bool {
    text.contains("CTEST_RESOURCE_GROUP")
        && ["CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"].iter().any(|mask| {
            let is_read =
                |at: usize| ["$", "${", "$ENV{"].iter().any(|read| text[..at].ends_with(read));
            text.match_indices(mask).any(|(at, _)| !is_read(at))
        })
}

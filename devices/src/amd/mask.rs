//! AMD's two layers of masks. Each has its own syntax, and the second counts what the first left.

use std::collections::HashSet;

use crate::Masks;
use crate::gpu::Entry;
use crate::masks::{CUDA, HIP, OPENCL, ROCR, by_uuid_prefix};

type Reader = fn(&str, &[&Entry]) -> Vec<usize>;

pub(crate) fn apply_masks<'a>(
    entries: &'a [Entry],
    masks: &Masks,
    notes: &mut Vec<String>,
) -> Vec<&'a Entry> {
    // HIP ignores OpenCL's mask. Where it is the only one, it still says which GPUs are ours.
    let opencl = masks.get(ROCR).is_none().then_some(OPENCL);
    let upper = [HIP, CUDA].into_iter().chain(opencl).find(|name| masks.get(name).is_some());
    let layers: [(&str, Reader); 2] = [(ROCR, as_rocr_reads), (upper.unwrap_or(HIP), as_hip_reads)];
    let mut left: Vec<&Entry> = entries.iter().collect();
    for (variable, read) in layers {
        let Some(mask) = masks.get(variable) else { continue };
        let kept: Vec<_> = read(mask, &left).into_iter().map(|index| left[index]).collect();
        if let Some(note) = masks.note_hidden(variable, left.len(), kept.len()) {
            let why = match variable {
                CUDA => format!(" (HIP reads it when {HIP} is not set)"),
                HIP if masks.get(ROCR).is_some() => format!(" (it counts those that {ROCR} left)"),
                _ => String::new(),
            };
            notes.push(format!("AMD: {note}{why}"));
        }
        left = kept;
    }
    left
}

/// An invalid, ambiguous or repeated item ends the list.
fn as_rocr_reads(mask: &str, entries: &[&Entry]) -> Vec<usize> {
    let index = |item: &str| {
        if item.len() > "GPU-".len() && item.starts_with(['G', 'g']) {
            let uuids = entries.iter().enumerate();
            by_uuid_prefix(item, uuids.filter_map(|(at, entry)| Some((entry.uuid.as_deref()?, at))))
        } else {
            c_integer(item).filter(|&index| index < entries.len())
        }
    };
    let mut seen = HashSet::new();
    mask.split(',').map(str::trim).map_while(index).take_while(|&at| seen.insert(at)).collect()
}

/// Like `strtol` in base 0: `0x10` is sixteen and `010` is eight.
fn c_integer(item: &str) -> Option<usize> {
    let digits = item.strip_prefix('+').unwrap_or(item).to_ascii_lowercase();
    match digits.strip_prefix("0x") {
        Some(hex) => usize::from_str_radix(hex, 16).ok(),
        None => usize::from_str_radix(&digits, if digits.starts_with('0') { 8 } else { 10 }).ok(),
    }
}

/// An invalid item ends the list, and even a space makes one invalid. A repeated one is passed
/// over, and an ambiguous UUID means its first match.
fn as_hip_reads(mask: &str, entries: &[&Entry]) -> Vec<usize> {
    let unquoted = mask.trim_matches(' ').strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    let index = |item: &str| {
        if item.starts_with("GPU-") {
            let matches = |uuid: &String| uuid.starts_with(item);
            entries.iter().position(|entry| entry.uuid.as_ref().is_some_and(matches))
        } else {
            item.parse()
                .ok()
                .filter(|index: &usize| *index < entries.len() && index.to_string() == item)
        }
    };
    let mut seen = HashSet::new();
    unquoted.unwrap_or(mask).split(',').map_while(index).filter(|&at| seen.insert(at)).collect()
}

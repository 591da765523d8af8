//! `CUDA_VISIBLE_DEVICES`, as CUDA reads it.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{CudaOrder, cuda};
use crate::Masks;
use crate::gpu::Entry;
use crate::masks::{CUDA, CUDA_ORDER, PCI_ORDER, by_uuid_prefix};

pub(crate) fn apply_masks<'a>(
    entries: &'a [Entry],
    order: CudaOrder,
    masks: &Masks,
    patience: Duration,
    notes: &mut Vec<String>,
) -> Vec<&'a Entry> {
    let Some(mask) = masks.get(CUDA) else {
        return entries.iter().collect();
    };
    let indices_are_ours = match order {
        CudaOrder::AsListed => true,
        CudaOrder::AsListedOnRequest => masks.get(CUDA_ORDER) == Some(PCI_ORDER),
        CudaOrder::Unknown => false,
    };
    let items = mask.split(',').map(str::trim);
    // The first item decides between indices and UUIDs. An item of the other kind is invalid.
    let left = if leading_index(mask.trim_start()).is_none() {
        by_uuids(entries, items)
    } else if indices_are_ours {
        let indices = items.map_while(|item| leading_index(item).filter(|&i| i < entries.len()));
        unless_repeated(indices).into_iter().map(|index| &entries[index]).collect()
    } else {
        match cuda::visible_uuids(masks, patience) {
            Ok(uuids) => uuids.iter().filter_map(|uuid| with_bare_uuid(entries, uuid)).collect(),
            Err(error) => {
                notes.push(format!(
                    "NVIDIA: on this host only CUDA knows which GPUs {CUDA}={mask:?} means, and \
                     asking it failed ({error}); name them by UUID instead"
                ));
                return Vec::new();
            }
        }
    };
    let note = masks.note_hidden(CUDA, entries.len(), left.len());
    notes.extend(note.map(|note| format!("NVIDIA: {note}")));
    left
}

/// Like `strtol`, CUDA ignores what follows the digits.
fn leading_index(item: &str) -> Option<usize> {
    let digits = item.strip_prefix(['+', '-']).unwrap_or(item);
    let rest = digits.trim_start_matches(|c: char| c.is_ascii_digit());
    item[..item.len() - rest.len()].parse::<i64>().ok()?.try_into().ok()
}

/// A card in MIG mode stands for its instances.
fn by_uuids<'a, 'm>(entries: &'a [Entry], items: impl Iterator<Item = &'m str>) -> Vec<&'a Entry> {
    let names = |entry: &'a Entry| entry.uuid.iter().chain(&entry.card_uuid).map(String::as_str);
    let known: BTreeSet<&str> = entries.iter().flat_map(names).collect();
    let named = items
        .take_while(|item| item.len() > "GPU-".len())
        .map_while(|item| by_uuid_prefix(item, known.iter().map(|&uuid| (uuid, uuid))));
    let positions = named.flat_map(|uuid| {
        (0..entries.len()).filter(move |&at| names(&entries[at]).any(|name| name == uuid))
    });
    unless_repeated(positions).into_iter().map(|at| &entries[at]).collect()
}

/// CUDA refuses to start if a mask names a GPU twice.
fn unless_repeated(positions: impl Iterator<Item = usize>) -> Vec<usize> {
    let mut seen = BTreeSet::new();
    positions.map(|at| seen.insert(at).then_some(at)).collect::<Option<_>>().unwrap_or_default()
}

/// CUDA gives a UUID without `GPU-` or `MIG-`.
fn with_bare_uuid<'a>(entries: &'a [Entry], bare: &str) -> Option<&'a Entry> {
    entries.iter().find(|entry| entry.uuid.as_ref().is_some_and(|uuid| uuid.ends_with(bare)))
}

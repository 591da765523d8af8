//! Turns NVML's cards into the GPUs that tests can be given.

use std::time::Duration;

use gpulane_model::{DeviceId, Vendor};
use serde::{Deserialize, Serialize};

use super::nvml::{self, Card, Survey, Unit};
use crate::gpu::{Address, Entry, Listing};
use crate::health::usage::is_nearly_full;
use crate::{Gpu, Unavailable};

/// What is known, without asking CUDA, of how it numbers the GPUs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum CudaOrder {
    /// The cards are of one model, so "fastest first" is PCI order too.
    AsListed,
    /// As listed only under `CUDA_DEVICE_ORDER=PCI_BUS_ID`.
    AsListedOnRequest,
    /// CUDA may or may not count a card that is sick or in MIG mode.
    Unknown,
}

pub(crate) struct Discovered {
    pub listing: Listing,
    pub order: CudaOrder,
    /// True also of a driver that hangs or fails, since CUDA might still reach its cards.
    pub has_driver: bool,
}

pub(crate) fn discover(patience: Duration) -> Discovered {
    match nvml::survey(patience) {
        Ok(survey) => list(survey),
        Err(fault) => Discovered {
            listing: Listing::nothing(format!("NVIDIA: {fault}")),
            order: CudaOrder::Unknown,
            has_driver: !fault.means_no_driver(),
        },
    }
}

fn list(survey: Survey) -> Discovered {
    let mut listing = Listing::default();
    if survey.cards.is_empty() {
        listing.notes.push("NVIDIA: the driver lists no GPU".to_owned());
    }
    let mut cards = Vec::new();
    let mut any_sick = false;
    for (index, card) in survey.cards.into_iter().enumerate() {
        match card {
            Ok(card) => cards.push(card),
            Err(fault) => {
                any_sick |= !fault.means_no_access();
                listing.unopened.push(Unavailable {
                    // It will not tell its UUID.
                    id: DeviceId::new(format!("NVML-{index}")),
                    vendor: Vendor::Nvidia,
                    arch: None,
                    name: "NVIDIA GPU".to_owned(),
                    reason: format!("it cannot be opened: {fault}"),
                });
            }
        }
    }
    cards.sort_by_key(|card| card.pci_address);
    let order = if any_sick { CudaOrder::Unknown } else { cuda_order(&cards) };
    for (index, card) in cards.iter().enumerate() {
        let index = (order != CudaOrder::Unknown).then_some(index);
        listing.counted.extend(entries(card, index, survey.driver.as_deref()));
    }
    Discovered { listing, order, has_driver: true }
}

fn cuda_order(cards: &[Card]) -> CudaOrder {
    let unplaced = cards.len() > 1 && cards.iter().any(|card| card.pci_address.is_none());
    if unplaced || cards.iter().any(|card| card.instances.is_some()) {
        CudaOrder::Unknown
    } else if cards
        .iter()
        .all(|card| card.whole.name == cards[0].whole.name && card.arch == cards[0].arch)
    {
        CudaOrder::AsListed
    } else {
        CudaOrder::AsListedOnRequest
    }
}

fn entries(card: &Card, index: Option<usize>, driver: Option<&str>) -> Vec<Entry> {
    let usable = |unit: &Unit, card_uuid| Entry {
        gpu: Ok(Gpu {
            id: DeviceId::new(unit.uuid.as_str()),
            arch: card.arch,
            name: unit.name.clone(),
            memory_mib: unit.memory_mib,
            driver: driver.map(str::to_owned),
            simulated: false,
            is_easily_blocked: card.is_exclusive || is_nearly_full(unit.free_mib),
            address: Address::Cuda { index },
        }),
        uuid: Some(unit.uuid.clone()),
        card_uuid,
    };
    let unusable = |reason: &str| Entry {
        gpu: Err(Unavailable {
            id: DeviceId::new(card.whole.uuid.as_str()),
            vendor: Vendor::Nvidia,
            arch: Some(card.arch),
            name: card.whole.name.clone(),
            reason: reason.to_owned(),
        }),
        uuid: Some(card.whole.uuid.clone()),
        card_uuid: None,
    };
    match card.instances.as_deref() {
        _ if card.prohibited => vec![unusable("its compute mode is `prohibited`")],
        None => vec![usable(&card.whole, None)],
        Some([]) => vec![unusable("it is in MIG mode and has no instance that can be opened")],
        Some(instances) => {
            instances.iter().map(|unit| usable(unit, Some(card.whole.uuid.clone()))).collect()
        }
    }
}

use gpulane_model::Arch;

use crate::host::{Host, SHORT_PATIENCE, card, instance};

pub fn cards_are_listed_in_pci_order_without_calling_cuda() {
    let host = Host::new("90:bus=200,75:bus=3,120:bus=17");
    let seen = host.list(&[]);
    assert_eq!(seen.ids(), [card(1), card(2), card(0)]);
    let gpu = &seen.gpus[1];
    assert_eq!((gpu.arch, &*gpu.name, gpu.memory_mib), (Arch::nvidia(12, 0), "Fake 120", 81920));
    assert_eq!((gpu.driver.as_deref(), gpu.simulated), (Some("580.00.01"), false));
    assert!(seen.unavailable.is_empty() && seen.notes.is_empty(), "{seen:?}");
    assert_eq!(host.cuda_inits(), []);
}

pub fn mig_instances_stand_in_for_their_card() {
    let seen = Host::new("80:mig=2,90,80:mig=0").list(&[]);
    assert_eq!(seen.ids(), [instance(0, 1), instance(0, 2), card(1)]);
    let gpu = &seen.gpus[0];
    assert_eq!((gpu.arch, gpu.memory_mib), (Arch::nvidia(8, 0), 10240));
    assert_eq!(gpu.name, "Fake 80 MIG 1g.10gb");
    assert!(gpu.card().is_mig_instance && !seen.gpus[2].card().is_mig_instance);
    let [empty] = &seen.unavailable[..] else { panic!("{seen:?}") };
    assert_eq!((empty.id.as_str(), empty.arch), (&*card(2), Some(Arch::nvidia(8, 0))));
    assert!(empty.reason.contains("MIG mode and has no instance"), "{empty:?}");
}

pub fn cards_that_cannot_be_used_say_why_and_the_others_work() {
    let seen = Host::new("90:denied,90,90:lost,90:prohibited,90").list(&[]);
    assert_eq!(seen.ids(), [card(1), card(4)]);
    let expected = [(&*card(3), "prohibited"), ("NVML-0", "permission"), ("NVML-2", "off the bus")];
    assert_eq!(seen.unavailable.len(), expected.len());
    for (gpu, (id, why)) in seen.unavailable.iter().zip(expected) {
        assert!(gpu.id.as_str() == id && gpu.reason.contains(why), "{gpu:?}");
    }
}

pub fn a_card_that_refuses_optional_queries_is_used() {
    let seen = Host::new("87:terse").list(&[("CUDA_VISIBLE_DEVICES", "0")]);
    assert_eq!(seen.ids(), [card(0)]);
    assert_eq!((seen.gpus[0].arch, seen.gpus[0].memory_mib), (Arch::nvidia(8, 7), 0));
}

pub fn a_driver_that_fails_or_hangs_gives_a_note() {
    for (gpus, init, note) in [
        ("", "0", "NVIDIA: the driver lists no GPU"),
        ("90", "9", "NVIDIA: NVIDIA driver is not loaded"),
        ("90", "18", "NVIDIA: RM detects a driver/library version mismatch"),
        ("90", "hang", "NVIDIA: the driver did not answer within 1.5s"),
    ] {
        let seen = Host::new(gpus).list(&[("FAKE_NVML_INIT", init), SHORT_PATIENCE]);
        assert!(seen.gpus.is_empty());
        assert_eq!(seen.notes, [note]);
    }
}

pub fn a_card_that_hangs_is_given_up_alone() {
    let seen = Host::new("90:hang,90").list(&[SHORT_PATIENCE]);
    assert_eq!(seen.ids(), [card(1)]);
    assert!(seen.unavailable[0].reason.contains("did not answer"), "{seen:?}");
}

pub fn a_simulation_never_touches_the_driver() {
    let seen = Host::new("90").list(&[
        ("SIMULATE", "sm_80,sm_90"),
        ("CUDA_VISIBLE_DEVICES", "0"),
        ("FAKE_NVML_INIT", "crash"),
        ("FAKE_CUDA_INIT", "crash"),
    ]);
    let [gpu] = &seen.gpus[..] else { panic!("{seen:?}") };
    assert_eq!((gpu.arch, gpu.simulated), (Arch::nvidia(8, 0), true));
}

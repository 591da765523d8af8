use gpulane_devices::pin_environment;
use gpulane_model::Pin;

use crate::host::{Host, SHORT_PATIENCE, card, instance, process_folder};

const MASK: &str = "CUDA_VISIBLE_DEVICES";

pub fn cuda_is_not_asked_where_the_order_is_known() {
    for (gpus, mask, order, expected) in [
        ("90:bus=9,90:bus=2", "0", "FASTEST_FIRST", vec![card(1)]),
        ("90:denied,90,90", "1", "FASTEST_FIRST", vec![card(2)]),
        ("90:prohibited,90,90", "1", "FASTEST_FIRST", vec![card(1)]),
        ("80,90", "0", "PCI_BUS_ID", vec![card(0)]),
        ("80,90", "GPU-c0de0001", "FASTEST_FIRST", vec![card(1)]),
        ("80,90", "GPU-c0de", "FASTEST_FIRST", vec![]),
        ("80,90", "", "FASTEST_FIRST", vec![]),
        ("80,90", "-1", "FASTEST_FIRST", vec![]),
    ] {
        let host = Host::new(gpus);
        let seen = host.list(&[(MASK, mask), ("CUDA_DEVICE_ORDER", order)]);
        assert_eq!(seen.ids(), expected, "{gpus} under {mask:?}");
        assert_eq!(host.cuda_inits(), [], "{gpus} under {mask:?}");
    }
}

pub fn cuda_is_asked_what_indices_mean_elsewhere() {
    for (gpus, mask, expected) in [
        ("80,90", "0", vec![card(1)]),
        ("75,80,90", "2,0", vec![card(0), card(2)]),
        ("80,90", "2", vec![]),
        ("80:mig=3,80:mig=2", "1", vec![instance(1, 1)]),
        ("90:lost,90,90", "1", vec![card(2)]),
        ("90:terse:bus=9,90:terse:bus=2", "0", vec![card(1)]),
    ] {
        let host = Host::new(gpus);
        let seen = host.list(&[(MASK, mask)]);
        assert_eq!(seen.ids(), expected, "{gpus} under {mask:?}");
        assert!(seen.notes[0].contains("hides"), "{seen:?}");
        let [(_, asked)] = &host.cuda_inits()[..] else { panic!("{gpus} under {mask:?}") };
        assert_eq!(asked, mask);
    }
}

pub fn no_gpu_is_guessed_when_cuda_cannot_be_asked() {
    for (init, why) in [
        ("803", "cuInit returned error 803"),
        ("crash", "ended without an answer"),
        ("hang", "no answer within 1.5s"),
    ] {
        let host = Host::new("80,90");
        let seen = host.list(&[(MASK, "0"), ("FAKE_CUDA_INIT", init), SHORT_PATIENCE]);
        assert!(seen.gpus.is_empty());
        assert!(seen.notes[0].contains(why) && seen.notes[0].contains("by UUID"), "{seen:?}");
        assert!(!process_folder(host.cuda_inits()[0].0).exists(), "the helper was left behind");
    }
}

pub fn uuids_name_mig_instances() {
    let host = Host::new("80:mig=2,80:mig=2,90");
    let mixed = format!("{},{},{}", instance(1, 2), instance(0, 1), card(2));
    assert_eq!(host.list(&[(MASK, &mixed)]).ids().join(","), mixed);
    assert_eq!(host.list(&[(MASK, "GPU-c0de0001")]).ids(), [instance(1, 1), instance(1, 2)]);
}

pub fn an_index_is_pinned_only_where_it_is_certain() {
    for (gpus, expected) in [
        ("90:bus=9,80:bus=2", "1".to_owned()),
        ("90:denied,90:prohibited,90", "1".to_owned()),
        ("90:lost,90", card(1)),
        ("80:mig=2,80", card(1)),
        ("80:mig=2", instance(0, 2)),
    ] {
        let host = Host::new(gpus);
        let last = host.list(&[]).gpus.pop().unwrap();
        let pinned = pin_environment(&[&last], Pin::Index);
        let set: Vec<_> =
            pinned.iter().filter_map(|(name, value)| Some((*name, value.as_deref()?))).collect();
        assert!(set.contains(&(MASK, &expected)), "{gpus}: {set:?}");
        assert_eq!(host.list(&set).gpus, [last]);
    }
}

//! Simulation, masks and pinning, on simulated hosts.

use std::collections::{BTreeMap, HashSet};

use gpulane_devices::{Gpu, Inventory, Masks, Simulation, pin_environment};
use gpulane_model::{MASK_VARIABLES, Pin, Vendor};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

const CUDA: &str = "CUDA_VISIBLE_DEVICES";
const ROCR: &str = "ROCR_VISIBLE_DEVICES";
const HIP: &str = "HIP_VISIBLE_DEVICES";
const OPENCL: &str = "GPU_DEVICE_ORDINAL";

fn inventory(host: &str) -> Inventory {
    Inventory::discover(Some(&host.parse().unwrap()))
}

fn gpus(host: &str) -> Vec<Gpu> {
    inventory(host).visible(&Masks::default()).gpus
}

fn ids(host: &str) -> Vec<String> {
    gpus(host).iter().map(|gpu| gpu.id.to_string()).collect()
}

/// The positions of the GPUs that `variables` leave.
fn left(host: &str, variables: &[(&str, &str)]) -> Vec<usize> {
    let all = gpus(host);
    let visible = inventory(host).visible(&variables.iter().copied().collect());
    visible.gpus.iter().map(|gpu| all.iter().position(|other| other == gpu).unwrap()).collect()
}

#[test]
fn a_simulation_reads_as_people_type_it() {
    for (typed, clean) in [
        ("sm_90:2,gfx942", "sm_90:2,gfx942"),
        (" SM_90 : 2 ,, GFX90A:1,\r\n", "sm_90:2,gfx90a"),
        ("sm_90:2:10 gib", "sm_90:2:10GiB"),
        ("sm_80:1:2048MiB,sm_80:1023:500MIB", "sm_80:1:2GiB,sm_80:1023:500MiB"),
    ] {
        let simulation: Simulation = typed.parse().unwrap();
        assert_eq!(simulation.to_string(), clean);
        assert_eq!(clean.parse(), Ok(simulation));
    }
    let sizes: Vec<_> = gpus("sm_90:2:10GiB,gfx942").iter().map(|gpu| gpu.memory_mib).collect();
    assert_eq!(sizes, [10240, 10240, 81920]);
}

#[test]
fn a_bad_simulation_names_its_fault() {
    for (typed, complaint) in [
        (" , ", "no GPU to simulate"),
        ("sm_91:2", "did you mean `sm_90`?"),
        (":2", "unknown architecture"),
        ("sm_90:0", "`0` is not a number of GPUs from 1 to 1024"),
        ("sm_90:1025", "`1025` is not a number"),
        ("sm_90:", "is not a number"),
        ("sm_90:10GiB", "`10GiB` is not a number"),
        ("sm_90:1:10", "`10` is not a memory size"),
        ("sm_90:1:0GiB", "not a memory size"),
        ("sm_90:1:4194304GiB", "not a memory size"),
        ("sm_90:1:1GiB:x", "not a memory size"),
        ("sm_90:1000,gfx942:25", "at most 1024"),
    ] {
        let message = typed.parse::<Simulation>().unwrap_err().to_string();
        assert!(message.contains(complaint), "{typed}: {message}");
    }
}

#[test]
fn simulated_ids_depend_only_on_architecture_and_ordinal() {
    let pair = ids("sm_90:2");
    // Stored results and lock files of earlier releases carry these.
    assert_eq!(
        ids("sm_90,gfx942"),
        ["GPU-d1ce4000-7968-5963-68b0-337bd4f82e6f", "GPU-aa22880063c30eb5"]
    );
    assert_eq!(ids("sm_90"), pair[..1]);
    assert_eq!(ids("sm_80:3,sm_90:1:1GiB,sm_90")[3..], pair);
}

#[test]
fn simulated_ids_differ_in_their_first_eight_digits() {
    let archs = ["sm_80", "sm_90", "sm_100", "gfx900", "gfx90a", "gfx942", "gfx1100", "gfx1201"];
    let all = archs.iter().flat_map(|arch| ids(&format!("{arch}:1024")));
    let short: HashSet<_> = all.map(|id| id[.."GPU-12345678".len()].to_owned()).collect();
    assert_eq!(short.len(), archs.len() * 1024);
}

#[test]
fn cuda_masks_are_read_as_cuda_reads_them() {
    let host = "sm_90:8";
    let id = ids(host);
    for (mask, expected) in [
        ("4,5,6", &[4, 5, 6][..]),
        ("", &[]),
        ("2,0", &[2, 0]),
        (" 1 , +3,", &[1, 3]),
        ("1gpu,2\r", &[1, 2]),
        ("0,2,-1,1", &[0, 2]),
        ("0,8,1", &[0]),
        ("0,,1", &[0]),
        ("0,99999999999999999999999,1", &[0]),
        ("0,1,0", &[]),
        ("all", &[]),
        ("GPU-", &[]),
        ("GPU-é", &[]),
        (&id[3][..12], &[3]),
        (&id[3].to_uppercase(), &[3]),
        (&format!("{},{}", id[7], &id[1][..10]), &[7, 1]),
        (&format!("{},GPU-unknown,{}", id[2], id[3]), &[2]),
        (&format!("{},1", id[2]), &[2]),
        (&format!("1,{}", id[2]), &[1]),
        (&format!("{},{}", id[2], &id[2][..12]), &[]),
    ] {
        assert_eq!(left(host, &[(CUDA, mask)]), expected, "{mask:?}");
    }
    assert_eq!(left("sm_90:2", &[(ROCR, ""), (HIP, "1"), (OPENCL, "1")]), [0, 1]);
}

#[test]
fn amd_masks_are_read_in_two_layers() {
    let host = "gfx942:10";
    let id = ids(host);
    let all: Vec<_> = (0..10).collect();
    for (variables, expected) in [
        (&[(ROCR, "3, 1")][..], &[3, 1][..]),
        (&[(ROCR, "")], &[]),
        (&[(ROCR, "0,10,1")], &[0]),
        (&[(ROCR, "0,1,0,2")], &[0, 1]),
        (&[(ROCR, "0x9,010,1x")], &[9, 8]),
        (&[(ROCR, &format!("{},0", id[2][..12].to_lowercase()))], &[2, 0]),
        (&[(HIP, "1")], &[1]),
        (&[(HIP, "")], &[]),
        (&[(HIP, "0,1,0,2")], &[0, 1, 2]),
        (&[(HIP, "0, 1")], &[0]),
        (&[(HIP, "01")], &[]),
        (&[(HIP, "\"2,3\"")], &[2, 3]),
        (&[(HIP, &id[4])], &[4]),
        (&[(ROCR, "4,2"), (HIP, "1")], &[2]),
        (&[(ROCR, "1"), (HIP, "1")], &[]),
        (&[(ROCR, "1"), (HIP, &id[4])], &[]),
        (&[(CUDA, "2")], &[2]),
        (&[(CUDA, "")], &[]),
        (&[(CUDA, &ids("sm_90")[0])], &[]),
        (&[(CUDA, ""), (HIP, "3")], &[3]),
        (&[(OPENCL, "5")], &[5]),
        (&[(OPENCL, "5"), (HIP, "3")], &[3]),
        (&[(OPENCL, "5"), (ROCR, "5")], &[5]),
        (&[("NVIDIA_VISIBLE_DEVICES", "0")], &all),
    ] {
        assert_eq!(left(host, variables), expected, "{variables:?}");
    }
}

#[test]
fn notes_name_the_mask_that_hid_gpus() {
    let masks: Masks = [(CUDA, "3"), (ROCR, "1"), ("HOME", "/")].into_iter().collect();
    assert_eq!(masks.to_string(), r#"CUDA_VISIBLE_DEVICES="3" ROCR_VISIBLE_DEVICES="1""#);
    assert_eq!(
        inventory("sm_90:4,gfx942:2").visible(&masks).notes,
        [
            r#"NVIDIA: CUDA_VISIBLE_DEVICES="3" hides 3 of 4 GPUs"#,
            r#"AMD: ROCR_VISIBLE_DEVICES="1" hides 1 of 2 GPUs"#,
            "AMD: CUDA_VISIBLE_DEVICES=\"3\" hides 1 of 1 GPU (HIP reads it when \
             HIP_VISIBLE_DEVICES is not set)",
        ]
    );
    let harmless = [(CUDA, "1,0")].into_iter().collect();
    assert_eq!(inventory("sm_90:2").visible(&harmless).notes, [""; 0]);
}

#[test]
fn each_vendor_is_pinned_by_its_own_variables() {
    let pinned = |host: &str, chosen: &[usize], pin| {
        let all = gpus(host);
        let chosen: Vec<_> = chosen.iter().map(|&at| &all[at]).collect();
        let variables = pin_environment(&chosen, pin);
        let decided = |mask| variables.iter().any(|(name, _)| *name == mask);
        assert!(MASK_VARIABLES.into_iter().all(decided), "{variables:?}");
        let set = variables.iter().filter_map(|(name, v)| Some(format!("{name}={}", v.as_ref()?)));
        set.collect::<Vec<_>>().join(" ")
    };
    let mixed = "sm_90:2,gfx942:2";
    let id = ids(mixed);
    assert_eq!(pinned(mixed, &[], Pin::Uuid), format!("{CUDA}= {ROCR}="));
    assert_eq!(pinned(mixed, &[1], Pin::Uuid), format!("{CUDA}={} {ROCR}=", id[1]));
    assert_eq!(
        pinned(mixed, &[1], Pin::Index),
        format!("{CUDA}=1 {ROCR}= CUDA_DEVICE_ORDER=PCI_BUS_ID")
    );
    assert_eq!(pinned(mixed, &[3], Pin::Uuid), format!("{CUDA}= {ROCR}={} {HIP}=0", id[3]));
    assert_eq!(pinned("gfx942:4", &[3, 1], Pin::Index), format!("{ROCR}=3,1 {HIP}=0,1"));
}

#[test]
fn a_saved_inventory_gives_the_same_answers() {
    let fresh = inventory("sm_90:2,gfx942:2");
    let saved: Inventory = serde_json::from_str(&serde_json::to_string(&fresh).unwrap()).unwrap();
    let masks = [(CUDA, "1")].into_iter().collect();
    assert_eq!(saved.visible(&masks), fresh.visible(&masks));
    assert_eq!(saved.visible(&masks).gpus.len(), 2);
}

fn any_host() -> impl Strategy<Value = String> {
    let archs = select(&["sm_80", "sm_90", "sm_120", "gfx90a", "gfx942", "gfx1100"][..]);
    let group = (archs, 1..=9).prop_map(|(arch, count)| format!("{arch}:{count}"));
    prop::collection::vec(group, 1..5).prop_map(|groups| groups.join(","))
}

fn any_inherited_masks() -> impl Strategy<Value = BTreeMap<&'static str, String>> {
    let values =
        select(&["", "0", "1", "2,0,1", "3,1,0,2,5", "GPU-none"][..]).prop_map(String::from);
    prop::collection::btree_map(select(&MASK_VARIABLES[..]), values, 0..4)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(512)
    })]

    #[test]
    fn a_pinned_process_sees_exactly_its_gpus(
        host in any_host(),
        mut environment in any_inherited_masks(),
        vendor in select(Vendor::ALL),
        picks in prop::collection::vec(any::<Index>(), 0..12),
        pin in select(Pin::ALL),
    ) {
        let inventory = inventory(&host);
        let mut free = inventory.visible(&environment.clone().into_iter().collect()).gpus;
        free.retain(|gpu| gpu.arch.vendor() == vendor);
        let picks = picks.iter().take(free.len());
        let granted: Vec<_> = picks.map(|pick| free.remove(pick.index(free.len()))).collect();

        for (name, value) in pin_environment(&granted.iter().collect::<Vec<_>>(), pin) {
            match value {
                Some(value) => environment.insert(name, value),
                None => environment.remove(name),
            };
        }
        prop_assert_eq!(inventory.visible(&environment.into_iter().collect()).gpus, granted);
    }
}

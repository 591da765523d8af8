//! Discovery from KFD topologies: small made-up ones, and captures of real hosts.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use gpulane_model::{Arch, Pin};
use tempfile::TempDir;

use super::kfd::NODES;
use super::{apply_masks, discover, read_usage};
use crate::gpu::Listing;
use crate::health::SensorError;
use crate::masks::ROCR;
use crate::{Gpu, Masks, pin_environment};

struct Host(TempDir);

impl Host {
    /// With every device file, and no topology.
    fn new() -> Self {
        let host = Self(TempDir::new().unwrap());
        host.write("dev/kfd", "");
        (128..200).for_each(|minor| host.write(&format!("dev/dri/renderD{minor}"), ""));
        host
    }

    /// A CPU node, then a gfx942 node for each `(unique_id, location_id)`.
    fn with_gpus(gpus: &[(u64, u32)]) -> Self {
        let host = Self::new();
        host.write(&format!("{NODES}/0/properties"), "cpu_cores_count 64\nsimd_count 0\n");
        for (at, (unique_id, location_id)) in gpus.iter().enumerate() {
            let properties = format!(
                "simd_count 152\nsimd_per_cu 4\ngfx_target_version 90402\ndevice_id 29857\n\
                 location_id {location_id}\ndomain 0\ndrm_render_minor {}\nunique_id {unique_id}\n",
                128 + at
            );
            host.write(&format!("{NODES}/{}/properties", at + 1), &properties);
        }
        host
    }

    fn with_capture(topology: &Path) -> Self {
        let host = Self::new();
        fs::create_dir_all(host.path(NODES).parent().unwrap()).unwrap();
        symlink(topology.join("nodes").canonicalize().unwrap(), host.path(NODES)).unwrap();
        host
    }

    fn path(&self, relative: &str) -> PathBuf {
        self.0.path().join(relative)
    }

    fn write(&self, file: &str, text: &str) {
        fs::create_dir_all(self.path(file).parent().unwrap()).unwrap();
        fs::write(self.path(file), text).unwrap();
    }

    fn list(&self) -> Listing {
        discover(self.0.path(), false)
    }

    fn gpus(&self) -> Vec<Gpu> {
        self.list().counted.into_iter().filter_map(|entry| entry.gpu.ok()).collect()
    }

    /// What each GPU's `ROCR_VISIBLE_DEVICES` would be, having checked that it means that GPU.
    fn pins(&self) -> Vec<String> {
        let listing = self.list();
        let pin = |gpu: &Gpu| {
            let variables = pin_environment(&[gpu], Pin::Uuid).into_iter();
            let masks: Masks = variables.filter_map(|(name, value)| Some((name, value?))).collect();
            let seen = apply_masks(&listing.counted, &masks, &mut Vec::new());
            assert!(
                matches!(seen[..], [only] if only.gpu.as_ref() == Ok(gpu)),
                "{masks}: {seen:?}"
            );
            masks.get(ROCR).unwrap().to_owned()
        };
        self.gpus().iter().map(pin).collect()
    }
}

fn ids(gpus: &[Gpu]) -> Vec<&str> {
    gpus.iter().map(|gpu| gpu.id.as_str()).collect()
}

fn indices(count: usize) -> Vec<String> {
    (0..count).map(|index| index.to_string()).collect()
}

#[test]
fn a_gpu_is_described_from_sysfs() {
    let host = Host::with_gpus(&[(u64::MAX - 1, 0xc318), (0xab, 0x0500)]);
    host.write("proc/sys/kernel/osrelease", "6.8.0\n");
    host.write("sys/bus/pci/devices/0000:c3:03.0/product_name", "AMD Instinct MI300X\n");
    host.write("sys/bus/pci/devices/0000:05:00.0/product_name", "\n");
    for (bank, heap, gib) in [(0, 1, 16_u64), (1, 2, 8), (2, 0, 512)] {
        let properties = format!("heap_type {heap}\nsize_in_bytes {}\n", gib << 30);
        host.write(&format!("{NODES}/1/mem_banks/{bank}/properties"), &properties);
    }
    let gpus = host.gpus();
    assert_eq!(
        ids(&gpus),
        ["GPU-fffffffffffffffe-0000-c3-03.0", "GPU-00000000000000ab-0000-05-00.0"]
    );
    assert_eq!(host.pins(), ["GPU-fffffffffffffffe", "GPU-00000000000000ab"]);
    assert_eq!((&*gpus[0].name, gpus[0].memory_mib), ("AMD Instinct MI300X (38 CUs)", 24 << 10));
    assert_eq!((&*gpus[1].name, gpus[1].memory_mib), ("AMD device 74a1 (38 CUs)", 0));
    assert_eq!(
        (gpus[0].arch, gpus[0].driver.as_deref()),
        (Arch::amd(9, 4, 2), Some("Linux 6.8.0"))
    );
    host.write("sys/module/amdgpu/version", "6.10.5\n");
    assert_eq!(host.gpus()[0].driver.as_deref(), Some("6.10.5"));
}

#[test]
fn a_shared_or_missing_uuid_is_pinned_by_index() {
    let host = Host::with_gpus(&[(7, 0x500), (7, 0x501), (0, 0x600), (0, 0x700), (9, 0x800)]);
    assert_eq!(host.pins(), ["0", "1", "2", "3", "GPU-0000000000000009"]);
    assert_eq!(
        ids(&host.gpus())[..4],
        [
            "GPU-0000000000000007-0000-05-00.0",
            "GPU-0000000000000007-0000-05-00.1",
            "GPU-XX-0000-06-00.0",
            "GPU-XX-0000-07-00.0",
        ]
    );
    let ambiguous = [(ROCR, "4,GPU-0000000000000007,2")].into_iter().collect();
    assert_eq!(apply_masks(&host.list().counted, &ambiguous, &mut Vec::new()).len(), 1);
}

#[test]
fn nodes_count_in_numeric_order_not_by_name_or_address() {
    let descending: Vec<_> = (1..=12).rev().map(|bus| (0, bus << 8)).collect();
    let host = Host::with_gpus(&descending);
    let expected = (1..=12).rev().map(|bus| format!("GPU-XX-0000-{bus:02x}-00.0"));
    assert_eq!(ids(&host.gpus()), expected.collect::<Vec<_>>());
    assert_eq!(host.pins(), indices(12));
}

#[test]
fn a_container_sees_the_same_ids_under_its_own_indices() {
    let host = Host::with_gpus(&[(7, 0x500), (7, 0x501), (7, 0x502), (7, 0x503)]);
    let outside = host.gpus();
    for minor in [128, 130] {
        fs::remove_file(host.path(&format!("dev/dri/renderD{minor}"))).unwrap();
    }
    assert_eq!(ids(&host.gpus()), [ids(&outside)[1], ids(&outside)[3]]);
    assert_eq!(host.pins(), ["0", "1"]);
    let unopened = host.list().unopened;
    assert_eq!((unopened.len(), &unopened[1].id), (2, &outside[2].id));
    assert!(unopened[1].reason.starts_with("/dev/dri/renderD130 cannot be opened"), "{unopened:?}");

    for node in 1..=3 {
        fs::remove_dir_all(host.path(&format!("{NODES}/{node}"))).unwrap();
    }
    assert_eq!(ids(&host.gpus()), [ids(&outside)[3]]);
}

#[test]
fn what_stops_rocm_from_starting_makes_every_gpu_unavailable() {
    let all_blame = |host: &Host, device: &str| {
        let listing = host.list();
        assert_eq!((listing.counted.len(), listing.unopened.len()), (0, 2));
        assert!(listing.unopened.iter().all(|gpu| gpu.reason.contains(device)), "{listing:?}");
    };
    let host = Host::with_gpus(&[(1, 0x500), (2, 0x600)]);
    // Even root cannot open a folder for writing.
    fs::remove_file(host.path("dev/dri/renderD129")).unwrap();
    fs::create_dir(host.path("dev/dri/renderD129")).unwrap();
    all_blame(&host, "/dev/dri/renderD129");
    fs::remove_file(host.path("dev/kfd")).unwrap();
    all_blame(&host, "/dev/kfd");
}

#[test]
fn a_gpu_of_unknown_architecture_is_unavailable_but_keeps_its_index() {
    let host = Host::with_gpus(&[(0, 0x500), (0, 0x600)]);
    host.write(&format!("{NODES}/1/properties"), "simd_count 256\ndrm_render_minor 128\n");
    assert!(host.list().counted[0].gpu.as_ref().unwrap_err().reason.contains("kernel is too old"));
    assert_eq!(host.pins(), ["1"]);
}

#[test]
fn a_host_without_amd_gpus_says_why() {
    let notes = Host::new().list().notes;
    assert!(notes[0].starts_with("AMD: /sys/class/kfd/kfd/topology/nodes: No such"), "{notes:?}");
    assert_eq!(Host::with_gpus(&[]).list().notes, ["AMD: the driver lists no GPU"]);
}

fn captures() -> PathBuf {
    let data = std::env::var_os("GPULANE_TEST_DATA").expect("GPULANE_TEST_DATA is not set");
    Path::new(&data).join("kfd")
}

fn assert_distinct(gpus: &[Gpu], count: usize, arch: &str) {
    assert_eq!((gpus.len(), ids(gpus).iter().collect::<HashSet<_>>().len()), (count, count));
    assert!(gpus.iter().all(|gpu| gpu.arch.to_string() == arch), "{gpus:?}");
}

#[test]
#[ignore = "needs the public KFD captures in GPULANE_TEST_DATA"]
fn eight_mi210_cards_are_pinned_by_uuid() {
    let host = Host::with_capture(&captures().join("mi210-8gpu"));
    let gpus = host.gpus();
    assert_distinct(&gpus, 8, "gfx90a");
    assert_eq!(gpus[0].name, "AMD device 740f (104 CUs)");
    let pins = host.pins();
    assert_eq!(pins[6], format!("GPU-{:016x}", 17_888_023_871_577_450_191_u64));
    assert!(pins.iter().all(|pin| pin.starts_with("GPU-")), "{pins:?}");
}

#[test]
#[ignore = "needs the public KFD captures in GPULANE_TEST_DATA"]
fn partitions_that_share_a_uuid_each_have_an_id_and_an_index() {
    let two_cards = Host::with_capture(&captures().join("mi308-2cards-partitioned"));
    assert_distinct(&two_cards.gpus(), 8, "gfx942");
    assert_eq!(two_cards.gpus()[0].memory_mib, 48 << 10);
    assert_eq!(two_cards.pins(), indices(8));

    let unpacked = TempDir::new().unwrap();
    let mut tar = Command::new("tar");
    tar.arg("-xzf").arg(captures().join("full-captures.tar.gz")).arg("-C").arg(unpacked.path());
    assert!(tar.status().unwrap().success());
    for (capture, count) in [("topology-parsing-mi308", 32), ("topo-mi300-cpx", 63)] {
        let host = Host::with_capture(&unpacked.path().join(capture).join("topology"));
        assert_distinct(&host.gpus(), count, "gfx942");
        assert_eq!(host.pins(), indices(count));
    }
}

#[test]
#[ignore = "needs the public KFD captures in GPULANE_TEST_DATA"]
fn a_2018_kernel_reports_no_architecture() {
    let listing = Host::with_capture(&captures().join("vega10-old-kernel")).list();
    assert_eq!(listing.counted.len(), 2);
    for entry in listing.counted {
        assert!(entry.gpu.unwrap_err().reason.contains("gfx_target_version"));
    }
}

#[test]
fn a_process_uses_the_gpus_on_which_it_has_memory_or_a_queue() {
    let host = Host::with_gpus(&[(1, 0x300), (2, 0x400)]);
    for (node, gpu_id) in [(1, "4101\n"), (2, "52\n")] {
        host.write(&format!("{NODES}/{node}/gpu_id"), gpu_id);
        let bank = format!("heap_type 1\nsize_in_bytes {}\n", 64_u64 << 30);
        host.write(&format!("{NODES}/{node}/mem_banks/0/properties"), &bank);
    }
    // The second is a quarter of its card.
    for (bus, total_gib) in [(3, 64_u64), (4, 256)] {
        let card = format!("sys/bus/pci/devices/0000:0{bus}:00.0");
        host.write(&format!("{card}/mem_info_vram_total"), &(total_gib << 30).to_string());
        host.write(&format!("{card}/mem_info_vram_used"), &(4_u64 << 30).to_string());
    }
    for (file, text) in [
        ("70/vram_4101", "2147483648\n"),
        ("70/vram_52", "0\n"),
        ("71/vram_4101", "0\n"),
        ("71/queues/0/gpuid", "52"),
    ] {
        host.write(&format!("sys/class/kfd/kfd/proc/{file}"), text);
    }
    let gpus = host.gpus();
    let read = |gpu: &Gpu| {
        let reading = read_usage(host.0.path(), &gpu.id)?;
        let clients = reading.clients.iter().map(|client| (client.pid, client.memory_mib));
        Ok::<_, SensorError>((clients.collect::<Vec<_>>(), reading.free_mib))
    };
    assert_eq!(read(&gpus[0]), Ok((vec![(70, Some(2048))], Some(60 << 10))));
    assert_eq!(read(&gpus[1]), Ok((vec![(71, None)], None)));

    fs::remove_dir_all(host.path(&format!("{NODES}/2"))).unwrap();
    assert!(matches!(read(&gpus[1]), Err(SensorError::Lost(_))));
}

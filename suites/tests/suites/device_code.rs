//! Which GPUs a program runs on.

use std::io::{self, Cursor, Read, Seek, SeekFrom};

use gpulane_model::Arch;
use gpulane_suites::device_code::{self, DeviceCode};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::device_files::*;
use crate::folder::Folder;

const GPUS: &str = "sm_70 sm_80 sm_86 sm_90 sm_100 sm_103 sm_120 \
    gfx906 gfx908 gfx90a gfx942 gfx950 gfx1100 gfx1151 gfx1201";
const AMD_GPUS: &str = "gfx906 gfx908 gfx90a gfx942 gfx950 gfx1100 gfx1151 gfx1201";

fn archs(names: &str) -> Vec<Arch> {
    names.split_whitespace().map(|name| name.parse().unwrap()).collect()
}

fn read(file: &[u8]) -> DeviceCode {
    device_code::read_from(&mut Cursor::new(file)).unwrap()
}

/// Files, each with what it was built for and the GPUs that run it.
fn samples() -> Vec<(Vec<u8>, &'static str, &'static str)> {
    let compat = |exact| [4, 11, 4, 0, 2, 9, 1, 0, 2, 9, exact, 0];
    let cuda_13 = |flags, exact| elf(CUDA, 8, flags, &[(".nv.compat", &compat(exact))]);
    let cuda = |entries: &[_]| program(".nv_fatbin", &[container(entries)]);
    let hip = |records: &[_]| program(".hip_fatbin", records);
    let openmp = |records: &[_]| program(".llvm.offloading", records);
    let (nvptx, amdgcn) = ("nvptx64-nvidia-cuda", "amdgcn-amd-amdhsa");
    let (gfx90a, gfx942) = (bundle(&["gfx90a:sramecc+:xnack-"]), bundle(&["gfx942"]));
    vec![
        (elf(CUDA, 7, 0x50_0550, &[]), "sm_80", "sm_80 sm_86"),
        (elf(CUDA, 7, 0x5a_0d5a, &[]), "sm_90a", "sm_90"),
        (elf(CUDA, 8, 0x600_640a, &[]), "sm_100a", "sm_100"),
        (cuda_13(0x600_6402, 0), "sm_100", "sm_100 sm_103"),
        (cuda_13(0x600_6402, 1), "sm_100a", "sm_100"),
        (cuda(&[(CUBIN, 86, 0)]), "sm_86", "sm_86"),
        (
            cuda(&[(PTX, 90, 0x8000), (CUBIN, 70, 0)]),
            "sm_70, compute_90",
            "sm_70 sm_90 sm_100 sm_103 sm_120",
        ),
        (cuda(&[(PTX, 90, 0x10_0000)]), "compute_90a", "sm_90"),
        (cuda(&[(PTX, 100, 0x20_0000)]), "compute_100f", "sm_100 sm_103"),
        (elf(AMDGPU, 3, 0xe3f, &[]), "gfx90a", "gfx90a"),
        (elf(AMDGPU, 4, 0x100_0151, &[]), "gfx9-generic", "gfx906"),
        (elf(AMDGPU, 4, 0x100_055f, &[]), "gfx9-4-generic", "gfx942 gfx950"),
        (elf(AMDGPU, 4, 0xf0, &[]), "any AMD GPU", AMD_GPUS),
        (
            hip(&[bundle(&["gfx11-generic", "gfx908"])]),
            "gfx908, gfx11-generic",
            "gfx908 gfx1100 gfx1151",
        ),
        (hip(&[gfx90a.clone(), vec![0; 5000], gfx942.clone()]), "gfx90a, gfx942", "gfx90a gfx942"),
        (hip(&[bundle(&["amdgcnspirv"])]), "any AMD GPU", AMD_GPUS),
        (hip(&[compress(1, &gfx942), vec![0; 3]]), "gfx942", "gfx942"),
        (
            hip(&[compress(2, &gfx942), vec![0; 3], compress(3, &gfx90a)]),
            "gfx90a, gfx942",
            "gfx90a gfx942",
        ),
        (
            openmp(&[offload_image(1, 1, nvptx, "sm_80"), offload_image(2, 1, amdgcn, "gfx942")]),
            "sm_80, gfx942",
            "sm_80 sm_86 gfx942",
        ),
        (openmp(&[offload_image(1, 2, amdgcn, "gfx942")]), "any AMD GPU", AMD_GPUS),
    ]
}

#[test]
fn each_kind_of_code_runs_where_its_vendor_says() {
    for (file, built_for, runs_on) in samples() {
        let code = read(&file);
        assert_eq!(code.to_string(), built_for);
        let fitting: Vec<_> = archs(GPUS).into_iter().filter(|&gpu| code.runs_on(gpu)).collect();
        assert_eq!(fitting, archs(runs_on), "{built_for}");
    }
}

#[test]
fn the_empty_cubin_that_linking_adds_is_not_a_target() {
    let stub = container_of(&[(CUBIN, 75, 0)], &elf(CUDA, 8, 0, &[(".nv.info", &[1])]));
    let code = read(&program(".nv_fatbin", &[stub, container(&[(CUBIN, 90, 0)])]));
    assert_eq!(code.to_string(), "sm_90");
}

#[test]
fn a_gpu_that_loads_every_module_is_preferred() {
    let library = container(&[(CUBIN, 70, 0), (CUBIN, 90, 0)]);
    let code = read(&program(".nv_fatbin", &[container(&[(CUBIN, 90, 0)]), library]));
    assert_eq!(code.choose(&archs("sm_70 sm_90 gfx942")), archs("sm_90"));
    assert_eq!(code.choose(&archs("sm_70 gfx942")), archs("sm_70"));
    assert_eq!(code.choose(&archs("gfx942")), []);
}

#[test]
fn what_holds_no_readable_device_code_runs_anywhere() {
    let folder = Folder::new();
    let damaged = program(".nv_fatbin", &[container(&[(CUBIN, 90, 0)]), vec![1; 40]]);
    for path in [
        folder.write("script", "#!/bin/sh\n"),
        folder.write("empty", ""),
        folder.write("damaged", damaged),
        folder.path.clone(),
        std::env::current_exe().unwrap(),
    ] {
        let code = device_code::read(&path).unwrap();
        assert!(code.is_empty(), "{path:?}: {code}");
        assert_eq!(code.choose(&archs(GPUS)), archs(GPUS));
    }
    assert!(device_code::read(&folder.path.join("missing")).is_err());
}

struct Counting(Cursor<Vec<u8>>, usize);

impl Read for Counting {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.1 += buffer.len();
        self.0.read(buffer)
    }
}

impl Seek for Counting {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.0.seek(to)
    }
}

#[test]
fn only_headers_are_read() {
    let large = container_of(&[(CUBIN, 80, 0), (PTX, 80, 0)], &vec![1; 4 << 20]);
    let mut file = Counting(Cursor::new(program(".nv_fatbin", &[large])), 0);
    assert_eq!(device_code::read_from(&mut file).unwrap().to_string(), "sm_80, compute_80");
    assert!(file.1 < 8192, "read {} bytes", file.1);
}

#[test]
fn the_first_modules_of_a_huge_program_stand_for_the_rest() {
    let mut containers = vec![container(&[(PTX, 80, 0)]); 5000];
    containers.push(container(&[(PTX, 90, 0)]));
    assert_eq!(read(&program(".nv_fatbin", &containers)).to_string(), "compute_80");
}

#[test]
fn a_truncated_file_never_names_other_targets() {
    for (file, ..) in samples() {
        let whole = read(&file);
        for length in 0..file.len() {
            let code = read(&file[..length]);
            assert!(code.is_empty() || code == whole, "{whole} cut at {length}: {code}");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4000,
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_damaged_file_is_read_with_bounded_effort(
        mut file in select(samples().into_iter().map(|sample| sample.0).collect::<Vec<_>>()),
        damage in prop::collection::vec(
            (any::<Index>(), 1..=8usize, prop_oneof![Just(0), Just(0xff), any::<u8>()]),
            1..6,
        ),
    ) {
        for (place, length, byte) in damage {
            let start = place.index(file.len());
            file.iter_mut().skip(start).take(length).for_each(|old| *old = byte);
        }
        let mut file = Counting(Cursor::new(file), 0);
        let code = device_code::read_from(&mut file).unwrap();
        prop_assert!(file.1 < 1 << 20, "read {} bytes for {code}", file.1);
    }
}

#![no_main]

use std::io::Cursor;

use gpulane_model::Arch;
use gpulane_suites::device_code;

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    // Memory cannot fail to be read, so an error would be a read past the end.
    let code = device_code::read_from(&mut Cursor::new(file)).unwrap();
    let chosen = code.choose(&[Arch::nvidia(9, 0), Arch::amd(9, 4, 2)]);
    assert!(chosen.iter().all(|&arch| code.runs_on(arch)));
    assert!(!code.to_string().is_empty());
});

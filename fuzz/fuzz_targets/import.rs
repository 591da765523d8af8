#![no_main]

use std::path::Path;

use gpulane_model::limits;
use gpulane_suites::ReportReader;

libfuzzer_sys::fuzz_target!(|report: &[u8]| {
    match ReportReader::default().read(Path::new("report"), report) {
        Ok(reader) => {
            for test in reader.finish().tests {
                assert!((1..=limits::TEST_NAME_BYTES).contains(&test.name.len()));
                assert!(!test.name.contains('\0') && !test.attempts.is_empty());
            }
        }
        Err(error) => assert!(error.to_string().starts_with("report:")),
    }
});

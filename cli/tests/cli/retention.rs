//! What is removed as a store ages, and what never is.

use std::fs::File;
use std::path::Path;
use std::time::{Duration, SystemTime};

use gpulane_test_database::TestDatabase;
use walkdir::WalkDir;

use crate::lab::{Lab, verdicts};

const ATTACH: &str = r#"echo said; cat version > "$GPULANE_OUTPUT_DIR/core""#;

/// Makes the runs of `database` and the files in `folder` older.
pub fn let_days_pass(days: u64, database: &TestDatabase, folder: &Path) {
    let time = Duration::from_secs(days * 24 * 3600);
    database
        .execute(&format!("UPDATE run SET finished_at_ms = finished_at_ms - {}", time.as_millis()));
    database.execute("UPDATE retention SET begun_at_ms = 0");
    for file in WalkDir::new(folder).into_iter().map(Result::unwrap) {
        File::open(file.path()).unwrap().set_modified(SystemTime::now() - time).unwrap();
    }
}

#[test]
fn runs_without_a_server_prune_by_the_stores_own_policy() {
    let (lab, database) = (Lab::new("sm_90"), TestDatabase::sqlite());
    let on = |arguments: &str| lab.gpulane(&format!("{arguments} --database {}", database.url()));
    lab.suite("", &[("t", ATTACH, "")]);
    for version in ["1", "2"] {
        lab.write("version", version);
        on("run").expect(0);
    }
    on("retention").expect(0).says("for 30 days, and builds for 7 days");
    for mistake in ["6m", "30", "0d", "101y"] {
        on(&format!("retention --logs {mistake}")).expect(2).says("from a day to 100 years");
    }
    on("retention --logs 2y").expect(0).says("for 731 days").says("gpulane.db");
    lab.gpulane("retention --logs forever --data-dir mistyped").expect(2).says("no database");
    on("retention --logs Forever").expect(0).says("for ever, and builds for 7 days");
    let_days_pass(400, &database, &lab.path("data/artifacts"));
    on("run").expect(0);
    on("attachments 1 -o saved").expect(0).says("core");

    on("retention --logs 30d").expect(0);
    let_days_pass(2, &database, &lab.path("data/artifacts"));
    on("run").expect(0).says("runs=2 files=1");
    on("logs 1 t").expect(0).says("no longer kept");
    assert_eq!(verdicts(&on("show 1 --json").json()), ["t passed passed"]);
    assert_eq!(on("logs 3 t").stdout, "said\n");
    on("attachments 3 -o saved").expect(0).says("core");
}

#[test]
fn the_files_of_another_database_are_left_alone() {
    let (lab, database) = (Lab::new("sm_90"), TestDatabase::sqlite());
    lab.write("version", "1").suite("", &[("t", ATTACH, "")]).run("", 0);
    let other =
        |arguments: &str| lab.gpulane(&format!("{arguments} --database {}", database.url()));
    other("token list").expect(0);
    let_days_pass(400, &database, &lab.path("data/artifacts"));
    other("retention --prune").expect(3).says("another database keeps its files");
    lab.gpulane("attachments 1 -o saved").expect(0).says("core");
}

#[test]
fn a_build_stays_for_as_long_as_its_run_waits() {
    let (lab, database) = (Lab::new("sm_90"), TestDatabase::sqlite());
    lab.script("build/t", "true").suite("", &[("t", "build/t", "")]);
    let store = format!("--database {}", database.url());
    let server = lab.serve(&format!("--no-worker {store}"));
    server.gpulane("run --ship build --arch sm_90 --detach").expect(0);
    let prune_after = |days| {
        let_days_pass(days, &database, &lab.path("data/artifacts"));
        lab.gpulane(&format!("retention --prune {store}")).expect(0)
    };
    prune_after(400).says("removed 0 files");
    let _worker = server.worker("w", &server.token, "");
    assert_eq!(server.report(1)["status"], "passed");
    prune_after(6).says("removed 0 files");
    prune_after(2).says("removed 2 files");
}

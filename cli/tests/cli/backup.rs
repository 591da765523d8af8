//! Backing a store up, restoring it, and moving it into PostgreSQL.

use std::fs;

use gpulane_test_database::TestDatabase;
use walkdir::WalkDir;

use crate::lab::Lab;

const ATTACH: &str = r#"echo why; echo evidence > "$GPULANE_OUTPUT_DIR/core"; false"#;

fn lab_with_a_run() -> Lab {
    let lab = Lab::new("sm_90");
    lab.suite("", &[("bad", ATTACH, "")]).run("", 1);
    lab
}

#[track_caller]
fn assert_has_the_run(lab: &Lab, store: &str) {
    assert_eq!(lab.gpulane(&format!("show 1 --json {store}")).expect(0).json(), lab.report("1"));
    assert_eq!(lab.gpulane(&format!("logs 1 bad {store}")).expect(0).stdout, "why\n");
    lab.gpulane(&format!("attachments 1 -o saved {store}")).expect(0);
    assert_eq!(lab.read("saved/sm_90/bad/1/core"), "evidence\n");
    fs::remove_dir_all(lab.path("saved")).unwrap();
}

#[test]
fn a_backup_taken_during_a_run_restores_with_its_files() {
    let lab = lab_with_a_run();
    lab.write("slow.txt", "echo $$ > pid; until test -e go; do sleep 0.02; done");
    let running = lab.start("run slow.txt");
    lab.await_line("pid");
    lab.gpulane("backup copy").expect(0).says("2 runs and 1 file");
    lab.write("go", "");
    running.finish().expect(0);
    lab.gpulane("backup copy").expect(2).says("name a new folder");

    let before = fs::read(lab.path("copy/gpulane.db")).unwrap();
    lab.gpulane("restore copy").expect(2).says("has been used");
    lab.gpulane("restore copy --data-dir new").expect(0).says("2 runs and 1 file");
    assert!(fs::read(lab.path("copy/gpulane.db")).unwrap() == before);
    assert_has_the_run(&lab, "--data-dir new");
    assert_eq!(lab.gpulane("show 2 --json --data-dir new").json()["status"], "incomplete");
    assert_eq!(lab.run("--data-dir new", 1)["id"], 3);
}

#[test]
fn a_damaged_or_absent_backup_fills_nothing() {
    let lab = lab_with_a_run();
    lab.gpulane("backup nothing --data-dir mistyped").expect(2).says("there is no database");
    lab.gpulane("restore nothing --data-dir new").expect(2).says("no whole backup");
    lab.write("empty/gpulane.db", "").gpulane("restore empty --data-dir new").expect(3);
    lab.gpulane("backup copy").expect(0);
    let mut files = WalkDir::new(lab.path("copy/artifacts")).min_depth(2).into_iter();
    let file = files.next().unwrap().unwrap().into_path();
    fs::write(&file, "rot").unwrap();
    lab.gpulane("restore copy --data-dir new").expect(3).says("is damaged");
    fs::write(&file, "evidence\n").unwrap();
    lab.gpulane("restore copy --data-dir new").expect(0);
    assert_has_the_run(&lab, "--data-dir new");
}

#[test]
fn a_server_that_could_not_start_leaves_its_store_fit_to_restore_into() {
    let lab = lab_with_a_run();
    let serve = "serve --no-worker --listen 127.0.0.1:0 --data-dir new --artifacts file/below";
    lab.write("file", "").gpulane(serve).expect(3).says("cannot use the artifact store");
    lab.gpulane("restore data --data-dir new").expect(0);
    assert_has_the_run(&lab, "--data-dir new");
}

#[test]
fn a_mistyped_url_does_not_become_a_file() {
    let lab = Lab::new("sm_90");
    lab.suite("", &[("t", "true", "")]);
    for url in ["postgres:/me:hunter2@db", "'host=db password=hunter2'", "dbname=gpulane"] {
        let ran = lab.gpulane(&format!("run --database {url}"));
        assert!(!ran.expect(2).says("use postgres://").stderr.contains("hunter2"));
    }
    lab.gpulane("run --artifacts s3:/bucket").expect(2).says("s3://BUCKET");
    lab.gpulane("run --database ./host=a.db --artifacts ./s3:").expect(0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_wrong_postgres_database_is_neither_backed_up_nor_changed() {
    let (lab, database) = (Lab::new(""), TestDatabase::postgres());
    for command in ["backup copy", "retention --logs forever"] {
        let ran = lab.gpulane(&format!("{command} --database '{}'", database.url()));
        ran.expect(2).says("gpulane has never used");
    }
    assert_eq!(database.number("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'"), 0);
}

#[test]
fn a_copy_that_misses_the_artifacts_says_so() {
    let lab = Lab::new("sm_90");
    lab.suite("", &[("bad", ATTACH, "")]).run("--artifacts elsewhere", 1);
    lab.gpulane("backup partial").expect(3).says("lacks 1 file").says("--artifacts");
    lab.gpulane("restore data --data-dir moved").expect(3).says("lacks 1 file");
    lab.gpulane("backup whole --artifacts elsewhere").expect(0).says("1 run and 1 file");
    lab.gpulane("restore whole --data-dir new").expect(0);
    assert_has_the_run(&lab, "--data-dir new");
}

#[test]
fn a_copy_that_misses_one_file_of_a_build_says_so() {
    let lab = Lab::new("sm_90");
    lab.write("build/input", "shipped").suite("", &[("t", "cat build/input", "")]);
    let server = lab.serve("--no-worker");
    server.gpulane("run --ship build --arch sm_90 --detach").expect(0);
    lab.gpulane("backup whole").expect(0);
    let files = WalkDir::new(lab.path("data/artifacts")).into_iter();
    let mut files = files.map(|entry| entry.unwrap().into_path());
    let input = files.find(|file| fs::read(file).is_ok_and(|bytes| bytes == b"shipped"));
    fs::remove_file(input.unwrap()).unwrap();
    lab.gpulane("backup partial").expect(3).says("lacks 1 file");
    lab.gpulane("restore partial --data-dir new").expect(3).says("lacks 1 file");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_sqlite_store_moves_into_postgres_and_back() {
    let (lab, database) = (lab_with_a_run(), TestDatabase::postgres());
    let token = lab.gpulane("token create --role read").expect(0).stdout;
    let postgres = format!("--database '{}'", database.url());
    lab.gpulane(&format!("restore data {postgres}")).expect(0).says("if that database is gone");
    assert_has_the_run(&lab, &postgres);
    assert_eq!(lab.run(&postgres, 1)["id"], 2);

    let server = lab.serve(&format!("--no-worker {postgres}"));
    server.call_as(token.trim(), "GET /runs/2", "").expect(200);
    lab.gpulane(&format!("backup copy {postgres}")).expect(0).says("2 runs");
    lab.gpulane("restore copy --data-dir new").expect(0);
    assert_has_the_run(&lab, "--data-dir new");
}

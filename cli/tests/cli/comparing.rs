//! `--fail-on`, `--baseline`, `diff`, `history`, `causes` and `known`, alone and through a server.

use crate::lab::{Lab, Ran};

/// A test fails if a file has its name, or its name and architecture.
fn lab() -> Lab {
    let lab = Lab::new("sm_90,gfx942");
    let command = |name| format!("! ls {name} {name}-{{arch}} 2>/dev/null | grep .");
    lab.suite("name = 's'", &[("old", &command("old"), ""), ("new", &command("new"), "")]);
    lab.write("old", "");
    lab
}

fn story(lab: &Lab, gpulane: impl Fn(&str) -> Ran) {
    gpulane("run --fail-on new --revision r1").expect(1).says("no baseline on sm_90");
    gpulane("run --revision r2").expect(1).says("Against run 1: 2 still failing.");
    gpulane("run --fail-on new --revision r3").expect(0);
    lab.write("new-gfx942", "");
    gpulane("run --fail-on new --revision r4").expect(1).says("new on gfx942: new");
    gpulane("run --fail-on new --baseline 3").expect(1);
    gpulane("run --baseline 99").expect(2).says("run 99 does not exist");
    gpulane("rerun --fail-on new").expect(2);

    gpulane("history new --arch gfx942").expect(0).says("last good: r3 (run 3); first bad: r4");
    gpulane("history absent").expect(2).says("has no test `absent`");
    gpulane("diff 3 4").expect(0).says("1 new failure, 1 still failing");
    let across = gpulane("diff 4:gfx942 4:sm_90 --json").expect(0).json();
    assert_eq!(across["archs"][0]["tests"][0]["change"], "fixed");
    gpulane("diff 4:sm_80 4").expect(2).says("did not run on sm_80");
    gpulane("causes 4").expect(0).says("3 tests: exit code 1");
    gpulane("trends").expect(0).says("No test was flaky in 5 runs");

    gpulane("known add new --reason x --link javascript:1").expect(2).says("https://");
    gpulane("known add new --reason 'driver bug'").expect(0);
    gpulane("run --fail-on new --baseline 3").expect(0);
    gpulane("diff").expect(0).says("known: driver bug");
    gpulane("run --baseline 3").expect(1);
    gpulane("known remove 1").expect(0);
    gpulane("known remove 1").expect(2);

    std::fs::remove_file(lab.path("old")).unwrap();
    gpulane("run --variant vendor").expect(1);
    gpulane("diff --variants ,vendor").expect(0).says("1 still failing, 1 fixed");
}

#[test]
fn changes_are_found_without_a_server() {
    let lab = lab();
    story(&lab, |arguments| lab.gpulane(arguments));
}

#[test]
fn changes_are_found_through_a_server() {
    let lab = lab();
    let server = lab.serve("");
    story(&lab, |arguments| server.gpulane(arguments));
}

#[test]
fn old_failures_do_not_make_an_incomplete_run_green() {
    let lab = lab();
    lab.gpulane("run").expect(1);
    lab.gpulane("run --fail-on new --arch sm_90,sm_80").expect(3).says("not complete");
}

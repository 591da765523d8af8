//! What earlier runs are used for.

use crate::lab::{Lab, Running, verdicts};
use crate::pinning::with_fake_driver;

fn write_suite(lab: &Lab) {
    let tests = [("quick", "", ""), ("slow", "sleep 0.5", ""), ("broken", "false", "")];
    let tests = tests.map(|(name, body, _)| (name, format!("echo {name} >> order; {body}")));
    lab.suite("", &tests.each_ref().map(|(name, command)| (*name, command.as_str(), "")));
}

#[test]
fn last_failures_run_first_and_then_the_longest() {
    let lab = Lab::new("sm_90");
    write_suite(&lab);
    lab.gpulane("run").expect(1);
    lab.gpulane("run").expect(1);
    assert_eq!(lab.read("order"), "quick\nslow\nbroken\nbroken\nslow\nquick\n");
}

#[test]
fn simulated_runs_and_other_variants_leave_a_real_runs_order_alone() {
    let lab = Lab::new("");
    write_suite(&lab);
    lab.gpulane("run --simulate sm_90").expect(1);
    for arguments in ["run --variant other", "run"] {
        Running::start(&mut with_fake_driver(&lab, arguments, "90")).finish().expect(1);
    }
    assert_eq!(lab.read("order"), "quick\nslow\nbroken\n".repeat(3));
}

#[test]
fn rerun_takes_each_failure_on_its_own_architecture_from_the_suite_as_it_is_now() {
    let lab = Lab::new("");
    let tests =
        |fixed| [("amd", "test {arch} = sm_90", ""), ("good", "true", ""), ("typo", fixed, "")];
    lab.suite("", &tests("./absent")).gpulane("run --simulate sm_90,gfx942").expect(1);
    lab.suite("", &tests("true"));
    let report = lab.gpulane("rerun 1 --json -").expect(1).json();
    assert_eq!(
        verdicts(&report),
        ["amd failed failed", "typo passed passed", "typo passed passed"]
    );
    assert!(report["results"][0]["arch"] == "gfx942" && report["partial"] == true);

    lab.suite("", &[("good", "true", "")])
        .gpulane("rerun")
        .expect(2)
        .says("no test `amd` on gfx942");
    lab.gpulane("runs").expect(0).says("partial, simulated");
}

#[test]
fn an_unknown_run_or_test_is_named() {
    let lab = Lab::new("sm_90");
    lab.gpulane("show").expect(2).says("no runs yet");
    lab.suite("", &[("math/roundl", "true", "")]).gpulane("run").expect(0);
    lab.gpulane("show 9").expect(2).says("no run 9");
    lab.gpulane("logs 1 roundl").expect(2).says("did you mean `math/roundl`?");
    lab.gpulane("rerun 1").expect(0).says("nothing to run again");
}

#[test]
fn a_piped_list_can_be_run_again() {
    let lab = Lab::new("sm_90");
    let piped =
        Running::start(lab.program("sh").args(["-c", "echo 'test -e fixed' | gpulane run -"]))
            .finish();
    piped.expect(1).says("reproduce: gpulane rerun 1 ");
    lab.write("fixed", "").gpulane("rerun").expect(0);
}

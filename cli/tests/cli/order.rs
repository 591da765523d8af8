//! The keys of `gpulane.toml` that put tests in order.

use crate::lab::{Lab, verdicts};

#[test]
fn fixtures_wrap_their_tests_even_when_one_cannot_run() {
    let lab = Lab::new("sm_90:3");
    let locked = "fixtures_required = ['data']\nresource_lock = ['disk']";
    let claim = "mkdir pile/held && sleep 0.1 && rmdir pile/held";
    lab.suite(
        "",
        &[
            ("down", "rmdir pile", "fixtures_cleanup = ['data']\ngpus = 0"),
            ("one", claim, locked),
            ("huge", claim, &format!("{locked}\ngpus = 4")),
            ("two", claim, locked),
            ("up", "sleep 0.1 && mkdir pile", "fixtures_setup = ['data']\ngpus = 0"),
        ],
    );
    let passed = |name| format!("{name} passed passed");
    let expected =
        [passed("down"), "huge errored".into(), passed("one"), passed("two"), passed("up")];
    assert_eq!(verdicts(&lab.run("", 3)), expected);
    assert_eq!(verdicts(&lab.run("--filter two", 0)), ["down", "two", "up"].map(passed));
}

#[test]
fn a_slip_in_a_reference_is_refused_with_its_place() {
    let lab = Lab::new("sm_90");
    for (key, advice) in [("depends", "no test is named"), ("fixtures_required", "no test sets up")]
    {
        let tests = [
            ("build", "true", "fixtures_setup = ['build']"),
            ("t", "true", &format!("{key} = ['biuld']")),
        ];
        let ran = lab.suite("", &tests).gpulane("run").expect(2).says("gpulane.toml:9:");
        ran.says(&format!("{advice} `biuld`; did you mean `build`?"));
    }
    lab.write("gpulane.toml", "[[discover]]\nkind = 'glob'\npath = '*'\nbuild_config = 'Debug'");
    lab.gpulane("run").expect(2).says("gpulane.toml:4:").says("has no effect");
}

//! GoogleTest programs, directly and under CTest.

use crate::ctest::{by_ctest, configure, in_ctests_words};
use crate::lab::{Lab, Running, results, verdicts};

const SOURCE: &str = r#"
#include <gtest/gtest.h>
struct Global : testing::Environment {
  void SetUp() override {
    if (getenv("SKIP_ALL")) GTEST_SKIP();
    if (getenv("FAIL_ALL")) FAIL();
  }
};
auto* global = (puts("Banner.\n  NotACase"), testing::AddGlobalTestEnvironment(new Global));
TEST(Plain, Passes) {}
TEST(Plain, PassesToo) {}
TEST(Plain, Fails) { EXPECT_EQ(1, 2); }
TEST(Plain, Skips) { GTEST_SKIP(); }
TEST(Plain, FailsThenSkips) { ADD_FAILURE(); GTEST_SKIP(); }
TEST(Plain, Crashes) { abort(); }
TEST(Plain, Exits) { exit(0); }
TEST(Plain, DISABLED_Off) { FAIL(); }
TEST(DISABLED_Suite, Off) { FAIL(); }
TEST(SomeDeathTest, Dies) { EXPECT_DEATH(abort(), ""); }
struct BadSetUp : testing::Test { static void SetUpTestSuite() { FAIL(); } };
TEST_F(BadSetUp, Case) {}
struct Values : testing::TestWithParam<int> {};
TEST_P(Values, Odd) { EXPECT_TRUE(GetParam() % 2); }
INSTANTIATE_TEST_SUITE_P(Some, Values, testing::Values(1, 2));
template <class T> struct Types : testing::Test {};
TYPED_TEST_SUITE(Types, testing::Types<int>);
TYPED_TEST(Types, Case) {}
"#;

const VERDICTS: [&str; 14] = [
    "BadSetUp.Case failed failed",
    "DISABLED_Suite.Off skipped",
    "Plain.Crashes failed crashed",
    "Plain.DISABLED_Off skipped",
    "Plain.Exits failed failed",
    "Plain.Fails failed failed",
    "Plain.FailsThenSkips failed failed",
    "Plain.Passes passed passed",
    "Plain.PassesToo passed passed",
    "Plain.Skips skipped skipped",
    "Some/Values.Odd/0 passed passed",
    "Some/Values.Odd/1 failed failed",
    "SomeDeathTest.Dies passed passed",
    "Types/0.Case passed passed",
];

/// One test, since the program takes long to compile.
#[test]
#[ignore = "needs g++, GoogleTest, CMake and Ninja"]
fn verdicts_are_googletests_and_nothing_unrun_is_green() {
    let lab = Lab::new("sm_90:2");
    lab.write("t.cc", SOURCE);
    let compile = ["t.cc", "-lgtest", "-lgtest_main", "-o", "t_test"];
    Running::start(lab.program("g++").args(compile)).finish().expect(0);
    let rule = |more: &str| {
        lab.write("gpulane.toml", format!("[[discover]]\nkind = 'gtest'\npath = 't_test'\n{more}"));
    };

    rule("");
    let mut sharded = lab.command("run --json -");
    sharded.envs([
        ("GTEST_TOTAL_SHARDS", "99"),
        ("GTEST_SHARD_INDEX", "98"),
        ("GTEST_FILTER", "x"),
    ]);
    let report = Running::start(&mut sharded).finish().expect(1).json();
    assert_eq!(verdicts(&report), VERDICTS);
    for result in results(&report) {
        let name = result["test"].as_str().unwrap();
        let alone =
            Running::start(lab.program(lab.path("t_test")).arg(format!("--gtest_filter={name}")));
        let is_red = alone.finish().code != Some(0) || name == "Plain.Exits";
        assert_eq!(result["verdict"] == "failed", is_red, "{name}");
    }

    for (more, code, verdict) in [
        ("env = { SKIP_ALL = '1' }", 3, "skipped skipped"),
        ("env = { FAIL_ALL = '1' }", 1, "failed failed"),
        ("env = { GTEST_TOTAL_SHARDS = '9', GTEST_SHARD_INDEX = '8' }", 3, "errored not_started"),
    ] {
        rule(more);
        let report = lab.run("--filter 'Passes$'", code);
        assert_eq!(verdicts(&report), [format!("Plain.Passes {verdict}")]);
    }
    rule("args = ['--gtest_no_such_flag']");
    assert_eq!(verdicts(&lab.run("", 3)), ["t_test errored"]);
    lab.script("other_test", "true");
    lab.write(
        "gpulane.toml",
        "[[discover]]\nkind = 'gtest'\npath = '*_test'\nexclude = ['*:*[!o]']",
    );
    assert_eq!(
        verdicts(&lab.run("", 3)),
        ["other_test errored", "t_test:Plain.PassesToo passed passed"]
    );

    let discovered = r#"
        add_executable(t IMPORTED)
        set_target_properties(t PROPERTIES IMPORTED_LOCATION ${CMAKE_SOURCE_DIR}/t_test)
        include(GoogleTest)
        gtest_discover_tests(t DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)"#;
    configure(&lab, discovered, "Ninja");
    let (report, theirs) = (lab.run("build", 1), by_ctest(&lab));
    let differences: Vec<_> = (in_ctests_words(&report).into_iter())
        .filter(|(name, ours)| theirs[name] != *ours)
        .map(|(name, ours)| format!("{name} {} {ours}", theirs[&name]))
        .collect();
    assert_eq!(differences, ["BadSetUp.Case skipped failed", "Plain.Exits passed failed"]);
}

//! The jobs in `examples/ci`, run as their CI systems would run them.

use crate::lab::{Lab, Running, results};

const PROJECT: &str = "cmake_minimum_required(VERSION 3.20)\nproject(kernels C)\nenable_testing()
add_executable(add add.c)\nadd_test(NAME add COMMAND add)";

#[test]
#[ignore = "needs cmake and yq"]
fn the_github_and_gitlab_jobs_build_ship_and_wait() {
    for (file, script, [revision, branch]) in [
        ("github-actions", ".jobs.test.steps[].run // empty", ["GITHUB_SHA", "GITHUB_REF_NAME"]),
        ("gitlab-ci", r#".["gpu-tests"].script[]"#, ["CI_COMMIT_SHA", "CI_COMMIT_BRANCH"]),
    ] {
        let lab = Lab::new("sm_90");
        lab.write("CMakeLists.txt", PROJECT).write("add.c", "int main(void) { return 0; }");
        let file = format!("{}/../examples/ci/{file}.yml", env!("CARGO_MANIFEST_DIR"));
        let script = Running::start(lab.program("yq").args(["-r", script, &file])).finish();
        let server = lab.serve("");
        let mut job = lab.program("sh");
        job.args(["-ec", &script.expect(0).stdout]).env_remove("GPULANE_SIMULATE");
        job.env("GPULANE_SERVER", &server.url).env("GPULANE_TOKEN", server.new_token("submit"));
        Running::start(job.env(revision, "5f0c1e7a").env(branch, "main")).finish().expect(0);
        let report = server.get("/runs/1/report.json");
        assert_eq!([&report["revision"], &report["branch"]], ["5f0c1e7a", "main"]);
        assert_eq!(results(&report)[0]["verdict"], "passed");
    }
}

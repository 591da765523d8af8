//! The CMake module, under real CMake and ninja.

use serde_json::Value;

use crate::lab::{Lab, Ran, Running, results};

/// Says where it ran. With MEET set, it ends only once both architectures have started.
const PROGRAM: &str = r#"
#include <stdio.h>
#include <stdlib.h>
int main(void) {
    fclose(fopen("started-" ARCH, "w"));
    if (getenv("MEET"))
        return system("until [ -e started-sm_70 -a -e started-gfx942 ]; do sleep 0.01; done");
    return getenv("BREAK") != NULL;
}"#;

fn run(lab: &Lab, line: &str) -> Ran {
    Running::start(lab.program("sh").args(["-c", line])).finish()
}

fn configure(lab: &Lab, body: &str) -> Ran {
    let head = "cmake_minimum_required(VERSION 3.20)\nproject(mylib C)\ninclude(Gpulane.cmake)";
    lab.write("Gpulane.cmake", lab.gpulane("cmake-module").expect(0).stdout);
    lab.write("test.c", PROGRAM).write("CMakeLists.txt", format!("{head}\n{body}"));
    run(lab, "cmake -G Ninja -B build -Werror=dev")
}

fn last_run(lab: &Lab) -> Vec<String> {
    let line = |result: &Value| {
        ["test", "arch", "verdict"].map(|key| result[key].as_str().unwrap()).join(" ")
    };
    results(&lab.report("last")).iter().map(line).collect()
}

#[test]
#[ignore = "needs cmake and ninja"]
fn each_architecture_has_a_target_and_one_more_runs_them_all_at_once() {
    let lab = Lab::new("sm_70,sm_90,gfx942");
    let project = r#"
        foreach(arch sm_70 gfx942)
          add_executable(math_${arch} EXCLUDE_FROM_ALL test.c)
          target_compile_definitions(math_${arch} PRIVATE ARCH="${arch}")
        endforeach()
        gpulane_add_check(mylib ARCHS sm_70 gfx942 TESTS math_{arch} OPTIONS --timeout 60s)"#;
    configure(&lab, project).expect(0);

    run(&lab, "ninja -C build check-mylib-sm_70").expect(0);
    assert_eq!(last_run(&lab), ["math sm_70 passed"]);
    assert_eq!(
        lab.report("last")["results"][0]["attempts"][0]["devices"][0],
        lab.devices()[0]["id"]
    );
    assert!(!lab.path("build/math_gfx942").exists());

    run(&lab, "rm build/started-*; MEET=1 ninja -C build check-mylib").expect(0);
    assert_eq!(last_run(&lab), ["math sm_70 passed", "math gfx942 passed"]);
    run(&lab, "BREAK=1 ninja -C build check-mylib-gfx942").expect(1);
    assert_eq!(last_run(&lab), ["math gfx942 failed"]);
}

#[test]
#[ignore = "needs cmake and ninja"]
fn architectures_come_from_the_project_and_one_without_a_gpu_fails_its_target() {
    let lab = Lab::new("sm_90,gfx90a");
    lab.suite("", &[("t", "test -e build/made-{arch}", "")]);
    let project = "
        set(CMAKE_CUDA_ARCHITECTURES 70-real 90a 90-virtual)
        set(CMAKE_HIP_ARCHITECTURES gfx90a:xnack+)
        foreach(arch sm_70 sm_90 gfx90a)
          add_custom_target(make-${arch} COMMAND touch made-${arch})
        endforeach()
        gpulane_add_check(mylib SUITE gpulane.toml DEPENDS make-{arch})";
    configure(&lab, project).expect(0);
    run(&lab, "ninja -C build check-mylib-sm_90 check-mylib-gfx90a").expect(0);
    run(&lab, "! ninja -C build check-mylib").expect(0);
    assert_eq!(last_run(&lab), ["t sm_70 errored", "t sm_90 passed", "t gfx90a passed"]);
}

#[test]
#[ignore = "needs cmake and ninja"]
fn mistakes_are_named_when_configuring() {
    let lab = Lab::new("sm_90");
    for (arguments, complaint) in [
        ("ARCH sm_90", "unknown arguments: ARCH"),
        ("ARCHS hopper", "write `hopper` like sm_90"),
        ("TESTS ${none}", "nothing follows TESTS"),
        ("TESTS t SUITE s", "not both"),
        ("TESTS t_{arch}", "needs ARCHS"),
    ] {
        configure(&lab, &format!("gpulane_add_check(mylib {arguments})")).expect(1).says(complaint);
    }
}

#[test]
#[ignore = "needs cmake, ctest and ninja"]
fn by_default_the_targets_run_the_folders_ctest_tests() {
    let lab = Lab::new("sm_70,sm_90");
    let project = r#"
        enable_testing()
        add_test(NAME pinned COMMAND sh -c "test -n \"$CUDA_VISIBLE_DEVICES\"")
        gpulane_add_check(mylib ARCHS sm_70 sm_90)"#;
    configure(&lab, project).expect(0);
    run(&lab, "ninja -C build check-mylib-sm_90").expect(0);
    assert_eq!(last_run(&lab), ["pinned sm_90 passed"]);
    run(&lab, "ninja -C build check-mylib").expect(0);
    assert_eq!(last_run(&lab), ["pinned sm_70 passed", "pinned sm_90 passed"]);
}

//! LLVM libc's build trees, with scripts for loaders and images.

use crate::lab::{Lab, verdicts};

const NVPTX: &str = "build/runtimes/runtimes-nvptx64-nvidia-cuda-bins/libc/test/src";
const AMDGPU: &str = "build/runtimes/runtimes-amdgcn-amd-amdhsa-bins/libc/test/src";
const RULE: &str = "[[discover]]\nkind = 'llvm-libc'\npath = 'build'";

/// Notes its name and options, then runs the image as a script.
const LOADER: &str = r#"options=; while [ ! -f "$1" ]; do options="$options $1"; shift; done
echo "${0##*/}$options" >"$1.loaded"; exec sh "$@""#;

fn image(folder: &str, name: &str) -> String {
    format!("{folder}/libc.test.src.{name}.__build__")
}

#[test]
fn each_vendors_images_run_under_the_trees_loader_with_their_params() {
    let lab = Lab::new("sm_90,gfx942");
    let check = r#"test "$#,$1,$2,$FRANCE" = "2,a b,c,Paris" && test -f "${0##*/}""#;
    for folder in [NVPTX, AMDGPU] {
        lab.write(&image(folder, "args"), check);
    }
    let params = |folder| format!("{}.params", image(folder, "args"));
    lab.write(&params(NVPTX), "--threads\n32\n--no-parallelism\n---\na b\nc\n---\nFRANCE=Paris\n");
    lab.write(&params(AMDGPU), "a b\r\nc\r\n---\r\nFRANCE=Paris\r\n");
    lab.write(&image(AMDGPU, "fails"), "exit 1");
    lab.write(&image("build/runtimes/runtimes-bins/libc/test/src", "host"), "exit 1");
    lab.write("gpulane.toml", RULE).gpulane("run").expect(3).says("no GPU loader");

    let loaded =
        || [NVPTX, AMDGPU].map(|folder| lab.read(&format!("{}.loaded", image(folder, "args"))));
    lab.script("build/bin/nvptx-loader", LOADER).script("build/bin/amdhsa-loader", LOADER);
    let expected = ["args passed passed", "args passed passed", "fails failed failed"];
    assert_eq!(verdicts(&lab.run("", 1)), expected.map(|line| format!("libc.test.src.{line}")));
    assert_eq!(loaded(), ["nvptx-loader --threads 32\n", "amdhsa-loader\n"]);

    lab.script("build/bin/llvm-gpu-loader", LOADER).script("mine", LOADER);
    lab.write("gpulane.toml", format!("loader.nvidia = ['./mine', '-v']\n{RULE}")).run("", 1);
    assert_eq!(loaded(), ["mine -v --threads 32\n", "llvm-gpu-loader\n"]);
}

#[test]
fn what_could_not_run_is_neither_green_nor_blamed() {
    let lab = Lab::new("sm_90,gfx942");
    lab.write("gpulane.toml", RULE).gpulane("run").expect(3).says("check-libc-build");
    lab.script("build/bin/llvm-gpu-loader", LOADER).write(&image(NVPTX, "fine"), "true");
    assert_eq!(verdicts(&lab.run("", 0)), ["libc.test.src.fine passed passed"]);
    lab.gpulane("run --arch sm_90,gfx942").expect(3).says("another vendor");

    lab.write(&image(NVPTX, "moves"), "true");
    lab.write(&format!("{}.params", image(NVPTX, "moves")), "---\nCUDA_VISIBLE_DEVICES=0\n");
    lab.script("build/bin/llvm-gpu-loader", "echo 'error: No compatible device was found'; exit 1");
    let expected = ["libc.test.src.fine errored not_started", "libc.test.src.moves errored"];
    assert_eq!(verdicts(&lab.run("", 3)), expected);
}

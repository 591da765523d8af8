//! Mistakes are refused before anything runs, and trouble with the disk loses nothing.

use crate::lab::{Lab, Running, verdicts};

#[test]
fn a_mistake_in_the_suite_is_refused_with_its_line_and_likely_fix() {
    let lab = Lab::new("sm_90");
    for (line, fix) in [
        ("timout = '5s'", "`timeout`"),
        ("timeout = 5", "\"5s\""),
        ("archs = ['sm_91']", "`sm_90`"),
        ("xfail = ['nvida']", "`nvidia`"),
    ] {
        lab.suite("", &[("t", "touch ran", line)])
            .gpulane("run")
            .expect(2)
            .says("gpulane.toml:5:")
            .says(fix);
    }
    assert!(!lab.path("ran").exists());
}

#[test]
fn a_mistake_on_the_command_line_is_refused() {
    let lab = Lab::new("sm_90");
    lab.suite("", &[("t", "touch ran", "")]);
    for (arguments, advice) in [
        ("--arch sm90", "`sm_90`"),
        ("--arch gfx943", "`gfx942`"),
        ("--simulate sm_90:0", "--simulate"),
        ("--timeout 60", "`60s`"),
        ("--timeout 0s", "timeout"),
        ("--filter '('", "--filter"),
        ("--feature lto", "lto"),
        ("--json gpulane.toml", "is not a report"),
        ("--junit gpulane.toml/x.xml", "cannot write"),
        ("--database mysql://u:secret@h/d", "mysql://…"),
        ("absent.toml", "absent.toml"),
    ] {
        lab.gpulane(&format!("run {arguments}")).expect(2).says(advice);
    }
    assert!(!lab.path("ran").exists());
}

#[test]
fn files_saved_on_windows_give_the_same_result() {
    let lab = Lab::new("SM_90");
    let suite = "# a suite\narchs = ['SM_90']\n\n[[test]]\nname = 'é'\ncommand = '''\ncd .\n'./my tests/ça va'\n'''\n";
    let list = "# a list\n\n  './my tests/ça va'  \n\n";
    lab.script("my tests/ça va", "true");
    for (name, clean) in [("a.toml", suite), ("a.txt", list)] {
        let expected = verdicts(&lab.write(name, clean).run(name, 0));
        lab.write(name, format!("\u{feff}{}", clean.replace('\n', "\r\n")));
        assert_eq!(verdicts(&lab.run(name, 0)), expected);
    }
}

#[test]
fn input_past_a_limit_is_refused() {
    let lab = Lab::new("sm_90");
    std::fs::File::create(lab.path("huge.toml")).unwrap().set_len(65 << 20).unwrap();
    lab.gpulane("run huge.toml").expect(2).says("64 MiB");
    lab.write("many.txt", ":\n".repeat(1_000_001)).gpulane("run many.txt").expect(2).says("limit");
}

#[test]
#[ignore = "needs unshare, and the right to mount a tmpfs"]
fn a_full_disk_is_a_clear_error_and_loses_no_stored_result() {
    let lab = Lab::new("sm_90");
    lab.write("first.txt", "echo kept\n");
    lab.write("second.txt", "true\nsleep 0.5; cat /dev/zero > data/filler; seq 100000\nsleep 1\n");
    let story = "mkdir data; mount -t tmpfs -o size=4m none data || exit 99
        gpulane run first.txt; gpulane run second.txt; echo full: $?
        gpulane run first.txt; echo still full: $?
        rm data/filler; gpulane logs 1 'echo kept'; gpulane show 2 --json > second.json
        gpulane run first.txt";
    let ran =
        Running::start(lab.program("unshare").args(["-rm", "sh", "-c", story])).finish().expect(0);
    ran.says("\nfull: 3").says("still full: 3").says("disk is full").says("\nkept\n");
    let second: serde_json::Value = serde_json::from_str(&lab.read("second.json")).unwrap();
    assert_eq!(second["status"], "incomplete");
    assert!(verdicts(&second).contains(&"true passed passed".to_owned()));
}

#[test]
fn a_host_without_a_gpu_lists_the_reasons_unquoted() {
    let lab = Lab::new("");
    let mut run = lab.suite("", &[("t", "true", "")]).command("run");
    run.env("CUDA_VISIBLE_DEVICES", "").env("ROCR_VISIBLE_DEVICES", "");
    let ran = Running::start(&mut run).finish();
    assert!(!ran.expect(3).says("--simulate").stderr.contains("\n|"));
}

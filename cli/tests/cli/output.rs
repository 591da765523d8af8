//! Logs and reports, whatever a test prints and whatever it is called.

use crate::lab::{Lab, Running, result, verdicts};

#[test]
fn huge_output_keeps_its_head_and_tail_in_bounded_memory() {
    let lab = Lab::new("sm_90");
    let huge = "echo head; head -c 2000000000 /dev/zero; echo; grep VmHWM /proc/$PPID/status";
    lab.suite("", &[("huge", huge, ""), ("yes", "yes", "timeout = '500ms'")]);
    let report = lab.run("", 1);
    assert_eq!(verdicts(&report), ["huge passed passed", "yes failed timed_out"]);
    assert!(result(&report, "huge")["attempts"][0]["output_bytes"].as_u64() > Some(2_000_000_000));

    let log = lab.gpulane("logs 1 huge").says("bytes left out").stdout;
    assert!(log.starts_with("head\n") && log.len() < 1_100_000);
    let supervisor_peak_kib: u64 = log.split_whitespace().nth_back(1).unwrap().parse().unwrap();
    assert!(supervisor_peak_kib < 64 << 10, "{supervisor_peak_kib} KiB");
    assert!(lab.path("data/gpulane.db").metadata().unwrap().len() < 4 << 20);
}

#[test]
fn patterns_see_the_part_of_the_output_that_the_log_leaves_out() {
    let lab = Lab::new("sm_90");
    let buried = "yes | head -c 3000000; echo NEEDLE; yes | head -c 3000000";
    lab.suite(
        "",
        &[
            ("fail", buried, "fail_pattern = '^NEEDLE$'"),
            ("pass", buried, "pass_pattern = 'NEEDLE'"),
        ],
    );
    assert_eq!(verdicts(&lab.run("", 1)), ["fail failed failed", "pass passed passed"]);
    assert!(!lab.gpulane("logs 1 fail").stdout.contains("NEEDLE"));
}

#[test]
fn hostile_bytes_and_names_stay_text_and_the_raw_log_is_exact() {
    let lab = Lab::new("sm_90");
    let name = "a<&\"b\u{1b}[2J'$(touch injected)\n";
    let bytes =
        b"\x1b[31mred\x1b]0;title\x07 \0 \xff\xfe ]]> <x> \xef\xbf\xbe\r\n::error::forged\n";
    lab.write("bytes", bytes).suite("", &[(name, "cat bytes; exit 1", "")]);
    let ran = lab.gpulane("run --json out/r.json --junit out/r.xml").expect(1);
    assert!(!ran.stdout.contains(|c: char| c.is_control() && c != '\n'), "{}", ran.stdout);
    assert!(!ran.stdout.contains("\n::error"));

    let json: serde_json::Value = serde_json::from_str(&lab.read("out/r.json")).unwrap();
    assert_eq!(json["results"][0]["test"], name);
    let xml = lab.read("out/r.xml");
    let xml = roxmltree::Document::parse(&xml).unwrap();
    let element = |tag| xml.descendants().find(|node| node.has_tag_name(tag)).unwrap();
    assert!(element("testcase").attribute("name").unwrap().starts_with("a<&\"b"));
    assert!(element("system-out").text().unwrap().contains("]]> <x>"));
    assert_eq!(Running::start(lab.command("logs 1").arg(name)).finish().raw_stdout, bytes);

    let reproduce = ran.stdout.lines().find_map(|line| line.strip_prefix("  reproduce: ")).unwrap();
    Running::start(lab.program("sh").args(["-c", reproduce]))
        .finish()
        .expect(1)
        .says("1 test on sm_90");
    assert!(!lab.path("injected").exists());
}

#[test]
fn a_failure_comes_with_its_logs_end_and_a_command_that_reproduces_it_from_anywhere() {
    let lab = Lab::new("");
    let tests = [("t", "seq 100; exit 1", "requires = ['lto']"), ("t2", "true", "")];
    lab.suite("[features]\nlto = false", &tests);
    let ran = lab.gpulane("run --simulate sm_90,gfx942 --arch gfx942 --feature lto").expect(1);
    let ran = ran.says("  | 100\n").says("gfx942      2       1       1");
    assert!(!ran.stdout.contains("| 50\n"));
    let reproduce = ran.stdout.lines().find_map(|line| line.strip_prefix("  reproduce: ")).unwrap();
    Running::start(lab.program("sh").args(["-c", reproduce]).current_dir("/")).finish().expect(1);
    assert_eq!(verdicts(&lab.report("2")), ["t failed failed"]);
    lab.gpulane("show 1").expect(0).says(reproduce);
}

#[test]
fn a_reader_that_leaves_does_not_change_the_run() {
    let lab = Lab::new("sm_90");
    lab.write("list.txt", "sleep 0.05\n".repeat(5));
    Running::start(lab.program("sh").args(["-c", "gpulane run list.txt | true"]))
        .finish()
        .expect(0);
    assert_eq!(lab.report("1")["status"], "passed");
}

#[test]
#[ignore = "needs script, from util-linux"]
fn a_terminal_gets_a_progress_bar_with_the_time_left() {
    let lab = Lab::new("sm_90");
    lab.write("list.txt", "sleep 0.3\n".repeat(4));
    let mut script = lab.program("script");
    script
        .args(["-qec", "stty cols 100 rows 30; gpulane run list.txt", "/dev/null"])
        .env("TERM", "xterm");
    let shown = Running::start(&mut script).finish().expect(0).says("/4 ").says("s left").stdout;
    assert!(!shown.contains("[1/4]"), "{shown}");
}

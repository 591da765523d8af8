//! Shell completions and manual pages.

use crate::lab::{Lab, Running};

#[test]
fn bash_completes_commands_and_their_options() {
    let lab = Lab::new("");
    lab.write("completions", lab.gpulane("completions Bash").expect(0).stdout);
    let complete = r#"source ./completions; COMP_WORDS=(gpulane worker --idle); COMP_CWORD=2
        _gpulane gpulane --idle worker; echo "${COMPREPLY[@]}""#;
    let completed = Running::start(lab.program("bash").args(["-c", complete])).finish().expect(0);
    assert_eq!(completed.stdout, "--idle-exit\n");
    lab.gpulane("completions cmd").expect(2).says("zsh");
}

#[test]
fn every_command_has_a_page_that_holds_no_secret() {
    let lab = Lab::new("");
    lab.gpulane("man").expect(0).says(".TH gpulane 1").says(r"gpulane\-run(1)");
    lab.gpulane("man").says("GPULANE_DATABASE").says("1 if a test failed");
    let mut command = lab.command("man -o pages/man1");
    Running::start(command.env("GPULANE_DATABASE", "hunter2")).finish().expect(0);
    let page = lab.read("pages/man1/gpulane-token-create.1");
    assert!(page.contains(r"\-\-role") && !page.contains("hunter2"), "{page}");
}

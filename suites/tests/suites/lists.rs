use gpulane_model::{Command, limits};

use crate::folder::{diagnose, names, read};

#[test]
fn a_list_as_people_save_it_equals_a_clean_one() {
    let clean = read("s.txt", "./a 1\n./é # why\n./a 1\n").unwrap();
    assert_eq!(names(&clean), ["./a 1", "./é # why", "./a 1"]);
    assert_eq!(clean.test[0].command, Command::Shell("./a 1".into()));
    let messy =
        "\u{feff}# list \\\r\n\r\n  ./a 1 \t\r\n \r\n  # ./b\r\n\u{feff}./é # why\r\r\n./a 1";
    assert_eq!(read("s.TXT", messy).unwrap(), clean);
}

#[test]
fn a_long_line_keeps_its_command_and_gets_a_short_name() {
    let line = format!("echo {}", "€".repeat(1000));
    let test = read("s.txt", &line).unwrap().test.remove(0);
    assert!(test.name.len() <= limits::TEST_NAME_BYTES && test.name.ends_with("€…"));
    assert_eq!(test.command, Command::Shell(line));
}

#[test]
fn shell_that_resembles_another_format_is_still_shell() {
    let lines = [
        "[ -x ./a ]",
        "[ \"$A\" = \"b\" ] && ./a",
        "[[ -x ./a ]]",
        "{ ./a; ./b; }",
        "{ \"$A\" x; }",
        "A=\"1\" ./a",
        "test \"$A\" = \"1\"",
        "echo === start",
        "<input.txt ./a",
        ": nothing",
        r"echo a\\",
    ];
    assert_eq!(names(&read("json.txt", lines.join("\n")).unwrap()), lines);
}

#[test]
fn an_error_names_its_line() {
    for (text, place, advice) in [
        ("# c\n\n./a\n  CUDA_VISIBLE_DEVICES=0 ./b\n", (4, 3), "remove it"),
        ("./a\n./b \\ \r\n  --fast\n", (2, 5), "join the lines"),
        ("# c\r./a\r./b\r", (1, 4), "LF or CRLF"),
    ] {
        let found = diagnose("s.txt", text);
        assert!((found.line, found.column) == place && found.message.contains(advice), "{found}");
    }
}

#[test]
fn other_formats_are_never_taken_for_commands() {
    for (name, text, format) in [
        ("gpulane.toml.txt", "", "TOML"),
        ("gpulane.TOML~", "", "TOML"),
        ("suite.json", "true", "JSON"),
        ("suite.yml", "", "YAML"),
        ("gpulane.tml", "# mine\nname = \"s\"\n", "TOML"),
        ("suite", "name=\"s\"\n[[test]] # first\n", "TOML"),
        ("suite", "test=[{name='a',command='x'}]", "TOML"),
        ("suite", "{\n  \"name\": \"s\"\n}", "JSON"),
        ("suite", "{\"name\":\"s\"}", "JSON"),
        ("suite", "[\"./a\", \"./b\"]", "JSON"),
        ("suite", "tests:\n  - ./a\n", "YAML"),
        ("report", "<?xml version=\"1.0\"?>", "XML"),
        ("test_a.py", "import os", "Python"),
        ("CMakeLists.txt", "project(a)", "CMake"),
        ("sum.cu", "int main() {}", "source code"),
        ("run.sh", "#!/bin/sh\ncd build\nrm -r *\n", "a script"),
    ] {
        let found = diagnose(name, text);
        assert!(found.message.starts_with(&format!("this is {format}")), "{found}");
    }
}

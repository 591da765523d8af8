use crate::folder::diagnose;

/// `^` marks where the error must point, and `T` on a line of its own stands for a valid test.
fn expect(cases: &[(&str, &str)]) {
    let mut wrong = Vec::new();
    for (marked, advice) in cases {
        let marked = marked.replace("T\n", "[[test]]\nname = 'é'\ncommand = 'x'\n");
        let (before, after) = marked.split_once('^').unwrap();
        let line = before.matches('\n').count() + 1;
        let column = before.rsplit('\n').next().unwrap().chars().count() + 1;
        let found = diagnose("s.toml", &format!("{before}{after}"));
        let jargon = ["sequence", "struct", "u8", "u32", "field", "variant", "invalid type", "map"];
        if (found.line, found.column) != (line, column)
            || !found.message.contains(advice)
            || !found.message.contains("; ")
            || jargon.iter().any(|word| found.message.contains(word))
        {
            wrong.push(format!("wanted {line}:{column} and {advice}\n{found}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn an_error_shows_its_line() {
    let shown = diagnose("s.toml", "name = 's'\r\n\ttimeout = 90 # é\r\n");
    let expected = "s.toml:2:12: `timeout` must be a length of time in quotes, such as \"60s\"; \
        write timeout = \"90s\"\n      2 |  timeout = 90 # é\n        |            ^";
    assert!(shown.to_string().ends_with(expected), "{shown}");
}

#[test]
fn an_enormous_or_escape_laden_line_is_shown_safely() {
    let words = "'word', ".repeat(10_000);
    let shown = diagnose("s.toml", &format!("loader.amd = [{words}1, {words}]")).to_string();
    assert!(shown.len() < 600 && shown.contains("'word', 1, 'word'"), "{shown}");
    for text in ["\"\\e[2J\" = 1", "name = \x1b[2J"] {
        assert!(!diagnose("s.toml", text).to_string().contains('\x1b'));
    }
}

#[test]
fn unknown_and_missing_keys() {
    expect(&[
        ("^timout = '1s'", "did you mean `timeout`?"),
        ("^arch = ['sm_90']", "did you mean `archs`?"),
        ("[[^tests]]\nname = 'a'", "did you mean `test`?"),
        ("[[test]]\n^Name = 'a'\ncommand = 'x'", "did you mean `name`?"),
        ("[[test]]\nname = 'a'\n^cmd = 'x'", "did you mean `command`?"),
        ("T\n^args = ['1']", "put the arguments in `command`"),
        ("T\n^pin = 'index'", "move it above"),
        ("^xfail = ['amd']", "under a [[test]]"),
        ("T\n^zzz = 1", "use one of: name, command"),
        ("T\n^[[test]]\nname = 'b'", "`command` is missing"),
        ("^[[discover]]\npath = '*'", "kind = \"glob\""),
        ("[loader]\n^nvida = ['x']", "did you mean `nvidia`?"),
        ("[loader]\nSM_90 = ['x']\n^sm_90 = ['y']", "another letter case"),
        ("[features]\n^timeout = '60s'", "move it above [features]"),
    ]);
}

#[test]
fn wrong_types() {
    expect(&[
        ("^[test]\nname = 'a'\ncommand = 'x'", "[[test]], in double brackets"),
        ("test = [^'./a']", "[[test]]"),
        ("^[[loader]]\namd = ['x']", "write [loader], in single brackets"),
        ("T\nxfail = ^\"gfx*\"", "write xfail = [\"gfx*\"]"),
        ("T\nxfail = ^true", "write xfail = [\"*\"]"),
        ("T\nxfail = ^false", "remove the line"),
        ("T\ntimeout = ^60", "write timeout = \"60s\""),
        ("timeout = ^'60'", "write `60s`"),
        ("T\nenv = { N = ^4 }", "put it in quotes: \"4\""),
        ("T\nenv = ^['N=4']", "env = { NAME = \"value\" }"),
        ("[[test]]\nname = 'é'\ncommand = ['./é', ^1.50]", "put it in quotes: \"1.50\""),
        ("[[test]]\nname = 'a'\ncommand = ^true", "put it in quotes: \"true\""),
        ("[[test]]\nname = ^2024-01-01\ncommand = 'x'", "put it in quotes: \"2024-01-01\""),
        ("archs = ^'sm_90, gfx942'", "write archs = [\"sm_90\", \"gfx942\"]"),
        ("archs = [^90]", "\"sm_90\""),
        ("loader = ^['x']", "nvidia = ["),
        ("[loader]\namd = ^'./l --fast'", "write amd = [\"./l\", \"--fast\"]"),
        ("[features]\nclang = ^19.10", "put it in quotes: \"19.10\""),
        ("T\ngpus = ^'2'", "remove the quotes: gpus = 2"),
        ("T\ngpus = ^-1", "a whole number from 0"),
        ("skip_exit_code = ^256", "from 0 to 255"),
        ("T\nalone = ^'yes'", "true or false"),
        ("fail_pattern = ^['a', 'b']", "'one|two'"),
    ]);
}

#[test]
fn wrong_values() {
    expect(&[
        ("archs = ['sm_90', ^'sm90']", "did you mean `sm_90`?"),
        ("T\nT\narchs = [\n'sm_90',\n  ^'SM_91']", "did you mean `sm_90`?"),
        ("[loader]\n^SM_91 = ['x']", "did you mean `sm_90`?"),
        ("[loader]\n^amd = []", "names no program"),
        ("pin = ^'idx'", "index"),
        ("T\nxfail = ['amd', ^'nvida']", "did you mean `nvidia`?"),
        ("T\nrequires = [^'amd &&']", "expected a name"),
        ("test = [{ name = 'a', command = 'x' }, { ^name = ' ', command = 'x' }]", "is empty"),
        ("T\n^timeout = '0s'", "at least 1ms"),
        ("T\n^gpus = 65", "at most 64"),
        ("T\n[test.env]\n^CUDA_VISIBLE_DEVICES = '0'", "remove it"),
        ("T\npass_pattern = ^'a('", "regular expression"),
        ("T\n^fail_pattern = \"\\bbad\"", "single quotes"),
        ("[[discover]]\nkind = ^'blob'\npath = '*'", "did you mean `glob`?"),
        ("[[discover]]\nkind = 'glob'\n^path = 't/**.sh'", "tests/**/*.sh"),
        ("[[discover]]\nkind = 'glob'\n^path = 'a\\*.exe'", "write paths with /"),
        ("[[discover]]\nkind = 'glob'\npath = '*'\nexclude = [^'[a']", "close each ["),
        ("[[discover]]\nkind = 'glob'\npath = '*'\nxfail = [^'lto']", "under [features]"),
    ]);
}

#[test]
fn broken_syntax() {
    expect(&[
        ("cwd = \"C:\\^work\"", "write paths with /"),
        ("cwd = \"C:\\U^sers\"", "write paths with /"),
        ("[[test]]\nname = 'a'\n^command = [\"build\\tests\\run\"]", "write paths with /"),
        ("pass_pattern = \"\\^d+\"", "single quotes"),
        ("name = ^“libc”", "curly quotes"),
        ("archs = [^‘sm_90’]", "curly quotes"),
        ("name = ^libc", "write \"libc\""),
        ("timeout = ^60s # a minute", "write \"60s\""),
        ("archs = [^sm_90]", "write \"sm_90\""),
        ("T\nalone = ^True", "write true"),
        ("name = \"libc^\npin = 'uuid'", "no closing quote"),
        ("name = ^\npin = 'uuid'", "a value is missing"),
        ("T\n^name = 'b'", "begin another [[test]]"),
        ("T\n[^test]\nname = 'b'", "begin each one with [[test]]"),
        ("name: ^libc", "key = value"),
        ("name^\u{a0}= 'libc'", "no-break space"),
        ("[[test]^\nname = 'a'", "expected `]`"),
        ("archs = ['sm_90' ^'sm_80']", "expected `,`"),
        ("^{\"name\": \"s\"}", "this is JSON"),
    ]);
}

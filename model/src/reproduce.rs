use crate::{Arch, Run};

/// A command that runs this one test again, as it was run and under the same locks.
pub fn reproduce_command(run: &Run, test: &str, arch: Arch, server: Option<&str>) -> String {
    let origin = run.origin.as_ref().filter(|origin| !origin.suite_file.is_empty());
    let mut words: Vec<String> = match origin {
        Some(origin) => vec!["gpulane".into(), "run".into(), origin.suite_file.clone()],
        None => vec!["gpulane".into(), "rerun".into(), run.id.to_string()],
    };
    let mut options = vec![("--arch", arch.to_string()), ("--filter", exactly(test))];
    options.extend(server.map(|url| ("--server", url.to_owned())));
    if let Some(origin) = origin {
        options.extend(origin.features.iter().map(|feature| ("--feature", feature.clone())));
        options.extend(origin.worker_labels.iter().map(|label| ("--worker-label", label.clone())));
        let given = [
            ("--variant", Some(run.variant.clone()).filter(|variant| !variant.is_empty())),
            ("--build-config", origin.build_config.clone()),
            ("--timeout", origin.timeout.map(|timeout| timeout.to_string())),
            ("--simulate", origin.simulate.clone()),
            ("--lock-dir", origin.lock_dir.clone().filter(|_| server.is_none())),
            ("--ship", origin.ship.clone()),
        ];
        options.extend(given.into_iter().filter_map(|(name, value)| Some((name, value?))));
    }
    for (name, value) in options {
        match value.starts_with('-') {
            true => words.push(format!("{name}={value}")),
            false => words.extend([name.to_owned(), value]),
        }
    }
    words.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" ")
}

/// A shell reads it back as this word, unless it has control characters: those are spelled out,
/// since a terminal would obey them when pasted.
fn quote(word: &str) -> String {
    let shown = |c: char| if c.is_control() { c.escape_default().collect() } else { c.to_string() };
    let word: String = word.chars().map(shown).collect();
    // The library would switch between kinds of quote inside a regular expression.
    match shlex::try_quote(&word) {
        Ok(quoted) if quoted == word || word.contains('\'') => quoted.into_owned(),
        _ => format!("'{word}'"),
    }
}

/// A regular expression for this name alone. What is awkward to quote or to paste is written by
/// its number.
fn exactly(name: &str) -> String {
    let escape = |c: char| match c {
        '-' | '#' | '&' | '~' => c.to_string(),
        c if c.is_control() || c == '\'' => format!("\\x{:02x}", u32::from(c)),
        c => regex::escape(c.encode_utf8(&mut [0; 4])),
    };
    format!("^{}$", name.chars().map(escape).collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_filter_matches_its_own_name_and_no_longer_one() {
        for name in ["a<&\"b", "x.y[1]*", "it's $(rm) \\d #2", "two\nlines\u{9b}", "-é~"] {
            let filter = regex::Regex::new(&exactly(name)).unwrap();
            assert!(filter.is_match(name) && !filter.is_match(&format!("{name}x")), "{name}");
            assert!(!filter.as_str().contains(char::is_control));
        }
    }
}

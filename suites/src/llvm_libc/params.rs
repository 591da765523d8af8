//! The `.params` file beside an image: sections between `---` lines, with one item a line.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

const MOST_BYTES: u64 = 1 << 20;

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Params {
    pub loader_args: Vec<String>,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
}

impl Params {
    /// An image need not have one.
    pub fn read(path: &Path) -> io::Result<Self> {
        let file = match std::fs::File::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Self::default()),
            file => file?,
        };
        let text = io::read_to_string(file.take(MOST_BYTES + 1))?;
        if text.len() as u64 > MOST_BYTES {
            return Err(io::Error::other("it is over the limit of 1 MiB"));
        }
        Self::parse(&text).map_err(io::Error::other)
    }

    fn parse(text: &str) -> Result<Self, String> {
        let lines: Vec<&str> = text.trim_start_matches('\u{feff}').lines().collect();
        if lines.iter().any(|line| line.contains(['\0', '\r'])) {
            return Err("it holds a NUL or a lone carriage return; save it as UTF-8 text".into());
        }
        let items = |section: &[&str]| -> Vec<String> {
            section.iter().filter(|line| !line.trim().is_empty()).map(|&line| line.into()).collect()
        };
        let mut sections: Vec<_> = lines.split(|line| line.trim() == "---").map(items).collect();
        // The older form has no section for the loader.
        if sections.len() < 3 {
            sections.insert(0, Vec::new());
            sections.resize(3, Vec::new());
        }
        let [loader_args, args, env] =
            sections.try_into().map_err(|_| "it has more than three sections")?;
        // A space may be part of an argument or a value, but not of an option.
        let loader_args = loader_args.iter().map(|word| word.trim().to_owned()).collect();
        let variable = |line: &String| match line.split_once('=') {
            Some((name, value)) if !name.trim().is_empty() => {
                Ok((name.trim().into(), value.into()))
            }
            _ => Err(format!("`{line}` is in its last section, but is not NAME=VALUE")),
        };
        Ok(Self { loader_args, args, env: env.iter().map(variable).collect::<Result<_, _>>()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> String {
        let Params { loader_args, args, env } = Params::parse(text).unwrap();
        format!("{loader_args:?} {args:?} {env:?}")
    }

    #[test]
    fn both_forms_are_read_however_they_were_saved() {
        let new = r#"["--threads", "32"] ["a b"] {"A": "b=c"}"#;
        assert_eq!(parse("--threads\n32\n---\na b\n---\nA=b=c\n"), new);
        assert_eq!(parse("\u{feff}--threads \r\n32\r\n\r\n--- \r\na b\r\n---\r\nA=b=c"), new);
        assert_eq!(parse("1\n2\n---\nA=\n"), r#"[] ["1", "2"] {"A": ""}"#);
        assert_eq!(parse("--threads\n---\n---"), r#"["--threads"] [] {}"#);
        assert_eq!(parse("1\n"), r#"[] ["1"] {}"#);
    }

    #[test]
    fn what_would_be_dropped_is_refused() {
        for text in ["a\n---\nb\n", "---\n---\n---\n", "a\r---\rA=b", "a\0"] {
            assert!(Params::parse(text).is_err(), "{text:?}");
        }
    }
}

//! Points the paths of a shipped build at the worker's copy.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

#[derive(Debug)]
pub(crate) struct Relocation {
    /// Absolute, with no slash at the end.
    pub from: Vec<String>,
    pub to: String,
}

impl Relocation {
    /// Rewrites every string in `value`, so that no field that can hold a path is forgotten.
    pub fn apply<T: Serialize + DeserializeOwned>(&self, value: &T) -> serde_json::Result<T> {
        let mut json = serde_json::to_value(value)?;
        self.visit(&mut json);
        serde_json::from_value(json)
    }

    fn visit(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.in_text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.visit(item)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.visit(field)),
            _ => {}
        }
    }

    pub fn in_text(&self, text: &str) -> String {
        let (mut moved, mut copied) = (String::new(), 0);
        for (start, _) in text.match_indices('/') {
            let is_whole = |from: &&String| {
                let after = text[start..].strip_prefix(from.as_str());
                after.is_some_and(|after| !after.starts_with(is_in_name))
            };
            let from = self.from.iter().find(is_whole).filter(|_| start >= copied);
            if let Some(from) = from.filter(|_| starts_a_path(&text[..start])) {
                moved.extend([&text[copied..start], &self.to]);
                copied = start + from.len();
            }
        }
        moved + &text[copied..]
    }
}

fn is_in_name(character: char) -> bool {
    character.is_alphanumeric() || "._-+~@".contains(character)
}

/// True after a separator or an option such as `-L`, and false in the middle of another path.
fn starts_a_path(before: &str) -> bool {
    let word =
        before.rsplit(|c: char| !is_in_name(c) && c != '/' && c != '}').next().unwrap_or_default();
    word.is_empty() || (word.starts_with('-') && !word.contains('/'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_paths_under_the_folder_move() {
        let relocation =
            Relocation { from: vec!["/my b".into(), "/real".into()], to: "/new".into() };
        for (text, moved) in [
            ("/my b", "/new"),
            ("'/my b/t' --in=/real/x -L/real", "'/new/t' --in=/new/x -L/new"),
            ("/real:/usr/lib:/real/real", "/new:/usr/lib:/new/real"),
            (
                "/really /real.old /usr/real x/real ${A}/real",
                "/really /real.old /usr/real x/real ${A}/real",
            ),
        ] {
            assert_eq!(relocation.in_text(text), moved);
        }
    }
}

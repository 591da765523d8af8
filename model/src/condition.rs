//! The expressions of `requires`, `unsupported` and `xfail`: `gfx9* && clang < 19`.

use std::cmp::Ordering;
use std::fmt;
use std::iter::Peekable;
use std::str::FromStr;
use std::sync::LazyLock;

use regex::Regex;

use crate::feature::{compare_version, version_numbers};
use crate::text_form::serde_as_text;
use crate::{Arch, Feature, Features, Vendor, closest, limits};

/// A condition over the vendor, the architecture and the suite's features.
#[derive(Debug, Clone, PartialEq, utoipa::ToSchema)]
#[schema(value_type = String, examples("gfx*"))]
pub struct Condition(Box<Parsed>);

#[derive(Debug, Clone, PartialEq)]
struct Parsed {
    text: String,
    root: Node,
}

#[derive(Debug, Clone, PartialEq)]
enum Node {
    Word(glob::Pattern),
    Compare { name: String, accepted: &'static [Ordering], bound: Vec<u32> },
    Not(Box<Node>),
    All(Vec<Node>),
    Any(Vec<Node>),
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ConditionError {
    #[error("a condition may be at most {} bytes", limits::CONDITION_BYTES)]
    TooLong,
    #[error("expected {expected} but found {found}; write it like `gfx9* && !(clang >= 19)`")]
    Syntax { expected: &'static str, found: String },
    #[error("`{word}` is not a vendor, an architecture or one of the suite's features; {advice}")]
    UnknownWord { word: String, advice: String },
    #[error("`{0}` has no version to compare; declare it under [features] like {0} = \"19.1\"")]
    NotAVersion(String),
}

/// The compute capability, as a version that every suite has.
const SM: &str = "sm";

impl Condition {
    pub fn holds(&self, arch: Arch, features: &Features) -> bool {
        self.0.root.holds(arch, features)
    }

    /// Refuses a word that can never hold: a misspelt `requires` would skip a test for ever.
    pub fn check(&self, features: &Features) -> Result<(), ConditionError> {
        self.0.root.check(features)
    }
}

fn version_of(name: &str, features: &Features) -> Option<Vec<u32>> {
    match features.iter().find(|(key, _)| key.eq_ignore_ascii_case(name))? {
        (_, Feature::Version(version)) => version_numbers(version),
        (_, Feature::Switch(_)) => None,
    }
}

impl Node {
    fn holds(&self, arch: Arch, features: &Features) -> bool {
        match self {
            Self::Word(word) => {
                let mut on = features.iter().filter(|(_, value)| **value != Feature::Switch(false));
                word.matches(arch.vendor().as_str())
                    || word.matches(&arch.to_string())
                    || on.any(|(name, _)| word.matches(&name.to_lowercase()))
            }
            Self::Compare { name, accepted, bound } => {
                let version = match name.as_str() {
                    SM => arch.sm_number().map(|number| vec![number]),
                    _ => version_of(name, features),
                };
                version.is_some_and(|version| accepted.contains(&compare_version(&version, bound)))
            }
            Self::Not(node) => !node.holds(arch, features),
            Self::All(nodes) => nodes.iter().all(|node| node.holds(arch, features)),
            Self::Any(nodes) => nodes.iter().any(|node| node.holds(arch, features)),
        }
    }

    fn check(&self, features: &Features) -> Result<(), ConditionError> {
        match self {
            Self::Word(word) => check_word(word, features),
            Self::Compare { name, .. } => {
                // A feature that is off stands for a tool that is absent, and compares as false.
                let comparable = |(key, value): (&String, &Feature)| {
                    key.eq_ignore_ascii_case(name) && *value != Feature::Switch(true)
                };
                (name == SM || features.iter().any(comparable))
                    .then_some(())
                    .ok_or_else(|| ConditionError::NotAVersion(name.clone()))
            }
            Self::Not(node) => node.check(features),
            Self::All(nodes) | Self::Any(nodes) => nodes.iter().try_for_each(|n| n.check(features)),
        }
    }
}

fn check_word(word: &glob::Pattern, features: &Features) -> Result<(), ConditionError> {
    let declared: Vec<String> = features.keys().map(|name| name.to_lowercase()).collect();
    let vocabulary = || {
        let vendors = Vendor::ALL.iter().map(|vendor| vendor.as_str());
        declared
            .iter()
            .map(String::as_str)
            .chain(vendors)
            .chain(Arch::known_names().map(|n| n as _))
    };
    if vocabulary().any(|name| word.matches(name)) {
        return Ok(());
    }
    let advice = match word.as_str().parse::<Arch>().map(|arch| arch.check_exists(&[])) {
        Ok(Ok(_)) => return Ok(()),
        Ok(Err(error)) => error.advice,
        Err(_) => match closest(word.as_str(), vocabulary()) {
            Some(other) => format!("did you mean `{other}`?"),
            None => "declare it under [features]".to_owned(),
        },
    };
    Err(ConditionError::UnknownWord { word: word.to_string(), advice })
}

struct Parser<'a>(Peekable<std::vec::IntoIter<&'a str>>);

impl Parser<'_> {
    fn any(&mut self) -> Result<Node, ConditionError> {
        self.joined("||", Self::all).map(Node::Any)
    }

    fn all(&mut self) -> Result<Node, ConditionError> {
        self.joined("&&", Self::operand).map(Node::All)
    }

    fn joined(
        &mut self,
        operator: &str,
        part: fn(&mut Self) -> Result<Node, ConditionError>,
    ) -> Result<Vec<Node>, ConditionError> {
        let mut nodes = vec![part(self)?];
        while self.0.next_if_eq(&operator).is_some() {
            nodes.push(part(self)?);
        }
        Ok(nodes)
    }

    fn operand(&mut self) -> Result<Node, ConditionError> {
        match self.0.next() {
            Some("!") => Ok(Node::Not(Box::new(self.operand()?))),
            Some("(") => {
                let inner = self.any()?;
                match self.0.next() {
                    Some(")") => Ok(inner),
                    other => Err(unexpected("`)`", other)),
                }
            }
            Some(word) if word.starts_with(|c: char| c.is_alphanumeric() || "_*?".contains(c)) => {
                self.word_or_comparison(word)
            }
            other => Err(unexpected("a name", other)),
        }
    }

    fn word_or_comparison(&mut self, word: &str) -> Result<Node, ConditionError> {
        use Ordering::{Equal, Greater, Less};
        let accepted: &[Ordering] = match self.0.peek().copied() {
            Some("<") => &[Less],
            Some("<=") => &[Less, Equal],
            Some("==") => &[Equal],
            Some("!=") => &[Less, Greater],
            Some(">=") => &[Equal, Greater],
            Some(">") => &[Greater],
            _ => {
                let pattern = glob::Pattern::new(word);
                return pattern.map(Node::Word).map_err(|_| unexpected("a name", Some(word)));
            }
        };
        let token = self.0.nth(1);
        let bound =
            token.and_then(version_numbers).ok_or_else(|| unexpected("a version", token))?;
        Ok(Node::Compare { name: word.to_owned(), accepted, bound })
    }
}

fn unexpected(expected: &'static str, found: Option<&str>) -> ConditionError {
    let found = found.map_or_else(|| "the end".to_owned(), |token| format!("`{token}`"));
    ConditionError::Syntax { expected, found }
}

impl FromStr for Condition {
    type Err = ConditionError;

    fn from_str(text: &str) -> Result<Self, ConditionError> {
        static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"&&|\|\||[<>=!]=|[0-9a-z_.+*?-]+|\S").expect("the pattern is valid")
        });
        // This also bounds the parser's recursion.
        if text.len() > limits::CONDITION_BYTES {
            return Err(ConditionError::TooLong);
        }
        let lower = text.to_lowercase();
        let tokens: Vec<&str> = TOKEN.find_iter(&lower).map(|token| token.as_str()).collect();
        let mut parser = Parser(tokens.into_iter().peekable());
        let root = parser.any()?;
        match parser.0.next() {
            None => Ok(Self(Box::new(Parsed { text: text.to_owned(), root }))),
            extra => Err(unexpected("`&&` or `||`", extra)),
        }
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0.text)
    }
}

serde_as_text!(Condition, "a condition in quotes, such as \"gfx*\"");

#[cfg(test)]
mod tests {
    use super::*;

    fn features() -> Features {
        let pairs = [("Clang", "19.1.7git"), ("fp64", "true"), ("flang", "false")];
        pairs.map(|(name, value)| (name.to_owned(), value.parse().unwrap())).into()
    }

    #[test]
    fn conditions_hold_by_vendor_architecture_and_feature() {
        for (text, on_sm_90, on_gfx942) in [
            ("*", true, true),
            ("NVIDIA", true, false),
            ("gfx*", false, true),
            ("gfx94? || sm_80", false, true),
            ("!amd && fp64", true, false),
            ("amd || nvidia && flang", false, true),
            ("(amd || nvidia) && flang", false, false),
            ("clang == 19 && clang <= 19 && clang > 19.0 && clang<20", true, true),
            ("clang > 19 || clang != 19.1 || flang < 99", false, false),
            ("sm >= 80", true, false),
        ] {
            let condition: Condition = text.parse().unwrap();
            assert_eq!(condition.check(&features()), Ok(()), "{text}");
            let on = |arch: &str| condition.holds(arch.parse().unwrap(), &features());
            assert_eq!((on("sm_90"), on("gfx942")), (on_sm_90, on_gfx942), "{text}");
        }
    }

    #[test]
    fn words_that_can_never_hold_are_refused() {
        for (text, advice) in [
            ("nvida", "did you mean `nvidia`?"),
            ("!sm_91", "did you mean `sm_90`?"),
            ("amd && fp46", "did you mean `fp64`?"),
            ("lto", "declare it under [features]"),
            ("fp64 > 1", "has no version"),
        ] {
            let error = text.parse::<Condition>().unwrap().check(&features()).unwrap_err();
            assert!(error.to_string().contains(advice), "{text}: {error}");
        }
    }

    #[test]
    fn bad_syntax_is_refused() {
        let deep = "(".repeat(10_000);
        for text in ["", "amd &&", "amd nvidia", "(amd", "amd & x", "clang >= new", "a***", &deep] {
            assert!(text.parse::<Condition>().is_err(), "{text}");
        }
    }
}

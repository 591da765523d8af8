//! A suite's own facts about a build, for conditions to test.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, de};

pub type Features = BTreeMap<String, Feature>;

/// On or off, or a version such as `"19.1"`, which is on and can be compared.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, utoipa::ToSchema)]
#[serde(untagged)]
pub enum Feature {
    Switch(bool),
    Version(String),
}

/// Compares at the precision of `bound`, so 19.1.7 equals `19` and is not above it.
pub(crate) fn compare_version(version: &[u32], bound: &[u32]) -> Ordering {
    let padded = version.iter().copied().chain(std::iter::repeat(0));
    padded.take(bound.len()).cmp(bound.iter().copied())
}

/// The leading numbers of `19.1.0git`.
pub(crate) fn version_numbers(text: &str) -> Option<Vec<u32>> {
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    text[..end].trim_end_matches('.').split('.').map(|part| part.parse().ok()).collect()
}

impl<'de> Deserialize<'de> for Feature {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl de::Visitor<'_> for Visitor {
            type Value = Feature;
            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("true, false or a version in quotes, such as \"19.1\"")
            }
            fn visit_bool<E>(self, on: bool) -> Result<Feature, E> {
                Ok(Feature::Switch(on))
            }
            fn visit_str<E: de::Error>(self, text: &str) -> Result<Feature, E> {
                text.parse().map_err(E::custom)
            }
        }
        input.deserialize_any(Visitor)
    }
}

impl std::str::FromStr for Feature {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        match text.to_lowercase().parse() {
            Ok(on) => Ok(Self::Switch(on)),
            Err(_) if version_numbers(text).is_some() => Ok(Self::Version(text.to_owned())),
            Err(_) => Err(format!("`{text}` is not true, false or a version such as 19.1")),
        }
    }
}

impl fmt::Display for Feature {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Switch(on) => on.fmt(f),
            Self::Version(version) => version.fmt(f),
        }
    }
}

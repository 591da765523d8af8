//! Feeds a parse tree to the model's types. The TOML library can too, but its errors speak of
//! sequences, structs and `u8`; here the key and the value at fault are at hand for real advice.

use std::collections::HashSet;
use std::fmt::Display;

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, Deserializer, Expected, IntoDeserializer, Visitor};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::advice::{self, Wanted};

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(super) struct ValueError {
    /// Set by the innermost value that the error passes on its way out.
    pub offset: Option<usize>,
    pub message: String,
}

impl de::Error for ValueError {
    fn custom<T: Display>(message: T) -> Self {
        Self { offset: None, message: message.to_string() }
    }

    fn missing_field(key: &'static str) -> Self {
        Self::custom(advice::missing_key(key))
    }
}

impl ValueError {
    fn at(offset: usize, message: String) -> Self {
        Self { offset: Some(offset), message }
    }

    fn or_at(self, offset: usize) -> Self {
        Self { offset: self.offset.or(Some(offset)), ..self }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Value<'a> {
    /// The key that holds this value or its list. Empty for the whole document.
    pub key: &'a str,
    pub is_item: bool,
    node: &'a Spanned<DeValue<'a>>,
    document: &'a str,
}

impl<'a> Value<'a> {
    pub fn root(node: &'a Spanned<DeValue<'a>>, document: &'a str) -> Self {
        Self { key: "", is_item: false, node, document }
    }

    pub fn content(self) -> &'a DeValue<'a> {
        self.node.get_ref()
    }

    pub fn as_written(self) -> &'a str {
        self.document.get(self.node.span()).unwrap_or_default()
    }

    fn offset(self) -> usize {
        self.node.span().start
    }

    fn is_not(self, wanted: Wanted) -> ValueError {
        ValueError::at(self.offset(), advice::wrong_type(self, wanted))
    }

    /// The model's own types say what they expect in words fit for users.
    fn is_not_as_expected(self, expected: &dyn Expected) -> ValueError {
        self.is_not(Wanted::Text(&expected.to_string()))
    }

    fn placed<T>(self, result: Result<T, ValueError>) -> Result<T, ValueError> {
        result.map_err(|error| error.or_at(self.offset()))
    }

    fn table(self) -> Result<&'a DeTable<'a>, ValueError> {
        self.content().as_table().ok_or_else(|| self.is_not(Wanted::Table))
    }

    fn visit_table<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, ValueError> {
        let entries = self.table()?.iter().map(|(key, node)| {
            let name: &str = key.get_ref();
            let value = Self { key: name, is_item: false, node, ..self };
            (Key { name, offset: key.span().start }, value)
        });
        self.placed(visitor.visit_map(MapDeserializer::new(entries)))
    }

    fn number<N: TryFrom<u64> + Into<u64>>(self, most: N) -> Result<N, ValueError> {
        let integer = self.content().as_integer();
        let number = integer.and_then(|n| u64::from_str_radix(n.as_str(), n.radix()).ok());
        let number = number.and_then(|number| N::try_from(number).ok());
        number.ok_or_else(|| self.is_not(Wanted::Number { most: most.into() }))
    }
}

impl<'a> Deserializer<'a> for Value<'a> {
    type Error = ValueError;

    /// For types with several forms: a command is text or a list, a feature text or a switch.
    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, ValueError> {
        match (self.content(), self.key == "command") {
            (DeValue::Array(_), true) => self.deserialize_seq(visitor),
            (DeValue::Boolean(_), false) => self.deserialize_bool(visitor),
            _ => self.deserialize_str(visitor),
        }
    }

    fn deserialize_str<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, ValueError> {
        let text = self.content().as_str().ok_or_else(|| self.is_not_as_expected(&visitor))?;
        self.placed(visitor.visit_str(text))
    }

    fn deserialize_string<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, ValueError> {
        visitor.visit_str(self.content().as_str().ok_or_else(|| self.is_not(Wanted::Text("text")))?)
    }

    fn deserialize_bool<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, ValueError> {
        visitor.visit_bool(self.content().as_bool().ok_or_else(|| self.is_not(Wanted::Switch))?)
    }

    fn deserialize_u8<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, ValueError> {
        visitor.visit_u8(self.number(u8::MAX)?)
    }

    fn deserialize_u32<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, ValueError> {
        visitor.visit_u32(self.number(u32::MAX)?)
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, ValueError> {
        visitor.visit_some(self)
    }

    fn deserialize_seq<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, ValueError> {
        let items = self.content().as_array().ok_or_else(|| self.is_not(Wanted::List))?;
        let items = items.iter().map(|node| Self { is_item: true, node, ..self });
        visitor.visit_seq(SeqDeserializer::new(items))
    }

    fn deserialize_map<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, ValueError> {
        // Loaders and features are named in any letter case, so one would hide the other.
        let mut seen = HashSet::new();
        if self.key != "env"
            && let Some(key) =
                self.table()?.keys().find(|k| !seen.insert(k.get_ref().to_lowercase()))
        {
            let message = format!("`{key}` is also set in another letter case; remove one");
            return Err(ValueError::at(key.span().start, message));
        }
        self.visit_table(visitor)
    }

    fn deserialize_struct<V: Visitor<'a>>(
        self,
        _: &'static str,
        known: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, ValueError> {
        let unknown = self.table()?.keys().filter(|key| !known.contains(&key.get_ref().as_ref()));
        if let Some(key) = unknown.min_by_key(|key| key.span().start) {
            let message = advice::unknown_key(key.get_ref(), self.key, known);
            return Err(ValueError::at(key.span().start, message));
        }
        self.visit_table(visitor)
    }

    serde::forward_to_deserialize_any! {
        <V: Visitor<'a>>
        i8 i16 i32 i64 u16 u64 f32 f64 char bytes byte_buf unit unit_struct newtype_struct tuple
        tuple_struct enum identifier ignored_any
    }
}

impl<'a> IntoDeserializer<'a, ValueError> for Value<'a> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

struct Key<'a> {
    name: &'a str,
    offset: usize,
}

impl<'de> Deserializer<'de> for Key<'_> {
    type Error = ValueError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ValueError> {
        visitor.visit_str(self.name).map_err(|error: ValueError| error.or_at(self.offset))
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

impl IntoDeserializer<'_, ValueError> for Key<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

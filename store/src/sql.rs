//! Statements and rows that mean the same on both databases. Values are always bound: only
//! `&'static str` can become SQL text.

use std::sync::Arc;

use gpulane_model::nightly::{BisectionState, BuildState, DeliveryState, FiringState};
use gpulane_model::{
    Arch, BuildId, DeviceId, Outcome, Role, RunId, RunStatus, TokenId, Verdict, WorkerId,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::Row as _;
use sqlx::postgres::PgRow;
use sqlx::sqlite::SqliteRow;

use crate::StoreError;

/// Rows or list items in one statement, which keeps it under both databases' limits.
pub(crate) const CHUNK: usize = 1000;

/// PostgreSQL needs the type of a null too.
#[derive(Debug, Clone)]
pub(crate) enum Value {
    Bool(Option<bool>),
    Int(Option<i64>),
    Text(Option<String>),
    Bytes(Option<Vec<u8>>),
}

/// A statement with `?` for each value.
#[derive(Debug, Clone)]
pub(crate) struct Sql {
    pub text: String,
    pub values: Vec<Value>,
    /// Its text varies with the data, so preparing it once would only fill the cache.
    pub is_one_off: bool,
}

/// `sql!("… WHERE id = ?", id)`
macro_rules! sql {
    ($text:expr $(, $value:expr)* $(,)?) => {
        $crate::sql::Sql::new($text, $crate::sql::values![$($value),*])
    };
}

macro_rules! values {
    ($($value:expr),* $(,)?) => {
        vec![$($crate::sql::Field::into_value($value)),*]
    };
}

pub(crate) use {sql, values};

impl Sql {
    pub fn new(text: &'static str, values: Vec<Value>) -> Self {
        Self { text: text.to_owned(), values, is_one_off: false }
    }

    pub fn then(mut self, more: Self) -> Self {
        self.text.push(' ');
        self.text.push_str(&more.text);
        self.values.extend(more.values);
        self.is_one_off |= more.is_one_off;
        self
    }

    /// Appends `clause` with its one value, if there is a value.
    pub fn then_if(self, clause: &'static str, value: Option<impl Field>) -> Self {
        match value {
            Some(value) => self.then(sql!(clause, value)),
            None => self,
        }
    }

    /// Appends `(?, ?, …)`. An empty list matches nothing.
    pub fn list<T: Field>(self, items: impl IntoIterator<Item = T>) -> Self {
        let values: Vec<Value> = items.into_iter().map(T::into_value).collect();
        if values.is_empty() { self.then(sql!("(NULL)")) } else { self.rows([values]) }
    }

    /// Appends `(?, ?), (?, ?), …`.
    pub fn rows(mut self, rows: impl IntoIterator<Item = Vec<Value>>) -> Self {
        let before = self.values.len();
        for (index, row) in rows.into_iter().enumerate() {
            self.text.push_str(if index == 0 { " (?" } else { ", (?" });
            (1..row.len()).for_each(|_| self.text.push_str(", ?"));
            self.text.push(')');
            self.values.extend(row);
        }
        self.is_one_off |= self.values.len() - before > 32;
        self
    }
}

pub(crate) enum Row {
    Sqlite(SqliteRow),
    Postgres(PgRow),
}

impl Row {
    pub fn get<T: Field>(&self, column: &'static str) -> Result<T, StoreError> {
        let unreadable = |cause| StoreError::Unreadable { column, cause };
        let stored = T::Stored::read(self, column)?;
        T::from_stored(stored).map_err(unreadable)
    }
}

/// One of the four types that columns have.
pub(crate) trait Stored: Sized {
    fn value(stored: Option<Self>) -> Value;
    fn read(row: &Row, column: &str) -> Result<Option<Self>, sqlx::Error>;
}

macro_rules! stored {
    ($($type:ty => $variant:ident),+) => {$(
        impl Stored for $type {
            fn value(stored: Option<Self>) -> Value {
                Value::$variant(stored)
            }

            fn read(row: &Row, column: &str) -> Result<Option<Self>, sqlx::Error> {
                match row {
                    Row::Sqlite(row) => row.try_get(column),
                    Row::Postgres(row) => row.try_get(column),
                }
            }
        }
    )+};
}

stored!(bool => Bool, i64 => Int, String => Text, Vec<u8> => Bytes);

/// A Rust type that has a column type.
pub(crate) trait Field: Sized {
    type Stored: Stored;

    fn into_stored(self) -> Option<Self::Stored>;
    fn from_stored(stored: Option<Self::Stored>) -> Result<Self, String>;

    fn into_value(self) -> Value {
        Self::Stored::value(self.into_stored())
    }
}

macro_rules! field {
    ($($type:ty),+ as $stored:ty, $write:expr, $read:expr) => {$(
        impl Field for $type {
            type Stored = $stored;

            fn into_stored(self) -> Option<$stored> {
                let write: fn(Self) -> $stored = $write;
                Some(write(self))
            }

            fn from_stored(stored: Option<$stored>) -> Result<Self, String> {
                let read: fn($stored) -> Option<Self> = $read;
                read(stored.ok_or("it is null")?).ok_or_else(|| "it is out of range".to_owned())
            }
        }
    )+};
}

field!(bool as bool, |on| on, Some);
field!(Vec<u8> as Vec<u8>, |bytes| bytes, Some);
field!(i64 as i64, |number| number, Some);
field!(i32, u32 as i64, i64::from, |number| number.try_into().ok());
field!(u64, usize as i64, |n| n.try_into().unwrap_or(i64::MAX), |n| n.try_into().ok());
field!(BuildId, RunId, TokenId, WorkerId as i64, |id| id.0, |number| Some(Self(number)));
field!(String as String, |text| text, Some);
field!(Arc<str> as String, |text| text.to_string(), |text| Some(text.into()));
field!(DeviceId as String, |id| id.to_string(), |text| Some(Self::new(text)));
field!(
    Arch,
    gpulane_model::Share,
    Outcome,
    Role,
    RunStatus,
    Verdict as String,
    |w| w.to_string(),
    |w| w.parse().ok()
);
field!(BisectionState, BuildState as String, |w| w.to_string(), |w| w.parse().ok());
field!(DeliveryState, FiringState as String, |w| w.to_string(), |w| w.parse().ok());

impl<T: Field> Field for Option<T> {
    type Stored = T::Stored;

    fn into_stored(self) -> Option<T::Stored> {
        self?.into_stored()
    }

    fn from_stored(stored: Option<T::Stored>) -> Result<Self, String> {
        stored.map(|stored| T::from_stored(Some(stored))).transpose()
    }
}

pub(crate) fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("our types have only string keys")
}

impl Row {
    pub fn json<T: DeserializeOwned>(&self, column: &'static str) -> Result<T, StoreError> {
        serde_json::from_str(&self.get::<String>(column)?)
            .map_err(|error| StoreError::Unreadable { column, cause: error.to_string() })
    }

    pub fn optional_json<T: DeserializeOwned>(
        &self,
        column: &'static str,
    ) -> Result<Option<T>, StoreError> {
        self.get::<Option<String>>(column)?.map(|_| self.json(column)).transpose()
    }

    pub fn decompress(&self, column: &'static str) -> Result<Option<Vec<u8>>, StoreError> {
        let compressed: Option<Vec<u8>> = self.get(column)?;
        (compressed.map(|bytes| zstd::decode_all(&bytes[..])).transpose())
            .map_err(|error| StoreError::Unreadable { column, cause: error.to_string() })
    }
}

pub(crate) fn compress(bytes: &[u8]) -> Vec<u8> {
    zstd::bulk::compress(bytes, 3).expect("the output buffer is sized for the worst case")
}

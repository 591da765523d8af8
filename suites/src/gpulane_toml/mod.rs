//! `gpulane.toml`, with a place and a likely fix for every error.

mod advice;
mod document;
mod parts;
mod syntax;
mod value;

pub(crate) use document::{locate, read};

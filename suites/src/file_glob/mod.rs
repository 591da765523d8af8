//! `kind = "glob"`: a test for each file that a pattern matches.

mod rule;
mod walk;

pub(crate) use rule::expand;
pub use walk::GlobError;
pub(crate) use walk::PathPattern;

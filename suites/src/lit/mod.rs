//! `kind = "lit"`: one lit process for each shard, started on an overlay that loads the real suite.

mod discover;
mod overlay;

pub(crate) use discover::expand;
pub use overlay::{Order, Overlay, Record, Shard};

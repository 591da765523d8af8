//! `kind = "ctest"`: the tests of a CMake build tree, as `ctest` lists them.

mod build_tree;
mod discover;
mod environment;
mod listed;
mod pattern;
mod resources;

pub(crate) use build_tree::BuildTree;
pub use build_tree::CtestError;
pub(crate) use discover::expand;

//! `kind = "llvm-libc"`: the prebuilt GPU tests of an LLVM libc build tree, without lit.

mod params;
mod tree;

pub(crate) use tree::expand;

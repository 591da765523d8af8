//! The crate as its callers use it, on real files.

mod discovery;
mod folder;
mod junit;
mod lists;
mod loading;
mod mistakes;

//! gpulane's dashboard: view data in, HTML out. Nothing here does I/O or reads a clock.
//!
//! Templates escape all that they are given. Only markup from another template passes as it is.
//! The content security policy allows no inline style, so whatever has a size is drawn as SVG.

mod assets;
mod badge;
mod failures;
mod frame;
mod links;
mod log;
mod matrix;
mod pages;
mod parts;
mod words;

pub use askama::Template;
pub use assets::{Asset, asset};
pub use badge::Badge;
pub use frame::Frame;
pub use links::{BuildPageQuery, MatrixQuery, TestPageQuery, test as test_link};
pub use pages::*;

//! Throwaway databases for tests and benchmarks.

mod database;

pub use database::TestDatabase;

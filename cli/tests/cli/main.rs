//! The `gpulane` binary as its users meet it, on simulated GPUs with real locks and processes.

mod api;
mod bad_input;
mod cap;
mod chaos;
mod ci_formats;
mod cmake;
mod comparing;
mod ctest;
mod fleet;
mod gtest;
mod history;
mod hook;
mod import;
mod lab;
mod lit;
mod llvm_libc;
mod locking;
mod mps_clients;
mod order;
mod output;
mod pinning;
mod postgres_cluster;
mod processes;
mod pytest;
mod service;
mod verdicts;

//! The crate as its callers use it, on real files.

mod ctest;
mod device_code;
mod device_files;
mod discovery;
mod folder;
mod import;
mod junit;
mod lists;
mod loading;
mod mistakes;

//! `gpulane exec` and the hook: one command on a GPU, with no daemon, runtime or database.

mod adopt;
mod ancestry;
mod call;
mod choice;
mod command_line;
mod company;
mod enclosure;
mod error;
mod front;
mod hook_file;
pub(crate) mod journal;
mod keeper;
mod options;
mod posix;
mod screen;
mod take;

pub(crate) use call::exec_helper_main;
pub use call::{OWN_FAILURE, exec};
pub use enclosure::{Enclosure, Tenure};
pub use hook_file::{HookError, write_hook};
pub use options::ExecOptions;

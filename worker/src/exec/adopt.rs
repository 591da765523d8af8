//! A lane for a process that exists already: a copy of lit that is to run one whole test.
//!
//! It forked before this program was executed, so it is our child. It waits on the socket that is
//! our standard input for its locks and its pin, and ends itself if that socket closes.

use std::io;

use gpulane_devices::locks::Lane;
use rustix::process::Pid;

use super::error::ExecError;
use super::keeper::{Keeper, Kept};
use super::posix::Signals;
use super::take::Grant;
use crate::supervisor::send_start;

pub(super) fn supervise(child: Pid, grant: &Grant) -> Result<Kept, ExecError> {
    let _published = grant.inner.publish()?;
    let signals = Signals::block()?;
    let keeper = Keeper::new(&signals)?;
    let pin = serde_json::to_vec(&grant.pin_environment()).map_err(io::Error::from)?;
    let locks: Vec<_> = grant.lanes.iter().flat_map(Lane::descriptors).collect();
    send_start(io::stdin(), &pin, &locks)?;
    Ok(keeper.keep(child, grant.timeout, None))
}

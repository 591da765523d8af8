//! Ctrl-C and SIGTERM. SIGHUP is left alone, so that `nohup` still works.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};

pub struct Interrupts([Signal; 2]);

impl Interrupts {
    /// From here on these signals no longer end the process by themselves.
    pub fn catch() -> io::Result<Self> {
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    pub async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}

//! gpulane's own messages, on standard error and clear of the progress bar.

use std::io::{self, Write};
use std::sync::{LazyLock, OnceLock};

use indicatif::MultiProgress;
use tracing_subscriber::EnvFilter;

use super::text;

pub(super) static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

static FORMAT: OnceLock<LogFormat> = OnceLock::new();

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    #[default]
    #[value(alias = "")]
    Text,
    Json,
}

/// The error that a command ends with.
pub fn show_error(message: &str) {
    if FORMAT.get() == Some(&LogFormat::Json) {
        tracing::error!("{message}");
    } else {
        let _ = writeln!(io::stderr(), "error: {}", text::message(message));
    }
}

/// A daemon's lines carry the time. `GPULANE_LOG` chooses what is shown.
pub fn show_messages(format: LogFormat, with_time: bool) {
    let filter = EnvFilter::try_from_env("GPULANE_LOG")
        .unwrap_or_else(|_| "warn,gpulane=info,rustls_platform_verifier=off".into());
    let lines = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_target(false)
        .with_ansi(console::colors_enabled_stderr())
        .log_internal_errors(false)
        .with_writer(|| AboveTheBar);
    match FORMAT.get_or_init(|| format) {
        LogFormat::Json => lines.with_writer(io::stderr).json().flatten_event(true).init(),
        LogFormat::Text if with_time => lines.init(),
        LogFormat::Text => lines.without_time().init(),
    }
}

struct AboveTheBar;

impl Write for AboveTheBar {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let message = text::message(&String::from_utf8_lossy(bytes));
        BARS.suspend(|| io::stderr().write_all(message.as_bytes())).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

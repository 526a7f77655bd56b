//! The log, and last words.

use std::io::Write;

use clap::ValueEnum;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, fmt};

/// berth reports their errors itself, with the context that they lack.
const SILENCED: [&str; 5] = ["kube", "hyper", "rustls", "tower", "axum"];

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum LogFormat {
    Text,
    Json,
}

pub(super) fn start(format: LogFormat, verbosity: u8) {
    let level = match verbosity {
        0..2 => LevelFilter::INFO,
        2..10 => LevelFilter::DEBUG,
        10.. => LevelFilter::TRACE,
    };
    let filter =
        Targets::new().with_default(level).with_targets(SILENCED.map(|target| (target, LevelFilter::OFF)));
    let lines = fmt::layer().with_writer(std::io::stderr).with_target(false);
    let lines = match format {
        LogFormat::Text => lines.boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    // A program that embeds berth may have set up a log of its own.
    let _ = tracing_subscriber::registry().with(lines).with(filter).try_init();
}

/// Goes to the log if there is one, so that a JSON log stays JSON.
pub(super) fn fatal(message: &str) {
    if tracing::dispatcher::has_been_set() {
        tracing::error!("{}", printable(message));
    } else {
        to_terminal("error", message);
    }
}

pub(super) fn to_terminal(label: &str, message: &str) {
    let _ = writeln!(std::io::stderr(), "{label}: {}", printable(message));
}

/// A message can quote a file, and that must not add lines or drive the terminal.
pub(super) fn printable(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}

//! Printing an answer as text, JSON or YAML, with nothing in it that could drive a terminal.

use std::io::{ErrorKind, Write};

use clap::ValueEnum;
use serde::Serialize;

use super::logging::printable;

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum Format {
    Text,
    Json,
    Yaml,
}

impl Format {
    pub(super) fn render<T: Serialize>(
        self,
        answer: &T,
        as_lines: impl FnOnce(&T) -> Vec<String>,
    ) -> anyhow::Result<String> {
        let text = match self {
            Self::Text => return Ok(as_lines(answer).iter().map(|line| printable(line) + "\n").collect()),
            Self::Json => serde_json::to_string_pretty(answer)? + "\n",
            Self::Yaml => serde_saphyr::to_string(answer)?,
        };
        // JSON lets DEL and the C1 controls stand in a string.
        let escape = |c: char| {
            if c.is_control() && c != '\n' { format!("\\u{:04x}", u32::from(c)) } else { c.to_string() }
        };
        Ok(if text.contains(|c: char| c.is_control() && c != '\n') {
            text.chars().map(escape).collect()
        } else {
            text
        })
    }
}

/// A reader that has seen enough, such as `head`, is no error.
pub(super) fn print(text: impl AsRef<[u8]>) -> anyhow::Result<()> {
    match std::io::stdout().write_all(text.as_ref()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

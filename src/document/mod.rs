//! YAML and JSON files, read so that an error can name its field and line.

mod encoding;
pub(crate) mod json;
mod objects;
mod pod_defaults;
mod strict;
mod tree;

use std::collections::HashMap;
use std::fmt;
use std::ops::RangeInclusive;

use serde_json::Value;

pub(crate) use encoding::decode_text;
pub(crate) use objects::{Place, each_object};
pub(crate) use pod_defaults::set_pod_defaults;
pub(crate) use strict::from_value;

/// A mistake in a field of the configuration.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldError {
    path: String,
    message: String,
}

impl FieldError {
    /// `path` leads from the plugin's args to the field, as in `resources[0].weight`.
    pub fn new(path: impl Into<String>, message: impl Into<String>) -> Self {
        Self { path: path.into(), message: message.into() }
    }

    /// The same mistake, seen from further out.
    pub(crate) fn under(self, parent: &str) -> Self {
        Self { path: join(parent, &self.path), ..self }
    }
}

impl fmt::Display for FieldError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.path.is_empty() {
            f.write_str(&self.message)
        } else {
            write!(f, "{}: {}", self.path, self.message)
        }
    }
}

impl std::error::Error for FieldError {}

fn join(parent: &str, child: &str) -> String {
    let joined = parent.is_empty() || child.is_empty() || child.starts_with('[');
    format!("{parent}{}{child}", if joined { "" } else { "." })
}

pub(crate) fn within(
    path: &str,
    value: impl Into<i64>,
    range: RangeInclusive<i64>,
) -> Result<i64, FieldError> {
    let value = value.into();
    let complaint =
        || FieldError::new(path, format!("{value} is not between {} and {}", range.start(), range.end()));
    range.contains(&value).then_some(value).ok_or_else(complaint)
}

/// Says that `name` is no `noun`, and which of the `valid` ones is nearest.
pub(crate) fn unknown(noun: &str, name: &str, valid: &[&str]) -> String {
    let likeness = |other: &str| strsim::jaro_winkler(&name.to_lowercase(), &other.to_lowercase());
    match valid.iter().max_by(|left, right| likeness(left).total_cmp(&likeness(right))) {
        Some(nearest) => format!("unknown {noun} {name:?}; the nearest valid name is {nearest:?}"),
        None => format!("unknown {noun} {name:?}; none is allowed here"),
    }
}

fn describe(error: &serde_saphyr::Error) -> String {
    let text = error.without_snippet().to_string();
    // The library names its limits by its own fields, and inside an alias it passes them on only as text.
    let limit = match () {
        () if text.contains("Depth {") || text.contains("recursion limit") => {
            "it is nested more than 64 levels deep"
        }
        () if text.contains("Bytes {") => "with its aliases expanded, it grows by more than 64 MiB",
        () if text.contains("budget breached") || text.contains("alias replay") => {
            "it has too many values, or its aliases expand to too many"
        }
        () => return text,
    };
    format!("line {}: {limit}", error.location().map_or(1, |location| location.line()))
}

/// One parsed document.
pub(crate) struct Document {
    pub value: Value,
    lines: HashMap<String, u64>,
}

impl Document {
    /// Every document in `text` that is not empty.
    pub(crate) fn parse_all(text: &str) -> Result<Vec<Self>, String> {
        let trees: Vec<tree::Tree> = serde_saphyr::from_multiple(text).map_err(|error| describe(&error))?;
        let documents = trees.into_iter().map(|tree| {
            let mut lines = HashMap::new();
            Self { value: tree.into_value("", &mut lines), lines }
        });
        Ok(documents.filter(|document| !document.value.is_null()).collect())
    }

    /// A field that is missing gets the line of its nearest parent.
    fn line_of(&self, FieldError { path, .. }: &FieldError) -> Option<u64> {
        let parents = path.rmatch_indices(['.', '[']).map(|(end, _)| &path[..end]);
        std::iter::once(path.as_str()).chain(parents).find_map(|path| self.lines.get(path)).copied()
    }

    /// The error with its line.
    pub(crate) fn locate(&self, error: &FieldError) -> String {
        format!("line {}: {error}", self.line_of(error).unwrap_or(1))
    }
}

//! YAML and JSON files, read so that an error can name its field and line.

pub(crate) mod json;
mod objects;
mod pod_defaults;
mod tree;
mod yaml;

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use k8s_openapi::jiff::SignedDuration;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub(crate) use objects::{Place, Unreadable, each_object};
pub(crate) use pod_defaults::set_pod_defaults;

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
    pub fn under(self, parent: &str) -> Self {
        Self { path: join(parent, &self.path), ..self }
    }

    fn then(self, child: &str) -> Self {
        Self { path: join(&self.path, child), ..self }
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

/// The value of the field at `path`, if it is in range.
pub fn within(path: &str, value: impl Into<i64>, range: RangeInclusive<i64>) -> Result<i64, FieldError> {
    let value = value.into();
    let complaint =
        || FieldError::new(path, format!("{value} is not between {} and {}", range.start(), range.end()));
    range.contains(&value).then_some(value).ok_or_else(complaint)
}

/// Reads a duration as Go writes it. An empty or zero one stands for the default.
pub fn duration(field: &str, text: &str, default_seconds: u64) -> Result<Duration, FieldError> {
    const LONGEST_DURATION: Duration = Duration::from_secs(24 * 60 * 60);
    let parsed = match text {
        "" | "0" => Some(Duration::ZERO),
        _ => text.parse::<SignedDuration>().ok().and_then(|signed| Duration::try_from(signed).ok()),
    };
    match parsed.filter(|duration| *duration <= LONGEST_DURATION) {
        Some(Duration::ZERO) => Ok(Duration::from_secs(default_seconds)),
        Some(duration) => Ok(duration),
        None => {
            Err(FieldError::new(field, format!("{text:?} is not a duration up to 24h, such as 15s or 1m30s")))
        }
    }
}

/// Says that `name` is no `noun`, and which of the `valid` ones is nearest.
pub fn unknown(noun: &str, name: &str, valid: &[&str]) -> String {
    let similarity = |other: &str| strsim::jaro_winkler(&name.to_lowercase(), &other.to_lowercase());
    match valid.iter().max_by(|left, right| similarity(left).total_cmp(&similarity(right))) {
        Some(nearest) => format!("unknown {noun} {name:?}; the nearest valid name is {nearest:?}"),
        None => format!("unknown {noun} {name:?}; none is allowed here"),
    }
}

/// Reads a value as berth reads args: a field that is null counts as left out, and an unknown one is an
/// error. With `#[serde(deny_unknown_fields)]`, that error also names the nearest valid field.
pub fn from_value<T: DeserializeOwned>(value: &Value) -> Result<T, FieldError> {
    from_value_allowing(value, |_| false)
}

/// `is_allowed` gets the path of each unknown field.
pub(crate) fn from_value_allowing<T: DeserializeOwned>(
    value: &Value,
    is_allowed: fn(&str) -> bool,
) -> Result<T, FieldError> {
    let (value, mut ignored) = (without_nulls(value), None);
    let mut note = |path: serde_ignored::Path| {
        ignored = ignored.take().or_else(|| Some(unknown_field(&path)).filter(|it| !is_allowed(&it.path)))
    };
    // With the closure's own type, every `T` would get a copy of the code for its fields: a megabyte for a pod's.
    let mut note: &mut dyn FnMut(serde_ignored::Path) = &mut note;
    let read = serde_path_to_error::deserialize(serde_ignored::Deserializer::new(&value, &mut note));
    let read = read.map_err(|error| {
        let (path, message) = (error.path().to_string(), error.into_inner().to_string());
        // serde says "unknown field `a`, expected `b` or `c`".
        let names: Vec<&str> = message.split('`').skip(1).step_by(2).collect();
        let message = match (message.split(" `").next(), names.split_first()) {
            (Some("unknown field"), Some((name, valid))) => unknown("field", name, valid),
            (Some("unknown variant"), Some((name, valid))) => unknown("value", name, valid),
            _ => type_error(&message).unwrap_or(message),
        };
        FieldError::new(path.trim_start_matches('.'), message)
    });
    ignored.map_or(read, Err)
}

/// Puts serde's `invalid type: string "a", expected u32` in the terms of someone who writes YAML.
fn type_error(message: &str) -> Option<String> {
    let (found, expected) = message.strip_prefix("invalid type: ")?.rsplit_once(", expected ")?;
    let expected = match expected {
        "i32" | "i64" | "u16" | "u32" => "a whole number",
        "f32" | "f64" => "a number",
        "a sequence" => "a list",
        other if other.starts_with("struct ") => "a map",
        other => other,
    };
    let found = match found {
        "sequence" => "a list",
        "map" => "a map",
        scalar => scalar.strip_prefix("string ").or(scalar.split('`').nth(1)).unwrap_or(scalar),
    };
    Some(format!("expected {expected}, found {found}"))
}

fn without_nulls(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(without_nulls).collect(),
        Value::Object(all) => {
            all.iter().filter(|it| !it.1.is_null()).map(|(key, it)| (key, without_nulls(it))).collect()
        }
        scalar => scalar.clone(),
    }
}

fn unknown_field(path: &serde_ignored::Path) -> FieldError {
    use serde_ignored::Path::{Map, NewtypeStruct, NewtypeVariant, Root, Seq, Some};
    match path {
        Root => FieldError::new("", "is not a known field"),
        Seq { parent, index } => unknown_field(parent).then(&format!("[{index}]")),
        Map { parent, key } => unknown_field(parent).then(key),
        Some { parent } | NewtypeStruct { parent } | NewtypeVariant { parent } => unknown_field(parent),
    }
}

/// UTF-8, or UTF-16 with a byte order mark as PowerShell writes it.
pub(crate) fn decode_text(bytes: &[u8]) -> Result<Cow<'_, str>, String> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        let line =
            text.split('\n').take_while(|line| !line.contains(char::REPLACEMENT_CHARACTER)).count() + 1;
        return Err(format!(
            "line {line}: the text is not valid {}; save the file as UTF-8",
            encoding.name()
        ));
    }
    Ok(text)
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

//! Reading Kubernetes objects one at a time, from documents and `List`s of any size.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use serde_saphyr::{DuplicateKeyPolicy, Spanned};

use super::{Document, FieldError};

/// What aliases may add to a file, in YAML nodes and in bytes.
const MOST_ALIASED_NODES: usize = 1_000_000;
const MOST_ALIASED_BYTES: usize = 64 << 20;

/// Where an object is in its file.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub line: u64,
    document: usize,
    item: Option<usize>,
}

impl Place {
    /// Finding a field's line takes a second, slower reading, which may give up.
    pub(crate) fn line_of(self, error: &FieldError, text: &str) -> Option<u64> {
        let item = self.item.map(|item| format!("items[{item}]")).unwrap_or_default();
        Document::parse_all(text).ok()?.get(self.document)?.line_of(&error.clone().under(&item))
    }
}

/// A document whose items stay JSON text, which takes a tenth of the room of a tree.
#[derive(Default)]
struct Outline<'a> {
    fields: Map<String, Value>,
    items: Vec<(u64, Cow<'a, str>)>,
}

/// Shows `visit` each object, without its null fields. A syntax error starts with its line.
pub(crate) fn each_object<E: From<String>>(
    text: &str,
    mut visit: impl FnMut(Value, Place) -> Result<(), E>,
) -> Result<(), E> {
    let looks_like_json =
        text.trim_start().strip_prefix('{').is_some_and(|rest| rest.trim_start().starts_with('"'));
    let documents = if looks_like_json {
        json_documents(text).or_else(|error| yaml_documents(text).map_err(|_| error))
    } else {
        yaml_documents(text)
    };
    for (document, (line, Outline { mut fields, items })) in documents?.into_iter().enumerate() {
        let Some(of_items) =
            fields.get("kind").and_then(|kind| Some(kind.as_str()?.strip_suffix("List")?.to_owned()))
        else {
            visit(without_nulls(fields.into()), Place { line, document, item: None })?;
            continue;
        };
        let version = fields.remove("apiVersion").unwrap_or_default();
        for (item, (line, json)) in items.into_iter().enumerate() {
            let mut object: Value =
                serde_json::from_str(&json).map_err(|error| format!("line {line}: {}", cause(&error)))?;
            // The API server leaves them out of a PodList's items.
            if let Some(object) = object.as_object_mut().filter(|_| !of_items.is_empty()) {
                object.entry("kind").or_insert_with(|| of_items.clone().into());
                object.entry("apiVersion").or_insert_with(|| version.clone());
            }
            visit(without_nulls(object), Place { line, document, item: Some(item) })?;
        }
    }
    Ok(())
}

fn without_nulls(mut value: Value) -> Value {
    fn strip(value: &mut Value) {
        match value {
            Value::Object(fields) => fields.retain(|_, field| {
                strip(field);
                !field.is_null()
            }),
            Value::Array(items) => items.iter_mut().for_each(strip),
            _ => {}
        }
    }
    strip(&mut value);
    value
}

fn cause(error: &serde_json::Error) -> String {
    let text = error.to_string();
    text.rsplit_once(" at line ").map_or(text.as_str(), |(cause, _)| cause).to_owned()
}

fn json_documents(text: &str) -> Result<Vec<(u64, Outline<'_>)>, String> {
    let (mut counted, mut line) = (0, 1);
    // Parts are asked about in order, so each byte is counted once.
    let mut line_of = |part: &str| {
        let offset = part.as_ptr().addr() - text.as_ptr().addr();
        line += text.as_bytes()[counted..offset].iter().filter(|byte| **byte == b'\n').count() as u64;
        counted = offset;
        line
    };
    let mut documents = Vec::new();
    for raw in serde_json::Deserializer::from_str(text).into_iter::<&RawValue>() {
        let raw = raw.map_err(|error| format!("line {}: {}", error.line(), cause(&error)))?.get();
        let (start, mut outline) = (line_of(raw), Outline::default());
        let located = |error: serde_json::Error| format!("line {start}: {}", cause(&error));
        for (key, field) in serde_json::from_str::<BTreeMap<String, &RawValue>>(raw).map_err(located)? {
            if key == "items" {
                let items: Option<Vec<&RawValue>> = serde_json::from_str(field.get()).map_err(located)?;
                outline.items = items
                    .into_iter()
                    .flatten()
                    .map(|item| (line_of(item.get()), item.get().into()))
                    .collect();
            } else {
                outline.fields.insert(key, serde_json::from_str(field.get()).map_err(located)?);
            }
        }
        documents.push((start, outline));
    }
    Ok(documents)
}

fn yaml_documents(text: &str) -> Result<Vec<(u64, Outline<'static>)>, String> {
    let nodes = text.len() + MOST_ALIASED_NODES;
    let options = serde_saphyr::options! {
        // As Helm does. Charts often repeat a label.
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_events: 2 * nodes,
            max_nodes: nodes,
            max_documents: nodes,
            max_aliases: nodes,
            max_merge_keys: nodes,
            max_total_scalar_bytes: text.len() + MOST_ALIASED_BYTES,
            enforce_alias_anchor_ratio: false,
        },
    };
    let documents: Vec<Spanned<Outline>> = serde_saphyr::from_str_multiple_with_options(text, options)
        .map_err(|error| super::describe(&error))?;
    Ok(documents.into_iter().map(|document| (document.referenced.line(), document.value)).collect())
}

struct AsJson(String);

impl<'de> Deserialize<'de> for AsJson {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Value::deserialize(deserializer).map(|value| Self(value.to_string()))
    }
}

impl<'de> Deserialize<'de> for Outline<'static> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Outline::default())
    }
}

macro_rules! without_a_kind {
    ($($method:ident($scalar:ty)),*) => {$(
        fn $method<E>(self, _: $scalar) -> Result<Self, E> {
            Ok(self)
        }
    )*};
}

impl<'de> Visitor<'de> for Outline<'static> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a Kubernetes object")
    }

    // Anything but a map has no kind, and is reported as such with its line.
    without_a_kind!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self, A::Error> {
        IgnoredAny.visit_seq(items).map(|_| self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            if key == "items" {
                let items = map.next_value::<Option<Vec<Spanned<AsJson>>>>()?.into_iter().flatten();
                self.items = items.map(|item| (item.referenced.line(), item.value.0.into())).collect();
            } else {
                self.fields.insert(key, map.next_value()?);
            }
        }
        Ok(self)
    }
}

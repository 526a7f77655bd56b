//! Reading Kubernetes objects one at a time, from documents and `List`s of any size.

use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, Error, IgnoredAny, SeqAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use super::json::{set_default, text};
use super::{Document, FieldError, yaml};

/// The API server takes 3 MiB. As a tree, an object can take eighty times its size.
pub(super) const LARGEST_OBJECT: usize = 8 << 20;
const MOST_ITEMS_WITHOUT_A_KIND: usize = 1_000_000;

pub(super) fn too_large() -> String {
    format!("an object is larger than the limit of {} MiB", LARGEST_OBJECT >> 20)
}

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

pub(crate) enum Unreadable {
    /// It starts with the line.
    Syntax(String),
    /// From the visitor.
    Object(anyhow::Error),
}

/// Takes a file's documents and their items as a parser finds them.
pub(super) struct Reader<'a> {
    visit: &'a mut dyn FnMut(Value, Place) -> anyhow::Result<()>,
    documents: usize,
    /// `None` unless the document is a list.
    items: Option<usize>,
    /// The API server leaves the kind and the version out of a PodList's items.
    type_of_items: Option<(Value, Value)>,
    /// Such items as JSON, while the list's own kind has yet to come.
    waiting: Vec<(Place, String)>,
}

impl Reader<'_> {
    pub(super) fn start_list(&mut self, kind: Option<&Value>, version: Option<&Value>) {
        self.items.get_or_insert(0);
        self.type_of_items = kind.zip(version).map(|(kind, version)| match text(kind).strip_suffix("List") {
            None | Some("") => Default::default(),
            Some(kind) => (kind.into(), version.clone()),
        });
    }

    pub(super) fn item(&mut self, line: u64, object: Value) -> Result<(), Unreadable> {
        let place = Place { line, document: self.documents, item: self.items };
        self.items = self.items.map(|count| count + 1);
        let is_complete =
            self.type_of_items.is_some() || (object["kind"].is_string() && self.waiting.is_empty());
        if is_complete || self.waiting.len() == MOST_ITEMS_WITHOUT_A_KIND {
            return self.show(object, place);
        }
        self.waiting.push((place, object.to_string()));
        Ok(())
    }

    pub(super) fn end_document(&mut self, line: u64, fields: Value) -> Result<(), Unreadable> {
        let is_empty = fields.is_null();
        if self.items.is_some() || text(&fields["kind"]).ends_with("List") {
            self.start_list(fields.get("kind"), fields.get("apiVersion"));
            for (place, json) in std::mem::take(&mut self.waiting) {
                self.show(serde_json::from_str(&json).unwrap_or_default(), place)?;
            }
        } else if !is_empty {
            self.show(fields, Place { line, document: self.documents, item: None })?;
        }
        (self.documents, self.items, self.type_of_items) =
            (self.documents + usize::from(!is_empty), None, None);
        Ok(())
    }

    fn show(&mut self, mut object: Value, place: Place) -> Result<(), Unreadable> {
        strip_nulls(&mut object);
        if let Some((kind, version)) = &self.type_of_items {
            set_default(&mut object, &["kind"], kind);
            set_default(&mut object, &["apiVersion"], version);
        }
        (self.visit)(object, place).map_err(Unreadable::Object)
    }
}

/// Shows `visit` each object, without its null fields.
pub(crate) fn each_object(
    text: &str,
    visit: &mut dyn FnMut(Value, Place) -> anyhow::Result<()>,
) -> Result<(), Unreadable> {
    let mut reader = Reader { visit, documents: 0, items: None, type_of_items: None, waiting: Vec::new() };
    if !text.trim_start().strip_prefix('{').is_some_and(|rest| rest.trim_start().starts_with('"')) {
        return yaml::read(text, &mut reader);
    }
    let Some(error) =
        serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>().find_map(Result::err)
    else {
        return Json { text, counted: 0, line: 1, reader: &mut reader, failure: None }.read();
    };
    yaml::read(text, &mut reader).map_err(|as_yaml| match as_yaml {
        Unreadable::Syntax(_) => Unreadable::Syntax(format!("line {}: {}", error.line(), cause(&error))),
        in_an_object => in_an_object,
    })
}

fn strip_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.retain(|_, field| {
            strip_nulls(field);
            !field.is_null()
        }),
        Value::Array(items) => items.iter_mut().for_each(strip_nulls),
        _ => {}
    }
}

fn cause(error: &serde_json::Error) -> String {
    let text = error.to_string();
    text.rsplit_once(" at line ").map_or(text.as_str(), |(cause, _)| cause).to_owned()
}

/// Well-formed JSON values, one after another.
struct Json<'a, 'r> {
    text: &'a str,
    /// The bytes before this offset hold `line` lines.
    counted: usize,
    line: u64,
    reader: &'a mut Reader<'r>,
    failure: Option<Unreadable>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct List<'a> {
    kind: String,
    api_version: String,
    #[serde(borrow)]
    items: Option<&'a RawValue>,
}

impl Json<'_, '_> {
    /// Parts are asked about in order, so each byte is counted once.
    fn line_of(&mut self, part: &RawValue) -> u64 {
        let offset = part.get().as_ptr().addr() - self.text.as_ptr().addr();
        self.line +=
            self.text.as_bytes()[self.counted..offset].iter().filter(|byte| **byte == b'\n').count() as u64;
        self.counted = offset;
        self.line
    }

    fn parse(&mut self, part: &RawValue) -> Result<(u64, Value), Unreadable> {
        let (line, json) = (self.line_of(part), part.get());
        let located = |cause: String| Unreadable::Syntax(format!("line {line}: {cause}"));
        if json.len() > LARGEST_OBJECT
            && json.bytes().filter(|byte| !byte.is_ascii_whitespace()).nth(LARGEST_OBJECT).is_some()
        {
            return Err(located(too_large()));
        }
        Ok((line, serde_json::from_str(json).map_err(|error| located(cause(&error)))?))
    }

    fn read(mut self) -> Result<(), Unreadable> {
        for document in serde_json::Deserializer::from_str(self.text).into_iter::<&RawValue>().flatten() {
            let List { kind, api_version, items } = serde_json::from_str(document.get()).unwrap_or_default();
            let (line, fields) = match items.filter(|items| items.get().starts_with('[')) {
                None => self.parse(document)?,
                Some(items) => {
                    self.reader.start_list(Some(&kind.into()), Some(&api_version.into()));
                    drop(serde_json::Deserializer::from_str(items.get()).deserialize_seq(&mut self));
                    self.failure.take().map_or(Ok((0, true.into())), Err)?
                }
            };
            self.reader.end_document(line, fields)?;
        }
        Ok(())
    }
}

/// Of a list's items.
impl<'de> Visitor<'de> for &mut Json<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element::<&RawValue>()? {
            self.failure = self.parse(item).and_then(|(line, object)| self.reader.item(line, object)).err();
            if self.failure.is_some() {
                return Err(A::Error::custom("see the failure"));
            }
        }
        Ok(())
    }
}

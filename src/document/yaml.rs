//! Building objects from YAML one at a time, so that a dump is never held as a tree.
//!
//! Going through serde takes three times as long, and cannot bound the size of one object.

use foldhash::HashMap;
use granit_parser::{Event, Parser, ScalarStyle, StrInput};
use serde_json::{Map, Number, Value};

use super::objects::{LARGEST_OBJECT, Reader, Unreadable, too_large};

const DEEPEST: usize = 64;
const TOO_DEEP: &str = "it is nested more than 64 levels deep";
/// What anchors and aliases may add to a file.
const MOST_COPIED: usize = 64 << 20;
/// A value counts as its text and this much more.
const SIZE_OF_A_VALUE: usize = 8;

struct Anchored {
    value: Value,
    size: usize,
    height: usize,
}

struct Builder<'a> {
    parser: Parser<'a, StrInput<'a>>,
    /// That of the latest event.
    line: u64,
    anchors: HashMap<usize, Anchored>,
    /// Of the object so far.
    size: usize,
    deepest: usize,
    copied: usize,
}

pub(super) fn read(text: &str, reader: &mut Reader) -> Result<(), Unreadable> {
    let (anchors, size, deepest, copied) = Default::default();
    let mut builder = Builder { parser: Parser::new_from_str(text), line: 1, anchors, size, deepest, copied };
    loop {
        let event = builder.next()?;
        let line = builder.line;
        builder.size = 0;
        match event {
            Event::StreamEnd => return Ok(()),
            Event::StreamStart | Event::DocumentStart(..) | Event::DocumentEnd => builder.anchors.clear(),
            Event::MappingStart(..) => {
                let fields = builder.fields(0, Some(reader))?;
                reader.end_document(line, fields.into())?;
            }
            other => reader.end_document(line, builder.value(other, 0)?)?,
        }
    }
}

/// As kubectl reads it, by YAML 1.1.
fn plain_scalar(text: &str) -> Option<Value> {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => return Some(Value::Null),
        "true" | "True" | "TRUE" | "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => {
            return Some(true.into());
        }
        "false" | "False" | "FALSE" | "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => {
            return Some(false.into());
        }
        _ if !text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) => return None,
        _ => {}
    }
    let digits = text.replace('_', "");
    let in_base = |(prefix, base): (&str, u32)| i64::from_str_radix(digits.strip_prefix(prefix)?, base).ok();
    let whole = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8), ("", 10)].into_iter().find_map(in_base);
    whole.map(Value::from).or_else(|| Number::from_f64(digits.parse().ok()?).map(Value::from))
}

impl<'a> Builder<'a> {
    fn error(&self, cause: &str) -> Unreadable {
        Unreadable::Syntax(format!("line {}: {cause}", self.line))
    }

    fn next(&mut self) -> Result<Event<'a>, Unreadable> {
        loop {
            match self.parser.next_event() {
                None => return Ok(Event::StreamEnd),
                Some(Ok((event, _))) if !event.is_node() && !ends_or_starts(&event) => {}
                Some(Ok((event, span))) => {
                    self.line = span.start.line() as u64;
                    return Ok(event);
                }
                Some(Err(error)) => {
                    self.line = error.marker().line() as u64;
                    let cause = error.info().to_string();
                    return Err(self.error(if cause.contains("recursion limit") {
                        TOO_DEEP
                    } else {
                        &cause
                    }));
                }
            }
        }
    }

    fn grow(&mut self, size: usize, depth: usize) -> Result<(), Unreadable> {
        (self.size, self.deepest) = (self.size + size, self.deepest.max(depth));
        match () {
            () if depth > DEEPEST => Err(self.error(TOO_DEEP)),
            () if self.copied > MOST_COPIED => {
                Err(self.error("with its aliases expanded, it grows by more than 64 MiB"))
            }
            () if self.size > LARGEST_OBJECT => {
                Err(self.error(&format!("with any aliases expanded, {}", too_large())))
            }
            () => Ok(()),
        }
    }

    fn value(&mut self, event: Event<'a>, depth: usize) -> Result<Value, Unreadable> {
        let (anchor, size_before, deepest_before) =
            (event.anchor_id(), self.size, std::mem::take(&mut self.deepest));
        self.grow(SIZE_OF_A_VALUE + event.scalar().map_or(0, |(text, _)| text.len()), depth)?;
        let value = match event {
            Event::Scalar(text, style, _, tag) => {
                let is_typed = tag.map_or(style == ScalarStyle::Plain, |tag| {
                    matches!(tag.core_suffix(), Some("int" | "float" | "bool" | "null"))
                });
                is_typed.then(|| plain_scalar(&text)).flatten().unwrap_or_else(|| text.into())
            }
            Event::MappingStart(..) => self.fields(depth, None)?.into(),
            Event::SequenceStart(..) => {
                let mut items = Vec::new();
                while let Some(event) = Some(self.next()?).filter(Event::is_node) {
                    items.push(self.value(event, depth + 1)?);
                }
                items.into()
            }
            other => {
                let anchored = other.alias_id().and_then(|id| self.anchors.get(&id));
                let Anchored { value, size, height } =
                    anchored.ok_or_else(|| self.error("an alias has no anchor before it"))?;
                let (value, size, height) = (value.clone(), *size, *height);
                self.copied += size;
                self.grow(size, depth + height)?;
                value
            }
        };
        if let Some(id) = anchor {
            let (size, height) = (self.size - size_before, self.deepest - depth);
            self.copied += size;
            self.anchors.insert(id, Anchored { value: value.clone(), size, height });
        }
        self.deepest = self.deepest.max(deepest_before);
        Ok(value)
    }

    /// With a `reader`, that gets the `items`. Of a repeated key the last counts, as in Helm.
    fn fields(
        &mut self,
        depth: usize,
        mut reader: Option<&mut Reader>,
    ) -> Result<Map<String, Value>, Unreadable> {
        let (mut fields, mut inherited) = (Map::new(), Vec::new());
        while let Some(key) = Some(self.next()?).filter(Event::is_node) {
            let Event::Scalar(key, style, ..) = key else { return Err(self.error("a key must be a string")) };
            self.grow(SIZE_OF_A_VALUE + key.len(), depth)?;
            let event = self.next()?;
            if let (Some(reader), "items", Event::SequenceStart(..)) = (reader.as_deref_mut(), &*key, &event)
            {
                reader.start_list(fields.get("kind"), fields.get("apiVersion"));
                while let Some(event) = Some(self.next()?).filter(Event::is_node) {
                    let line = self.line;
                    self.size = 0;
                    reader.item(line, self.value(event, 0)?)?;
                }
                continue;
            }
            match self.value(event, depth + 1)? {
                Value::Array(maps) if key == "<<" && style == ScalarStyle::Plain => inherited.extend(maps),
                map if key == "<<" && style == ScalarStyle::Plain => inherited.push(map),
                value => drop(fields.insert(key.into_owned(), value)),
            }
        }
        for map in inherited {
            let Value::Object(map) = map else { return Err(self.error("<< needs a map, or a list of maps")) };
            map.into_iter().for_each(|(key, value)| _ = fields.entry(key).or_insert(value));
        }
        Ok(fields)
    }
}

/// As opposed to a comment.
fn ends_or_starts(event: &Event) -> bool {
    use Event::{DocumentEnd, MappingEnd, SequenceEnd, StreamEnd};
    matches!(event, StreamEnd | DocumentEnd | SequenceEnd | MappingEnd)
}

//! Kubernetes' protobuf encoding, shown to serde as if it were JSON, so one set of structs reads both.
//!
//! It costs the API server far less to write, and a field that berth does not use is skipped by its length.

pub(crate) mod schema;
#[cfg(test)]
mod tests;

use std::time::Duration;

use serde::de::value::{Error, StrDeserializer};
use serde::de::{DeserializeSeed, Deserializer, Error as _, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, forward_to_deserialize_any};

use crate::model::Moment;

pub(super) const MAGIC: &[u8] = b"k8s\0";

/// A field's number, its name in JSON, and what it holds.
pub(crate) type Field = (u64, &'static str, Shape);

#[derive(Clone, Copy)]
pub(crate) enum Shape {
    Text,
    Flag,
    Number,
    Time,
    Quantity,
    Bytes,
    Message(&'static [Field]),
    /// A message whose fields JSON shows among its parent's.
    Inline(&'static [Field]),
    List(&'static Shape),
    Map(&'static Shape),
}

pub(crate) fn read<'a, T: Deserialize<'a>>(message: &'a [u8], shape: Shape) -> Result<T, Error> {
    T::deserialize(Reader { shape, value: Value::Bytes(message) })
}

/// The message inside the envelope that a whole object or list travels in.
pub(crate) fn unwrap(envelope: &[u8]) -> Result<&[u8], Error> {
    let wrapper = envelope.strip_prefix(MAGIC).ok_or_else(|| Error::custom("not Kubernetes' protobuf"))?;
    Fields(wrapper).find(2)?.map_or(Ok(&[]), Value::bytes)
}

#[derive(Clone, Copy)]
enum Value<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

impl<'a> Value<'a> {
    const EMPTY: Self = Self::Bytes(&[]);

    fn bytes(self) -> Result<&'a [u8], Error> {
        match self {
            Self::Bytes(bytes) => Ok(bytes),
            Self::Number(_) => Err(Error::custom("expected text or a message, found a number")),
        }
    }

    fn number(self) -> Result<u64, Error> {
        match self {
            Self::Number(number) => Ok(number),
            Self::Bytes(_) => Err(Error::custom("expected a number, found text or a message")),
        }
    }

    fn field(self, number: u64) -> Result<Option<Self>, Error> {
        Fields(self.bytes()?).find(number)
    }
}

/// What is left of a message.
#[derive(Clone, Copy)]
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn varint(&mut self) -> Option<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.0.split_off_first()?;
            number |= u64::from(byte & 0x7f) << shift;
            if *byte < 0x80 {
                return Some(number);
            }
        }
        None
    }

    fn field(&mut self) -> Option<(u64, Value<'a>)> {
        let key = self.varint()?;
        let length = match key & 7 {
            0 => return Some((key >> 3, Value::Number(self.varint()?))),
            1 => 8,
            2 => self.varint()?.try_into().ok()?,
            5 => 4,
            _ => return None,
        };
        Some((key >> 3, Value::Bytes(self.0.split_off(..length)?)))
    }

    fn next(&mut self) -> Result<Option<(u64, Value<'a>)>, Error> {
        if self.0.is_empty() {
            return Ok(None);
        }
        self.field().map(Some).ok_or_else(|| Error::custom("a protobuf field is malformed or cut short"))
    }

    fn find(mut self, wanted: u64) -> Result<Option<Value<'a>>, Error> {
        while let Some((number, value)) = self.next()? {
            if number == wanted {
                return Ok(Some(value));
            }
        }
        Ok(None)
    }

    /// Takes the leading fields that have this number: the items of a list or the entries of a map.
    fn run_of(&mut self, number: u64) -> Value<'a> {
        let (start, mut ahead) = (self.0, *self);
        while ahead.field().is_some_and(|(next, _)| next == number) {
            *self = ahead;
        }
        Value::Bytes(&start[..start.len() - self.0.len()])
    }
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    shape: Shape,
    value: Value<'a>,
}

/// Protobuf can carry text that is not UTF-8, which the API server mends in the same way for JSON.
fn with_text<T>(value: Value, visit: impl FnOnce(&str) -> Result<T, Error>) -> Result<T, Error> {
    let bytes = value.bytes()?;
    match str::from_utf8(bytes) {
        Ok(text) => visit(text),
        Err(_) => visit(&String::from_utf8_lossy(bytes)),
    }
}

impl<'a> Deserializer<'a> for Reader<'a> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        let value = self.value;
        match self.shape {
            Shape::Text => with_text(value, |text| visitor.visit_str(text)),
            Shape::Flag => visitor.visit_bool(value.number()? != 0),
            Shape::Number => visitor.visit_i64(value.number()?.cast_signed()),
            Shape::Time => {
                let seconds = value.field(1)?.map_or(Ok(0), Value::number)?;
                visitor.visit_string((Moment::default() + Duration::from_secs(seconds)).format(0))
            }
            Shape::Quantity => {
                with_text(value.field(1)?.unwrap_or(Value::EMPTY), |text| visitor.visit_str(text))
            }
            Shape::Bytes => visitor.visit_borrowed_bytes(value.bytes()?),
            Shape::Message(known) | Shape::Inline(known) => visitor.visit_map(Members {
                known,
                rest: Fields(value.bytes()?),
                parent: None,
                current: self,
            }),
            Shape::List(shape) => visitor.visit_seq(Items { shape: *shape, rest: Fields(value.bytes()?) }),
            Shape::Map(shape) => visitor.visit_map(Entries {
                rest: Fields(value.bytes()?),
                current: Reader { shape: *shape, value },
            }),
        }
    }

    fn deserialize_struct<V: Visitor<'a>>(
        self,
        name: &'static str,
        wanted: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        debug_assert_eq!(schema::first_missing(name, wanted, self.shape), None, "in the schema for {name}");
        self.deserialize_any(visitor)
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    fn deserialize_enum<V: Visitor<'a>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        with_text(self.value, |text| visitor.visit_enum(StrDeserializer::new(text)))
    }

    fn deserialize_ignored_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    forward_to_deserialize_any! {
        <V: Visitor<'a>>
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct
        newtype_struct seq tuple tuple_struct map identifier
    }
}

struct Members<'a> {
    known: &'static [Field],
    rest: Fields<'a>,
    /// Where to go on after an inline message.
    parent: Option<(&'static [Field], Fields<'a>)>,
    current: Reader<'a>,
}

impl Members<'_> {
    fn advance(&mut self) -> Result<Option<&'static str>, Error> {
        loop {
            let start = self.rest;
            let Some((number, mut value)) = self.rest.next()? else {
                let Some(parent) = self.parent.take() else { return Ok(None) };
                (self.known, self.rest) = parent;
                continue;
            };
            let Some(&(_, name, shape)) = self.known.iter().find(|field| field.0 == number) else { continue };
            match (shape, value) {
                // Protobuf writes these out where JSON omits them.
                (Shape::Text | Shape::Time, Value::Bytes([])) => continue,
                (Shape::Inline(known), _) => {
                    self.parent = Some((self.known, self.rest));
                    (self.known, self.rest) = (known, Fields(value.bytes()?));
                    continue;
                }
                (Shape::List(_) | Shape::Map(_), _) => {
                    self.rest = start;
                    value = self.rest.run_of(number);
                }
                _ => {}
            }
            self.current = Reader { shape, value };
            return Ok(Some(name));
        }
    }
}

impl<'a> MapAccess<'a> for Members<'a> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'a>>(&mut self, seed: K) -> Result<Option<K::Value>, Error> {
        self.advance()?.map(|name| seed.deserialize(StrDeserializer::new(name))).transpose()
    }

    fn next_value_seed<V: DeserializeSeed<'a>>(&mut self, seed: V) -> Result<V::Value, Error> {
        seed.deserialize(self.current)
    }
}

struct Items<'a> {
    shape: Shape,
    rest: Fields<'a>,
}

impl<'a> SeqAccess<'a> for Items<'a> {
    type Error = Error;

    fn next_element_seed<T: DeserializeSeed<'a>>(&mut self, seed: T) -> Result<Option<T::Value>, Error> {
        self.rest.next()?.map(|(_, value)| seed.deserialize(Reader { shape: self.shape, value })).transpose()
    }
}

struct Entries<'a> {
    rest: Fields<'a>,
    current: Reader<'a>,
}

impl<'a> MapAccess<'a> for Entries<'a> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'a>>(&mut self, seed: K) -> Result<Option<K::Value>, Error> {
        let Some((_, entry)) = self.rest.next()? else { return Ok(None) };
        self.current.value = entry.field(2)?.unwrap_or(Value::EMPTY);
        seed.deserialize(Reader { shape: Shape::Text, value: entry.field(1)?.unwrap_or(Value::EMPTY) })
            .map(Some)
    }

    fn next_value_seed<V: DeserializeSeed<'a>>(&mut self, seed: V) -> Result<V::Value, Error> {
        seed.deserialize(self.current)
    }
}

//! Reads any `Deserialize` type from a value, refusing unknown fields and tracking the path.

use std::fmt::Display;

use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use super::{FieldError, unknown};

pub(crate) fn from_value<T: DeserializeOwned>(value: &Value) -> Result<T, FieldError> {
    T::deserialize(Strict(value)).map_err(|Failure(error)| error)
}

#[derive(Debug, thiserror::Error)]
#[error(transparent)]
struct Failure(FieldError);

impl de::Error for Failure {
    fn custom<T: Display>(message: T) -> Self {
        Self(FieldError::new("", message.to_string()))
    }

    fn unknown_variant(variant: &str, expected: &'static [&'static str]) -> Self {
        Self::custom(unknown("value", variant, expected))
    }
}

struct Strict<'a>(&'a Value);

impl Strict<'_> {
    fn mismatch(&self, expected: &str) -> Failure {
        let found = match self.0 {
            Value::Array(_) => "a list".to_owned(),
            Value::Object(_) => "a map".to_owned(),
            scalar => scalar.to_string(),
        };
        de::Error::custom(format!("expected {expected}, found {found}"))
    }
}

macro_rules! typed {
    ($expected:literal, $check:ident: $($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Failure> {
            if self.0.$check() { self.deserialize_any(visitor) } else { Err(self.mismatch($expected)) }
        }
    )*};
}

impl<'de> Deserializer<'de> for Strict<'de> {
    type Error = Failure;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Failure> {
        match self.0 {
            Value::Array(items) => visitor.visit_seq(Items(items.iter().enumerate())),
            Value::Object(entries) => visitor.visit_map(Entries { rest: entries.iter(), current: None }),
            scalar => scalar.deserialize_any(visitor).map_err(de::Error::custom),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Failure> {
        if self.0.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Failure> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Failure> {
        let entries = self.0.as_object().ok_or_else(|| self.mismatch("a map"))?;
        match entries.keys().find(|key| !fields.contains(&key.as_str())) {
            Some(key) => Err(Failure(FieldError::new(key, unknown("field", key, fields)))),
            None => self.deserialize_any(visitor),
        }
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Failure> {
        Strict(self.0).deserialize_struct("", &[], de::IgnoredAny)?;
        visitor.visit_unit()
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Failure> {
        let name =
            self.0.as_str().ok_or_else(|| self.mismatch(&format!("one of {}", variants.join(", "))))?;
        visitor.visit_enum(StrDeserializer::new(name))
    }

    typed!("true or false", is_boolean: deserialize_bool);
    typed!("a whole number", is_i64: deserialize_i32 deserialize_i64 deserialize_u32);
    typed!("a number", is_number: deserialize_f32 deserialize_f64);
    typed!("a string", is_string: deserialize_str deserialize_string);
    typed!("a list", is_array: deserialize_seq);
    typed!("a map", is_object: deserialize_map);

    serde::forward_to_deserialize_any! {
        i8 i16 u8 u16 u64 char bytes byte_buf unit_struct tuple tuple_struct identifier ignored_any
    }
}

struct Items<'a>(std::iter::Enumerate<std::slice::Iter<'a, Value>>);

impl<'de> SeqAccess<'de> for Items<'de> {
    type Error = Failure;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>, Failure> {
        let Some((index, item)) = self.0.next() else { return Ok(None) };
        seed.deserialize(Strict(item))
            .map(Some)
            .map_err(|Failure(error)| Failure(error.under(&format!("[{index}]"))))
    }
}

struct Entries<'a> {
    rest: serde_json::map::Iter<'a>,
    current: Option<(&'a String, &'a Value)>,
}

impl<'de> MapAccess<'de> for Entries<'de> {
    type Error = Failure;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Failure> {
        // As in Kubernetes, a field set to null is a field left out.
        self.current = self.rest.find(|(_, value)| !value.is_null());
        self.current.map(|(key, _)| seed.deserialize(StrDeserializer::new(key))).transpose()
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Failure> {
        let (key, value) = self.current.take().ok_or_else(|| de::Error::custom("a value without a key"))?;
        seed.deserialize(Strict(value)).map_err(|Failure(error)| Failure(error.under(key)))
    }
}

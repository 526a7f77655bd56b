//! JSON objects read as galaxy-ipam reads them: names match in any letter case, and null means absent.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::{FieldError, from_value};

#[derive(Clone, Copy)]
pub(super) struct Fields<'a>(pub &'a Map<String, Value>);

impl<'a> Fields<'a> {
    pub(super) fn of(value: &'a Value) -> Result<Self, FieldError> {
        value.as_object().map(Self).ok_or_else(|| FieldError::new("", "expected a map"))
    }

    pub(super) fn raw(self, name: &str) -> Option<&'a Value> {
        let alike = || self.0.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value);
        self.0.get(name).or_else(alike).filter(|value| !value.is_null())
    }

    /// The field's value, or its type's default.
    pub(super) fn get<T: DeserializeOwned + Default>(self, name: &str) -> Result<T, FieldError> {
        let value = self.raw(name).map(from_value).transpose();
        value.map(Option::unwrap_or_default).map_err(|error| error.under(name))
    }
}

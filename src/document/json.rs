//! Reading and editing objects of any shape. Indexing a `Value` to write would panic on the wrong one.

use serde_json::{Map, Value};

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The field at a path such as `spec.replicas`. The empty path has none.
pub(crate) fn field<'a>(value: &'a Value, path: &str) -> &'a Value {
    if path.is_empty() { &Value::Null } else { path.split('.').fold(value, |value, key| &value[key]) }
}

pub(crate) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub(crate) fn entries(map: &Value) -> impl Iterator<Item = (&String, &Value)> {
    map.as_object().into_iter().flatten()
}

pub(crate) fn items_at<'a>(value: &'a mut Value, pointer: &str) -> &'a mut [Value] {
    value.pointer_mut(pointer).and_then(Value::as_array_mut).map_or(&mut [], Vec::as_mut_slice)
}

/// The field at the end of `path`, which is made if need be.
pub(crate) fn at<'a>(value: &'a mut Value, path: &[&str]) -> &'a mut Value {
    path.iter().fold(value, |value, key| {
        if !value.is_object() {
            *value = Map::new().into();
        }
        &mut value[*key]
    })
}

pub(crate) fn set_default(value: &mut Value, path: &[&str], default: &Value) {
    if !default.is_null() && path.iter().fold(&*value, |value, key| &value[*key]).is_null() {
        *at(value, path) = default.clone();
    }
}

pub(crate) fn append(value: &mut Value, path: &[&str], more: impl IntoIterator<Item = Value>) {
    let list = at(value, path);
    *list = items(list).iter().cloned().chain(more).collect();
}

pub(crate) fn remove(value: &mut Value, parent: &str, key: &str) -> Option<Value> {
    value.pointer_mut(parent)?.as_object_mut()?.remove(key)
}

/// Maps are merged, and anything else is replaced.
pub(crate) fn merge(base: &mut Value, over: Value) {
    match over {
        Value::Object(fields) if base.is_object() => {
            fields.into_iter().for_each(|(key, field)| merge(&mut base[key], field))
        }
        other => *base = other,
    }
}

pub(crate) fn controller_of(object: &Value) -> Option<&Value> {
    items(&object["metadata"]["ownerReferences"]).iter().find(|owner| owner["controller"] == true)
}

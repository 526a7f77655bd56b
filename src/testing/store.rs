//! An API server's storage, in memory: versions, preconditions and a log of changes.

use std::collections::BTreeMap;

use http::Method;
use serde_json::{Value, json};

use super::objects::object_path;
use crate::io::{IoError, Request};
use crate::model::ApiKind;

#[derive(Default)]
pub struct Store {
    objects: BTreeMap<String, Value>,
    /// Every version of every object, and whether it is its deletion.
    pub log: Vec<(Value, bool)>,
}

pub fn is_of(kind: &ApiKind, object: &Value) -> bool {
    object["kind"] == kind.kind && object["apiVersion"] == kind.api_version()
}

/// RFC 7386. It serves for strategic patches too, at the price of replacing lists.
fn merge(target: &mut Value, patch: &Value) {
    let Value::Object(fields) = patch else { return *target = patch.clone() };
    if !target.is_object() {
        *target = json!({});
    }
    for (key, value) in fields {
        if value.is_null() {
            target.as_object_mut().unwrap().remove(key);
        } else {
            merge(&mut target[key], value);
        }
    }
}

impl Store {
    /// The object with the kind, namespace and name of `like`.
    pub fn get(&self, like: &Value) -> Option<&Value> {
        self.objects.get(&object_path(like))
    }

    pub fn all(&self) -> impl Iterator<Item = &Value> {
        self.objects.values()
    }

    /// Copies, so that the caller can write as it goes.
    pub fn list(&self, kind: &str) -> Vec<Value> {
        self.all().filter(|object| object["kind"] == kind).cloned().collect()
    }

    /// Creates or replaces an object, with no precondition. A new one gets a UID unless it has one.
    pub fn put(&mut self, mut object: Value) -> Value {
        let (path, version) = (object_path(&object), self.log.len() + 1);
        let uid = self.objects.get(&path).unwrap_or(&object)["metadata"].get("uid").cloned();
        object["metadata"]["uid"] = uid.unwrap_or_else(|| format!("uid-{version}").into());
        object["metadata"]["resourceVersion"] = version.to_string().into();
        self.objects.insert(path, object.clone());
        self.log.push((object.clone(), false));
        object
    }

    /// Applies a merge patch, if the object exists.
    pub fn patch(&mut self, like: &Value, patch: Value) -> Option<Value> {
        let mut object = self.get(like)?.clone();
        merge(&mut object, &patch);
        Some(if self.get(like) == Some(&object) { object } else { self.put(object) })
    }

    pub fn delete(&mut self, like: &Value) {
        if let Some(mut object) = self.objects.remove(&object_path(like)) {
            object["metadata"]["resourceVersion"] = (self.log.len() + 1).to_string().into();
            self.log.push((object, true));
        }
    }

    pub fn answer(&mut self, request: &Request) -> Result<Value, IoError> {
        let mut body: Value = serde_json::from_slice(&request.body()).unwrap_or_default();
        let full_path = request.path.split('?').next().unwrap();
        let is_binding = full_path.ends_with("/binding");
        let path = full_path.trim_end_matches("/binding").trim_end_matches("/status");
        let conflict = |why: &str| Err(IoError::answered(409, format!("{path}: {why}")));
        if request.method == Method::POST && !is_binding {
            if let Some((_, rest)) = path.split_once("/namespaces/") {
                body["metadata"]["namespace"] = rest.split('/').next().into();
            }
            if let Some(prefix) = body["metadata"]["generateName"].as_str() {
                body["metadata"]["name"] = format!("{prefix}{}", self.log.len()).into();
            }
            return if self.get(&body).is_some() { conflict("already exists") } else { Ok(self.put(body)) };
        }

        if let Some((_, name)) = request.path.split_once("?fieldSelector=metadata.name%3D") {
            return Ok(json!({"items": Vec::from_iter(self.objects.get(&format!("{path}/{name}")))}));
        }
        let stored = self.objects.get(path).cloned();
        let stored = stored.ok_or_else(|| IoError::answered(404, format!("{path} not found")))?;
        let expected = &body[if request.method == Method::DELETE { "preconditions" } else { "metadata" }];
        let differs =
            |field: &str| expected.get(field).is_some_and(|value| *value != stored["metadata"][field]);
        if differs("uid") || differs("resourceVersion") {
            return conflict("the object has been modified");
        }
        match request.method {
            Method::POST if stored["spec"]["nodeName"].is_string() => conflict("already assigned to a node"),
            Method::POST => {
                let annotations = body["metadata"].get("annotations").cloned().unwrap_or(json!({}));
                let patch = json!({
                    "metadata": {"annotations": annotations},
                    "spec": {"nodeName": body["target"]["name"]},
                    "status": {"conditions": [], "nominatedNodeName": null},
                });
                Ok(self.patch(&stored, patch).unwrap())
            }
            Method::PUT => Ok(self.put(body)),
            Method::PATCH => Ok(self.patch(&stored, body).unwrap()),
            Method::DELETE => {
                self.delete(&stored);
                Ok(stored)
            }
            _ => Ok(stored),
        }
    }
}

//! DeviceClasses, and the resource names that stand for them.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::rc::Rc;

use foldhash::HashMap;
use serde::Deserialize;
use serde_json::Value;

use super::wire::{self, Selector, Unknown, WithSpec};
use crate::{CustomObject, FieldError, Moment, ObjectRef, Symbol};

/// With a class's name after it, a resource that every class has.
pub(super) const RESOURCE_PREFIX: &str = "deviceclass.resource.kubernetes.io/";

#[derive(PartialEq)]
pub(super) struct Class {
    pub id: ObjectRef,
    created: Moment,
    /// Its name as a resource.
    pub resource: Symbol,
    pub extended_resource: Option<Symbol>,
    pub selectors: Vec<Symbol>,
    pub config: Vec<Value>,
    /// A field that berth cannot honour.
    pub unsupported: Option<Symbol>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    selectors: Vec<Selector>,
    config: Vec<Value>,
    extended_resource_name: Option<Symbol>,
    #[serde(flatten)]
    unknown: Unknown,
}

impl Class {
    pub(super) fn read(object: &CustomObject) -> Result<Self, FieldError> {
        let WithSpec::<Spec> { spec } = wire::read(&object.json)?;
        let selectors = wire::expressions(spec.selectors);
        Ok(Self {
            id: object.id.clone(),
            created: object.created,
            resource: Symbol::new(&format!("{RESOURCE_PREFIX}{}", object.id.name)),
            extended_resource: spec.extended_resource_name,
            unsupported: spec.unknown.first().or(selectors.is_none().then(|| Symbol::new("selectors"))),
            selectors: selectors.unwrap_or_default(),
            config: spec.config,
        })
    }
}

#[derive(Default)]
pub(super) struct Classes {
    pub by_name: BTreeMap<Symbol, Rc<Class>>,
    by_resource: HashMap<Symbol, Rc<Class>>,
}

impl Classes {
    /// Returns whether anything is different now.
    pub(super) fn set(&mut self, id: &ObjectRef, class: Option<Class>) -> bool {
        let known = self.by_name.get(&id.name);
        match class {
            Some(class) if known.is_none_or(|known| **known != class) => {
                self.by_name.insert(id.name.clone(), Rc::new(class))
            }
            None if known.is_some_and(|known| known.id == *id) => self.by_name.remove(&id.name),
            _ => return false,
        };
        // Of two classes with one extended resource, the younger has it, or else the first by name.
        let mut all: Vec<&Rc<Class>> = self.by_name.values().collect();
        all.sort_by_key(|class| (class.created, Reverse(&class.id.name)));
        let names =
            |class: &Rc<Class>| class.extended_resource.clone().into_iter().chain([class.resource.clone()]);
        self.by_resource =
            all.into_iter().flat_map(|class| names(class).map(|name| (name, Rc::clone(class)))).collect();
        true
    }

    pub(super) fn serving(&self, resource: &Symbol) -> Option<&Rc<Class>> {
        self.by_resource.get(resource)
    }
}

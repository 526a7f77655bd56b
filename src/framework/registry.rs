//! The plugins that a configuration can name.

use serde_json::Value;

use super::{Instance, Plugin, Setup};
use crate::document::{self, FieldError};

struct Entry {
    name: &'static str,
    build: fn(&Value, &mut Setup) -> Result<Instance, FieldError>,
    /// Set for the plugins that every profile starts with.
    default_weight: Option<u32>,
}

/// The plugins that a configuration can name. The default registry holds berth's own.
pub struct Registry {
    entries: Vec<Entry>,
}

impl Registry {
    pub(crate) fn empty() -> Self {
        Self { entries: Vec::new() }
    }

    /// Adds a plugin, which runs in the profiles that enable it. It replaces one of the same name.
    #[must_use]
    pub fn with<P: Plugin>(self) -> Self {
        self.add::<P>(None)
    }

    /// Adds a plugin that every profile starts with, in this order.
    pub(crate) fn with_default<P: Plugin>(self, weight: u32) -> Self {
        self.add::<P>(Some(weight))
    }

    fn add<P: Plugin>(mut self, default_weight: Option<u32>) -> Self {
        let build =
            |args: &Value, setup: &mut Setup| P::new(document::from_value(args)?, setup).map(Instance::of);
        match self.entries.iter_mut().find(|entry| entry.name == P::NAME) {
            Some(entry) => entry.build = build,
            None => self.entries.push(Entry { name: P::NAME, build, default_weight }),
        }
        self
    }

    pub(crate) fn names(&self) -> Vec<&'static str> {
        self.entries.iter().map(|entry| entry.name).collect()
    }

    pub(crate) fn defaults(&self) -> impl Iterator<Item = (&'static str, u32)> {
        self.entries.iter().filter_map(|entry| Some((entry.name, entry.default_weight?)))
    }

    pub(crate) fn build(
        &self,
        name: &str,
        args: &Value,
        setup: &mut Setup,
    ) -> Option<Result<Instance, FieldError>> {
        self.entries.iter().find(|entry| entry.name == name).map(|entry| (entry.build)(args, setup))
    }
}

//! The plugins that a configuration can name.

use serde_json::Value;

use super::{Instance, Ledgers, Plugin, Setup};
use crate::document::{self, FieldError};
use crate::model::Pod;

/// Whether a pod asks for what only this plugin gives.
pub(crate) type NeededBy = fn(&Pod, &Ledgers) -> bool;

struct Entry {
    name: &'static str,
    build: fn(&Value, &mut Setup) -> Result<Instance, FieldError>,
    /// Set for the plugins that every profile starts with.
    default_weight: Option<u32>,
    is_implicit: bool,
    needed_by: Option<NeededBy>,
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

    /// Adds a plugin that acts only on pods that ask for it, and so is on wherever it is not disabled.
    pub(crate) fn with_implicit<P: Plugin>(self) -> Self {
        self.with::<P>().edit::<P>(|entry| entry.is_implicit = true)
    }

    /// While the plugin is off, such pods wait.
    pub(crate) fn needed_by<P: Plugin>(self, pods: NeededBy) -> Self {
        self.edit::<P>(|entry| entry.needed_by = Some(pods))
    }

    fn edit<P: Plugin>(mut self, edit: impl FnMut(&mut Entry)) -> Self {
        self.entries.iter_mut().filter(|entry| entry.name == P::NAME).for_each(edit);
        self
    }

    fn add<P: Plugin>(mut self, default_weight: Option<u32>) -> Self {
        let build =
            |args: &Value, setup: &mut Setup| P::new(document::from_value(args)?, setup).map(Instance::of);
        match self.entries.iter_mut().find(|entry| entry.name == P::NAME) {
            Some(entry) => entry.build = build,
            None => self.entries.push(Entry {
                name: P::NAME,
                build,
                default_weight,
                is_implicit: false,
                needed_by: None,
            }),
        }
        self
    }

    pub(crate) fn names(&self) -> Vec<&'static str> {
        self.entries.iter().map(|entry| entry.name).collect()
    }

    pub(crate) fn defaults(&self) -> impl Iterator<Item = (&'static str, u32)> {
        self.entries.iter().filter_map(|entry| Some((entry.name, entry.default_weight?)))
    }

    pub(crate) fn implicit(&self) -> impl Iterator<Item = &'static str> {
        self.entries.iter().filter(|entry| entry.is_implicit).map(|entry| entry.name)
    }

    pub(crate) fn needs(&self) -> impl Iterator<Item = (&'static str, NeededBy)> {
        self.entries.iter().filter_map(|entry| Some((entry.name, entry.needed_by?)))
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

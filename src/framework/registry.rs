//! The plugins that a configuration can name, and what each may ask for as it is built.

use std::cell::RefCell;
use std::rc::Rc;

use prometheus::core::Collector;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Hooks, Instance, Listings, Peers, Plugin, PluginCache, PluginCaches};
use crate::document::{self, FieldError};
use crate::model::{ApiKind, Pod};

pub(crate) type NeededBy = fn(&Pod, &PluginCaches) -> bool;

/// A plugin, one of its args, and the value.
pub(crate) type Override = (&'static str, &'static str, Value);

struct Entry {
    name: &'static str,
    build: fn(&Value, &mut Setup) -> Result<Instance, FieldError>,
    /// Set for the plugins that every profile starts with.
    default_weight: Option<u32>,
    is_implicit: bool,
    needed_by: NeededBy,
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
    #[must_use]
    pub fn with_implicit<P: Plugin>(mut self) -> Self {
        self = self.with::<P>();
        self.entries.iter_mut().for_each(|entry| entry.is_implicit |= entry.name == P::NAME);
        self
    }

    fn add<P: Plugin>(mut self, default_weight: Option<u32>) -> Self {
        let (name, needed_by) = (P::NAME, P::is_needed_by as NeededBy);
        let build = |args: &Value, setup: &mut Setup| P::new(read_args(args)?, setup).map(Instance::of);
        match self.entries.iter_mut().find(|entry| entry.name == name) {
            Some(entry) => (entry.build, entry.needed_by) = (build, needed_by),
            None => self.entries.push(Entry { name, build, default_weight, is_implicit: false, needed_by }),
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
        self.entries.iter().map(|entry| (entry.name, entry.needed_by))
    }

    pub(crate) fn build(&self, name: &str, args: &Value, setup: &mut Setup) -> Result<Instance, FieldError> {
        let entry = self.entries.iter().find(|entry| entry.name == name);
        let entry =
            entry.ok_or_else(|| FieldError::new("", document::unknown("plugin", name, &self.names())))?;
        (entry.build)(args, setup)
    }
}

/// serde reads `()` only from null, where a file gives `{}`.
fn read_args<A: DeserializeOwned>(args: &Value) -> Result<A, FieldError> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct NoArgs {}
    match A::deserialize(Value::Null) {
        Ok(none) if size_of::<A>() == 0 => document::from_value(args).map(|NoArgs {}| none),
        _ => document::from_value(args),
    }
}

/// What the preflight checks for one plugin.
#[derive(Default)]
pub(crate) struct Prerequisites {
    /// A file's name and its text.
    pub rbac: Vec<(&'static str, &'static str)>,
    /// A kind, and where its CRD is.
    pub crds: Vec<(&'static ApiKind, &'static str)>,
    /// A Lease's name, and who would hold it.
    pub rivals: Vec<(&'static str, &'static str)>,
}

/// What a plugin can ask for while it is being built.
pub struct Setup<'a> {
    pub(crate) profile: &'a str,
    /// False for a plugin that is on only by default. It must then leave alone the pods that do not ask for it.
    pub is_named: bool,
    pub(crate) caches: &'a mut PluginCaches,
    pub(crate) warnings: Vec<FieldError>,
    pub(crate) required: Vec<&'static str>,
    pub(crate) overrides: Vec<Override>,
    pub(crate) prerequisites: Prerequisites,
}

impl<'a> Setup<'a> {
    pub(crate) fn new(profile: &'a str, is_named: bool, caches: &'a mut PluginCaches) -> Self {
        let (warnings, required, overrides, prerequisites) = Default::default();
        Self { profile, is_named, caches, warnings, required, overrides, prerequisites }
    }

    /// The scheduler name of the profile that the plugin is for.
    pub fn profile(&self) -> &str {
        self.profile
    }

    /// Reports an arg that is valid but probably not what was meant.
    pub fn warn(&mut self, warning: FieldError) {
        self.warnings.push(warning);
    }

    /// Enables another plugin in this profile too. A profile that disables it by name is an error.
    pub fn require(&mut self, plugin: &'static str) {
        self.required.push(plugin);
    }

    /// Replaces an arg of a plugin that is built later in this profile.
    pub fn override_arg(&mut self, plugin: &'static str, field: &'static str, value: Value) {
        self.overrides.push((plugin, field, value));
    }

    /// The process's one cache of this type. Caches hear of each event in the order in which they were built.
    pub fn cache<C: PluginCache>(&mut self) -> Result<Rc<RefCell<C>>, FieldError> {
        if let Some(cache) = self.caches.get() {
            return Ok(cache);
        }
        let cache = Rc::new(RefCell::new(C::new(self)?));
        self.caches.by_type.push(cache.clone());
        let cache = C::hooks(Hooks { cache, caches: self.caches }).cache;
        self.caches.peers();
        Ok(cache)
    }

    /// The gang plugin and the queue plugin, for each other.
    pub fn peers(&self) -> Rc<Peers> {
        self.caches.peers()
    }

    /// Which of the watched kinds are up to date.
    pub fn listings(&self) -> Listings {
        self.caches.listings.clone()
    }

    /// Exports a metric. Call it from [`PluginCache::new`], which runs once.
    pub fn register(&mut self, metric: impl Collector + 'static) {
        self.caches.collectors.push(Box::new(metric));
    }

    /// For the preflight: the plugin needs the rights of the roles in a manifest. `file` is for messages.
    pub fn needs_rights(&mut self, file: &'static str, manifest: &'static str) {
        self.prerequisites.rbac.push((file, manifest));
    }

    /// For the preflight: the plugin is of no use without this kind, whose CRD is in `file`.
    pub fn needs_crd(&mut self, kind: &'static ApiKind, file: &'static str) {
        self.prerequisites.crds.push((kind, file));
    }

    /// For the preflight: `controller`, which holds a Lease of this name, must not run beside the plugin.
    pub fn has_rival(&mut self, lease: &'static str, controller: &'static str) {
        self.prerequisites.rivals.push((lease, controller));
    }
}

//! kube-scheduler's rules for merging a profile's plugin lists with the defaults.

use std::collections::VecDeque;

use serde_json::{Map, Value, json};

use super::{PluginSet, ProfileFile};
use crate::document::{FieldError, unknown, within};
use crate::framework::{Instance, Override, PluginCaches, Precedence, Profile, Registry, Setup, Stage};
use crate::model::Symbol;

const MULTI_POINT: &str = "multiPoint";
/// The plugin that takes the file's `extenders` as its args.
const EXTENDERS: &str = "Extenders";
static NO_ENTRIES: PluginSet = PluginSet { enabled: Vec::new(), disabled: Vec::new() };

/// Before any profile is built, so that an error has its own path.
pub(super) fn check_extenders(extenders: &[Value], registry: &Registry) -> Result<(), FieldError> {
    let (mut caches, args) = (PluginCaches::default(), json!({"extenders": extenders}));
    registry.build(EXTENDERS, &args, &mut Setup::new("", false, &mut caches)).map(drop)
}

/// The profile, and warnings about it.
pub(super) fn build(
    name: &str,
    file: &ProfileFile,
    extenders: &[Value],
    registry: &Registry,
    caches: &mut PluginCaches,
) -> Result<(Profile, Vec<FieldError>), FieldError> {
    within("percentageOfNodesToScore", file.percentage_of_nodes_to_score, 0..=100)?;
    let mut merge =
        Merge { profile: name, file, extenders, registry, overrides: Vec::new(), warnings: Vec::new() };
    merge.check_plugin_lists()?;
    merge.check_plugin_config()?;

    let mut multi_point = merge.multi_point();
    let named_at_a_stage =
        Stage::ALL.iter().flat_map(|(_, label)| &set(file, label).enabled).map(|entry| entry.name.as_str());
    let mut wanted: VecDeque<&str> =
        multi_point.iter().map(|(name, _)| *name).chain(named_at_a_stage).collect();
    // It is built first, as it may override the args of others.
    let has_extenders = !extenders.is_empty() && !set(file, MULTI_POINT).disables(EXTENDERS);
    if has_extenders {
        wanted.push_front(EXTENDERS);
    }
    let mut plugins: Vec<Instance> = Vec::new();
    while let Some(name) = wanted.pop_front() {
        if plugins.iter().any(|plugin| plugin.name == name) {
            continue;
        }
        let built = merge.instantiate(name, caches)?;
        let is_disabled = |required: &&str| merge.check_not_disabled(required, name).is_err();
        if !file.enables(name) && built.required.iter().any(is_disabled) {
            continue;
        }
        plugins.push(built.plugin);
        merge.warnings.extend(built.warnings);
        merge.overrides.extend(built.overrides);
        for required in built.required {
            merge.check_not_disabled(required, name)?;
            if !multi_point.iter().any(|(name, _)| *name == required) {
                multi_point.push((required, 1));
                wanted.push_back(required);
            }
        }
    }

    let mut order = Stage::ALL.map(|_| Vec::new());
    for (stage, label) in Stage::ALL {
        order[stage as usize] = order_at(stage, file, label, &multi_point, &plugins)
            .map_err(|error| error.under(label).under("plugins"))?;
        // As in kube-scheduler, no list of plugins turns extenders off. They filter last, and bind first.
        if has_extenders && plugins[0].runs_at(stage) {
            let order = &mut order[stage as usize];
            order.retain(|plugin| *plugin != 0);
            order.insert(if stage == Stage::Bind { 0 } else { order.len() }, 0);
        }
    }
    let weight = |plugin: &Instance| {
        let at_score = set(file, "score").enabled.iter().map(|entry| (entry.name.as_str(), entry.weight));
        at_score
            .chain(multi_point.iter().copied())
            .find(|(name, _)| *name == plugin.name)
            .map_or(1, |(_, weight)| weight.max(1))
    };
    let weights = plugins.iter().map(weight).collect();
    let is_off = |name: &str| plugins.iter().all(|plugin| plugin.name != name);
    let lacks =
        registry.needs().filter(|(name, _)| is_off(name) && !set(file, MULTI_POINT).disables(name)).collect();
    Ok((
        Profile {
            name: Symbol::new(name),
            plugins,
            order,
            weights,
            lacks,
            is_simulated: false,
            steps_spent: Default::default(),
        },
        merge.warnings,
    ))
}

fn set<'a>(file: &'a ProfileFile, label: &str) -> &'a PluginSet {
    file.plugins.get(label).unwrap_or(&NO_ENTRIES)
}

impl PluginSet {
    fn disables(&self, name: &str) -> bool {
        self.disabled.iter().any(|entry| entry.name == name)
    }

    fn hides(&self, name: &str) -> bool {
        self.disables(name) || self.disables("*")
    }
}

impl ProfileFile {
    fn enables(&self, name: &str) -> bool {
        self.plugins.values().flat_map(|set| &set.enabled).any(|entry| entry.name == name)
    }

    /// A `*` at one of these would leave half of a plugin that the file does not know of.
    fn hides_a_needed_stage(&self) -> bool {
        ["preFilter", "filter", "reserve", "permit", "preBind"]
            .iter()
            .any(|label| set(self, label).disables("*"))
    }
}

/// First the plugins named both here and in `multiPoint`, then its others, then those named only here.
fn order_at(
    stage: Stage,
    file: &ProfileFile,
    label: &str,
    multi_point: &[(&str, u32)],
    plugins: &[Instance],
) -> Result<Vec<usize>, FieldError> {
    let here = set(file, label);
    let position = |name: &str| plugins.iter().position(|plugin| plugin.name == name);
    let mut named_here = Vec::new();
    for (index, entry) in here.enabled.iter().enumerate() {
        let Some(plugin) = position(&entry.name) else { continue };
        if !plugins[plugin].can_be_named_at(stage) {
            return Err(FieldError::new(
                format!("enabled[{index}].name"),
                format!("{} does not run at this stage", entry.name),
            ));
        }
        named_here.push(plugin);
    }
    let inherited: Vec<usize> = multi_point
        .iter()
        .filter(|(name, _)| !here.hides(name))
        .filter_map(|(name, _)| position(name))
        .collect();
    let (in_both, only_here): (Vec<usize>, Vec<usize>) =
        named_here.iter().partition(|plugin| inherited.contains(plugin));
    let only_inherited = inherited.iter().copied().filter(|plugin| !named_here.contains(plugin));
    let mut order: Vec<usize> = in_both
        .into_iter()
        .chain(only_inherited)
        .chain(only_here)
        .filter(|plugin| plugins[*plugin].runs_at(stage))
        .collect();
    // A gang plugin takes over the queue without PrioritySort having to be disabled. One that is on only by
    // default gives way to any plugin that the file names.
    if stage == Stage::QueueSort && order.len() > 1 {
        let (is_named, has_gangs) = (
            |plugin: &usize| file.enables(plugins[*plugin].name),
            |plugin: &usize| plugins[*plugin].gang_policy.is_some(),
        );
        if order.iter().any(|plugin| has_gangs(plugin) && !is_named(plugin)) && order.iter().any(is_named) {
            order.retain(|plugin| !has_gangs(plugin));
        } else if order.iter().any(has_gangs) {
            order.retain(|plugin| has_gangs(plugin) || named_here.contains(plugin));
        }
    }
    for Precedence { first, then, .. } in
        plugins.iter().flat_map(|it| &it.precedences).filter(|it| it.stage == stage)
    {
        let place = |name: &str| order.iter().position(|plugin| plugins[*plugin].name == name);
        if let Some((first, then)) = place(first).zip(place(then)).filter(|(first, then)| first > then) {
            order[then..=first].rotate_right(1);
        }
    }
    match (stage, order.len()) {
        (Stage::QueueSort, count) if count != 1 => {
            Err(FieldError::new("", format!("needs exactly one plugin, but has {count}")))
        }
        (Stage::Bind, 0) => Err(FieldError::new("", "needs at least one plugin")),
        _ => Ok(order),
    }
}

struct Built {
    plugin: Instance,
    warnings: Vec<FieldError>,
    required: Vec<&'static str>,
    overrides: Vec<Override>,
}

struct Merge<'a> {
    profile: &'a str,
    file: &'a ProfileFile,
    extenders: &'a [Value],
    registry: &'a Registry,
    overrides: Vec<Override>,
    warnings: Vec<FieldError>,
}

impl<'a> Merge<'a> {
    /// An enabled default keeps its place and takes the new weight. Other entries follow the defaults,
    /// and the plugins that act only when asked come last.
    fn multi_point(&self) -> Vec<(&'a str, u32)> {
        let listed = set(self.file, MULTI_POINT);
        let mut merged: Vec<(&str, u32)> =
            self.registry.defaults().filter(|(name, _)| !listed.hides(name)).collect();
        for entry in &listed.enabled {
            match merged.iter_mut().find(|(name, _)| *name == entry.name) {
                Some((_, weight)) => *weight = entry.weight,
                None => merged.push((&entry.name, entry.weight)),
            }
        }
        for name in self.registry.implicit().filter(|name| !listed.hides(name)) {
            let is_on = self.file.enables(name) || !self.file.hides_a_needed_stage();
            if is_on && merged.iter().all(|(known, _)| *known != name) {
                merged.push((name, 1));
            }
        }
        merged
    }

    fn check_name(&self, path: &str, name: &str) -> Result<(), FieldError> {
        let registered = self.registry.names();
        registered
            .contains(&name)
            .then_some(())
            .ok_or_else(|| FieldError::new(path, unknown("plugin", name, &registered)))
    }

    fn check_plugin_lists(&mut self) -> Result<(), FieldError> {
        let labels: Vec<&str> = Stage::ALL.iter().map(|(_, label)| *label).chain([MULTI_POINT]).collect();
        let registered = self.registry.names();
        for (label, set) in &self.file.plugins {
            if !labels.contains(&label.as_str()) {
                return Err(FieldError::new(format!("plugins.{label}"), unknown("field", label, &labels)));
            }
            for (index, entry) in set.enabled.iter().enumerate() {
                let path = format!("plugins.{label}.enabled[{index}].name");
                self.check_name(&path, &entry.name)?;
                if set.enabled[..index].iter().any(|earlier| earlier.name == entry.name) {
                    return Err(FieldError::new(path, format!("{} is listed twice", entry.name)));
                }
            }
            // Only a warning: old files disable plugins that kube-scheduler has since removed.
            for (index, entry) in set.disabled.iter().enumerate() {
                let name = entry.name.as_str();
                if name != "*" && !registered.contains(&name) {
                    let path = format!("plugins.{label}.disabled[{index}].name");
                    self.warnings.push(FieldError::new(path, unknown("plugin", name, &registered)));
                }
            }
        }
        Ok(())
    }

    fn check_not_disabled(&self, required: &str, by: &str) -> Result<(), FieldError> {
        let listed = set(self.file, MULTI_POINT);
        match listed.disabled.iter().position(|entry| entry.name == required) {
            Some(index) if !listed.enabled.iter().any(|entry| entry.name == required) => {
                Err(FieldError::new(
                    format!("plugins.{MULTI_POINT}.disabled[{index}].name"),
                    format!("{by} does not work without {required}"),
                ))
            }
            _ => Ok(()),
        }
    }

    /// Args are checked even for a plugin that is not enabled.
    fn check_plugin_config(&mut self) -> Result<(), FieldError> {
        let configs = &self.file.plugin_config;
        for (index, config) in configs.iter().enumerate() {
            let path = format!("pluginConfig[{index}].name");
            self.check_name(&path, &config.name)?;
            if configs[..index].iter().any(|earlier| earlier.name == config.name) {
                return Err(FieldError::new(path, format!("{} is configured twice", config.name)));
            }
            self.instantiate(&config.name, &mut PluginCaches::default())?;
        }
        Ok(())
    }

    fn instantiate(&self, name: &str, caches: &mut PluginCaches) -> Result<Built, FieldError> {
        let configs = &self.file.plugin_config;
        let (path, mut args) = match configs.iter().position(|config| config.name == name) {
            Some(index) => (format!("pluginConfig[{index}].args"), configs[index].args.clone()),
            None => (format!("pluginConfig[{name}].args"), Map::new()),
        };
        args.remove("apiVersion");
        let kind = format!("{name}Args");
        if let Some(found) = args.remove("kind").filter(|found| *found != *kind) {
            return Err(FieldError::new("kind", format!("expected {kind:?}, found {found}")).under(&path));
        }
        if name == EXTENDERS && args.insert("extenders".to_owned(), self.extenders.into()).is_some() {
            return Err(FieldError::new("extenders", "belongs at the top of the file").under(&path));
        }
        let overrides = self.overrides.iter().filter(|(plugin, ..)| *plugin == name);
        args.extend(overrides.map(|(_, field, value)| (field.to_string(), value.clone())));
        let mut setup = Setup::new(self.profile, self.file.enables(name), caches);
        let plugin = self.registry.build(name, &Value::Object(args), &mut setup);
        let mut plugin = plugin.map_err(|error| error.under(&path))?;
        plugin.prerequisites = setup.prerequisites;
        let warnings = setup.warnings.into_iter().map(|warning| warning.under(&path)).collect();
        Ok(Built { plugin, warnings, required: setup.required, overrides: setup.overrides })
    }
}

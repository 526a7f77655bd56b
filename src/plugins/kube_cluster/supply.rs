//! The objects that an active cluster lacks, and those that are out of date.

use std::sync::Arc;

use rand::rngs::StdRng;
use serde_json::{Map, Value, json};

use super::child::{Child, Children, Content, Files, Kind, REPLACEMENTS};
use super::cluster::{Cluster, ReplicaType};
use super::gang;
use super::gang::Classes;
use super::life_cycle::ClusterEvent;
use super::members::Members;
use super::objects::{self, merge_patch};
use super::resource::Stored;
use super::roster::Roster;
use super::schema::Site;
use super::settings::Settings;
use super::template::Strings;

/// A large cluster is made or removed over several passes, so that an edit or a timer never waits long.
pub(super) const MOST_WRITES_IN_A_PASS: usize = 200;
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

pub(super) enum Write {
    Create(Kind, Value),
    /// A JSON merge patch, for that version of the object.
    Update(Arc<Child>, Value),
}

#[derive(Default)]
pub(super) struct Supply {
    /// One pod of each type, while the cluster has no object. If the API server finds one invalid, so is
    /// the cluster.
    pub samples: Vec<Value>,
    /// The PodGroup, the ConfigMap and the Secret. Each must be in place before the next write.
    pub foundations: Vec<Write>,
    pub budget: Option<Write>,
    /// Services and pods.
    pub members: Vec<Write>,
    pub warnings: Vec<ClusterEvent>,
}

pub(super) fn name_taken(kind: Kind, name: &str) -> ClusterEvent {
    let note =
        format!("{} {name} exists, but belongs to something else, so berth leaves it alone", kind.api().kind);
    ClusterEvent::warning("NameTaken", note)
}

pub(super) struct Supplier<'a> {
    pub cluster: &'a Cluster,
    pub stored: &'a Stored,
    pub roster: &'a Roster<'a>,
    pub children: &'a Children,
    pub settings: &'a Settings,
    pub classes: &'a Classes,
}

impl Supplier<'_> {
    /// Whether an object is left over from other args or another cluster type.
    pub(super) fn is_unwanted(&self, child: &Child) -> bool {
        match child.kind {
            Kind::Budget => self.settings.gangs().is_none() || !self.settings.keeps_budgets(),
            Kind::Secret => self.cluster.secret_name().is_none(),
            _ => false,
        }
    }

    /// `replacements` is their count so far, if new pods are replacements.
    pub(super) fn supply(&self, is_admitted: bool, replacements: Option<u32>, random: &mut StdRng) -> Supply {
        let (cluster, roster, mut supply) = (self.cluster, self.roster, Supply::default());
        let no_files = Files::default();
        let previous =
            roster.own(Kind::ConfigMap, cluster.name()).and_then(|map| map.files()).unwrap_or(&no_files);
        let ports = cluster.schema().ports(cluster, roster, previous, random);
        let members = Members { cluster, settings: self.settings, ports: &ports };
        if roster.owned.is_empty() {
            let firsts = roster.slots.iter().filter(|slot| slot.index == 0);
            supply.samples = firsts.map(|slot| members.pod(slot, None)).collect();
        }

        if let Some((back_end, _)) = self.settings.gangs() {
            let kind = Kind::of_group(back_end);
            if !self.is_usable(kind, cluster.name(), &mut supply) {
                return supply;
            }
            supply
                .foundations
                .extend(self.with_spec(kind, gang::group_spec(cluster, roster, self.classes, back_end)));
            if self.settings.keeps_budgets() && self.is_usable(Kind::Budget, cluster.name(), &mut supply) {
                supply.budget = self.with_spec(Kind::Budget, gang::budget_spec(cluster, roster));
            }
        }
        let secret = cluster.secret_name();
        if !is_admitted
            || !self.is_usable(Kind::ConfigMap, cluster.name(), &mut supply)
            || secret.as_ref().is_some_and(|name| !self.is_usable(Kind::Secret, name, &mut supply))
        {
            return supply;
        }

        let lacking_secret = secret.filter(|name| roster.own(Kind::Secret, name).is_none());
        let site = Site { roster, ports: &ports, previous, quorum: gang::min_member(cluster, roster) };
        supply.foundations.extend(self.config_map(&site, lacking_secret.is_some()));
        if let Some(name) = lacking_secret {
            let mut secret = objects::shell(cluster, Kind::Secret, &name, objects::labels(cluster));
            secret["data"] = json!(cluster.schema().secret(previous, random));
            supply.foundations.push(Write::Create(Kind::Secret, secret));
        }
        self.fill_slots(&members, replacements, &mut supply);
        supply
    }

    fn fill_slots(&self, members: &Members, replacements: Option<u32>, supply: &mut Supply) {
        let mut warned_of = None;
        for slot in &self.roster.slots {
            if supply.members.len() >= MOST_WRITES_IN_A_PASS {
                break;
            }
            if slot.pod.is_none() && self.is_free(Kind::Pod, &slot.name, supply) {
                supply.members.push(Write::Create(Kind::Pod, members.pod(slot, replacements)));
                if warned_of.replace(&slot.of_type.label) != Some(&slot.of_type.label) {
                    supply.warnings.extend(self.overrides(slot.of_type));
                }
            }
            if slot.service.is_none() && self.is_free(Kind::Service, &slot.name, supply) {
                supply.members.push(Write::Create(Kind::Service, members.service(slot)));
            }
        }
    }

    fn overrides(&self, of_type: &ReplicaType) -> impl Iterator<Item = ClusterEvent> {
        let (name, spec) = (&of_type.name, &of_type.template.spec);
        let restart = spec.text("restartPolicy").map(|_| {
            let note = format!(
                "the template of {name} sets restartPolicy, which the type's own restartPolicy overrides"
            );
            ClusterEvent::warning("SettedPodTemplateRestartPolicy", note)
        });
        let schedulers = spec.text("schedulerName").zip(self.settings.gangs());
        let scheduler = schedulers.filter(|(own, (_, usual))| own != usual).map(|(own, (_, usual))| {
            let note = format!(
                "the template of {name} keeps its scheduler {own:?}, but gangs are placed by {usual:?}"
            );
            ClusterEvent::warning("SettedPodTemplateSchedulerName", note)
        });
        restart.into_iter().chain(scheduler)
    }

    /// Whether no known object has the name.
    fn is_free(&self, kind: Kind, name: &str, supply: &mut Supply) -> bool {
        let Some(holder) = self.children.get(&(kind, name.to_owned())) else { return true };
        let is_foreign = holder.owner_uid != self.cluster.id.uid.as_str() && !holder.is_terminating;
        if is_foreign && !supply.warnings.iter().any(|warning| warning.reason == "NameTaken") {
            supply.warnings.push(name_taken(kind, name));
        }
        false
    }

    /// Whether the cluster has the object, or can make it now.
    fn is_usable(&self, kind: Kind, name: &str, supply: &mut Supply) -> bool {
        self.roster.own(kind, name).is_some_and(|child| !child.is_terminating)
            || self.is_free(kind, name, supply)
    }

    /// Sees to the fields in `wanted`, and to no others.
    fn with_spec(&self, kind: Kind, wanted: Value) -> Option<Write> {
        let (cluster, fields) = (self.cluster, wanted.as_object()?);
        let Some(child) = self.roster.own(kind, cluster.name()) else {
            let mut object = objects::shell(cluster, kind, cluster.name(), objects::labels(cluster));
            object["spec"] = merge_patch(&Value::Null, &wanted);
            if kind != Kind::Budget {
                let copied =
                    self.stored.annotations().filter(|(key, _)| ![LAST_APPLIED, REPLACEMENTS].contains(key));
                object["metadata"]["annotations"] = copied.collect();
            }
            return Some(Write::Create(kind, object));
        };
        let Content::Spec { spec, .. } = &child.content else { return None };
        let changes: Map<_, _> = fields
            .iter()
            .filter(|(field, value)| !gang::says_the_same(field, &spec[field], value))
            .map(|(field, value)| (field.clone(), merge_patch(&spec[field], value)))
            .collect();
        (!changes.is_empty()).then(|| Write::Update(Arc::clone(child), json!({"spec": changes})))
    }

    fn config_map(&self, site: &Site, lacks_its_secret: bool) -> Option<Write> {
        let (cluster, previous) = (self.cluster, site.previous);
        let mut data = cluster.schema().files(cluster, site);
        let Some(child) = self.roster.own(Kind::ConfigMap, cluster.name()) else {
            let mut map = objects::shell(cluster, Kind::ConfigMap, cluster.name(), objects::labels(cluster));
            map["data"] = json!(data);
            return Some(Write::Create(Kind::ConfigMap, map));
        };
        // The kubecluster operator keeps the munge key here. It stays until the Secret has it, and for as
        // long as one of that operator's pods needs it to restart a container.
        let is_kept = |key: &String| {
            !data.contains_key(key)
                && (lacks_its_secret || self.roster.pods().any(|pod| pod.single_files.contains(key)))
        };
        let kept = |files: &Strings| -> Strings {
            files
                .iter()
                .filter(|(key, _)| is_kept(key))
                .map(|(key, content)| (key.clone(), content.clone()))
                .collect()
        };
        let (mut kept_data, binary_data) = (kept(&previous.data), kept(&previous.binary_data));
        data.append(&mut kept_data);
        let as_json = |files: &Files| json!({"data": files.data, "binaryData": files.binary_data});
        let wanted = Files { data, binary_data };
        (wanted != *previous)
            .then(|| Write::Update(Arc::clone(child), merge_patch(&as_json(previous), &as_json(&wanted))))
    }
}

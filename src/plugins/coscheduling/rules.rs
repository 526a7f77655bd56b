//! Reading a PodGroup, and what its spec asks for, in the same terms for every flavour.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use super::flavour::{Flavour, HEAD, native_condition};
use super::resource::{Amount, PodGroupSpec, PodGroupStatus};
use crate::{
    CustomObject, DisruptionMode, Headcount, Moment, ObjectRef, Quantity, Resources, Selector, Symbol,
};

pub(super) struct PodGroup {
    pub id: ObjectRef,
    pub created: Moment,
    /// Or why it is malformed.
    pub rules: Result<Rules, String>,
    pub status: PodGroupStatus,
}

impl PodGroup {
    pub(super) fn read(flavour: Flavour, object: &CustomObject) -> Self {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Parts {
            metadata: Value,
            spec: Value,
            status: Value,
        }
        let Parts { metadata, spec, status } = serde_json::from_str(&object.json).unwrap_or_default();
        let (mut status, is_a_cluster) =
            (PodGroupStatus::deserialize(status).unwrap_or_default(), is_controlled_by_a_cluster(&metadata));
        if let Some(conditions) = status.conditions.as_mut().filter(|_| flavour == Flavour::Native) {
            conditions.retain(|it| it.r#type == native_condition(object.id.kind));
        }
        Self {
            id: object.id.clone(),
            created: object.created,
            rules: Rules::read(flavour, &spec, is_a_cluster),
            status,
        }
    }
}

/// Such a group cannot start without its head pod, whether berth or the kubecluster operator has made it.
fn is_controlled_by_a_cluster(metadata: &Value) -> bool {
    metadata["ownerReferences"].as_array().into_iter().flatten().any(|owner| {
        let is_of_the_group =
            owner["apiVersion"].as_str().is_some_and(|it| it.starts_with("kubecluster.org/"));
        owner["controller"] == true && owner["kind"] == "KubeCluster" && is_of_the_group
    })
}

#[derive(Clone, Default, PartialEq)]
pub(super) struct Rules {
    pub quorum: Headcount,
    pub min_resources: Option<Resources>,
    pub timeout: Option<Duration>,
    pub priority: Option<i32>,
    pub priority_class: Option<Symbol>,
    pub never_preempts: bool,
    pub disruption: DisruptionMode,
    /// A Volcano queue.
    pub queue: Option<String>,
    /// For the gang as a whole.
    pub closeness: Option<Closeness>,
    pub subgroups: Vec<SubgroupPolicy>,
    /// From Kueue's annotations, by the set's name.
    pub pod_sets: BTreeMap<Symbol, PodSetRule>,
}

/// Which one domain some members ask to share.
#[derive(Clone, PartialEq)]
pub(super) enum Closeness {
    /// A HyperNode of the lowest tier that has room, or else any nodes.
    AnyTier,
    UpToTier(i64),
    UpToTierNamed(String),
    RequiredLabel(Symbol),
    PreferredLabel(Symbol),
}

#[derive(Clone, PartialEq)]
pub(super) struct SubgroupPolicy {
    pub name: String,
    pub selector: Selector,
    pub keys: Vec<Symbol>,
    pub size: usize,
    pub min_subgroups: usize,
    pub closeness: Option<Closeness>,
}

#[derive(Clone, PartialEq)]
pub(super) struct PodSetRule {
    pub closeness: Option<Closeness>,
    /// Each run of so many ranks shares a domain.
    pub slices: Option<(usize, Closeness)>,
}

fn read<T: DeserializeOwned + Default>(spec: &Value) -> Result<T, String> {
    let parsed = serde_path_to_error::deserialize::<_, Option<T>>(spec).map(Option::unwrap_or_default);
    parsed.map_err(|error| {
        format!("{}: {}", format!("spec.{}", error.path()).trim_end_matches('.'), error.inner())
    })
}

fn count(field: &str, value: Option<i32>) -> Result<u32, String> {
    let value = value.unwrap_or(0);
    u32::try_from(value).map_err(|_| format!("spec.{field} is {value}, which is negative"))
}

impl Rules {
    fn read(flavour: Flavour, spec: &Value, is_a_cluster: bool) -> Result<Self, String> {
        if flavour == Flavour::Native {
            return read::<NativeSpec>(spec)?.rules();
        }
        let common: PodGroupSpec = read(spec)?;
        // A group with no quorum is never weighed as a whole, so `minResources` implies one.
        let least = count("minMember", common.min_member)?.max(common.min_resources.is_some().into());
        let timeout = count("scheduleTimeoutSeconds", common.schedule_timeout_seconds)?;
        let mut rules = Self {
            quorum: Headcount { total: least.into(), ..Headcount::default() },
            min_resources: common.min_resources.map(resources).transpose()?,
            timeout: (timeout > 0).then(|| Duration::from_secs(timeout.into())),
            ..Self::default()
        };
        if flavour == Flavour::Volcano {
            read::<VolcanoSpec>(spec)?.add_to(&mut rules)?;
        }
        rules.quorum.roles.extend(is_a_cluster.then(|| (HEAD.clone(), 1)));
        Ok(rules)
    }

    /// Whether a KubeCluster controls the group.
    pub(super) fn is_a_cluster(&self) -> bool {
        self.quorum.of(&HEAD) > 0
    }

    pub(super) fn has_topology(&self) -> bool {
        self.closeness.is_some() || !self.subgroups.is_empty() || !self.pod_sets.is_empty()
    }

    pub(super) fn has_subgroups(&self) -> bool {
        !self.subgroups.is_empty() || self.pod_sets.values().any(|set| set.slices.is_some())
    }
}

fn resources(amounts: BTreeMap<String, Amount>) -> Result<Resources, String> {
    let is_quota_key =
        |name: &str| ["count/", "requests.", "limits."].iter().any(|prefix| name.starts_with(prefix));
    let quantities =
        amounts.into_iter().filter(|(name, _)| !is_quota_key(name)).map(|(name, Amount(amount))| {
            let quantity = Quantity::deserialize(amount)
                .map_err(|error| format!("spec.minResources[{name:?}]: {error}"))?;
            Ok((Symbol::new(&name), quantity))
        });
    quantities.collect::<Result<Vec<_>, String>>().map(Resources::requests)
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct VolcanoSpec {
    min_task_member: Option<BTreeMap<String, i32>>,
    priority_class_name: Option<Symbol>,
    queue: Option<String>,
    network_topology: Option<NetworkTopology>,
    sub_group_policy: Option<Vec<VolcanoSubgroups>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct VolcanoSubgroups {
    name: String,
    label_selector: Option<Selector>,
    match_label_keys: Option<Vec<Symbol>>,
    sub_group_size: Option<i32>,
    min_sub_groups: Option<i32>,
    network_topology: Option<NetworkTopology>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct NetworkTopology {
    pub mode: Option<String>,
    pub highest_tier_allowed: Option<i64>,
    pub highest_tier_name: Option<String>,
}

impl NetworkTopology {
    /// The error starts with a field's name.
    pub(super) fn closeness(self) -> Result<Closeness, String> {
        let mode = self.mode.unwrap_or_default();
        match (
            mode.trim().to_lowercase().as_str(),
            self.highest_tier_allowed,
            self.highest_tier_name.filter(|it| !it.is_empty()),
        ) {
            ("soft", ..) | ("hard" | "", None, None) => Ok(Closeness::AnyTier),
            ("hard" | "", Some(_), Some(_)) => {
                Err("highestTierName is set, and so is highestTierAllowed".to_owned())
            }
            ("hard" | "", Some(tier @ ..0), _) => {
                Err(format!("highestTierAllowed is {tier}, which is negative"))
            }
            ("hard" | "", Some(tier), _) => Ok(Closeness::UpToTier(tier)),
            ("hard" | "", _, Some(name)) => Ok(Closeness::UpToTierNamed(name)),
            _ => Err(format!("mode is {mode:?}, which is neither hard nor soft")),
        }
    }
}

impl VolcanoSpec {
    fn add_to(self, rules: &mut Rules) -> Result<(), String> {
        let quorum = &mut rules.quorum;
        for (role, least) in self.min_task_member.iter().flatten() {
            quorum.roles.push((Symbol::new(role), count("minTaskMember", Some(*least))?.into()));
        }
        if quorum.roles.iter().map(|(_, least)| least).sum::<i64>() > quorum.total {
            quorum.roles.clear();
        }
        let closeness = |under: &str, topology: Option<NetworkTopology>| {
            topology
                .map(NetworkTopology::closeness)
                .transpose()
                .map_err(|it| format!("spec.{under}networkTopology.{it}"))
        };
        for (position, policy) in self.sub_group_policy.into_iter().flatten().enumerate() {
            let under = format!("subGroupPolicy[{position}].");
            rules.subgroups.push(SubgroupPolicy {
                size: count(&format!("{under}subGroupSize"), policy.sub_group_size)?.max(1) as usize,
                min_subgroups: count(&format!("{under}minSubGroups"), policy.min_sub_groups)? as usize,
                closeness: closeness(&under, policy.network_topology)?,
                selector: policy.label_selector.unwrap_or_default(),
                keys: policy.match_label_keys.unwrap_or_default(),
                name: policy.name,
            });
        }
        rules.closeness = closeness("", self.network_topology)?;
        rules.priority_class = self.priority_class_name;
        rules.queue = self.queue.filter(|queue| !matches!(queue.as_str(), "" | "default"));
        Ok(())
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NativeSpec {
    scheduling_policy: NativePolicy,
    scheduling_constraints: Option<NativeConstraints>,
    disruption_mode: Value,
    priority: Option<i32>,
    priority_class_name: Option<Symbol>,
    preemption_policy: Option<String>,
    parent_composite_pod_group_name: Option<String>,
    resource_claims: Option<Vec<IgnoredAny>>,
}

#[derive(Default, Deserialize)]
struct NativePolicy {
    basic: Option<IgnoredAny>,
    gang: Option<NativeGang>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct NativeGang {
    min_count: i32,
}

#[derive(Deserialize)]
struct NativeConstraints {
    topology: Option<Vec<NativeTopology>>,
}

#[derive(Deserialize)]
struct NativeTopology {
    key: Symbol,
}

impl NativeSpec {
    fn rules(self) -> Result<Rules, String> {
        let NativePolicy { basic, gang } = self.scheduling_policy;
        let topology = self.scheduling_constraints.and_then(|it| it.topology).unwrap_or_default();
        let defects = [
            (basic.is_some() == gang.is_some(), "schedulingPolicy needs one of basic and gang"),
            (topology.len() > 1, "schedulingConstraints.topology has more than one key"),
            (self.parent_composite_pod_group_name.is_some(), "parentCompositePodGroupName is not supported"),
            (self.resource_claims.is_some_and(|it| !it.is_empty()), "resourceClaims is not supported"),
        ];
        if let Some((_, defect)) = defects.iter().find(|(holds, _)| *holds) {
            return Err(format!("spec.{defect}"));
        }
        // It is a word in 1.36, and an object in 1.37.
        let goes_whole = self.disruption_mode == "PodGroup" || self.disruption_mode["all"].is_object();
        let total = count("schedulingPolicy.gang.minCount", gang.map(|it| it.min_count))?.into();
        Ok(Rules {
            quorum: Headcount { total, ..Headcount::default() },
            priority: self.priority,
            priority_class: self.priority_class_name,
            never_preempts: self.preemption_policy.as_deref() == Some("Never"),
            disruption: if goes_whole { DisruptionMode::All } else { DisruptionMode::Single },
            closeness: topology.into_iter().next().map(|it| Closeness::RequiredLabel(it.key)),
            ..Rules::default()
        })
    }
}

//! What members say of their gang in their own labels and annotations.

use std::str::FromStr;

use super::flavour::{Flavour, GROUP_MIN_MEMBER, MIN_AVAILABLE, implied_name};
use super::rules::{Closeness, NetworkTopology, PodSetRule, Rules};
use crate::{GangId, Pod, Symbol};

const MODE: &str = "volcano.sh/network-topology-mode";
const HIGHEST_TIER: &str = "volcano.sh/network-topology-highest-tier";
const REQUIRED: &str = "kueue.x-k8s.io/podset-required-topology";
const PREFERRED: &str = "kueue.x-k8s.io/podset-preferred-topology";
const SLICE_LEVEL: &str = "kueue.x-k8s.io/podset-slice-required-topology";
const SLICE_SIZE: &str = "kueue.x-k8s.io/podset-slice-size";
const NESTED_SLICES: &str = "kueue.x-k8s.io/podset-slice-required-topology-constraints";

/// As it was written. The members of one template have the same.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Declared {
    /// With the key that it was under.
    quorum: Option<(&'static str, Symbol)>,
    volcano: [Option<Symbol>; 2],
    /// With the name of the member's pod set.
    kueue: Option<(Symbol, [Option<Symbol>; 5])>,
}

fn annotation(pod: &Pod, key: &str) -> Option<Symbol> {
    pod.annotations.get_str(key).map(Symbol::new)
}

/// `None` for a member that Kueue's annotations leave free, or that Kueue has placed itself.
fn kueue(pod: &Pod) -> Option<(Symbol, [Option<Symbol>; 5])> {
    let values =
        [REQUIRED, PREFERRED, SLICE_LEVEL, SLICE_SIZE, NESTED_SLICES].map(|key| annotation(pod, key));
    (values.iter().any(Option::is_some) && annotation(pod, "kueue.x-k8s.io/workload").is_none()).then(|| {
        let name = pod
            .annotations
            .get_str("kueue.x-k8s.io/podset-group-name")
            .or(pod.label("kueue.x-k8s.io/podset"));
        (Symbol::new(name.unwrap_or_default()), values)
    })
}

pub(super) fn pod_set_of(pod: &Pod) -> Option<Symbol> {
    kueue(pod).map(|(name, _)| name)
}

fn number<T: FromStr>(key: &str, value: &str) -> Result<T, String> {
    value.trim().parse().map_err(|_| format!("a member's {key} is {value:?}, which is not a count"))
}

impl Declared {
    /// `None` if it says nothing.
    pub(super) fn by(pod: &Pod, id: &GangId) -> Option<Self> {
        let quorum = match Flavour::of(id.kind)? {
            Flavour::Labels => pod.label(MIN_AVAILABLE).map(|it| (MIN_AVAILABLE, Symbol::new(it))),
            Flavour::Volcano => annotation(pod, GROUP_MIN_MEMBER)
                .filter(|_| id.name == implied_name(pod))
                .map(|it| (GROUP_MIN_MEMBER, it)),
            Flavour::Current | Flavour::Old | Flavour::Native => None,
        };
        let declared =
            Self { quorum, volcano: [MODE, HIGHEST_TIER].map(|key| annotation(pod, key)), kueue: kueue(pod) };
        (declared != Self::default() && !pod.is_finished() && !pod.terminating).then_some(declared)
    }

    /// Whether the gang needs no PodGroup.
    pub(super) fn has_quorum(&self) -> bool {
        self.quorum.is_some()
    }

    fn network_topology(&self) -> Result<Option<Closeness>, String> {
        let [mode, tier] = &self.volcano;
        let highest_tier_allowed =
            tier.as_ref().map(|it| number::<u32>(HIGHEST_TIER, it)).transpose()?.map(i64::from);
        let topology = NetworkTopology {
            mode: mode.as_ref().map(Symbol::to_string),
            highest_tier_allowed,
            highest_tier_name: None,
        };
        let closeness = (mode.is_some() || tier.is_some()).then(|| topology.closeness());
        closeness.transpose().map_err(|defect| format!("a member's volcano.sh/network-topology-{defect}"))
    }
}

fn pod_set_rule(
    [required, preferred, slice_level, slice_size, nested]: [Option<Symbol>; 5],
) -> Result<PodSetRule, String> {
    let label = |key: &str, value: Symbol| match value.trim() {
        "" => Err(format!("a member's {key} is empty, where it should name a node label")),
        label => Ok(Symbol::new(label)),
    };
    let closeness = match (required, preferred) {
        _ if nested.is_some() => return Err(format!("{NESTED_SLICES} is not supported")),
        (Some(_), Some(_)) => return Err(format!("a member has both {REQUIRED} and {PREFERRED}")),
        (Some(key), None) => Some(Closeness::RequiredLabel(label(REQUIRED, key)?)),
        (None, Some(key)) => Some(Closeness::PreferredLabel(label(PREFERRED, key)?)),
        (None, None) => None,
    };
    let slices = match (slice_level, slice_size) {
        (Some(key), Some(size)) => {
            let size: std::num::NonZeroUsize = number(SLICE_SIZE, &size)?;
            Some((size.get(), Closeness::RequiredLabel(label(SLICE_LEVEL, key)?)))
        }
        (None, None) => None,
        _ => return Err(format!("a member has only one of {SLICE_LEVEL} and {SLICE_SIZE}")),
    };
    Ok(PodSetRule { closeness, slices })
}

impl Rules {
    pub(super) fn with<'a>(mut self, all: impl Iterator<Item = &'a Declared>) -> Result<Self, String> {
        let has_the_field = self.closeness.is_some();
        for declared in all {
            if let Some((key, value)) = &declared.quorum {
                self.quorum.total = self.quorum.total.max(number::<u32>(key, value)?.into());
            }
            if !has_the_field
                && let Some(closeness) = declared.network_topology()?
                && self.closeness.replace(closeness.clone()).is_some_and(|other| other != closeness)
            {
                return Err(format!("its members disagree on {MODE} or {HIGHEST_TIER}"));
            }
            if let Some((name, values)) = &declared.kueue {
                let rule = pod_set_rule(values.clone())?;
                if self.pod_sets.insert(name.clone(), rule.clone()).is_some_and(|other| other != rule) {
                    return Err(format!(
                        "the members of its pod set {:?} disagree on {REQUIRED} or its like; the label kueue.x-k8s.io/podset tells sets apart",
                        name.as_str()
                    ));
                }
            }
        }
        if !self.pod_sets.is_empty() && (self.closeness.is_some() || !self.subgroups.is_empty()) {
            return Err(format!(
                "its members have {REQUIRED} or its like, and it also has a networkTopology, subGroupPolicy or topology key"
            ));
        }
        Ok(self)
    }
}

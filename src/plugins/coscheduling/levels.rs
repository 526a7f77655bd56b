//! The cluster's topology: Volcano's HyperNodes, and node labels in the order that Kueue's Topologies give.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use foldhash::HashMap;
use regex::Regex;
use serde::Deserialize;
use serde::de::{DeserializeOwned, Error};

use super::rules::Closeness;
use crate::{
    ApiKind, CustomObject, Level, Listings, NodeId, ObjectRef, Selector, Snapshot, Symbol, Table,
    TopologyRule,
};

pub(super) static KINDS: [ApiKind; 3] = [
    ApiKind::cluster_wide("topology.volcano.sh", "v1alpha1", "HyperNode", "hypernodes"),
    ApiKind::cluster_wide("kueue.x-k8s.io", "v1beta2", "Topology", "topologies"),
    ApiKind::cluster_wide("kueue.x-k8s.io", "v1beta1", "Topology", "topologies"),
];

/// Pods choose the labels, so there could be any number.
const MOST_LABELS_CACHED: usize = 32;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct HyperNode {
    tier: i64,
    tier_name: String,
    members: Vec<Member>,
}

#[derive(Deserialize)]
struct Member {
    r#type: MemberType,
    #[serde(default)]
    selector: MemberSelector,
}

#[derive(Deserialize, PartialEq)]
enum MemberType {
    Node,
    HyperNode,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct MemberSelector {
    exact_match: Option<ExactMatch>,
    regex_match: Option<RegexMatch>,
    label_match: Option<Selector>,
}

#[derive(Deserialize)]
struct ExactMatch {
    name: Symbol,
}

#[derive(Deserialize)]
struct RegexMatch {
    #[serde(deserialize_with = "compile")]
    pattern: Regex,
}

fn compile<'de, D: serde::Deserializer<'de>>(pattern: D) -> Result<Regex, D::Error> {
    Regex::new(&String::deserialize(pattern)?).map_err(D::Error::custom)
}

#[derive(Deserialize)]
struct Topology {
    levels: Vec<TopologyLevel>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TopologyLevel {
    node_label: Symbol,
}

fn spec<T: DeserializeOwned>(object: &CustomObject) -> serde_json::Result<T> {
    #[derive(Deserialize)]
    struct Whole<T> {
        spec: T,
    }
    serde_json::from_str(&object.json).map(|Whole { spec }| spec)
}

impl HyperNode {
    fn selectors(&self, of: MemberType) -> impl Iterator<Item = &MemberSelector> {
        self.members.iter().filter(move |it| it.r#type == of).map(|it| &it.selector)
    }

    fn own_nodes(&self, snapshot: &Snapshot) -> Vec<NodeId> {
        let mut nodes = Vec::new();
        for MemberSelector { exact_match, regex_match, label_match } in self.selectors(MemberType::Node) {
            nodes.extend(exact_match.as_ref().and_then(|it| snapshot.node_named(&it.name)));
            if let Some(RegexMatch { pattern }) = regex_match {
                let matches =
                    |id: &NodeId| snapshot.node(*id).is_some_and(|node| pattern.is_match(&node.name));
                nodes.extend(snapshot.nodes().iter().filter(matches));
            }
            if let Some(selector) = label_match.as_ref().filter(|it| !it.is_empty()) {
                nodes.extend(snapshot.selected(snapshot.nodes().clone(), selector).iter());
            }
        }
        nodes
    }
}

/// The tiers' numbers and levels, the lowest first.
type Tiers = (Vec<i64>, Rc<[Level]>);
/// How many of the levels are as narrow as a label's, and all the levels.
type LabelLevels = (usize, Rc<[Level]>);

/// Levels are worked out when a gang asks for them, and kept until a node or an object changes.
#[derive(Default)]
pub(super) struct Levels {
    hyper_nodes: Table<Symbol, HyperNode>,
    /// By name and version.
    topologies: Table<(Symbol, &'static str), Topology>,
    tiers: OnceCell<Tiers>,
    by_label: RefCell<HashMap<Symbol, LabelLevels>>,
    has_warned: Cell<bool>,
}

impl Levels {
    pub(super) fn set(&mut self, id: &ObjectRef, object: Option<&CustomObject>) {
        if *id.kind == KINDS[0] {
            self.hyper_nodes.set(id.name.clone(), id, object, spec);
            self.has_warned.set(false);
        } else {
            self.topologies.set((id.name.clone(), id.kind.version), id, object, spec);
        }
        self.forget();
    }

    pub(super) fn forget(&mut self) {
        self.tiers.take();
        self.by_label.get_mut().clear();
    }

    /// The error follows the gang's name.
    pub(super) fn rule(
        &self,
        closeness: &Closeness,
        snapshot: &Snapshot,
        listings: &Listings,
    ) -> Result<TopologyRule, String> {
        let (tier, called) = match closeness {
            Closeness::PreferredLabel(key) => {
                return Ok(TopologyRule { levels: self.by_label(key, snapshot).1, required: None });
            }
            Closeness::RequiredLabel(key) => {
                // Without them, two racks of one name could pass for one.
                if KINDS[1..].iter().all(|kind| listings.problem(kind).is_some())
                    && let Some(why) = KINDS[1..]
                        .iter()
                        .filter(|kind| !listings.is_absent(kind))
                        .find_map(|kind| listings.problem(kind))
                {
                    return Err(format!("needs to know of any {}: {why}", KINDS[1].resource()));
                }
                let (allowed, levels) = self.by_label(key, snapshot);
                return Ok(TopologyRule { levels, required: Some((allowed, key.to_string())) });
            }
            Closeness::AnyTier => {
                return Ok(TopologyRule { levels: Rc::clone(&self.tiers(snapshot).1), required: None });
            }
            Closeness::UpToTier(tier) => (Some(*tier), tier.to_string()),
            Closeness::UpToTierNamed(name) => {
                let named = self.hyper_nodes.iter().filter(|(_, it)| it.tier_name == *name);
                (named.map(|(_, it)| it.tier).min(), format!("{name:?}"))
            }
        };
        if let Some(why) = listings.problem(&KINDS[0]) {
            return Err(format!("needs HyperNodes, which cannot be read: {why}"));
        }
        let tier =
            tier.ok_or_else(|| format!("needs the tier {called}, which no HyperNode has as its tierName"))?;
        let (numbers, levels) = self.tiers(snapshot);
        let required =
            (numbers.partition_point(|it| *it <= tier), format!("HyperNode of tier {called} or lower"));
        Ok(TopologyRule { levels: Rc::clone(levels), required: Some(required) })
    }

    fn by_label(&self, key: &Symbol, snapshot: &Snapshot) -> LabelLevels {
        let mut cached = self.by_label.borrow_mut();
        if cached.len() > MOST_LABELS_CACHED {
            cached.clear();
        }
        let build = || {
            let listing =
                self.topologies.iter().filter(|(_, it)| it.levels.iter().any(|it| it.node_label == *key));
            let path: Vec<Symbol> = match listing.min_by_key(|((name, version), _)| (name.as_str(), *version))
            {
                Some((_, topology)) => topology.levels.iter().map(|it| it.node_label.clone()).collect(),
                None => vec![key.clone()],
            };
            let wider = path.iter().take_while(|it| *it != key).count();
            let labelled = snapshot.topology(key).labelled().clone();
            let level = |last: usize| {
                Level::by_labels(
                    snapshot,
                    if last < wider { snapshot.nodes() } else { &labelled },
                    &path[..=last],
                )
            };
            (path.len() - wider, (0..path.len()).rev().map(level).collect())
        };
        cached.entry(key.clone()).or_insert_with(build).clone()
    }

    /// The HyperNodes below this one, at any depth, that can be reached without those in `left_out`.
    fn descendants<'a>(&'a self, name: &'a Symbol, left_out: &BTreeSet<&Symbol>) -> BTreeSet<&'a Symbol> {
        let (mut found, mut parents) = (BTreeSet::new(), vec![name]);
        while let Some(parent) = parents.pop() {
            let selectors =
                self.hyper_nodes.get(parent).into_iter().flat_map(|it| it.selectors(MemberType::HyperNode));
            let children = selectors.filter_map(|it| it.exact_match.as_ref()).map(|it| &it.name);
            parents.extend(children.filter(|child| !left_out.contains(child) && found.insert(*child)));
        }
        found
    }

    fn tiers(&self, snapshot: &Snapshot) -> &Tiers {
        self.tiers.get_or_init(|| {
            let names = self.hyper_nodes.iter().map(|(name, _)| name);
            let looped: BTreeSet<_> =
                names.filter(|name| self.descendants(name, &BTreeSet::new()).contains(name)).collect();
            if !self.has_warned.replace(true) {
                looped.iter().for_each(|name| {
                    tracing::warn!(name = name.as_str(), "left out a HyperNode that contains itself")
                });
            }
            let usable = || self.hyper_nodes.iter().filter(|(name, _)| !looped.contains(name));
            let own: HashMap<_, _> = usable().map(|(name, it)| (name, it.own_nodes(snapshot))).collect();
            let mut by_tier = BTreeMap::<_, BTreeMap<_, _>>::new();
            for (name, HyperNode { tier, .. }) in usable() {
                let family = self.descendants(name, &looped).into_iter().chain([name]);
                let nodes: BTreeSet<_> = family.filter_map(|it| own.get(it)).flatten().copied().collect();
                by_tier.entry(*tier).or_default().insert(name.to_string(), Vec::from_iter(nodes));
            }
            (by_tier.keys().copied().collect(), by_tier.into_values().map(Level::new).collect())
        })
    }
}

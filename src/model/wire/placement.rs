//! Selectors, affinities and spread constraints on the wire. Plugin args reuse these.

use serde::Deserialize;

use super::meta::{Pairs, nullable};
use crate::model::{
    AffinityRole, AffinityTerm, HOSTNAME_LABEL, Labels, NamespaceScope, NodeAffinity, NodeSelector, NodeTerm,
    PodQuery, Requirement, Selector, Shared, Spread, SpreadRule, Symbol, Test,
};

#[derive(Clone, Copy, Deserialize)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

#[derive(Deserialize)]
struct Expression {
    key: Symbol,
    operator: Operator,
    #[serde(default)]
    values: Vec<Symbol>,
}

impl Expression {
    /// The test, or `None` if the values do not suit the operator.
    fn test(&self) -> Option<Test> {
        let set = || {
            let mut values = self.values.clone();
            values.sort();
            values.dedup();
            values
        };
        match (self.operator, self.values.as_slice()) {
            (Operator::In, [_, ..]) => Some(Test::In(set())),
            (Operator::NotIn, [_, ..]) => Some(Test::NotIn(set())),
            (Operator::Exists, []) => Some(Test::Exists),
            (Operator::DoesNotExist, []) => Some(Test::DoesNotExist),
            (Operator::Gt, [bound]) => bound.parse().ok().map(Test::Greater),
            (Operator::Lt, [bound]) => bound.parse().ok().map(Test::Less),
            _ => None,
        }
    }

    /// A malformed expression matches nothing.
    fn requirement(&self) -> Requirement {
        Requirement { key: self.key.clone(), test: self.test().unwrap_or(Test::In(Vec::new())) }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct LabelSelector {
    match_labels: Pairs<Symbol>,
    match_expressions: Vec<Expression>,
}

impl From<LabelSelector> for Selector {
    fn from(wire: LabelSelector) -> Self {
        wire.match_labels
            .requirements()
            .chain(wire.match_expressions.iter().map(Expression::requirement))
            .collect()
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireNodeTerm {
    match_expressions: Vec<Expression>,
    match_fields: Vec<Expression>,
}

impl From<&WireNodeTerm> for NodeTerm {
    fn from(wire: &WireNodeTerm) -> Self {
        Self {
            labels: wire.match_expressions.iter().map(Expression::requirement).collect(),
            // `metadata.name` is the only field that the API server accepts.
            names: wire.match_fields.iter().map(|field| field.requirement().test).collect(),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct RequiredNodes {
    #[serde(deserialize_with = "nullable")]
    node_selector_terms: Vec<WireNodeTerm>,
}

impl From<RequiredNodes> for NodeSelector {
    fn from(wire: RequiredNodes) -> Self {
        Self(wire.terms())
    }
}

impl RequiredNodes {
    pub(crate) fn terms(&self) -> Vec<NodeTerm> {
        self.node_selector_terms.iter().map(Into::into).collect()
    }

    /// The first value that the first term allows for the hostname label.
    pub(crate) fn first_hostname(&self) -> Option<Symbol> {
        let mut expressions = self.node_selector_terms.first()?.match_expressions.iter();
        let names =
            expressions.find(|it| it.key == *HOSTNAME_LABEL && matches!(it.operator, Operator::In))?;
        names.values.first().cloned()
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PreferredNodes {
    weight: i32,
    preference: WireNodeTerm,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct WireNodeAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Option<RequiredNodes>,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    preferred: Vec<PreferredNodes>,
}

impl WireNodeAffinity {
    pub(crate) fn compile(&self) -> NodeAffinity {
        NodeAffinity {
            required: self.required.as_ref().map(RequiredNodes::terms),
            preferred: self.preferred.iter().map(|term| (term.weight, (&term.preference).into())).collect(),
        }
    }

    /// What the API server would object to in a pod. A configuration file has had no such check.
    pub(crate) fn first_mistake(&self) -> Option<String> {
        let required = self.required.iter().flat_map(|nodes| &nodes.node_selector_terms);
        required.chain(self.preferred.iter().map(|term| &term.preference)).find_map(|term| {
            if let Some(field) = term.match_fields.iter().find(|field| field.key.as_str() != "metadata.name")
            {
                return Some(format!("matchFields can test only metadata.name, not {:?}", field.key));
            }
            let mut expressions = term.match_expressions.iter().chain(&term.match_fields);
            let malformed = expressions.find(|expression| expression.test().is_none())?;
            Some(format!(
                "the values for key {:?} do not suit its operator: In and NotIn take one or more, \
                 Gt and Lt one integer, Exists and DoesNotExist none",
                malformed.key
            ))
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WirePodTerm {
    label_selector: Option<LabelSelector>,
    namespaces: Vec<Symbol>,
    namespace_selector: Option<LabelSelector>,
    topology_key: Symbol,
}

impl WirePodTerm {
    fn compile(self, role: AffinityRole, own_namespace: &Symbol) -> Shared<AffinityTerm> {
        let scope = if self.namespaces.is_empty() && self.namespace_selector.is_none() {
            NamespaceScope::only(own_namespace)
        } else {
            NamespaceScope { names: self.namespaces, selector: self.namespace_selector.map(Into::into) }
        };
        let selector = self.label_selector.map_or_else(Selector::nothing, Into::into);
        let pods = PodQuery { selector, scopes: vec![scope], counts_terminating: true, owner: None }.share();
        AffinityTerm { role, pods, topology_key: self.topology_key }.share()
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WeightedPodTerm {
    weight: i32,
    pod_affinity_term: WirePodTerm,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct WirePodAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Vec<WirePodTerm>,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    preferred: Vec<WeightedPodTerm>,
}

impl WirePodAffinity {
    pub(super) fn compile(
        self,
        attracts: bool,
        namespace: &Symbol,
    ) -> impl Iterator<Item = Shared<AffinityTerm>> {
        let (hard, sign) = if attracts { (AffinityRole::Required, 1) } else { (AffinityRole::Forbidden, -1) };
        let required = self.required.into_iter().map(move |term| term.compile(hard, namespace));
        required.chain(self.preferred.into_iter().map(move |term| {
            term.pod_affinity_term
                .compile(AffinityRole::Preferred(term.weight.saturating_mul(sign)), namespace)
        }))
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
enum WhenUnsatisfiable {
    DoNotSchedule,
    ScheduleAnyway,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
enum Policy {
    Honor,
    Ignore,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct WireSpread {
    max_skew: i32,
    topology_key: Symbol,
    when_unsatisfiable: WhenUnsatisfiable,
    label_selector: Option<LabelSelector>,
    min_domains: Option<i32>,
    node_affinity_policy: Option<Policy>,
    node_taints_policy: Option<Policy>,
    #[serde(default)]
    match_label_keys: Vec<Symbol>,
}

impl WireSpread {
    pub(crate) fn has_selector(&self) -> bool {
        self.label_selector.is_some()
    }

    pub(crate) fn rule(&self) -> SpreadRule {
        SpreadRule {
            topology_key: self.topology_key.clone(),
            max_skew: self.max_skew,
            hard: self.when_unsatisfiable == WhenUnsatisfiable::DoNotSchedule,
            min_domains: self.min_domains.unwrap_or(1),
            honors_node_affinity: self.node_affinity_policy != Some(Policy::Ignore),
            honors_taints: self.node_taints_policy == Some(Policy::Honor),
            match_label_keys: self.match_label_keys.clone(),
        }
    }

    pub(super) fn compile(self, namespace: &Symbol, labels: &Labels) -> Spread {
        self.rule().over(&self.label_selector.map_or_else(Selector::nothing, Into::into), namespace, labels)
    }
}

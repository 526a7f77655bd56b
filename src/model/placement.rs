//! A pod's placement rules: node affinity, pod affinity and topology spread.

use std::sync::LazyLock;

use super::intern::Interner;
use super::{Labels, Node, Pod, Requirement, Selector, Shared, Symbol, Test};

/// One alternative of a node affinity. With no requirement at all it matches no node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct NodeTerm {
    pub labels: Selector,
    /// Tests on the node's name.
    pub names: Vec<Test>,
}

impl NodeTerm {
    pub(crate) fn is_empty(&self) -> bool {
        self.labels.is_empty() && self.names.is_empty()
    }
}

/// Terms of which a node must match one. It is read from a `NodeSelector`.
#[derive(Clone, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(from = "super::wire::RequiredNodes")]
pub struct NodeSelector(pub(crate) Vec<NodeTerm>);

impl NodeSelector {
    /// Whether the node matches a term.
    pub fn matches(&self, node: &Node) -> bool {
        let has_name = |term: &NodeTerm| term.names.iter().all(|test| test.passes(Some(&node.name)));
        self.0.iter().any(|term| !term.is_empty() && term.labels.matches(&node.labels) && has_name(term))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct NodeAffinity {
    /// A node must match one of these terms, if they are given.
    pub required: Option<Vec<NodeTerm>>,
    pub preferred: Vec<(i32, NodeTerm)>,
}

/// The namespaces that are named or selected.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct NamespaceScope {
    pub names: Vec<Symbol>,
    pub selector: Option<Selector>,
}

impl NamespaceScope {
    pub(crate) fn only(namespace: &Symbol) -> Self {
        Self { names: vec![namespace.clone()], selector: None }
    }
}

/// A set of pods.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct PodQuery {
    pub selector: Selector,
    /// A pod's namespace must lie in each of these.
    pub scopes: Vec<NamespaceScope>,
    pub counts_terminating: bool,
    /// The UID of the workload that must control the pod.
    pub owner: Option<Symbol>,
}

impl PodQuery {
    pub(crate) fn share(self) -> Shared<Self> {
        static QUERIES: LazyLock<Interner<PodQuery>> = LazyLock::new(Interner::new);
        QUERIES.intern(self)
    }

    pub(crate) fn matches(&self, pod: &Pod, namespace_labels: &Labels) -> bool {
        let covers = |scope: &NamespaceScope| {
            scope.names.contains(&pod.namespace)
                || scope.selector.as_ref().is_some_and(|selector| selector.matches(namespace_labels))
        };
        (self.counts_terminating || !pod.terminating)
            && self.owner.as_ref().is_none_or(|uid| pod.owner.as_ref().is_some_and(|owner| owner.uid == *uid))
            && self.scopes.iter().all(covers)
            && self.selector.matches(&pod.labels)
    }

    /// The only namespaces that it can match in, if they are named.
    pub(crate) fn namespaces(&self) -> Option<&[Symbol]> {
        self.scopes.iter().find(|scope| scope.selector.is_none()).map(|scope| &scope.names[..])
    }

    /// If it has a `NotIn` requirement: the query without that, and the label and values that it exempts.
    pub(crate) fn exemption(&self) -> Option<(Shared<Self>, &Symbol, &[Symbol])> {
        let requirements = self.selector.requirements().iter();
        let (position, key, values) =
            requirements.clone().enumerate().rev().find_map(|(at, it)| match &it.test {
                Test::NotIn(values) => Some((at, &it.key, &values[..])),
                _ => None,
            })?;
        let rest = requirements.enumerate().filter(|(at, _)| *at != position).map(|(_, it)| it.clone());
        Some((self.with_selector(rest.collect()), key, values))
    }

    pub(crate) fn with_selector(&self, selector: Selector) -> Shared<Self> {
        Self { selector, scopes: self.scopes.clone(), owner: self.owner.clone(), ..*self }.share()
    }

    pub(crate) fn reads_namespace_labels(&self) -> bool {
        self.scopes.iter().any(|scope| scope.selector.as_ref().is_some_and(|selector| !selector.is_empty()))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum AffinityRole {
    Required,
    Forbidden,
    /// The weight, negative for anti-affinity.
    Preferred(i32),
}

/// How a pod feels about sharing a topology domain with certain pods.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct AffinityTerm {
    pub role: AffinityRole,
    pub pods: Shared<PodQuery>,
    pub topology_key: Symbol,
}

impl AffinityTerm {
    pub(crate) fn share(self) -> Shared<Self> {
        static TERMS: LazyLock<Interner<AffinityTerm>> = LazyLock::new(Interner::new);
        TERMS.intern(self)
    }
}

/// A topology spread constraint apart from the pods that it counts.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct SpreadRule {
    pub topology_key: Symbol,
    pub max_skew: i32,
    pub hard: bool,
    pub min_domains: i32,
    pub honors_node_affinity: bool,
    pub honors_taints: bool,
    pub match_label_keys: Vec<Symbol>,
}

impl SpreadRule {
    /// The constraint that this rule puts on a pod with these labels.
    pub(crate) fn over(&self, selector: &Selector, namespace: &Symbol, labels: &Labels) -> Spread {
        let own_values = self
            .match_label_keys
            .iter()
            .filter_map(|key| Some(Requirement::equals(key.clone(), labels.get(key)?.clone())));
        let selector: Selector = selector.requirements().iter().cloned().chain(own_values).collect();
        Spread {
            rule: self.clone(),
            counts_self: selector.matches(labels),
            pods: PodQuery {
                // The empty selector matches the pod itself, yet counts no other.
                selector: if selector.is_empty() { Selector::nothing() } else { selector },
                scopes: vec![NamespaceScope::only(namespace)],
                counts_terminating: false,
                owner: None,
            }
            .share(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Spread {
    pub rule: SpreadRule,
    pub pods: Shared<PodQuery>,
    pub counts_self: bool,
}

//! The nodes from which a device can be used.

use std::rc::Rc;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Node, NodeSelector, NodeSet, Snapshot, Symbol};

#[derive(Clone, Default)]
pub(super) enum Reach {
    #[default]
    Nowhere,
    Everywhere,
    Node(Symbol),
    /// With its JSON, from which an allocation's selector is made.
    Selected(Rc<(NodeSelector, Value)>),
}

impl Reach {
    /// From the three fields of a slice or a device, of which one is set.
    pub(super) fn new(node: Option<Symbol>, selector: Option<Value>, all_nodes: bool) -> Self {
        match (node.filter(|name| !name.is_empty()), selector) {
            (Some(name), _) => Self::Node(name),
            (None, Some(selector)) => Self::selecting(selector),
            (None, None) if all_nodes => Self::Everywhere,
            (None, None) => Self::Nowhere,
        }
    }

    pub(super) fn selecting(selector: Value) -> Self {
        match selector.pointer("/nodeSelectorTerms/0/matchFields/0/values/0").and_then(Value::as_str) {
            Some(name) if selector == only(name) => Self::Node(Symbol::new(name)),
            _ => NodeSelector::deserialize(&selector)
                .map_or(Self::Nowhere, |it| Self::Selected(Rc::new((it, selector)))),
        }
    }

    pub(super) fn covers(&self, node: &Node) -> bool {
        match self {
            Self::Nowhere => false,
            Self::Everywhere => true,
            Self::Node(name) => *name == node.name,
            Self::Selected(selector) => selector.0.matches(node),
        }
    }

    pub(super) fn nodes(&self, snapshot: &Snapshot) -> NodeSet {
        match self {
            Self::Nowhere => NodeSet::default(),
            Self::Everywhere => snapshot.nodes().clone(),
            Self::Node(name) => snapshot.node_named(name).into_iter().collect(),
            Self::Selected(selector) => snapshot.matching(&selector.0),
        }
    }
}

/// The selector of one node.
pub(super) fn only(node: &str) -> Value {
    json!({"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]})
}

/// The selector of the nodes that all of these cover, given one that they do. `None` is every node.
pub(super) fn common<'a>(reaches: impl Iterator<Item = &'a Reach>, node: &str) -> Option<Value> {
    let mut term = serde_json::Map::new();
    for reach in reaches {
        let terms = match reach {
            Reach::Everywhere => continue,
            Reach::Selected(selector) => selector.1["nodeSelectorTerms"].as_array(),
            Reach::Node(_) | Reach::Nowhere => None,
        };
        let Some([Value::Object(own)]) = terms.map(Vec::as_slice) else { return Some(only(node)) };
        for (field, requirements) in own {
            for requirement in requirements.as_array().into_iter().flatten() {
                let merged = term.entry(field).or_insert(json!([])).as_array_mut();
                merged
                    .into_iter()
                    .filter(|it| !it.contains(requirement))
                    .for_each(|it| it.push(requirement.clone()));
            }
        }
    }
    (!term.is_empty()).then(|| json!({"nodeSelectorTerms": [term]}))
}

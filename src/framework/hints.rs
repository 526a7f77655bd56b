//! Asking plugins whether a change may help an unschedulable pod, as few times as will do.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;

use super::cycle::Slot;
use super::hooks::OnChange;
use super::{Candidates, Instance, Run};
use crate::model::{CPU, Change, Changes, NodeId, PodRules, PodSignature, QueueingHint};

/// What a plugin's `may_help` reads of the unschedulable pod. Pods that agree in it share one answer.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum HintBasis {
    #[default]
    Anything,
    /// The spec, the labels, the namespace and the owner. Its filter needs no state, and each of its
    /// refusals names every kind of change that could lift any of them.
    Template,
    /// The priority, the requests, the host ports and the rules about nodes. A change to one node can
    /// alter the plugin's verdict on no other. If `may_help` is false for a pod, so it is for a larger one.
    Node,
}

impl Run<'_> {
    /// For a pod whose fate hangs on more than itself and the cluster: its gang, or room kept for it.
    pub(crate) fn hint_with_others(&self, plugin: usize, change: &Change) -> QueueingHint {
        let plugin = &self.profile.plugins[plugin];
        // Such a plugin judges a node by the pods around it, and the gang's others are not there now.
        let cannot_tell = plugin.hint_basis == HintBasis::Template
            && change.kinds.intersects(Changes::NODE_ADDED | Changes::NODE_REMOVED);
        if !cannot_tell && self.says_no(plugin, &plugin.may_help, change) {
            QueueingHint::SkipLargerToo
        } else {
            QueueingHint::Queue
        }
    }

    fn says_no(&self, plugin: &Instance, hook: &OnChange, change: &Change) -> bool {
        hook.as_ref().is_some_and(|ask| !ask(&self.cycle(plugin), change))
    }

    /// `refusers` are all the plugins that the pod waits for. One that would still refuse the changed node
    /// overrules the others. It hears in its turn when that ends, so no chance is lost.
    pub(crate) fn hint(
        &self,
        plugin: usize,
        refusers: impl Iterator<Item = usize> + Clone,
        change: &Change,
    ) -> QueueingHint {
        let plugin = &self.profile.plugins[plugin];
        let evicts_by_priority = plugin.preempt.is_some() && plugin.hint_basis == HintBasis::Node;
        if evicts_by_priority && !self.snapshot.has_pods_below(self.pod.priority()) {
            return QueueingHint::SkipLowerToo;
        }
        let is_moot = plugin.hint_basis == HintBasis::Node && change.is_about_a_pod_whose_node_is_gone();
        if is_moot || self.says_no(plugin, &plugin.may_help, change) {
            return QueueingHint::SkipLargerToo;
        }
        let (Some((node, _)), HintBasis::Node) = (&change.node, plugin.hint_basis) else {
            return QueueingHint::Queue;
        };
        let mut refusers = refusers.map(|refuser| &self.profile.plugins[refuser]);
        if refusers.clone().any(|it| self.says_no(it, &it.fixed_rule, change)) {
            QueueingHint::SkipLargerToo
        } else if self.says_no(plugin, &plugin.is_news, change) {
            QueueingHint::Skip
        } else if refusers.any(|it| it.hint_basis == HintBasis::Template && self.refuses_for_good(it, *node))
        {
            QueueingHint::SkipTemplate
        } else {
            QueueingHint::Queue
        }
    }

    /// Whether the plugin drops the node, which has no pod that this one could evict.
    fn refuses_for_good(&self, plugin: &Instance, node: NodeId) -> bool {
        let mut nodes = Candidates::new([node].into_iter().collect());
        if let Some(filter) = &plugin.filter {
            filter(&self.cycle(plugin), &mut Slot::default(), &mut nodes);
        }
        nodes.left.is_empty()
            && self.snapshot.pods_on(node).all(|other| other.priority() >= self.pod.priority())
    }

    /// Interned values are hashed by address, which holds for as long as the pod does.
    pub(crate) fn signature(&self, plugin: usize, refusers: &[usize]) -> Option<PodSignature> {
        let (pod, spec, hasher) = (self.pod, &*self.pod.spec, FixedState::default());
        let basis = |plugin: &usize| self.profile.plugins[*plugin].hint_basis;
        if basis(&plugin) == HintBasis::Anything {
            return None;
        }
        let template = if refusers.iter().any(|refuser| basis(refuser) == HintBasis::Template) {
            hasher.hash_one((refusers, &pod.spec, &pod.labels, &pod.namespace, &pod.owner))
        } else {
            0
        };
        let hash = if basis(&plugin) == HintBasis::Template {
            template
        } else {
            let PodRules { host_ports, tolerations, node_selector, node_affinity, .. } = &*spec.rules;
            let rules = (host_ports, tolerations, node_selector, node_affinity);
            hasher.hash_one((refusers, spec.requests.at_most(&CPU, 0), rules))
        };
        let plugin = &self.profile.plugins[plugin];
        let counted = plugin.counted.as_ref().map(|counted| counted(&self.cycle(plugin)).into());
        Some(PodSignature {
            priority: pod.priority(),
            hash,
            size: spec.requests.get(&CPU),
            template,
            counted,
        })
    }
}

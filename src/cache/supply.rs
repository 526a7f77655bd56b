//! Resources that a plugin gives out and that nodes do not list, such as the devices of a class.

use std::cell::RefCell;
use std::fmt;
use std::rc::Rc;

use super::Snapshot;
use crate::model::{NodeId, Pod, PodSpec, Symbol};

/// Lets NodeResourcesFit, holds and the page count such resources beside the nodes' own.
pub trait Supply {
    /// Whether it meets a container's request for this resource on the nodes that do not list it.
    fn serves(&self, resource: &Symbol) -> bool;

    /// The resources that it counts, by name.
    fn resources(&self) -> Vec<Symbol>;

    /// What placing the pod would take of them.
    fn requests(&self, pod: &Pod) -> Vec<(Symbol, i64)>;

    /// What the pod's claims have, or will have, of them. `None` while a claim is not known.
    fn claimed_by(&self, pod: &Pod) -> Option<Vec<(Symbol, i64)>>;

    /// The extended resource that stands for the same as one of them.
    fn extended_name(&self, resource: &Symbol) -> Option<Symbol>;

    /// `None` unless the resource is one of them.
    fn amounts(&self, resource: &Symbol, snapshot: &Snapshot) -> Option<Rc<Amounts>>;
}

/// One resource by node id, in columns of [`NodeSet::width`](crate::NodeSet::width) values.
#[derive(Clone, Default)]
pub struct Amounts {
    /// What each node can reach.
    pub total: Vec<i64>,
    /// How much of that is not in use.
    pub free: Vec<i64>,
}

impl Amounts {
    /// The total on a node, and what is free of it.
    pub fn on(&self, node: NodeId) -> (i64, i64) {
        let at = |column: &[i64]| column.get(node.index()).copied().unwrap_or(0);
        (at(&self.total), at(&self.free))
    }
}

#[derive(Default)]
pub(super) struct Supplies(pub Vec<Rc<RefCell<dyn Supply>>>);

impl fmt::Debug for Supplies {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} supplies", self.0.len())
    }
}

impl Snapshot {
    /// Whether a plugin meets requests for this resource on the nodes that do not list it.
    pub fn is_supplied(&self, resource: &Symbol) -> bool {
        resource.contains('/') && self.supplies.0.iter().any(|it| it.borrow().serves(resource))
    }

    /// Whether the pod needs devices that a scheduler has to choose.
    pub(crate) fn needs_devices(&self, spec: &PodSpec) -> bool {
        !spec.resource_claims.is_empty()
            || spec.container_requests.iter().any(|it| it.amount > 0 && self.is_supplied(&it.resource))
    }

    /// What the pod's claims have, or will have, of the resources that plugins give out. `None` while a claim is not known.
    pub fn claimed_by(&self, pod: &Pod) -> Option<Vec<(Symbol, i64)>> {
        self.supplies
            .0
            .iter()
            .map(|it| it.borrow().claimed_by(pod))
            .collect::<Option<Vec<_>>>()
            .map(|all| all.concat())
    }

    /// The extended resource that stands for the same as one that a plugin gives out.
    pub fn extended_name(&self, resource: &Symbol) -> Option<Symbol> {
        self.supplies.0.iter().find_map(|it| it.borrow().extended_name(resource))
    }

    /// How much each node has of a resource that a plugin gives out.
    pub fn supplied_amounts(&self, resource: &Symbol) -> Option<Rc<Amounts>> {
        self.supplies.0.iter().find_map(|it| it.borrow().amounts(resource, self))
    }

    /// The resources that plugins give out.
    pub fn supplied_resources(&self) -> Vec<Symbol> {
        self.supplies.0.iter().flat_map(|it| it.borrow().resources()).collect()
    }

    /// What placing the pod would take of the resources that plugins give out.
    pub fn supplied_requests(&self, pod: &Pod) -> Vec<(Symbol, i64)> {
        self.supplies.0.iter().flat_map(|it| it.borrow().requests(pod)).collect()
    }

    /// For telling which node is nearest to fitting: on each, the part of each request that is not free.
    pub(crate) fn lacks<'a>(&'a self, pod: &'a Pod) -> Lacks<'a> {
        let own = pod
            .spec
            .requests
            .iter()
            .map(|(name, amount)| (self.column(name), self.is_supplied(name), amount));
        let supplied = self
            .supplied_requests(pod)
            .into_iter()
            .filter_map(|(name, amount)| Some((self.supplied_amounts(&name)?, amount)));
        Lacks {
            own: own.collect(),
            supplied: supplied.collect(),
            has_claims: !pod.spec.resource_claims.is_empty(),
        }
    }
}

pub(crate) struct Lacks<'a> {
    /// Each with whether a plugin steps in where the node does not list it.
    own: Vec<(&'a super::Column, bool, i64)>,
    supplied: Vec<(Rc<Amounts>, i64)>,
    has_claims: bool,
}

impl Lacks<'_> {
    /// Each from 0 to 1.
    pub(crate) fn on(&self, node: NodeId) -> impl Iterator<Item = f64> {
        let own = self.own.iter().filter(move |(column, is_supplied, _)| !is_supplied || column.offers(node));
        let is_listed = !self.has_claims && own.clone().count() == self.own.len();
        let own = own.map(move |(column, _, amount)| (column.free_on(node), *amount));
        let supplied = self
            .supplied
            .iter()
            .filter(move |_| !is_listed)
            .map(move |(it, amount)| (it.on(node).1, *amount));
        own.chain(supplied).map(|(free, amount)| 1.0 - free.min(amount) as f64 / amount.max(1) as f64)
    }
}

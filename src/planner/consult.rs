//! Placing a gang whose members a service outside the process has to approve.
//!
//! A question may book something there. So none is asked until the whole quorum has places, and then they are
//! asked member by member. Each answer narrows the next attempt's arrangement.

use super::arrange::Obstacles;
use super::place::{Goal, Placement};
use super::txn::Savepoint;
use super::{Failure, Txn, Unit};
use crate::cache::NodeSet;
use crate::framework::{Candidates, CycleState};

impl Txn<'_> {
    /// The nodes that were approved for earlier members may leave no place for a later one.
    pub(super) fn arrange_for_good(&mut self, unit: &Unit) -> Result<(), Obstacles> {
        self.arrange(unit, Goal::Bind).or_else(|obstacles| {
            let widened = unit.members.iter().filter(|member| self.cycle(member).reconsider()).count();
            if widened > 0 { self.arrange(unit, Goal::Bind) } else { Err(obstacles) }
        })
    }

    /// For the members that were placed since `start`. The error has the first that is not approved yet.
    pub(super) fn approve_members(&mut self, unit: &Unit, start: Savepoint) -> Result<(), (usize, Failure)> {
        let is_asked_about = |it: &&Placement| {
            self.may_consult && self.cycle(&unit.members[it.member]).consulted().next().is_some()
        };
        let placed: Vec<_> =
            self.placed_since(start).filter(is_asked_about).map(|it| (it.member, it.node)).collect();
        let has_topology = unit.gang.as_ref().is_some_and(|(gang, _)| gang.has_topology);
        placed.into_iter().try_for_each(|(member, node)| {
            let (queued, only) = (&unit.members[member], NodeSet::from_iter([node]));
            // It is offered every node that it could move to while the others stay.
            let mut nodes =
                Candidates::new(if has_topology { only.clone() } else { self.snapshot().nodes().clone() });
            let (mut txn, mut state) = (self.nested(), CycleState::default());
            txn.remove(&queued.pod.uid);
            let may_move = txn.cycle(queued).pre_filter(&mut state, &mut nodes).is_ok() && {
                txn.filter(queued, &mut state, &mut nodes);
                nodes.nodes().contains(node)
            };
            let approval = txn.cycle(queued).approve(if may_move { nodes.nodes() } else { &only });
            approval.map_err(|rejected| (member, Failure::of_consulting(rejected)))
        })
    }
}

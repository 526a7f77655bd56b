//! KubeCluster: one resource becomes a Slurm or PBS cluster, whose pods Coscheduling places as a gang.
//!
//! ```text
//! Stored ─validate─▶ Cluster ─┐            ┌─ life_cycle: status, replacements, timers ─┐
//!                             ├─▶ Roster ─▶│                                            ├─▶ Plan ─▶ controller
//! Children (from the watches) ┘            └─ supply: gang, schema, members ────────────┘
//! ```
//!
//! Only `controller` does I/O. The plugin itself just keeps back the pods of a cluster that has stopped.

mod child;
mod cluster;
mod conditions;
mod controller;
mod gang;
mod labels;
mod ledger;
mod life_cycle;
mod members;
mod objects;
mod offline;
mod plan;
mod replacements;
mod requests;
mod resource;
mod roster;
mod schema;
mod settings;
mod supply;
mod template;
#[cfg(test)]
mod tests;
mod validate;

use std::cell::RefCell;
use std::rc::Rc;

pub(super) use child::controlling_cluster;
pub(super) use labels::is_first_head;

use super::coscheduling::Coscheduling;
use crate::document::FieldError;
use crate::framework::{Candidates, Cycle, Plugin, PreFilter, Rejection, Setup, Stages};
use controller::Counters;
use ledger::Clusters;

pub(crate) struct KubeCluster {
    clusters: Rc<RefCell<Clusters>>,
}

impl Plugin for KubeCluster {
    const NAME: &'static str = "KubeCluster";
    type Args = settings::Args;
    type State = ();

    fn new(args: Self::Args, setup: &mut Setup) -> Result<Self, FieldError> {
        setup.require(Coscheduling::NAME);
        let clusters = setup.ledger::<Clusters>();
        let mut shared = clusters.borrow_mut();
        shared.settings.add(setup.profile(), args)?;
        shared.counters = Some(Counters::new().map_err(|error| FieldError::new("", error.to_string()))?);
        drop(shared);
        Ok(Self { clusters })
    }

    fn stages(stages: Stages<Self>) -> Stages<Self> {
        stages.pre_filter().blind_to_other_pods()
    }
}

impl PreFilter for KubeCluster {
    fn pre_filter(&self, cycle: &Cycle, _: &mut Candidates) -> Result<(), Rejection> {
        self.clusters.borrow_mut().admit(cycle)
    }
}

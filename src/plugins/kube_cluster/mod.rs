//! KubeCluster: one resource becomes a Slurm or PBS cluster, whose pods Coscheduling places as a gang.
//!
//! ```text
//! Stored ─validate─▶ Cluster ─┐            ┌─ life_cycle: status, replacements, timers ─┐
//!                             ├─▶ Roster ─▶│                                            ├─▶ Plan ─▶ controller
//! Children (from the watches) ┘            └─ supply: gang, schema, members ────────────┘
//! ```
//!
//! Only `controller` does I/O. The plugin itself just keeps back the pods of a cluster that has stopped.

mod cache;
mod child;
mod cluster;
mod controller;
mod gang;
mod labels;
mod life_cycle;
mod members;
mod objects;
mod offline;
mod plan;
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

use crate::{Candidates, Cycle, FieldError, Plugin, PreFilter, Rejection, Setup, Stages};
use cache::Clusters;

pub(crate) struct KubeCluster {
    clusters: Rc<RefCell<Clusters>>,
}

impl Plugin for KubeCluster {
    const NAME: &'static str = "KubeCluster";
    type Args = settings::Args;
    type State = ();

    fn new(args: Self::Args, setup: &mut Setup) -> Result<Self, FieldError> {
        setup.require("Coscheduling");
        setup.needs_rights(
            "manifests/components/kube-cluster/rbac.yaml",
            include_str!("../../../manifests/components/kube-cluster/rbac.yaml"),
        );
        setup.needs_crd(&resource::KUBE_CLUSTERS, "manifests/crds");
        setup.has_rival("33b15c27", "the kubecluster operator");
        let clusters = setup.cache::<Clusters>()?;
        clusters.borrow_mut().settings.add(setup.profile(), args)?;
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

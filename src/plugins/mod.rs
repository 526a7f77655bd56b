//! berth's own plugins, and the registry that lists them.

mod builtin;
mod coscheduling;
mod dynamic_resources;
pub(crate) mod extenders;
mod floating_ip;
mod kube_cluster;
mod open_local;
mod pod_spread;
mod queues;
#[cfg(test)]
mod tests;

use crate::framework::Registry;

impl Default for Registry {
    /// berth's own plugins. The order and weights are kube-scheduler's.
    fn default() -> Self {
        Self::empty()
            .with_default::<builtin::SchedulingGates>(1)
            .with_default::<builtin::PrioritySort>(1)
            .with_default::<builtin::NodeUnschedulable>(1)
            .with_default::<builtin::NodeName>(1)
            .with_default::<builtin::TaintToleration>(3)
            .with_default::<builtin::NodeAffinity>(2)
            .with_default::<builtin::NodePorts>(1)
            .with_default::<builtin::NodeResourcesFit>(1)
            .with_default::<builtin::VolumeRestrictions>(1)
            .with_default::<builtin::NodeVolumeLimits>(1)
            .with_default::<builtin::VolumeBinding>(1)
            .with_default::<builtin::VolumeZone>(1)
            .with_default::<builtin::PodTopologySpread>(2)
            .with_default::<builtin::InterPodAffinity>(2)
            .with_default::<dynamic_resources::DynamicResources>(1)
            .with_default::<builtin::DefaultPreemption>(1)
            .with_default::<builtin::BalancedAllocation>(1)
            .with_default::<builtin::ImageLocality>(1)
            .with_default::<builtin::DefaultBinder>(1)
            .with_default::<builtin::NodeDeclaredFeatures>(1)
            .with_implicit::<coscheduling::Coscheduling>()
            .with_implicit::<pod_spread::PodSpread>()
            .with_implicit::<open_local::OpenLocal>()
            .with::<kube_cluster::KubeCluster>()
            .with::<floating_ip::FloatingIp>()
            .with::<queues::Queues>()
            .with::<extenders::Extenders>()
    }
}

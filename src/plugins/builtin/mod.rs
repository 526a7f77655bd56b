//! kube-scheduler's default plugins, with its scores and its words.

mod binder;
mod floats;
mod image_locality;
mod inter_pod_affinity;
mod node_affinity;
mod node_rules;
mod preemption;
mod queueing;
mod resources;
#[cfg(test)]
mod tests;
mod topology_spread;
mod volumes;

pub(super) use binder::DefaultBinder;
pub(super) use image_locality::ImageLocality;
pub(super) use inter_pod_affinity::InterPodAffinity;
pub(super) use node_affinity::NodeAffinity;
pub(super) use node_rules::TaintToleration;
pub(super) use node_rules::{NodeDeclaredFeatures, NodeName, NodePorts, NodeUnschedulable};
pub(super) use preemption::DefaultPreemption;
pub(super) use queueing::{PrioritySort, SchedulingGates};
pub(super) use resources::{BalancedAllocation, NodeResourcesFit};
pub(super) use topology_spread::PodTopologySpread;
pub(super) use volumes::{NodeVolumeLimits, VolumeBinding, VolumeRestrictions, VolumeZone};

/// Declares a plugin that has neither args nor state. Further items of `Plugin` may follow the stages.
macro_rules! plain_plugin {
    ($name:ident: $($stage:ident $(($argument:expr))?),+ $(; $($item:item)+)?) => {
        pub(crate) struct $name;

        impl $crate::framework::Plugin for $name {
            const NAME: &'static str = stringify!($name);
            type Args = ();
            type State = ();

            fn new((): (), _: &mut $crate::framework::Setup) -> Result<Self, $crate::document::FieldError> {
                Ok(Self)
            }

            fn stages(stages: $crate::framework::Stages<Self>) -> $crate::framework::Stages<Self> {
                stages$(.$stage($($argument)?))+
            }

            $($($item)+)?
        }
    };
}
use plain_plugin;

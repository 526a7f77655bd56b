//! The controller's metrics.

use prometheus::core::Collector;
use prometheus::{IntCounter, IntCounterVec, Opts};

#[derive(Clone)]
pub(crate) struct Counters {
    pub(super) passes: IntCounterVec,
    pub(super) writes: IntCounterVec,
    pub(super) replacements: IntCounter,
}

impl Counters {
    pub(crate) fn new() -> prometheus::Result<Self> {
        Ok(Self {
            passes: IntCounterVec::new(
                Opts::new(
                    "berth_kube_cluster_reconciles_total",
                    "Looks at a KubeCluster, by how they ended.",
                ),
                &["result"],
            )?,
            writes: IntCounterVec::new(
                Opts::new("berth_kube_cluster_writes_total", "Writes to KubeClusters and their objects."),
                &["kind", "verb", "result"],
            )?,
            replacements: IntCounter::new(
                "berth_kube_cluster_replacements_total",
                "Failed pods that a restart policy replaces.",
            )?,
        })
    }

    pub(crate) fn collectors(&self) -> [Box<dyn Collector>; 3] {
        [Box::new(self.passes.clone()), Box::new(self.writes.clone()), Box::new(self.replacements.clone())]
    }
}

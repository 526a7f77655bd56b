//! The kinds that a simulation reads in the place of the API server and its controllers.

use crate::model::{ApiKind, Kind};

pub(super) const POD: &ApiKind = Kind::Pod.api();
pub(super) const NODE: &ApiKind = Kind::Node.api();
pub(super) const NAMESPACE: &ApiKind = Kind::Namespace.api();
pub(super) const REPLICA_SET: &ApiKind = Kind::ReplicaSet.api();
pub(super) const STATEFUL_SET: &ApiKind = Kind::StatefulSet.api();
pub(super) const DEPLOYMENT: &ApiKind = &ApiKind::namespaced("apps", "v1", "Deployment", "deployments");
pub(super) const DAEMON_SET: &ApiKind = &ApiKind::namespaced("apps", "v1", "DaemonSet", "daemonsets");
pub(super) const JOB: &ApiKind = &ApiKind::namespaced("batch", "v1", "Job", "jobs");
pub(super) const LIMIT_RANGE: &ApiKind = &ApiKind::namespaced("", "v1", "LimitRange", "limitranges");
pub(super) const RUNTIME_CLASS: &ApiKind =
    &ApiKind::cluster_wide("node.k8s.io", "v1", "RuntimeClass", "runtimeclasses");
pub(super) const PRIORITY_CLASS: &ApiKind =
    &ApiKind::cluster_wide("scheduling.k8s.io", "v1", "PriorityClass", "priorityclasses");
pub(super) const CLAIM: &ApiKind =
    &ApiKind::namespaced("", "v1", "PersistentVolumeClaim", "persistentvolumeclaims");
pub(super) const VOLUME: &ApiKind = &ApiKind::cluster_wide("", "v1", "PersistentVolume", "persistentvolumes");
pub(super) const STORAGE_CLASS: &ApiKind =
    &ApiKind::cluster_wide("storage.k8s.io", "v1", "StorageClass", "storageclasses");

/// Those with a pod template.
pub(super) const WORKLOADS: [&ApiKind; 6] =
    [DAEMON_SET, DEPLOYMENT, REPLICA_SET, STATEFUL_SET, JOB, Kind::ReplicationController.api()];

/// Needed only to make new pods.
pub(super) const FOR_NEW_PODS: [&ApiKind; 6] =
    [DAEMON_SET, DEPLOYMENT, JOB, LIMIT_RANGE, RUNTIME_CLASS, PRIORITY_CLASS];

pub(super) fn core(kind: &ApiKind) -> Option<Kind> {
    Kind::ALL.into_iter().find(|core| core.api() == kind)
}

//! The labels on a cluster's objects. The misspellings are the kubecluster operator's, and its users select by them.

pub(super) const CONTROLLER: &str = "kubeclusetr.org/controller-name";
pub(super) const CONTROLLER_NAME: &str = "kubecluster-controller";
pub(super) const CLUSTER: &str = "kubeclusetr.org/clusetr-name";
pub(super) const CLUSTER_TYPE: &str = "kubeclusetr.org/clusetr-type";
pub(super) const REPLICA_TYPE: &str = "kubeclusetr.org/replica-type";
pub(super) const REPLICA_INDEX: &str = "kubeclusetr.org/replica-index";
pub(super) const ROLE: &str = "kubeclusetr.org/clusetr-role";
pub(super) const HEAD_ROLE: &str = "controller";

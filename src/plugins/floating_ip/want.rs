//! What a pod asks for.

use super::cni;
use super::key::{Key, PodName};
use super::ranges::Range;
use super::resource::{Holder, Policy};
use crate::model::Pod;

const RESOURCE: &str = "tke.cloud.tencent.com/eni-ip";
const POLICY_ANNOTATION: &str = "k8s.v1.cni.galaxy.io/release-policy";
const POOL_ANNOTATION: &str = "tke.cloud.tencent.com/eni-ip-pool";

pub(crate) fn takes_part(pod: &Pod) -> bool {
    pod.spec.extended_resources.iter().any(|resource| resource.as_str() == RESOURCE)
}

pub(super) fn name_of(pod: &Pod) -> PodName {
    PodName { namespace: pod.namespace().into(), name: pod.name.clone() }
}

pub(super) fn args_of(pod: &Pod) -> &str {
    pod.annotation(cni::ANNOTATION).unwrap_or_default()
}

/// What the pod's records should say.
pub(super) fn holder_of(pod: &Pod) -> Result<Holder, String> {
    let pool = pod.annotation(POOL_ANNOTATION).unwrap_or_default();
    let policy = match pod.annotation(POLICY_ANNOTATION) {
        _ if !pool.is_empty() => Policy::Never,
        Some("never") => Policy::Never,
        Some("immutable") => Policy::Immutable,
        _ => Policy::WithPod,
    };
    let owner = pod.first_owner.as_deref();
    let has_several = owner.is_some_and(|owner| !owner.is_the_only_one);
    let owner = owner.map(|owner| (owner.kind.as_str(), owner.name.as_str()));
    Ok(Holder {
        key: Key::of_pod(&name_of(pod), owner, has_several, pool)?,
        policy,
        node: pod.node_name.as_ref().map(|node| node.as_str().into()),
        uid: Some(pod.uid.clone()),
    })
}

pub(super) struct Want {
    pub holder: Holder,
    /// One for each IP, or none for any one IP.
    pub lists: Vec<Vec<Range>>,
}

impl Want {
    pub(super) fn of(pod: &Pod) -> Result<Self, String> {
        Ok(Self { holder: holder_of(pod)?, lists: cni::requested(args_of(pod))? })
    }
}

//! Extended resources: a container's plain request, met from a DeviceClass on the nodes that do not list it.

use std::rc::Rc;

use serde_json::{Value, json};

use super::allocator::Wanted;
use super::claim::EXTENDED;
use super::class::{Class, Classes};
use super::request::{Request, Requests, Subrequest};
use crate::storage::ClaimKey;
use crate::{ContainerRequest, Pod, Symbol};

/// The pod's requests that a class could meet.
pub(super) fn served<'a>(
    pod: &'a Pod,
    classes: &'a Classes,
) -> impl Iterator<Item = (&'a ContainerRequest, &'a Rc<Class>)> {
    pod.spec
        .container_requests
        .iter()
        .filter(|it| it.amount > 0)
        .filter_map(|it| Some((it, classes.serving(&it.resource)?)))
}

/// The claim that a pod gets for some of those.
pub(super) struct ExtendedClaim(Vec<(ContainerRequest, Symbol)>);

fn request_name(request: &ContainerRequest) -> String {
    format!("container-{}-request-{}", request.container_index, request.request_index)
}

impl ExtendedClaim {
    /// `None` if the pod needs none of these resources.
    pub(super) fn new(pod: &Pod, classes: &Classes, resources: &[&Symbol]) -> Option<Self> {
        let requests = served(pod, classes).filter(|(request, _)| resources.contains(&&request.resource));
        Some(Self(requests.map(|(request, class)| (request.clone(), class.id.name.clone())).collect()))
            .filter(|it| !it.0.is_empty())
    }

    pub(super) fn wanted(&self, pod: &Pod) -> Wanted {
        let request = |(request, class): &(ContainerRequest, Symbol)| {
            let (name, count) = (Symbol::new(&request_name(request)), usize::try_from(request.amount).ok());
            Request {
                name: name.clone(),
                subrequests: vec![Subrequest { name, class: class.clone(), count, ..Subrequest::default() }],
            }
        };
        Wanted {
            uid: pod.uid.clone(),
            key: ClaimKey { namespace: pod.namespace.clone(), name: Symbol::new("<extended-resources>") },
            made_from: None,
            requests: Rc::new(Requests {
                all: self.0.iter().map(request).collect(),
                constraints: Vec::new(),
            }),
            config: Vec::new(),
        }
    }

    /// The object to create.
    pub(super) fn object(&self, pod: &Pod) -> Value {
        let requests = self.0.iter().map(|(request, class)| {
            let exactly =
                json!({"deviceClassName": class, "allocationMode": "ExactCount", "count": request.amount});
            json!({"name": request_name(request), "exactly": exactly})
        });
        // The API server keeps only the start of so long a prefix, but refuses one past the limit on names.
        let prefix: String = pod.name.chars().take(200).collect();
        json!({
            "apiVersion": "resource.k8s.io/v1",
            "kind": "ResourceClaim",
            "metadata": {
                "generateName": format!("{}-extended-resources-", prefix.trim_end_matches('.')),
                "annotations": {EXTENDED: "true"},
                "ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid, "controller": true}],
            },
            "spec": {"devices": {"requests": requests.collect::<Value>()}},
        })
    }

    /// What tells the kubelet which container gets which devices.
    pub(super) fn pod_status(&self, claim: &Symbol) -> Value {
        let mappings = self.0.iter().map(|(request, _)| {
            json!({"containerName": request.container, "resourceName": request.resource, "requestName": request_name(request)})
        });
        json!({"extendedResourceClaimStatus": {"resourceClaimName": claim, "requestMappings": mappings.collect::<Value>()}})
    }
}

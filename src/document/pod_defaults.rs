//! The defaults that the API server gives a new pod's resources and ports.

use std::collections::BTreeSet;

use serde_json::Value;

use super::json::{entries, items_at, set_default};
use crate::model::{Pod, Resources};

/// `limit_ranges` are the namespace's entries for containers.
pub(crate) fn set_pod_defaults(pod: &mut Value, limit_ranges: &[Value]) {
    let (uses_the_host, mut requested) = (pod["spec"]["hostNetwork"] == true, BTreeSet::new());
    for list in ["/spec/initContainers", "/spec/containers"] {
        for container in items_at(pod, list) {
            let own = container["resources"]["limits"].clone();
            let of_ranges = limit_ranges
                .iter()
                .flat_map(|range| ["defaultRequest", "default", "max", "min"].map(|field| &range[field]));
            for (name, amount) in [&own].into_iter().chain(of_ranges).flat_map(entries) {
                set_default(container, &["resources", "requests", name], amount);
            }
            for (name, amount) in
                limit_ranges.iter().flat_map(|range| [&range["default"], &range["max"]]).flat_map(entries)
            {
                set_default(container, &["resources", "limits", name], amount);
            }
            requested.extend(entries(&container["resources"]["requests"]).map(|(name, _)| name.clone()));
            for port in items_at(container, "/ports").iter_mut().filter(|_| uses_the_host) {
                set_default(port, &["hostPort"], &port["containerPort"].clone());
            }
        }
    }
    // A pod-level limit stands in only for a resource that no container asks for.
    let limits = pod["spec"]["resources"]["limits"].clone();
    for (name, amount) in
        entries(&limits).filter(|(name, _)| !requested.contains(*name) || name.starts_with("hugepages-"))
    {
        set_default(pod, &["spec", "resources", "requests", name], amount);
    }
}

impl Resources {
    /// The room that a Pod would take once the API server has given it its defaults.
    pub fn requested_by(mut pod: Value) -> Self {
        set_pod_defaults(&mut pod, &[]);
        Pod::from_json(&pod.to_string()).map(|pod| pod.spec.requests.clone()).unwrap_or_default()
    }
}

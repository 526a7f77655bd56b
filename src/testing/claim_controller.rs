//! kube-controller-manager's release of ResourceClaims, acting on a `World`'s store, and what must hold of them.

use std::collections::BTreeSet;

use rand::RngExt;
use serde_json::{Value, json};

use super::devices::{devices_of, resource_claim};
use super::{Store, World};

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

impl Store {
    fn of_kind(&self, kind: &'static str) -> impl Iterator<Item = &Value> {
        self.all().filter(move |object| object["kind"] == kind)
    }

    fn has_pod(&self, reference: &Value) -> bool {
        self.of_kind("Pod").any(|pod| pod["metadata"]["uid"] == reference["uid"])
    }

    /// The claims that name a pod which has gone.
    fn claims_to_release(&self) -> Vec<Value> {
        let names_one = |it: &&Value| {
            list(&it["status"]["reservedFor"])
                .iter()
                .chain(list(&it["metadata"]["ownerReferences"]))
                .any(|pod| !self.has_pod(pod))
        };
        self.of_kind("ResourceClaim").filter(names_one).cloned().collect()
    }

    fn release(&mut self, claim: &Value) {
        let staying: Vec<_> =
            list(&claim["status"]["reservedFor"]).iter().filter(|pod| self.has_pod(pod)).cloned().collect();
        if staying.is_empty() {
            self.patch(claim, json!({"status": null, "metadata": {"finalizers": null}}));
        } else {
            self.patch(claim, json!({"status": {"reservedFor": staying}}));
        }
        if list(&claim["metadata"]["ownerReferences"]).iter().any(|pod| !self.has_pod(pod)) {
            self.delete(claim);
        }
    }

    /// No device is given twice, and each bound pod has its claims, on its node.
    pub fn check_devices(&self) {
        let mut given = BTreeSet::new();
        for device in self.of_kind("ResourceClaim").flat_map(devices_of) {
            assert!(given.insert(device.clone()), "{device} is given twice");
        }
        for pod in self.of_kind("Pod").filter(|pod| pod["spec"]["nodeName"].is_string()) {
            let extended = pod["status"].get("extendedResourceClaimStatus");
            for entry in list(&pod["spec"]["resourceClaims"]).iter().chain(extended) {
                let name = entry["resourceClaimName"].as_str().unwrap();
                let claim = self.get(&resource_claim(name, [])).unwrap_or_else(|| panic!("{name} is gone"));
                assert!(
                    list(&claim["status"]["reservedFor"])
                        .iter()
                        .any(|it| it["uid"] == pod["metadata"]["uid"]),
                    "{name} is not reserved"
                );
                assert_eq!(
                    claim["status"]["allocation"]["devices"]["results"][0]["pool"], pod["spec"]["nodeName"],
                    "{name}"
                );
            }
        }
    }
}

impl World {
    pub fn maybe_release_a_claim(&mut self) {
        let claims = if self.rng.random_bool(0.05) { self.store.claims_to_release() } else { Vec::new() };
        if !claims.is_empty() {
            self.store.release(&claims[self.rng.random_range(0..claims.len())]);
        }
    }

    /// Settles, with the controller at work too.
    pub fn release_claims(&mut self) -> &mut Self {
        while let Some(claim) = self.settle().store.claims_to_release().pop() {
            self.store.release(&claim);
        }
        self
    }

    /// The stored claim of this name in the default namespace.
    pub fn claim(&self, name: &str) -> &Value {
        self.store.get(&resource_claim(name, [])).unwrap_or_else(|| panic!("there is no claim {name}"))
    }
}

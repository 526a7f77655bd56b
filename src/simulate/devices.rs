//! What kube-controller-manager and the drivers would do about devices.

use serde_json::{Value, json};

use super::Inventory;
use super::inventory::{CLAIM_TEMPLATE, POD, RESOURCE_CLAIM, RESOURCE_SLICE};
use super::item::{Key, Origin};
use crate::document::json::{append, at, items, remove, text};

impl Inventory {
    /// Releases the claims of the pods that were taken out, and makes claims from templates for the new ones.
    pub(super) fn prepare_claims(&mut self) -> anyhow::Result<()> {
        for key in self.keys(RESOURCE_CLAIM, |_| !self.removed_pods.is_empty()) {
            let has_left = |it: &Value| {
                it["resource"] == "pods"
                    && self.removed_pods.contains(&Key::new(POD, &key.namespace, text(&it["name"])))
            };
            let claim = self.get(&key).map(|claim| claim.value()).unwrap_or_default();
            let (left, staying): (Vec<_>, Vec<_>) =
                items(&claim["status"]["reservedFor"]).iter().cloned().partition(has_left);
            match (left.is_empty(), staying.is_empty()) {
                (true, _) => {}
                (false, true) => self.edit(&key, |claim| drop(remove(claim, "", "status"))),
                (false, false) => {
                    self.edit(&key, |claim| *at(claim, &["status", "reservedFor"]) = staying.into())
                }
            }
        }
        let pods =
            self.keys(POD, |pod| pod.node.is_none() && pod.json.contains("\"resourceClaimTemplateName\""));
        pods.iter().try_for_each(|pod| self.make_resource_claims_of(pod))
    }

    /// A pod whose template is missing waits for it, as it would in a cluster.
    fn make_resource_claims_of(&mut self, key: &Key) -> anyhow::Result<()> {
        let Some(pod) = self.get(key).map(|pod| pod.value()) else { return Ok(()) };
        let is_made = |entry: &Value| {
            items(&pod["status"]["resourceClaimStatuses"])
                .iter()
                .any(|status| status["name"] == entry["name"])
        };
        for entry in items(&pod["spec"]["resourceClaims"]).iter().filter(|entry| !is_made(entry)) {
            let template =
                Key::new(CLAIM_TEMPLATE, &key.namespace, text(&entry["resourceClaimTemplateName"]));
            let Some((template, origin)) = self.get(&template).map(|it| (it.value(), it.as_maker("spec")))
            else {
                continue;
            };
            let prefix = format!("{}-{}", key.name, text(&entry["name"]));
            let names =
                [prefix.clone()].into_iter().chain((2..).map(|number: usize| format!("{prefix}-{number}")));
            let mut keys = names.map(|name| Key::new(RESOURCE_CLAIM, &key.namespace, &name));
            let Some(claim) = keys.find(|claim| self.get(claim).is_none()) else { continue };
            let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": key.name, "uid": pod["metadata"]["uid"], "controller": true});
            let status = json!({"name": entry["name"], "resourceClaimName": claim.name});
            self.make(
                claim,
                json!({"metadata": {"ownerReferences": [owner]}, "spec": template["spec"]["spec"]}),
                &origin,
            )?;
            self.edit(key, |pod| append(pod, &["status", "resourceClaimStatuses"], [status]));
        }
        Ok(())
    }

    pub(super) fn slices_of(&self, node: &str) -> Vec<(Value, Origin)> {
        let slices = self.of_kind(RESOURCE_SLICE).filter(|slice| slice.json.contains(node));
        slices
            .map(|slice| (slice.value(), slice.origin.clone()))
            .filter(|(slice, _)| slice["spec"]["nodeName"] == node)
            .collect()
    }

    /// Gives a new node the slices of another, in pools of its own.
    pub(super) fn copy_slices(&mut self, slices: &[(Value, Origin)], node: &str) -> anyhow::Result<()> {
        for (slice, origin) in slices {
            let (mut spec, pool) = (slice["spec"].clone(), &slice["spec"]["pool"]);
            let is_alike = |other: &&(Value, Origin)| {
                other.0["spec"]["driver"] == slice["spec"]["driver"] && other.0["spec"]["pool"] == *pool
            };
            *at(&mut spec, &["nodeName"]) = node.into();
            *at(&mut spec, &["pool", "name"]) = format!("{node}/{}", text(&pool["name"])).into();
            *at(&mut spec, &["pool", "resourceSliceCount"]) = slices.iter().filter(is_alike).count().into();
            let key = Key::new(RESOURCE_SLICE, "", &format!("{node}.{}", text(&slice["metadata"]["name"])));
            self.make(key, json!({"spec": spec}), origin)?;
        }
        Ok(())
    }
}

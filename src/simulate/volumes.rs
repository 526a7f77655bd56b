//! What the volume controllers would do before a pod is tried.

use serde_json::{Value, json};

use super::Inventory;
use super::item::{Item, Key};
use super::kinds::{CLAIM, POD, STORAGE_CLASS, VOLUME};
use crate::document::json::{at, controller_of, items, set_default, text};

impl Inventory {
    pub(super) fn prepare_volumes(&mut self) -> anyhow::Result<()> {
        self.keys(POD, |pod| pod.node.is_none() && pod.json.contains("\"ephemeral\""))
            .iter()
            .try_for_each(|pod| self.make_claims_of(pod))?;

        let is_usual = |class: &Value| {
            class["metadata"]["annotations"]["storageclass.kubernetes.io/is-default-class"] == "true"
        };
        let usual = self.of_kind(STORAGE_CLASS).map(Item::value).filter(is_usual);
        let newest = usual
            .max_by_key(|class| text(&class["metadata"]["creationTimestamp"]).to_owned())
            .unwrap_or_default();
        for key in self.keys(CLAIM, |claim| !claim.is_stored) {
            self.edit(&key, |claim| {
                set_default(claim, &["spec", "storageClassName"], &newest["metadata"]["name"]);
                if !text(&claim["spec"]["volumeName"]).is_empty() {
                    *at(claim, &["metadata", "annotations", "pv.kubernetes.io/bind-completed"]) =
                        "yes".into();
                }
            });
        }

        // Nothing binds a claim at once here, so every class waits for the pod, even one that only volumes name.
        for key in self.keys(VOLUME, |volume| !volume.is_stored) {
            let mut class = String::new();
            self.edit(&key, |volume| {
                set_default(volume, &["status", "phase"], &"Available".into());
                class = text(&volume["spec"]["storageClassName"]).to_owned();
            });
            let class = Key::new(STORAGE_CLASS, "", &class);
            if let Some(origin) =
                self.get(&key).filter(|_| self.get(&class).is_none()).map(|volume| volume.origin.clone())
            {
                self.put(class, json!({"provisioner": "kubernetes.io/no-provisioner"}), origin);
            }
        }
        for key in self.keys(STORAGE_CLASS, |_| true) {
            self.edit(&key, |class| *at(class, &["volumeBindingMode"]) = "WaitForFirstConsumer".into());
        }
        Ok(())
    }

    fn make_claims_of(&mut self, key: &Key) -> anyhow::Result<()> {
        let Some((pod, origin)) = self.get(key).map(|pod| (pod.value(), pod.origin.clone())) else {
            return Ok(());
        };
        let uid = &pod["metadata"]["uid"];
        for volume in items(&pod["spec"]["volumes"]).iter().filter(|volume| volume["ephemeral"].is_object()) {
            let claim = Key::new(CLAIM, &key.namespace, &format!("{}-{}", key.name, text(&volume["name"])));
            let stored = self.get(&claim).map(Item::value).unwrap_or_default();
            if controller_of(&stored).is_none_or(|owner| owner["uid"] != *uid) {
                let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": key.name, "uid": uid, "controller": true});
                let spec = &volume["ephemeral"]["volumeClaimTemplate"]["spec"];
                self.make(claim, json!({"metadata": {"ownerReferences": [owner]}, "spec": spec}), &origin)?;
            }
        }
        Ok(())
    }
}

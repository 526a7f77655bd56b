//! The PV controller, a provisioner and open-local's controller, acting on a `World`'s store.

use rand::RngExt;
use serde_json::{Value, json};

use super::volumes::{bound, claim, copied_entries, provisioned};
use super::{Store, World};

/// One write that one of them is about to make.
pub enum Chore {
    Provision(Value),
    Bind([Value; 2]),
    CopyEntry(Value, Value),
}

impl Store {
    pub fn volume_of(&self, claim: &Value) -> Option<&Value> {
        let uid = &self.get(claim)?["metadata"]["uid"];
        self.all().find(|it| it["kind"] == "PersistentVolume" && it["spec"]["claimRef"]["uid"] == *uid)
    }

    pub fn storage_chores(&self) -> Vec<Chore> {
        let of_kind = |kind: &'static str| self.all().filter(move |object| object["kind"] == kind);
        let for_claim = |claim: &Value| match self.volume_of(claim) {
            Some(_) if claim["status"]["phase"] == "Bound" => None,
            Some(volume) => Some(Chore::Bind(bound(claim.clone(), volume.clone()))),
            None => {
                let is_its = |class: &&Value| class["metadata"]["name"] == claim["spec"]["storageClassName"];
                provisioned(claim, of_kind("StorageClass").find(is_its)?).map(Chore::Provision)
            }
        };
        let for_entry = |(name, patch): (String, Value)| {
            let claim = self.get(&claim(&name, "", 0)).filter(|claim| claim["status"]["phase"] == "Bound")?;
            let volume = self.volume_of(claim)?;
            (volume["metadata"]["annotations"] != patch["metadata"]["annotations"])
                .then(|| Chore::CopyEntry(volume.clone(), patch))
        };
        let copies = of_kind("Pod").flat_map(copied_entries).filter_map(for_entry);
        of_kind("PersistentVolumeClaim").filter_map(for_claim).chain(copies).collect()
    }

    pub fn carry_out(&mut self, chore: Chore) {
        match chore {
            Chore::Provision(volume) => drop(self.put(volume)),
            Chore::Bind([claim, volume]) => drop([volume, claim].map(|object| self.put(object))),
            Chore::CopyEntry(mut volume, patch) => {
                volume["metadata"]["annotations"] = json!(patch["metadata"]["annotations"]);
                self.put(volume);
            }
        }
    }
}

impl World {
    pub fn maybe_do_a_storage_chore(&mut self) {
        let mut chores = if self.rng.random_bool(0.05) { self.store.storage_chores() } else { Vec::new() };
        if !chores.is_empty() {
            self.store.carry_out(chores.swap_remove(self.rng.random_range(0..chores.len())));
        }
    }

    /// Settles, with the controllers at work too.
    pub fn provision(&mut self) -> &mut Self {
        for _ in 0..10_000 {
            let Some(chore) = self.settle().store.storage_chores().pop() else { return self };
            self.store.carry_out(chore);
        }
        panic!("the controllers never settle");
    }
}

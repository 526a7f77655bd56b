//! Writing what a queue's bound pods take into its object's status.

use serde_json::{Map, Value, json};

use super::ledger::Ledger;
use super::objects::{OPEN, Object, QUOTAS};
use crate::{Effects, PODS, Symbol, format_amount};

pub(super) const MOST_WRITES_OUTSTANDING: usize = 8;

impl Ledger {
    /// The path and the patch, if the stored status is out of date and berth's to write.
    pub(super) fn status_patch(&self, name: &Symbol, out: &Effects) -> Option<(String, Value)> {
        let (Object { id, version, stored, lacks_a_state, .. }, settings) =
            (self.objects.get(name)?, self.peers.settings.get());
        let (is_a_quota, bound) = (*id.kind == QUOTAS, &self.tree.queues[self.tree.find(name)?].usage.bound);
        let is_ours = if is_a_quota { !settings.skips_status } else { settings.manages_volcano };
        if !is_ours || out.is_simulated {
            return None;
        }
        let amount =
            |resource: &Symbol| if is_a_quota && *resource == *PODS { 0 } else { bound.get(resource) };
        let changed =
            bound.names().chain(stored.names()).filter(|resource| amount(resource) != stored.get(resource));
        let amounts: Map<String, Value> = changed
            .map(|resource| (resource.to_string(), format_amount(resource, amount(resource)).into()))
            .collect();
        if amounts.is_empty() && !lacks_a_state {
            return None;
        }
        let mut patch = json!({"metadata": {"uid": id.uid}, "status": {if is_a_quota { "used" } else { "allocated" }: amounts}});
        if *lacks_a_state {
            // With the version, so that it cannot reopen a queue that has just been closed.
            (patch["status"]["state"], patch["metadata"]["resourceVersion"]) =
                (OPEN.into(), version.as_str().into());
        }
        Some((id.path() + "/status", patch))
    }
}

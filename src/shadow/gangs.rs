//! Judging a gang, once its scheduler has had time to bind every member.

use std::sync::Arc;

use super::Shadow;
use crate::model::{Moment, Pod};
use crate::planner::Planner;

#[derive(Default)]
pub(super) struct PartlyBound {
    last_bind: Moment,
    /// Those that were seen being bound.
    members: Vec<Arc<Pod>>,
}

fn is_whole(planner: &Planner, member: &Pod) -> bool {
    let is_met = planner.caches.gang_of(member).is_some_and(|gang| gang.missing.is_met());
    is_met && planner.caches.gang_defect(member).is_none()
}

impl Shadow {
    pub(super) fn member_bound(&mut self, pod: Arc<Pod>) {
        let planner = self.core.planner();
        let Some(id) = planner.caches.gang_id_of(&pod) else { return };
        if is_whole(planner, &pod) {
            self.gangs.remove(&id);
        } else {
            let gang = self.gangs.entry(id).or_default();
            gang.last_bind = planner.now();
            gang.members.push(pod);
        }
    }

    /// A group's object can show after its members, and they can end before they are judged.
    pub(super) fn forget_whole_gangs(&mut self) {
        let planner = self.core.planner();
        self.gangs.retain(|_, gang| !gang.members.iter().take(1).any(|pod| is_whole(planner, pod)));
    }

    pub(super) fn settle_gangs(&mut self, bound_before: Moment) {
        let planner = self.core.planner();
        for (id, PartlyBound { members, .. }) in
            self.gangs.extract_if(.., |_, it| it.last_bind <= bound_before)
        {
            let stays =
                |pod: &&Arc<Pod>| planner.snapshot().placed(&pod.uid).is_some_and(|it| !it.pod.terminating);
            for pod in members.iter().filter(stays) {
                let node = pod.node_name.as_ref();
                if let Some(defect) = planner.caches.gang_defect(pod) {
                    self.report.unsupported.add(pod, node, defect);
                } else if let Some(gang) = planner.caches.gang_of(pod).filter(|gang| gang.is_broken) {
                    let (quorum, bound) = (gang.quorum, gang.quorum - gang.missing.total);
                    let roles = if bound < quorum { "" } else { ", with too few in some role" };
                    let message = format!("{id} is bound in part: {bound} of {quorum} members{roles}");
                    self.report.refuse(pod, node, message);
                }
            }
        }
    }
}

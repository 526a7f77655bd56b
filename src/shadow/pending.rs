//! Judging the pods that another scheduler has marked unschedulable.

use std::sync::Arc;

use super::Shadow;
use crate::model::{Moment, Pod, Symbol, Uid};

impl Shadow {
    /// The pod's `PodScheduled` condition is news.
    pub(super) fn marked(&mut self, pod: &Pod) {
        let is_refused = pod.unscheduled.as_ref().is_some_and(|it| it.reason.as_str() == "Unschedulable");
        let Some(queued) = self.core.queued(&pod.uid).filter(|_| is_refused && !pod.terminating) else {
            return;
        };
        if self.noted.contains(&pod.uid) {
            return;
        }
        if let Some(lack) = self.core.planner().cannot_honour(&queued) {
            self.noted.insert(pod.uid.clone());
            return self.report.unsupported.add(pod, None, lack);
        }
        // Planning for a gang as each member is marked would cost its size squared.
        let gang = self.core.planner().caches.gang_id_of(pod);
        let is_doubted = match &gang {
            Some(gang) => self.doubted_gangs.insert(gang.clone()),
            None => !self.free_places(&pod.uid).is_empty() && self.noted.insert(pod.uid.clone()),
        };
        if is_doubted {
            self.doubted_refusals.push_back((self.now(), pod.uid.clone(), gang));
        }
    }

    fn free_places(&mut self, pod: &Uid) -> Vec<(Arc<Pod>, Symbol)> {
        let Some(queued) = self.core.queued(pod).filter(|it| !it.pod.terminating) else { return Vec::new() };
        let unit = self.core.unit_for(&queued);
        self.core.planner_mut().free_places(&unit)
    }

    pub(super) fn settle_refusals(&mut self, marked_before: Moment) {
        while let Some((_, uid, gang)) = self.doubted_refusals.pop_front_if(|(at, ..)| *at <= marked_before) {
            self.noted.remove(&uid);
            gang.iter().for_each(|gang| _ = self.doubted_gangs.remove(gang));
            let caches = &self.core.planner().caches;
            let members = gang.map(|gang| caches.waiting_in(&gang)).unwrap_or_default();
            for pod in members.iter().filter_map(|uid| self.core.queued(uid)).map(|it| it.pod) {
                if let Some(defect) = caches.gang_defect(&pod).filter(|_| self.noted.insert(pod.uid.clone()))
                {
                    self.report.unsupported.add(&pod, None, defect);
                }
            }
            for (pod, node) in self.free_places(members.first().unwrap_or(&uid)) {
                if self.noted.insert(pod.uid.clone()) {
                    let message = pod.unschedulable_message().map(ToString::to_string).unwrap_or_default();
                    self.report.placeable.add(&pod, Some(&node), message);
                }
            }
        }
    }
}

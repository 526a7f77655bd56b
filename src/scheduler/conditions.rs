//! Telling pending pods why: the `PodScheduled` condition and `FailedScheduling` Events.
//!
//! Only a pod's latest condition is kept, and it is retried until it is stored or no longer true. Each
//! write names the version of the pod that it is for, so a late one cannot overwrite a bound pod's.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use compact_str::CompactString;
use foldhash::HashMap;

use super::Command;
use crate::io::IoError;
use crate::model::{
    Backoff, Condition, ConditionWrite, EventKind, Moment, PendingStatus, Pod, PodEvent, Symbol, Uid,
};

const MOST_WRITES_OUTSTANDING: usize = 16;
const WRITE_BACKOFF: Backoff = Backoff { initial: Duration::from_secs(2), max: Duration::from_secs(60) };

/// Well inside the hour after which the API server drops an Event.
const SERIES_REFRESH: Duration = Duration::from_secs(20 * 60);

enum Write {
    Idle,
    Queued,
    InFlight {
        version: CompactString,
        status: PendingStatus,
    },
    /// The cached pod is out of date, or the write failed. Ends early when the pod changes.
    Paused {
        version: CompactString,
        until: Moment,
    },
}

struct Series {
    message: Symbol,
    first_at: Moment,
    sent_at: Moment,
    count: u32,
}

struct Entry {
    pod: Arc<Pod>,
    wanted: Option<PendingStatus>,
    write: Write,
    failed_writes: u32,
    series: Series,
}

#[derive(Default)]
pub(super) struct Conditions {
    by_pod: HashMap<Uid, Entry>,
    queued: VecDeque<Uid>,
    paused: BTreeSet<(Moment, Uid)>,
    outstanding: usize,
    warned: HashMap<Uid, Vec<&'static str>>,
}

impl Conditions {
    /// Records a failed attempt. Returns the Event to send, unless the repeat is not worth a write.
    pub(super) fn failed(
        &mut self,
        pod: &Arc<Pod>,
        reason: Symbol,
        message: Symbol,
        nominated_node: Option<Symbol>,
        now: Moment,
    ) -> Option<PodEvent> {
        let new_series = || Series { message: message.clone(), first_at: now, sent_at: now, count: 0 };
        let entry = self.by_pod.entry(pod.uid.clone()).or_insert_with(|| Entry {
            pod: Arc::clone(pod),
            wanted: None,
            write: Write::Idle,
            failed_writes: 0,
            series: new_series(),
        });
        let condition = Condition { reason, message: message.clone(), observed_generation: pod.generation };
        entry.wanted = Some(PendingStatus { condition, nominated_node });
        if matches!(entry.write, Write::Idle) {
            entry.write = Write::Queued;
            self.queued.push_back(pod.uid.clone());
        }

        let series = &mut entry.series;
        if series.message != message {
            *series = new_series();
        }
        series.count = series.count.saturating_add(1);
        (series.count.is_power_of_two() || now.since(series.sent_at) >= SERIES_REFRESH).then(|| {
            series.sent_at = now;
            let kind = EventKind::FailedScheduling { message };
            PodEvent {
                pod: Arc::clone(pod),
                kind,
                first_at: series.first_at,
                last_at: now,
                count: series.count,
            }
        })
    }

    pub(super) fn message_of(&self, uid: &Uid) -> Option<&Symbol> {
        self.by_pod.get(uid).map(|entry| &entry.series.message)
    }

    /// The pod has found a node, so its last failure is not worth writing any more.
    pub(super) fn withdraw(&mut self, uid: &Uid) {
        if let Some(entry) = self.by_pod.get_mut(uid) {
            entry.wanted = None;
        }
    }

    pub(super) fn is_new_warning(&mut self, uid: &Uid, reason: &'static str) -> bool {
        let reasons = self.warned.entry(uid.clone()).or_default();
        let is_new = !reasons.contains(&reason);
        reasons.extend(is_new.then_some(reason));
        is_new
    }

    pub(super) fn forget(&mut self, uid: &Uid) {
        self.warned.remove(uid);
        if let Some(Entry { write: Write::Paused { until, .. }, .. }) = self.by_pod.remove(uid) {
            self.paused.remove(&(until, uid.clone()));
        }
    }

    pub(super) fn pod_changed(&mut self, pod: &Arc<Pod>) {
        let Some(entry) = self.by_pod.get_mut(&pod.uid) else { return };
        entry.pod = Arc::clone(pod);
        if let Write::Paused { version, until } = &entry.write
            && *version != pod.resource_version
        {
            self.paused.remove(&(*until, pod.uid.clone()));
            self.resume(&pod.uid);
        }
    }

    pub(super) fn issue_writes(&mut self, commands: &mut Vec<Command>) {
        while self.outstanding < MOST_WRITES_OUTSTANDING
            && let Some(uid) = self.queued.pop_front()
        {
            let Some(entry) = self.by_pod.get_mut(&uid) else { continue };
            entry.wanted.take_if(|wanted| shows(&entry.pod, wanted));
            entry.write = Write::Idle;
            let Some(status) = entry.wanted.clone() else { continue };
            let pod = Arc::clone(&entry.pod);
            entry.write = Write::InFlight { version: pod.resource_version.clone(), status: status.clone() };
            commands.push(Command::WriteCondition(ConditionWrite { pod, status }));
            self.outstanding += 1;
        }
    }

    pub(super) fn written(&mut self, uid: &Uid, result: Result<(), IoError>, now: Moment) {
        self.outstanding = self.outstanding.saturating_sub(1);
        let Some(entry) = self.by_pod.get_mut(uid) else { return };
        let Write::InFlight { version, status } = &entry.write else { return };
        match result {
            Ok(()) => {
                entry.wanted.take_if(|wanted| wanted == status);
                entry.failed_writes = 0;
            }
            // The pod has changed or gone, and the watch is about to say so.
            Err(error) if matches!(error.status(), Some(404 | 409)) => {}
            Err(error) => {
                tracing::warn!(pod = %entry.pod, error = error.to_string(), "cannot write the PodScheduled condition");
                entry.failed_writes = entry.failed_writes.saturating_add(1);
            }
        }
        if *version == entry.pod.resource_version {
            let until = now + WRITE_BACKOFF.after(entry.failed_writes);
            entry.write = Write::Paused { version: version.clone(), until };
            self.paused.insert((until, uid.clone()));
        } else {
            self.resume(uid);
        }
    }

    pub(super) fn fire_timers(&mut self, now: Moment) {
        while self.next_timer().is_some_and(|due| due <= now)
            && let Some((_, uid)) = self.paused.pop_first()
        {
            self.resume(&uid);
        }
    }

    pub(super) fn next_timer(&self) -> Option<Moment> {
        self.paused.first().map(|(due, _)| *due)
    }

    fn resume(&mut self, uid: &Uid) {
        if let Some(entry) = self.by_pod.get_mut(uid) {
            entry.write = Write::Queued;
            self.queued.push_back(uid.clone());
        }
    }
}

/// An API server before 1.34 drops `observedGeneration`, so its absence is no difference.
fn shows(pod: &Pod, PendingStatus { condition: wanted, nominated_node }: &PendingStatus) -> bool {
    pod.nominated_node == *nominated_node
        && pod.unscheduled.as_ref().is_some_and(|stored| {
            (&stored.reason, &stored.message) == (&wanted.reason, &wanted.message)
                && [0, wanted.observed_generation].contains(&stored.observed_generation)
        })
}

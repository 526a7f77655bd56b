//! Whose turn it is at each extender.
//!
//! An extender may book something as it filters, so it is asked about one pod at a time. The pod keeps its turn
//! until it has used the answer, so that the next is offered what is then left.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use foldhash::HashMap;

use crate::{Effects, Moment, Pod, Uid};

/// A pod that is not tried within this time, as when it is backing off, loses its turn.
const TO_USE_A_TURN: Duration = Duration::from_secs(2);

type Place = (Reverse<i32>, Option<Moment>, Uid);

struct Turn {
    pod: Uid,
    /// `None` while a call is out.
    ends: Option<Moment>,
}

/// By the extender's number.
#[derive(Default)]
pub(super) struct Turns {
    current: BTreeMap<usize, Turn>,
    waiting: BTreeMap<usize, BTreeSet<Place>>,
    /// A pod waits for one extender at a time.
    places: HashMap<Uid, (usize, Place)>,
}

impl Turns {
    /// Returns whether the pod may call now. If not, it is activated when it is time to try again.
    pub(super) fn take(&mut self, extender: usize, pod: &Pod) -> bool {
        match self.current.get(&extender) {
            Some(turn) if turn.pod != pod.uid => {
                self.stop_waiting(&pod.uid);
                let place = (Reverse(pod.priority()), pod.created, pod.uid.clone());
                self.waiting.entry(extender).or_default().insert(place.clone());
                self.places.insert(pod.uid.clone(), (extender, place));
                false
            }
            Some(Turn { ends: None, .. }) => false,
            _ => {
                self.current.insert(extender, Turn { pod: pod.uid.clone(), ends: None });
                true
            }
        }
    }

    pub(super) fn stop_waiting(&mut self, pod: &Uid) {
        if let Some((extender, place)) = self.places.remove(pod) {
            self.waiting.entry(extender).or_default().remove(&place);
        }
    }

    pub(super) fn is_calling(&self, pod: &Uid) -> bool {
        self.current.values().any(|turn| turn.pod == *pod && turn.ends.is_none())
    }

    pub(super) fn answered(&mut self, extender: usize, now: Moment) {
        self.current.entry(extender).and_modify(|turn| turn.ends = Some(now + TO_USE_A_TURN));
    }

    /// Passes on the pod's turns, but for those at which it has a call out.
    pub(super) fn give_up(&mut self, pod: &Uid, out: &mut Effects) {
        self.pass_on(|turn| turn.pod == *pod && turn.ends.is_some(), out);
    }

    pub(super) fn next_timer(&self) -> Option<Moment> {
        self.current.values().filter_map(|turn| turn.ends).min()
    }

    pub(super) fn tick(&mut self, out: &mut Effects) {
        let now = out.now;
        self.pass_on(|turn| turn.ends.is_some_and(|ends| ends <= now), out);
    }

    fn pass_on(&mut self, is_over: impl Fn(&Turn) -> bool, out: &mut Effects) {
        let free: Vec<_> = self.current.extract_if(.., |_, turn| is_over(turn)).collect();
        for (extender, _) in free {
            if let Some((.., pod)) = self.waiting.entry(extender).or_default().pop_first() {
                self.places.remove(&pod);
                out.activate.push(pod.clone());
                self.current.insert(extender, Turn { pod, ends: Some(out.now + TO_USE_A_TURN) });
            }
        }
    }
}

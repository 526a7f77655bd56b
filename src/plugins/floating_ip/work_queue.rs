//! Which IPs to look at next: fairly, a bounded number at once, and ever more slowly after failures.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::ranges::Ip;
use crate::{Backoff, Moment};

const MOST_TASKS_IN_A_LANE: usize = 128;
const BACKOFF: Backoff = Backoff { initial: Duration::from_millis(250), max: Duration::from_secs(30) };

/// Each has a limit of its own, so that a mass of releases holds up no pod that is being bound.
#[derive(Clone, Copy)]
pub(super) enum Lane {
    Binding,
    Upkeep,
}

#[derive(Default)]
struct Line {
    order: VecDeque<Ip>,
    members: HashSet<Ip>,
    running: usize,
}

impl Line {
    fn can_move(&self) -> bool {
        !self.order.is_empty() && self.running < MOST_TASKS_IN_A_LANE
    }
}

pub(super) struct Trouble {
    pub failures: u32,
    pub message: String,
    retry_at: Moment,
}

#[derive(Default)]
pub(super) struct WorkQueue {
    lines: [Line; 2],
    /// IPs whose turn came while they had a task.
    deferred: HashSet<Ip>,
    troubles: HashMap<Ip, Trouble>,
    retries: BTreeSet<(Moment, Ip)>,
}

impl WorkQueue {
    pub(super) fn add(&mut self, lane: Lane, ip: Ip) {
        let line = &mut self.lines[lane as usize];
        if line.members.insert(ip) {
            line.order.push_back(ip);
        }
    }

    pub(super) fn next(&mut self) -> Option<Ip> {
        let line = self.lines.iter_mut().find(|line| line.can_move())?;
        let ip = line.order.pop_front()?;
        line.members.remove(&ip);
        Some(ip)
    }

    pub(super) fn defer(&mut self, ip: Ip) {
        self.deferred.insert(ip);
    }

    pub(super) fn started(&mut self, lane: Lane) {
        self.lines[lane as usize].running += 1;
    }

    /// Returns whether the IP has missed a turn.
    pub(super) fn finished(&mut self, lane: Lane, ip: Ip) -> bool {
        self.lines[lane as usize].running -= 1;
        self.deferred.remove(&ip)
    }

    /// Returns how many tasks have now failed in a row.
    pub(super) fn failed(&mut self, ip: Ip, message: String, now: Moment) -> u32 {
        let failures = self.trouble(ip).map_or(0, |trouble| trouble.failures).saturating_add(1);
        self.forgive(ip);
        let retry_at = now + BACKOFF.after(failures);
        self.troubles.insert(ip, Trouble { failures, message, retry_at });
        self.retries.insert((retry_at, ip));
        failures
    }

    pub(super) fn forgive(&mut self, ip: Ip) {
        if let Some(trouble) = self.troubles.remove(&ip) {
            self.retries.remove(&(trouble.retry_at, ip));
        }
    }

    pub(super) fn trouble(&self, ip: Ip) -> Option<&Trouble> {
        self.troubles.get(&ip)
    }

    pub(super) fn is_resting(&self, ip: Ip, now: Moment) -> bool {
        self.trouble(ip).is_some_and(|trouble| now < trouble.retry_at)
    }

    pub(super) fn next_retry(&mut self, now: Moment) -> Option<Ip> {
        self.retries.first().filter(|(due, _)| *due <= now)?;
        self.retries.pop_first().map(|(_, ip)| ip)
    }

    pub(super) fn next_timer(&self) -> Option<Moment> {
        let at_once = self.lines.iter().any(Line::can_move).then(Moment::default);
        at_once.or(self.retries.first().map(|(due, _)| *due))
    }
}

//! The plugin's state. `cache` feeds it, and each other file that uses it adds one kind of work.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use foldhash::HashSet;
use tokio::sync::oneshot;

use super::book::Book;
use super::key::Key;
use super::layout::NodesBySubnet;
use super::lease::Guard;
use super::metrics::Latencies;
use super::pods::Pods;
use super::pools::Pools;
use super::ranges::Ip;
use super::remote::Provider;
use super::settings::Settings;
use super::work_queue::WorkQueue;
use super::workloads::{Catalog, Deployment};
use crate::{Changes, Event, Listings, Moment, ObjectRef, Reason, Rejection, Table};

pub(super) const NAME: &str = "FloatingIP";

/// A standby collects them too, and never sends any.
const MOST_EVENTS_WAITING: usize = 1_024;

#[derive(Default)]
pub(super) struct Ipam {
    pub settings: Settings,
    /// Whether some profile has given args.
    pub is_configured: bool,
    pub provider: Option<Provider>,
    pub latencies: Option<Latencies>,

    pub listings: Listings,
    pub source: Source,
    pub guard: Guard,
    pub gate: Gate,

    pub book: Book,
    pub nodes: NodesBySubnet,
    pub pods: Pods,
    pub pools: Pools,
    pub deployments: Table<Key, Deployment>,
    pub discovery: Discovery,

    /// A standby plans no work.
    pub has_led: bool,
    pub work_queue: WorkQueue,
    pub orders: BTreeMap<Ip, VecDeque<Order>>,
    pub unconfirmed: HashSet<Ip>,
    pub resync_at: Moment,
    /// Whether a pod that was refused might get another answer now.
    pub has_news: bool,
    pub events: VecDeque<Event>,
}

impl Ipam {
    /// One that does not exist has no replicas.
    pub(super) fn deployment(&self, key: &Key) -> Deployment {
        let known = self.deployments.get(&Key::of_deployment(&key.namespace, &key.app));
        known.copied().unwrap_or_default()
    }

    /// Logs a warning, and has it put on the object as an Event.
    pub(super) fn warn(&mut self, regarding: ObjectRef, reason: &'static str, note: String) {
        tracing::warn!(
            kind = regarding.kind.kind,
            name = regarding.name.as_str(),
            reason,
            note,
            "floating IP warning"
        );
        if self.events.len() == MOST_EVENTS_WAITING {
            self.events.pop_front();
        }
        self.events.push_back(Event { regarding, action: NAME, is_warning: true, reason, note });
    }
}

/// A backstop: the end of a list wakes the pod sooner.
const PATIENCE: Duration = Duration::from_secs(5);
pub(super) const LISTING: &str = "the floating IP records are being listed";

#[derive(Default, PartialEq, Eq)]
pub(super) enum State {
    #[default]
    Listing,
    Shut(String),
    Open,
}

#[derive(Default)]
pub(super) struct Gate {
    pub state: State,
    /// Whether the pods that wait at it have yet to hear.
    pub has_changed: bool,
}

impl Gate {
    pub(super) fn admit(&self) -> Result<(), Rejection> {
        match &self.state {
            State::Open => Ok(()),
            State::Shut(why) => Err(Rejection::Unschedulable(Reason::new(why.clone(), Changes::KIND_LISTED))),
            State::Listing => Err(Rejection::NotYet(Reason::new(LISTING, Changes::KIND_LISTED), PATIENCE)),
        }
    }
}

#[derive(Default)]
pub(super) struct Source {
    pub has_loaded: bool,
    /// What is wrong with the latest version.
    pub complaint: Option<String>,
}

#[derive(Default)]
pub(super) struct Discovery {
    pub catalog: Option<Catalog>,
    pub is_wanted: bool,
    pub is_running: bool,
    pub awaited_by: BTreeSet<Ip>,
}

impl Discovery {
    pub(super) fn is_due(&self) -> bool {
        self.is_wanted && !self.is_running
    }
}

pub(super) struct Order {
    pub key: Key,
    pub reply: oneshot::Sender<Result<(), String>>,
}

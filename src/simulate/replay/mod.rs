//! Running the core on a simulated clock, while pods arrive and end.

mod chart;
mod history;
mod outcome;

use std::cmp::Reverse;
use std::collections::binary_heap::PeekMut;
use std::collections::{BinaryHeap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use super::run::events_of_item;
use super::{Inventory, Simulation};
use crate::config::Config;
use crate::model::{
    Clock, CustomEvent, CustomObject, EventKind, GangId, Moment, Object, ObjectId, ObjectRef, Phase, Pod,
    PodEvent, Symbol, Uid, WatchEvent,
};
pub(crate) use chart::draw;
pub(crate) use outcome::{Replay, Waits};

/// Once nothing more will arrive or end, the pods that still wait get this long.
const LAST_CHANCE: Duration = Duration::from_secs(600);
/// For an evicted pod's controller to make the next.
const TO_RESTART: Duration = Duration::from_secs(1);

/// One pod's life, over all its starts.
struct Life {
    pod: Arc<Pod>,
    arrival: Moment,
    /// `None` is for ever.
    runs_for: Option<Duration>,
    gang: Option<GangId>,
    queue: Option<Symbol>,
    /// Its requests and its devices.
    size: Vec<(Symbol, i64)>,
    node: Option<Symbol>,
    /// In turn: it began to wait, began to run, and left its node.
    moments: Vec<Moment>,
    evictions: usize,
    message: Symbol,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    /// With the number of evictions before this run.
    End(usize),
    Restart,
}

struct Replayer {
    simulation: Simulation,
    lives: Vec<Life>,
    positions: HashMap<Uid, usize>,
    steps: BinaryHeap<Reverse<(Moment, Step, usize)>>,
    /// Each gang's members, and how many of them have yet to end.
    gangs: HashMap<GangId, (Vec<usize>, usize)>,
    groups: HashMap<(Symbol, Symbol), Vec<ObjectRef>>,
    started: usize,
}

impl Inventory {
    /// `on_progress` hears how many pods have started, of how many, and how much time has passed.
    pub(crate) fn replay(
        mut self,
        config: Config,
        seed: u64,
        on_progress: &dyn Fn(usize, usize, Duration),
    ) -> anyhow::Result<Replay> {
        let run_times = self.rewind(&config)?;
        let start = self.first_arrival();
        let mut warnings = self.warnings_for(&config);
        let watchers = config.caches.watch_objects.clone();
        self.adopt_pending_pods(&config);
        let (mut simulation, mut lives, mut later) =
            (Simulation::unlisted(config, seed, start)?, Vec::new(), Vec::new());
        for item in self.take_all_in_order() {
            let runs_for = run_times.get(&item.key).copied().flatten();
            for event in events_of_item(&item, &watchers)? {
                match &event {
                    WatchEvent::Applied(Object::Pod(pod)) if pod.node_name.is_none() => {
                        let arrival = pod.created.unwrap_or(start);
                        lives.push(Life::new(
                            Arc::new(Pod { created: Some(arrival), ..Pod::clone(pod) }),
                            arrival,
                            runs_for,
                        ));
                    }
                    // A group counts as demand, so it must not be there before its time.
                    WatchEvent::Custom(kind, CustomEvent::Applied(it)) if kind.kind == "PodGroup" => {
                        later.push(Arc::clone(it))
                    }
                    _ => simulation.scheduler.handle(event.into()),
                }
            }
        }
        simulation.end_lists(&self.unavailable);
        lives.sort_by_key(|life| life.arrival);
        let mut replayer = Replayer::new(simulation, lives);
        later.iter().for_each(|it| {
            replayer
                .groups
                .entry((it.id.namespace.clone(), it.id.name.clone()))
                .or_default()
                .push(it.id.clone())
        });
        let event =
            |it: Arc<CustomObject>| (it.created, WatchEvent::Custom(it.id.kind, CustomEvent::Applied(it)));
        later.sort_by_key(|group| group.created);
        replayer.run(later.into_iter().map(event).collect(), &mut |started, of, now| {
            on_progress(started, of, now.since(start))
        });
        warnings.extend(replayer.lives.is_empty().then(|| "the input has no pod to replay".to_owned()));
        let Replayer { simulation, lives, .. } = replayer;
        Ok(Replay::of(
            &lives,
            &simulation.scheduler.utilization(),
            (start, simulation.clock.now()),
            self.skipped,
            warnings,
        ))
    }
}

impl Life {
    fn new(pod: Arc<Pod>, arrival: Moment, runs_for: Option<Duration>) -> Self {
        let (gang, queue, size, node, moments, evictions, message) = Default::default();
        Self { pod, arrival, runs_for, gang, queue, size, node, moments, evictions, message }
    }
}

impl Replayer {
    fn new(simulation: Simulation, mut lives: Vec<Life>) -> Self {
        let mut gangs = HashMap::<_, (Vec<usize>, usize)>::default();
        for (position, life) in lives.iter_mut().enumerate() {
            life.gang = simulation.scheduler.planner().caches.gang_id_of(&life.pod);
            if let Some(gang) = &life.gang {
                let (members, left) = gangs.entry(gang.clone()).or_default();
                members.push(position);
                *left += 1;
            }
        }
        let positions =
            lives.iter().enumerate().map(|(position, life)| (life.pod.uid.clone(), position)).collect();
        Self {
            simulation,
            lives,
            positions,
            steps: BinaryHeap::new(),
            gangs,
            groups: HashMap::default(),
            started: 0,
        }
    }

    fn show(&mut self, event: WatchEvent) {
        self.simulation.scheduler.handle(event.into());
    }

    fn show_pod(&mut self, position: usize, edit: impl FnOnce(&mut Pod)) {
        let mut pod = Pod::clone(&self.lives[position].pod);
        edit(&mut pod);
        self.show(WatchEvent::Applied(Object::Pod(Arc::new(pod))));
    }

    fn run(
        &mut self,
        mut groups: VecDeque<(Moment, WatchEvent)>,
        on_progress: &mut dyn FnMut(usize, usize, Moment),
    ) {
        let (mut arrived, mut last_news) = (0, self.simulation.clock.now());
        loop {
            let (now, first_new) = (self.simulation.clock.now(), arrived);
            while let Some((_, group)) = groups.pop_front_if(|(due, _)| *due <= now) {
                self.show(group);
            }
            while let Some(Reverse((_, step, position))) =
                self.steps.peek_mut().filter(|it| it.0.0 <= now).map(PeekMut::pop)
            {
                match step {
                    Step::End(evictions) if evictions == self.lives[position].evictions => {
                        self.end(position, now)
                    }
                    Step::End(_) => {}
                    Step::Restart => self.show_pod(position, |pod| pod.created = Some(now)),
                }
            }
            while let Some(life) = self.lives.get_mut(arrived).filter(|life| life.arrival <= now) {
                life.moments.push(now);
                self.show_pod(arrived, |_| {});
                arrived += 1;
            }
            self.settle(now);
            (first_new..arrived).for_each(|position| self.describe(position));
            on_progress(self.started, self.lives.len(), now);

            let arrival = self.lives.get(arrived).map(|life| life.arrival);
            let step = self.steps.peek().map(|it| it.0.0);
            let is_any_due = arrival.is_some() || self.steps.iter().any(|it| it.0.1 != Step::Restart);
            last_news =
                [arrival, step].into_iter().flatten().min().filter(|_| is_any_due).unwrap_or(last_news);
            let timer =
                self.simulation.scheduler.next_timer().map(|due| due.max(now + Duration::from_millis(1)));
            let next = [arrival, step, groups.front().map(|it| it.0), timer].into_iter().flatten().min();
            match next.filter(|next| is_any_due || *next <= last_news + LAST_CHANCE) {
                Some(next) => self.simulation.clock.advance_to(next),
                None => return,
            }
        }
    }

    fn describe(&mut self, position: usize) {
        let (planner, life) = (self.simulation.scheduler.planner(), &mut self.lives[position]);
        let requests = life.pod.spec.requests.iter().map(|(name, amount)| (name.clone(), amount));
        life.size = requests.chain(planner.snapshot().claimed_by(&life.pod).into_iter().flatten()).collect();
        life.queue = planner.caches.queue_of(&life.pod);
        life.message = self.simulation.scheduler.awaited_by(&life.pod.uid).unwrap_or(life.message.clone());
    }

    /// Until the core has nothing more to say, also about the pods that have just been seen to start.
    fn settle(&mut self, now: Moment) {
        loop {
            let (mut news, lives, positions) = (Vec::new(), &mut self.lives, &self.positions);
            self.simulation.settle_with(|PodEvent { pod, kind, .. }| match (positions.get(&pod.uid), kind) {
                (Some(position), EventKind::FailedScheduling { message }) => {
                    lives[*position].message = message
                }
                (Some(position), EventKind::Scheduled { node }) => news.push((*position, Some(node))),
                (Some(position), EventKind::Preempted { .. }) => news.push((*position, None)),
                _ => {}
            });
            if news.is_empty() {
                return;
            }
            news.into_iter().for_each(|(position, node)| match node {
                Some(node) => self.start(position, node, now),
                None => self.evict(position, now),
            });
        }
    }

    fn start(&mut self, position: usize, node: Symbol, now: Moment) {
        let life = &mut self.lives[position];
        life.moments.push(now);
        life.node = Some(node.clone());
        self.started += usize::from(life.evictions == 0);
        self.steps
            .extend(life.runs_for.map(|time| Reverse((now + time, Step::End(life.evictions), position))));
        // It may have been evicted at the same instant.
        if self.simulation.scheduler.planner().snapshot().node_of(&life.pod.uid).is_some() {
            self.show_pod(position, |pod| {
                (pod.node_name, pod.started, pod.phase) = (Some(node), Some(now), Phase::Running)
            });
        }
    }

    fn evict(&mut self, position: usize, now: Moment) {
        let life = &mut self.lives[position];
        life.moments.extend([now, now]);
        (life.node, life.evictions) = (None, life.evictions + 1);
        self.steps.push(Reverse((now + TO_RESTART, Step::Restart, position)));
    }

    /// A member that has succeeded may still count towards its gang's quorum, so it stays until all have.
    fn end(&mut self, position: usize, now: Moment) {
        let life = &mut self.lives[position];
        life.moments.push(now);
        let (node, gang, mut gone) = (life.node.clone(), life.gang.clone(), vec![position]);
        if let Some((gang, (members, left))) =
            gang.as_ref().and_then(|gang| Some((gang, self.gangs.get_mut(gang)?)))
        {
            *left -= 1;
            if *left > 0 {
                return self.show_pod(position, |pod| (pod.node_name, pod.phase) = (node, Phase::Succeeded));
            }
            gone = std::mem::take(members);
            for id in self.groups.remove(&(gang.namespace.clone(), gang.name.clone())).into_iter().flatten() {
                self.show(WatchEvent::Custom(id.kind, CustomEvent::Deleted(id)));
            }
        }
        gone.into_iter()
            .for_each(|it| self.show(WatchEvent::Deleted(ObjectId::pod(&self.lives[it].pod.uid))));
    }
}

//! One look at one cluster.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::future::join_all;
use serde_json::json;

use super::super::child::{Child, Children, Key, Kind, REPLACEMENTS};
use super::super::life_cycle::ClusterEvent;
use super::super::objects::merge_patch;
use super::super::plan::{Circumstances, Plan, plan};
use super::super::resource::Stored;
use super::super::roster::Replacements;
use super::super::settings::Settings;
use super::Counters;
use super::known::Known;
use crate::{Backoff, Event, Handle, Moment};

const MOST_WRITES_AT_ONCE: usize = 8;

/// Why a pass ends early.
pub(super) enum Halt {
    /// A watch has yet to show something, and will start the next pass.
    Behind,
    Invalid(ClusterEvent),
    NameTaken(ClusterEvent),
    Failed(ClusterEvent),
}

pub(crate) struct Reconciler {
    pub(super) counters: Counters,
    pub(super) handle: Handle,
    settings: Settings,
    known: Mutex<Known>,
}

pub(super) struct Pass<'a> {
    pub reconciler: &'a Reconciler,
    pub stored: &'a Stored,
    pub now: Moment,
}

impl Reconciler {
    pub(crate) fn new(handle: Handle, settings: Settings, counters: Counters) -> Self {
        Self { handle, counters, known: Mutex::new(Known::new(&settings)), settings }
    }

    pub(crate) fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns when to look again, even if nothing changes.
    pub(crate) async fn reconcile(&self, stored: &Stored, now: Moment) -> Option<Moment> {
        let pass = Pass { reconciler: self, stored, now };
        let mut timer = None;
        let (result, retry_at) = match pass.run(&mut timer).await {
            Ok(()) => {
                pass.remember(Memory::succeeded);
                ("done", None)
            }
            Err(Halt::Behind) => ("waiting", None),
            Err(Halt::Invalid(event)) => {
                pass.warn(event).await;
                ("invalid", Some(now + REMINDER))
            }
            Err(Halt::Failed(event) | Halt::NameTaken(event)) => {
                pass.warn(event).await;
                ("error", pass.remember(Memory::failed).map(|delay| now + delay))
            }
        };
        self.counters.passes.with_label_values(&[result]).inc();
        let backstop = pass.remember(|memory| memory.waits_until(now)).flatten();
        [timer, retry_at, backstop].into_iter().flatten().min()
    }
}

impl Pass<'_> {
    pub(super) fn remember<R>(&self, use_memory: impl FnOnce(&mut Memory) -> R) -> Option<R> {
        self.reconciler.known().memory_of(&self.stored.id).map(use_memory)
    }

    async fn run(&self, timer: &mut Option<Moment>) -> Result<(), Halt> {
        let (children, classes) = {
            let mut known = self.reconciler.known();
            self.check_that_watches_are_level(&mut known)?;
            (known.children_of(&self.stored.id), known.classes.clone())
        };
        self.survey(&children).await?;
        let circumstances =
            Circumstances { settings: &self.reconciler.settings, classes: &classes, now: self.now };
        let plan =
            plan(self.stored, &children, circumstances, &mut rand::make_rng()).map_err(Halt::Invalid)?;
        *timer = plan.wake_at;
        self.carry_out(plan).await
    }

    fn check_that_watches_are_level(&self, known: &mut Known) -> Result<(), Halt> {
        let is_complete =
            known.is_complete().map_err(|why| Halt::Failed(ClusterEvent::warning("FailedWatch", why)))?;
        let memory = known.memory_of(&self.stored.id).ok_or(Halt::Behind)?;
        let is_outdated = memory.outdated.iter().any(|version| version == self.stored.version());
        if !is_complete || is_outdated || memory.waits_until(self.now).is_some() {
            return Err(Halt::Behind);
        }
        memory.outdated.clear();
        Ok(())
    }

    /// The kubecluster operator puts no label on its ConfigMap and PodGroup, so no watch shows them.
    async fn survey(&self, children: &Children) -> Result<(), Halt> {
        let is_due = self.remember(|memory| !memory.is_surveyed) == Some(true);
        let mut has_found = false;
        if is_due && !self.stored.status.is_null() && !self.stored.is_terminating() {
            let group = self.reconciler.settings.gangs().map(|(back_end, _)| Kind::of_group(back_end));
            let keys = [Kind::ConfigMap]
                .into_iter()
                .chain(group)
                .map(|kind| (kind, self.stored.id.name.to_string()));
            for key in keys.filter(|key| !children.contains_key(key)) {
                has_found |= self.claim(&key).await? == Some(true);
            }
        }
        self.remember(|memory| memory.is_surveyed = true);
        if has_found { Err(Halt::Behind) } else { Ok(()) }
    }

    async fn carry_out(&self, plan: Plan) -> Result<(), Halt> {
        for sample in &plan.supply.samples {
            self.try_out(sample).await?;
        }
        self.record(&plan).await?;
        for event in plan.news {
            self.announce(event).await;
        }
        for event in plan.supply.warnings {
            self.warn(event).await;
        }
        for stray in plan.strays.iter().filter(|stray| self.is_news(format!("stray {}", stray.uid))) {
            let (cluster, kind) = (self.stored.id.path(), stray.kind.api().kind);
            tracing::warn!(
                cluster,
                kind,
                name = stray.name,
                "its index label is unreadable or taken; leaving it alone"
            );
        }
        if plan.has_expired {
            return self.delete_cluster().await;
        }

        // A delete that is refused holds up no create, nor does the budget.
        let deleted = in_batches(&plan.deletes, |child| self.delete(child)).await;
        for write in &plan.supply.foundations {
            self.write(write).await?;
        }
        let budgeted = in_batches(plan.supply.budget.as_slice(), |write| self.write(write)).await;
        let filled = in_batches(&plan.supply.members, |write| self.write(write)).await;
        worst([filled, deleted, budgeted])
    }

    /// Stores what has become of the cluster before anything is done about it. That also proves the plan
    /// to be for its latest version: the watch may not yet show that it was edited or deleted.
    async fn record(&self, plan: &Plan) -> Result<(), Halt> {
        let mut version = self.stored.version().to_owned();
        if let Some(record) = &plan.replacements {
            let annotations = json!({REPLACEMENTS: json!(record).to_string()});
            version =
                self.patch_cluster("", version, json!({"metadata": {"annotations": annotations}})).await?;
            let new = record.count.saturating_sub(Replacements::of(self.stored).count);
            self.reconciler.counters.replacements.inc_by(new.into());
        }
        if let Some(status) = &plan.status {
            let patch = json!({"status": merge_patch(&self.stored.status, &json!(status))});
            self.patch_cluster("/status", version, patch).await?;
        } else if plan.replacements.is_none() && plan.writes_objects() {
            self.confirm_version().await?;
        }
        Ok(())
    }

    fn is_news(&self, note: String) -> bool {
        self.remember(|memory| memory.is_news(note, self.stored.metadata.generation, self.now)) == Some(true)
    }

    /// For a problem that lasts, and that every pass finds again.
    async fn warn(&self, event: ClusterEvent) {
        if self.is_news(event.note.clone()) {
            self.announce(event).await;
        }
    }

    async fn announce(&self, ClusterEvent { is_warning, reason, note }: ClusterEvent) {
        let about = self.stored.id.clone();
        let cluster = format!("{}/{}", about.namespace, about.name);
        if is_warning {
            tracing::warn!(cluster, note, "{reason}");
        } else {
            tracing::info!(cluster, note, "{reason}");
        }
        self.reconciler
            .handle
            .record(Event { regarding: about, action: "KubeCluster", is_warning, reason, note })
            .await;
    }
}

/// The batches start at one and double, so a refusal that would meet every write, such as a quota's, meets few.
async fn in_batches<'a, T, F>(mut items: &'a [T], write: impl Fn(&'a T) -> F) -> Result<(), Halt>
where
    F: Future<Output = Result<(), Halt>>,
{
    let (mut size, mut outcome) = (1, Ok(()));
    while !items.is_empty() && !matches!(outcome, Err(Halt::Failed(_))) {
        let (batch, rest) = items.split_at(size.min(items.len()));
        outcome = worst(join_all(batch.iter().map(&write)).await.into_iter().chain([outcome]));
        (items, size) = (rest, (size * 2).min(MOST_WRITES_AT_ONCE));
    }
    outcome
}

fn worst(outcomes: impl IntoIterator<Item = Result<(), Halt>>) -> Result<(), Halt> {
    let halts = outcomes.into_iter().filter_map(Result::err);
    let rank = |halt: &Halt| match halt {
        Halt::Failed(_) | Halt::Invalid(_) => 0,
        Halt::NameTaken(_) => 1,
        Halt::Behind => 2,
    };
    halts.min_by_key(rank).map_or(Ok(()), Err)
}

/// Names are fixed and every other write has a precondition, so giving up early can cost only a refusal.
const LONGEST_WAIT_FOR_A_WATCH: Duration = Duration::from_secs(30);
const RETRY: Backoff = Backoff { initial: Duration::from_millis(500), max: Duration::from_secs(60) };
/// Events expire after an hour, so a problem that lasts is told again.
pub(super) const REMINDER: Duration = Duration::from_secs(1800);
const MOST_NOTES: usize = 64;

#[derive(Default)]
pub(super) struct Memory {
    /// The objects that berth has written, each as it was before, until the watch shows it otherwise.
    unseen: BTreeMap<Key, Option<Arc<Child>>>,
    unseen_until: Moment,
    /// Versions of the KubeCluster that are known not to be the latest.
    pub outdated: Vec<String>,
    /// Whether berth has looked for objects that its watches would miss.
    pub is_surveyed: bool,
    failures: u32,
    /// What has been said of this generation of the spec, and when.
    said: BTreeMap<String, Moment>,
    generation: Option<i64>,
}

fn are_alike(left: Option<&Arc<Child>>, right: Option<&Arc<Child>>) -> bool {
    let [left, right] = [left, right].map(|child| child.map(|it| (&it.uid, &it.version, it.is_terminating)));
    left == right
}

impl Memory {
    pub(super) fn expect_change(&mut self, key: &Key, before: Option<&Arc<Child>>, now: Moment) {
        self.unseen.insert(key.clone(), before.cloned());
        self.unseen_until = now + LONGEST_WAIT_FOR_A_WATCH;
    }

    pub(super) fn expect_nothing(&mut self, key: &Key) {
        self.unseen.remove(key);
    }

    pub(super) fn saw(&mut self, key: &Key, child: Option<&Arc<Child>>) {
        if self.unseen.get(key).is_some_and(|before| !are_alike(before.as_ref(), child)) {
            self.unseen.remove(key);
        }
    }

    /// Until when to wait for the watches to show berth's own writes, unless they have.
    pub(super) fn waits_until(&mut self, now: Moment) -> Option<Moment> {
        if now >= self.unseen_until {
            self.unseen.clear();
        }
        (!self.unseen.is_empty()).then_some(self.unseen_until)
    }

    pub(super) fn succeeded(&mut self) {
        self.failures = 0;
    }

    /// Returns how long to wait before the next try.
    pub(super) fn failed(&mut self) -> Duration {
        self.failures = self.failures.saturating_add(1);
        RETRY.after(self.failures)
    }

    pub(super) fn is_news(&mut self, note: String, generation: Option<i64>, now: Moment) -> bool {
        let is_same_spec = std::mem::replace(&mut self.generation, generation) == generation;
        self.said.retain(|_, at| is_same_spec && now.since(*at) < REMINDER);
        let is_news = self.said.len() < MOST_NOTES && !self.said.contains_key(&note);
        if is_news {
            self.said.insert(note, now);
        }
        is_news
    }
}

//! Questions that take several simulations.

use std::cell::OnceCell;

use anyhow::Context;
use foldhash::HashSet;

use super::inventory::{DAEMON_SET, POD, WORKLOADS};
use super::item::Key;
use super::report::{MoreReplicas, NodesNeeded};
use super::{Inventory, Report};
use crate::config::Config;
use crate::model::Symbol;

/// Each try makes this many more replicas.
const TRIES: [usize; 5] = [32, 256, 2_048, 16_384, 131_072];

/// What the live cluster does with no change: the pods that stay pending, and those that evict others.
#[derive(Default)]
struct Baseline {
    stuck: HashSet<(Symbol, String)>,
    preemptors: HashSet<String>,
}

pub(crate) struct Simulator<'a> {
    /// Plugins keep state, so each simulation needs a configuration of its own.
    config: Box<dyn FnMut() -> anyhow::Result<Config> + 'a>,
    seed: u64,
    on_progress: &'a dyn Fn(usize, usize),
    baseline: OnceCell<Baseline>,
}

impl<'a> Simulator<'a> {
    pub(crate) fn new(
        config: impl FnMut() -> anyhow::Result<Config> + 'a,
        seed: u64,
        on_progress: &'a dyn Fn(usize, usize),
    ) -> Self {
        Self { config: Box::new(config), seed, on_progress, baseline: OnceCell::new() }
    }

    /// What would have gone wrong in the live cluster anyway is marked as such.
    pub(crate) fn run(&mut self, mut inventory: Inventory) -> anyhow::Result<Report> {
        let before = inventory.before.take();
        let mut report = inventory.simulate((self.config)()?, self.seed, self.on_progress)?;
        let is_in_doubt = !report.victims.is_empty()
            || report.pods.iter().any(|pod| pod.is_untouched && pod.node.is_none());
        let Some(before) = before.filter(|_| is_in_doubt) else { return Ok(report) };
        if self.baseline.get().is_none() {
            let Report { pods, victims, .. } =
                Inventory::clone(&before).simulate((self.config)()?, self.seed, self.on_progress)?;
            let stuck = pods
                .into_iter()
                .filter(|pod| pod.node.is_none())
                .map(|pod| (pod.namespace, pod.name))
                .collect();
            self.baseline =
                Baseline { stuck, preemptors: victims.into_iter().map(|it| it.preempted_by).collect() }
                    .into();
        }
        let Baseline { stuck, preemptors } = self.baseline.get_or_init(Baseline::default);
        for pod in report.pods.iter_mut().filter(|pod| pod.is_untouched && pod.node.is_none()) {
            pod.already_stuck = stuck.contains(&(pod.namespace.clone(), pod.name.clone()));
        }
        report
            .victims
            .iter_mut()
            .for_each(|victim| victim.evicted_anyway = preemptors.contains(&victim.preempted_by));
        Ok(report)
    }

    /// `workload` is as kubectl names it, such as `deployment/web`.
    pub(crate) fn more_replicas(&mut self, inventory: &Inventory, workload: &str) -> anyhow::Result<Report> {
        let (key, mut tries) = (inventory.workload_named(workload)?, TRIES.into_iter().peekable());
        loop {
            let mut with_more = inventory.clone();
            with_more.more_of = tries.next().map(|count| (key.clone(), count));
            let report = self.run(with_more)?;
            if tries.peek().is_none()
                || !matches!(report.more_replicas, Some(MoreReplicas { limit: None, .. }))
            {
                return Ok(report);
            }
        }
    }

    /// The fewest copies of the node with which all fits that any number would help.
    pub(crate) fn nodes_needed(&mut self, inventory: &Inventory, like: &str) -> anyhow::Result<Report> {
        let mut with = |count: usize| {
            let mut inventory = inventory.clone();
            inventory.add_nodes(like, count).context("--nodes-needed")?;
            let nodes_needed = Some(NodesNeeded { like: like.to_owned(), count });
            self.run(inventory).map(|report| Report { nodes_needed, ..report })
        };
        let trouble = |report: &Report| report.unplaced().count() + report.evicted().count();
        let as_it_is = with(0)?;
        // No pod needs more than a node to itself.
        let most = as_it_is.pods.iter().filter(|pod| !pod.already_stuck).count();
        if trouble(&as_it_is) == 0 {
            return Ok(as_it_is);
        }
        let (mut too_few, mut enough) = (0, 1);
        let mut best = with(enough)?;
        while trouble(&best) > 0 && enough < most {
            (too_few, enough) = (enough, (enough * 4).min(most));
            best = with(enough)?;
        }
        if trouble(&best) >= trouble(&as_it_is) {
            return Ok(as_it_is);
        }
        too_few = if trouble(&best) == 0 { too_few } else { 0 };
        while enough - too_few > 1 {
            let middle = too_few.midpoint(enough);
            match with(middle)? {
                report if trouble(&report) <= trouble(&best) => (best, enough) = (report, middle),
                _ => too_few = middle,
            }
        }
        Ok(best)
    }
}

impl Inventory {
    /// The namespace may be left out if no other has one of that name.
    fn workload_named(&self, text: &str) -> anyhow::Result<Key> {
        let usage = "--more-replicas takes KIND/NAME, for a Deployment, StatefulSet, ReplicaSet, Job or Pod";
        let (kind, name) = text.split_once('/').context(usage)?;
        let kind = WORKLOADS
            .into_iter()
            .chain([POD])
            .find(|it| *it != DAEMON_SET && it.is_called(kind))
            .context(usage)?;
        let named = self.keys(kind, |item| item.key.name.as_str() == name);
        let own = Key::new(kind, &self.namespace, name);
        match &named[..] {
            [only] => Ok(only.clone()),
            _ if named.contains(&own) => Ok(own),
            [] => anyhow::bail!("--more-replicas: the input has no {} named {name:?}", kind.kind),
            _ => anyhow::bail!(
                "--more-replicas: several namespaces have a {} named {name:?}; choose one with -n",
                kind.kind
            ),
        }
    }
}

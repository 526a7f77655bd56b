//! Random gangs, priorities, deletions, failed binds and restarts, against a model of the API server.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::cache::Basis;
use crate::io::IoError;
use crate::model::Uid;
use crate::scheduler::Purpose;
use crate::testing::gangs::{CURRENT, created, group, joining, unsynced, with_prebind};
use crate::testing::random::Random;
use crate::testing::{Harness, With, node, on, pod, priority, terminating};

#[derive(Clone, Debug)]
struct ModelPod {
    gang: Option<String>,
    cpu: i64,
    priority: i32,
    created: u64,
    needs_prebind: bool,
    node: Option<String>,
    is_evicted: bool,
    nominated: Option<String>,
}

#[derive(Debug, Default)]
struct Seen {
    gang_binds: usize,
    gang_evictions: usize,
    holds: usize,
    judged_not_to_fit: usize,
    restarts: usize,
}

struct World {
    random: Random,
    harness: Harness,
    args: Value,
    now: u64,
    nodes: BTreeMap<String, i64>,
    quorums: BTreeMap<String, usize>,
    pods: BTreeMap<String, ModelPod>,
    /// The binds and evictions that have been checked, which are the first so many in the harness.
    checked: (usize, usize),
}

fn uid(pod: &str) -> Uid {
    Uid::new(&format!("default/{pod}"))
}

/// Whether pods of these sizes fit, by trying every assignment.
fn fit_by_search(free: &mut [i64], sizes: &[i64]) -> bool {
    let Some((cpu, rest)) = sizes.split_first() else { return true };
    (0..free.len()).any(|node| {
        free[node] -= cpu;
        let fits = free[node] >= 0 && fit_by_search(free, rest);
        free[node] += cpu;
        fits
    })
}

impl World {
    fn object(&self, name: &str) -> Value {
        let model = &self.pods[name];
        let mut object =
            pod(name, &model.cpu.to_string()).with(priority(model.priority)).with(created(model.created));
        let condition =
            json!({"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"});
        for extra in [
            model.gang.as_ref().map(|gang| joining(CURRENT, gang)),
            model.needs_prebind.then(with_prebind),
            model.node.as_deref().map(on),
            model.is_evicted.then(|| terminating().with(json!({"status": {"conditions": [condition]}}))),
            model.nominated.as_ref().map(|node| json!({"status": {"nominatedNodeName": node}})),
        ] {
            object = object.with(extra.unwrap_or_else(|| json!({})));
        }
        object
    }

    fn show(&mut self, name: &str) {
        let object = self.object(name);
        self.harness.apply([object]);
    }

    fn add_pods(&mut self, prefix: &str, gang: Option<usize>) {
        let (cpu, priority) = (1 + self.random.below(2) as i64, self.random.below(3) as i32);
        let (is_mixed, needs_prebind) = (self.random.chance(25), self.random.chance(40));
        if let Some(quorum) = gang {
            self.quorums.insert(prefix.to_owned(), quorum);
            self.harness.apply([group(prefix, quorum as i64).with(created(self.now))]);
        }
        for number in 0..gang.map_or(1, |quorum| quorum + self.random.below(2)) {
            let (name, gang) = (format!("{prefix}-{number}"), gang.map(|_| prefix.to_owned()));
            let cpu = cpu + i64::from(is_mixed && number == 0);
            let model = ModelPod {
                gang,
                cpu,
                priority,
                created: self.now,
                needs_prebind,
                node: None,
                is_evicted: false,
                nominated: None,
            };
            self.pods.insert(name.clone(), model);
            self.show(&name);
        }
    }

    fn delete(&mut self, name: &str) {
        let object = self.object(name);
        self.pods.remove(name);
        self.harness.delete(&object);
    }

    fn restart(&mut self) {
        self.harness = unsynced(self.args.clone());
        self.checked = (0, 0);
        let nodes = self.nodes.iter().map(|(name, cpu)| node(name, &cpu.to_string()));
        let groups = self.quorums.iter().map(|(name, quorum)| group(name, *quorum as i64));
        let mut objects: Vec<Value> =
            nodes.chain(groups).chain(self.pods.keys().map(|name| self.object(name))).collect();
        objects.sort_by_cached_key(|_| self.random.below(1_000));
        self.harness.advance(self.now).apply(objects).end_lists();
    }

    fn members<'a>(&'a self, gang: &'a str) -> impl Iterator<Item = (&'a String, &'a ModelPod)> {
        self.pods.iter().filter(move |(_, pod)| pod.gang.as_deref() == Some(gang) && !pod.is_evicted)
    }

    fn free(&self, is_counted: impl Fn(&str, &ModelPod) -> Option<String>) -> BTreeMap<String, i64> {
        let mut free = self.nodes.clone();
        for (name, pod) in &self.pods {
            is_counted(name, pod).into_iter().for_each(|node| *free.get_mut(&node).unwrap() -= pod.cpu);
        }
        free
    }

    /// Where berth has a pod, whether bound, being bound or reserved.
    fn placed(&self, name: &str) -> Option<String> {
        let snapshot = self.harness.scheduler.snapshot();
        Some(snapshot.node(snapshot.placed(&uid(name))?.node)?.name().to_owned())
    }

    /// Decides one cycle at a time, so that each bind and eviction is judged on the state that led to it.
    fn run(&mut self, seen: &mut Seen) {
        let mut before = BTreeMap::new();
        for _ in 0..10_000 {
            self.harness.collect();
            self.check_binds(seen);
            self.check_evictions(&before, seen);
            while !self.harness.conditions.is_empty() {
                let write = self.harness.answer_condition(Ok(()));
                let nominated = write.status.nominated_node.map(|node| node.to_string());
                self.pods.entry(write.pod.name().to_owned()).and_modify(|pod| pod.nominated = nominated);
            }
            before = self.pods.keys().filter_map(|name| Some((name.clone(), self.placed(name)?))).collect();
            if !self.harness.scheduler.decide() {
                return;
            }
        }
        panic!("the scheduler spins");
    }

    fn check_binds(&mut self, seen: &mut Seen) {
        let in_flight: BTreeMap<&str, &str> =
            self.harness.binds.iter().map(|bind| (bind.pod.as_str(), bind.node.as_str())).collect();
        let node_of = |name: &str, pod: &ModelPod| {
            pod.node.clone().or(in_flight.get(name).map(|node| (*node).to_owned()))
        };
        assert!(self.free(node_of).values().all(|free| *free >= 0), "a node is overfull");
        for gang in self.harness.binds[self.checked.0..]
            .iter()
            .filter_map(|bind| self.pods.get(&bind.pod)?.gang.as_ref())
        {
            let assigned = self.members(gang).filter(|(name, pod)| node_of(name, pod).is_some()).count();
            assert!(assigned >= self.quorums[gang], "{gang} is bound with {assigned} members");
            seen.gang_binds += 1;
        }
        self.checked.0 = self.harness.binds.len();
    }

    fn is_evicting(&self, name: &str) -> bool {
        let snapshot = self.harness.scheduler.snapshot();
        snapshot.placed(&uid(name)).is_some_and(|placed| snapshot.is_evicting(&placed.pod))
    }

    /// Once the victims have left, the preemptor's whole quorum must fit where it is nominated, and it
    /// must not fit there if any one victim stayed. `before` is where pods were when that was decided.
    fn check_evictions(&mut self, before: &BTreeMap<String, String>, seen: &mut Seen) {
        for purpose in &self.harness.evictions[self.checked.1..] {
            let Purpose::Evict(eviction) = purpose else { continue };
            let (name, victim) = (eviction.preemptor.name(), eviction.victim.name());
            let preemptor = &self.pods[name];
            assert!(self.pods[victim].priority < preemptor.priority);
            let kept = |other: &str| self.harness.room_kept_for(other).map(str::to_owned);
            let nominated = |other: &str, pod: &ModelPod| {
                kept(other).filter(|_| other == name || (pod.gang.is_some() && pod.gang == preemptor.gang))
            };
            let targets: BTreeSet<String> =
                self.pods.iter().filter_map(|(other, pod)| nominated(other, pod)).collect();
            let staying = |other: &str, node: Option<String>| node.filter(|_| !self.is_evicting(other));
            // A gang that goes whole is judged by its members together.
            let mut together = vec![victim];
            if let Some(gang) = &self.pods[victim].gang {
                let left =
                    self.members(gang).filter(|(it, _)| staying(it, self.placed(it)).is_some()).count();
                assert!(left == 0 || left >= self.quorums[gang], "{gang} is left with {left} members");
                let all = self.members(gang).map(|(it, _)| it.as_str());
                together.extend(all.filter(|it| left == 0 && *it != victim && before.contains_key(*it)));
            }
            assert!(
                together.iter().any(|it| targets.contains(&before[*it])),
                "{victim} is evicted from a node that {name} will not use"
            );

            let afterwards =
                self.free(|other, pod| nominated(other, pod).or(staying(other, self.placed(other))));
            assert!(targets.iter().all(|node| afterwards[node] >= 0), "{name} will not fit after evicting");
            // Pods that were leaving already still took room then, unless they were picked as victims too.
            let is_new_victim = |other: &str| {
                self.harness.evictions[self.checked.1..]
                    .iter()
                    .any(|purpose| matches!(purpose, Purpose::Evict(it) if it.victim.name() == other))
            };
            let spare = self.free(|other, _| {
                before.get(other).filter(|_| !is_new_victim(other)).cloned().or(kept(other))
            });
            let needed_on = |node: &String| {
                together.iter().filter(|it| before[**it] == *node).map(|it| self.pods[*it].cpu).sum::<i64>()
            };
            let is_in_the_way = |it: &&str| spare[&before[*it]] < needed_on(&before[*it]);
            assert!(
                together.iter().any(is_in_the_way),
                "{victim} could have stayed for {name}: {:?}",
                self.pods
            );

            if let Some(gang) = &preemptor.gang {
                let has_room = |(other, pod): &(&String, &ModelPod)| {
                    nominated(other, pod).or(staying(other, self.placed(other))).is_some()
                };
                assert!(
                    self.members(gang).filter(has_room).count() >= self.quorums[gang],
                    "{gang} evicts short of its quorum"
                );
                seen.gang_evictions += 1;
            }
        }
        self.checked.1 = self.harness.evictions.len();
    }

    /// Answers one task that is under way. Returns false if there is none.
    fn answer(&mut self, failure_percent: usize) -> bool {
        let result =
            if self.random.chance(failure_percent) { Err(IoError::answered(403, "no")) } else { Ok(()) };
        let harness = &mut self.harness;
        let waiting = [harness.pre_binds.len(), harness.binds.len(), harness.evictions.len()];
        let Some(lane) = (0..3).cycle().skip(self.random.below(3)).take(3).find(|lane| waiting[*lane] > 0)
        else {
            return false;
        };
        let at = self.random.below(waiting[lane]);
        let (purpose, changed) = match lane {
            0 => (harness.pre_binds.remove(at), None),
            1 => {
                let bind = harness.binds.remove(at);
                self.checked.0 -= 1;
                let pod = self.pods.get_mut(&bind.pod).filter(|_| result.is_ok());
                (bind.id, pod.map(|pod| pod.node = Some(bind.node)).map(|()| bind.pod))
            }
            _ => {
                let purpose = harness.evictions.remove(at);
                self.checked.1 -= 1;
                let Purpose::Evict(eviction) = &purpose else { return false };
                let name = eviction.victim.name().to_owned();
                let pod = self.pods.get_mut(&name).filter(|_| result.is_ok());
                (purpose, pod.map(|pod| pod.is_evicted = true).map(|()| name))
            }
        };
        self.harness.finish(purpose, result);
        changed.into_iter().for_each(|name| self.show(&name));
        true
    }

    fn step(&mut self, number: usize, seen: &mut Seen) {
        let some_pod = self.pods.keys().nth(self.random.below(self.pods.len() + 1)).cloned();
        match (self.random.below(20), some_pod) {
            (0..=2, _) => {
                let quorum = 1 + self.random.below(4);
                self.add_pods(&format!("g{number}"), Some(quorum));
            }
            (3, _) => self.add_pods(&format!("p{number}"), None),
            (4..=7, Some(name)) => self.delete(&name),
            (8, _) => self.wait(self.now % 7 * 10 + 1),
            (9, _) if self.random.chance(30) => {
                self.restart();
                seen.restarts += 1;
            }
            _ => _ = self.answer(15),
        }
        self.run(seen);
    }

    fn wait(&mut self, seconds: u64) {
        self.now += seconds;
        self.harness.advance(seconds);
    }

    /// Lets everything succeed and every victim go. Time moves only enough to serve back-offs, so that
    /// the five-minute backstop cannot hide a lost wake-up.
    fn come_to_rest(&mut self, seen: &mut Seen) {
        let mut quiet_rounds = 0;
        while quiet_rounds < 2 {
            let leaving = self.pods.iter().find(|(_, pod)| pod.is_evicted).map(|(name, _)| name.clone());
            if self.answer(0) || leaving.inspect(|name| self.delete(name)).is_some() {
                quiet_rounds = 0;
            } else {
                quiet_rounds += 1;
                self.wait(10);
            }
            self.run(seen);
            if !self.harness.binds.is_empty()
                || !self.harness.pre_binds.is_empty()
                || !self.harness.evictions.is_empty()
            {
                quiet_rounds = 0;
            }
        }
    }

    fn check_at_rest(&self, seen: &mut Seen) {
        let snapshot = self.harness.scheduler.snapshot();
        let bound = self.pods.values().filter(|pod| pod.node.is_some()).count();
        assert_eq!(snapshot.placed_count(), bound, "something stays reserved");
        for (name, nomination) in
            self.pods.keys().filter_map(|name| Some((name, snapshot.nominations().get(&uid(name))?)))
        {
            let message = self.harness.messages().get(name.as_str()).copied().unwrap_or_default();
            let is_announced = matches!(nomination.basis, Basis::Hold(_)) && message.contains("Room is held");
            assert!(is_announced, "room is kept for {name} by {:?}: {message}", nomination.basis);
            seen.holds += 1;
        }

        for (gang, quorum) in &self.quorums {
            let mut pending: Vec<i64> =
                self.members(gang).filter(|(_, pod)| pod.node.is_none()).map(|(_, pod)| pod.cpu).collect();
            let missing = quorum.saturating_sub(self.members(gang).count() - pending.len());
            if missing == 0 || pending.len() < missing {
                continue;
            }
            let held_for_others = |name: &str, pod: &ModelPod| {
                self.harness
                    .room_kept_for(name)
                    .filter(|_| pod.gang.as_ref() != Some(gang))
                    .map(str::to_owned)
            };
            let mut free: Vec<i64> = self
                .free(|name, pod| pod.node.clone().or(held_for_others(name, pod)))
                .into_values()
                .collect();
            pending.sort_unstable();
            assert!(
                !fit_by_search(&mut free, &pending[..missing]),
                "{gang} fits and is not bound: {:#?}",
                self.pods
            );
            seen.judged_not_to_fit += 1;
        }
    }
}

#[test]
fn gangs_start_whole_evict_only_to_start_and_leave_nothing_behind() {
    let setting =
        |name: &str, default: u64| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let first = setting("BERTH_GANG_FIRST_SEED", 0);
    let mut seen = Seen::default();
    for seed in first..first + setting("BERTH_GANG_SEEDS", 200) {
        let mut random = Random::new(seed, 0);
        let nodes = (0..2 + random.below(3))
            .map(|number| (format!("n{number}"), 2 + random.below(4) as i64))
            .collect();
        let args = json!({"holdAfterSeconds": random.pick(&[0, 30]), "writeStatus": false});
        let (quorums, pods) = Default::default();
        let mut world =
            World { random, harness: Harness::new(), args, now: 0, nodes, quorums, pods, checked: (0, 0) };
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            world.restart();
            for number in 0..90 {
                world.step(number, &mut seen);
                if number % 30 == 29 {
                    world.come_to_rest(&mut seen);
                    world.check_at_rest(&mut seen);
                }
            }
        }));
        assert!(outcome.is_ok(), "seed {seed} failed");
    }
    let Seen { gang_binds, gang_evictions, holds, judged_not_to_fit, restarts } = seen;
    assert!(
        [gang_binds, gang_evictions, holds, judged_not_to_fit, restarts].iter().all(|count| *count > 50),
        "too dull: {seen:?}"
    );
}

//! Finding an arrangement where there is one, against a search of every order and node.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::config::ALL_PLUGINS;
use crate::planner::Effort;
use crate::testing::gangs::*;
use crate::testing::random::Random;
use crate::testing::{HOSTNAME, With, World, ZONE, for_each_seed, labels, node, pod};

#[derive(Debug)]
struct Node {
    cpu: usize,
    zone: usize,
    is_fast: bool,
}

/// The members of one role, or all, by zone or else by node.
#[derive(Clone, Copy, Debug)]
struct Term {
    role: Option<usize>,
    by_zone: bool,
}

#[derive(Debug)]
struct Role {
    cpu: usize,
    needs_fast: bool,
    near: Option<Term>,
    apart: Option<Term>,
    spread: Option<Term>,
}

#[derive(Debug)]
struct Case {
    nodes: Vec<Node>,
    roles: Vec<Role>,
    /// Each member's role.
    members: Vec<usize>,
    quorum: usize,
}

/// Roles and nodes, sorted.
type Placed = Vec<(usize, usize)>;

impl Term {
    fn covers(self, role: usize) -> bool {
        self.role.is_none_or(|it| it == role)
    }

    fn json(self) -> Value {
        let wanted = self.role.map_or(json!({"app": "g"}), |role| json!({"role": role.to_string()}));
        json!({"topologyKey": if self.by_zone { ZONE } else { HOSTNAME }, "labelSelector": {"matchLabels": wanted}})
    }
}

impl Case {
    fn random(random: &mut Random) -> Self {
        let (zones, count) = (1 + random.below(4), 1 + random.below(3));
        let mut node = |_| Node {
            cpu: random.pick(&[2, 3, 4, 4, 6, 8]),
            zone: random.below(zones),
            is_fast: random.chance(60),
        };
        let mut nodes: Vec<_> = (0..8).map(&mut node).collect();
        nodes.truncate(2 + random.below(7));
        let role = |_| {
            let mut term = |percent, by_zone| {
                let term = Term {
                    role: random.chance(60).then(|| random.below(count)),
                    by_zone: random.chance(by_zone),
                };
                random.chance(percent).then_some(term)
            };
            let (near, apart, spread) = (term(25, 85), term(25, 25), term(20, 70));
            Role { cpu: 1 + random.below(4), needs_fast: random.chance(25), near, apart, spread }
        };
        let roles = (0..count).map(role).collect();
        let members: Vec<_> = (0..2 + random.below(7)).map(|_| random.below(count)).collect();
        Self { nodes, roles, quorum: members.len() - usize::from(random.chance(20)), members }
    }

    /// Kubernetes' rules for one more pod.
    fn allows(&self, placed: &Placed, role: usize, at: usize) -> bool {
        let (own, nodes) = (&self.roles[role], &self.nodes);
        let share = |term: Term, one: usize, other: usize| {
            if term.by_zone { nodes[one].zone == nodes[other].zone } else { one == other }
        };
        let is_eligible = |node: usize| nodes[node].is_fast || !own.needs_fast;
        let beside = |term: Term, node: usize| {
            placed.iter().filter(move |it| term.covers(it.0) && share(term, it.1, node))
        };
        let used: usize = placed.iter().filter(|it| it.1 == at).map(|it| self.roles[it.0].cpu).sum();
        let is_first = |term: Term| term.covers(role) && placed.iter().all(|it| !term.covers(it.0));
        let is_level = |term: Term| {
            let count = |node: usize| beside(term, node).filter(|it| is_eligible(it.1)).count();
            let least = (0..nodes.len()).filter(|node| is_eligible(*node)).map(count).min().unwrap();
            count(at) + usize::from(term.covers(role)) <= least + 1
        };
        let repels = |it: &(usize, usize)| {
            self.roles[it.0].apart.is_some_and(|term| term.covers(role) && share(term, it.1, at))
        };
        is_eligible(at)
            && used + own.cpu <= nodes[at].cpu
            && own.near.is_none_or(|term| beside(term, at).next().is_some() || is_first(term))
            && own.apart.is_none_or(|term| beside(term, at).next().is_none())
            && !placed.iter().any(repels)
            && own.spread.is_none_or(is_level)
    }

    /// Whether `goal` members can be placed one after another, taking only places from `only` if it is given.
    fn can_reach(
        &self,
        goal: usize,
        only: Option<&Placed>,
        placed: &Placed,
        seen: &mut HashSet<Placed>,
    ) -> bool {
        let mut steps =
            (0..self.roles.len()).flat_map(|role| (0..self.nodes.len()).map(move |node| (role, node)));
        placed.len() >= goal
            || seen.insert(placed.clone())
                && steps.any(|step| {
                    let times = |all: &Placed| all.iter().filter(|it| **it == step).count();
                    let is_left = placed.iter().filter(|it| it.0 == step.0).count()
                        < self.members.iter().filter(|it| **it == step.0).count();
                    is_left
                        && only.is_none_or(|only| times(placed) < times(only))
                        && self.allows(placed, step.0, step.1)
                        && {
                            let mut next = [&placed[..], &[step]].concat();
                            next.sort_unstable();
                            self.can_reach(goal, only, &next, seen)
                        }
                })
    }

    fn objects(&self) -> Vec<Value> {
        let nodes = self.nodes.iter().enumerate().map(|(number, it)| {
            node(&number.to_string(), &it.cpu.to_string())
                .with(labels(json!({ZONE: it.zone.to_string(), "fast": it.is_fast.to_string()})))
        });
        let pods = self.members.iter().enumerate().map(|(number, role)| {
            let Role { cpu, needs_fast, near, apart, spread } = &self.roles[*role];
            let required = |term: &Option<Term>| json!({"requiredDuringSchedulingIgnoredDuringExecution": Vec::from_iter(term.map(Term::json))});
            let level = spread.map(|it| it.json().with(json!({"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"})));
            pod(&number.to_string(), &cpu.to_string())
                .with(joining(CURRENT, "g"))
                .with(labels(json!({"app": "g", "role": role.to_string()})))
                .with(spec(json!({
                    "nodeSelector": if *needs_fast { json!({"fast": "true"}) } else { json!({}) },
                    "affinity": {"podAffinity": required(near), "podAntiAffinity": required(apart)},
                    "topologySpreadConstraints": Vec::from_iter(level),
                })))
        });
        nodes.chain(pods).chain([group("g", self.quorum as i64)]).collect()
    }
}

/// Whether the gang can start, and whether it did.
fn try_a_gang(seed: u64) -> (bool, bool) {
    let case = Case::random(&mut Random::new(seed, 0));
    let place = |bound: &String| {
        bound
            .split_once('@')
            .map(|(pod, node)| (case.members[pod.parse::<usize>().unwrap()], node.parse().unwrap()))
    };
    let bound: Placed =
        coscheduling(json!({})).apply(case.objects()).settle().iter().filter_map(place).collect();
    if !bound.is_empty() {
        let is_valid = case.can_reach(bound.len(), Some(&bound), &Vec::new(), &mut HashSet::new());
        assert!(is_valid && bound.len() >= case.quorum, "{bound:?} breaks a rule of {case:#?}");
        return (true, true);
    }
    let can_start = case.can_reach(case.quorum, None, &Vec::new(), &mut HashSet::new());
    if can_start {
        println!("seed {seed} was missed: {case:?}");
    }
    (can_start, false)
}

#[test]
fn at_most_one_in_a_thousand_small_gangs_that_can_start_is_missed() {
    let outcomes = for_each_seed(2_000, try_a_gang);
    let (can_start, started) =
        (outcomes.iter().filter(|it| it.0).count(), outcomes.iter().filter(|it| it.1).count());
    println!("{} gangs, of which {can_start} can start and {started} did", outcomes.len());
    assert!(1_000 * (can_start - started) <= can_start);
    assert!(outcomes.len() == 1 || (30..80).contains(&(100 * can_start / outcomes.len())));
}

#[test]
fn a_launcher_leaves_the_whole_node_to_the_worker_whatever_its_name() {
    for launcher in ["a", "z"] {
        let gang = [pod(launcher, "2"), pod("m", "8")].map(|it| it.with(joining(CURRENT, "g")));
        let mut harness = coscheduling(json!({}));
        assert_eq!(
            harness.apply([node("big", "8"), node("small", "2"), group("g", 2)]).apply(gang).settle().len(),
            2
        );
    }
}

#[test]
fn a_search_that_runs_out_of_steps_says_so() {
    // Every size is even and every node odd, so the room that the sums promise is not there.
    let member = |number: usize| {
        pod(&format!("g{number}"), &(40 + 2 * number.max(1)).to_string()).with(joining(CURRENT, "g"))
    };
    let mut world = World::new(ALL_PLUGINS, 1);
    world.put((0..8).map(|number| node(&format!("n{number}"), &(183 + 2 * number).to_string())));
    world
        .put((0..24).map(member))
        .put([group("g", 24).with(json!({"metadata": {"namespace": "default"}}))])
        .settle();
    assert!(
        world.message_of("g0").contains("The search for an arrangement was cut short"),
        "{}",
        world.message_of("g0")
    );
    assert!(world.explain("g0", Effort::FULL).unwrap().notes.iter().any(|it| it.contains("cut short")));
}

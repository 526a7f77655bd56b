//! The soft constraints: the more crowded a node's domains, the lower its score.

use std::borrow::Cow;

use super::{Defaulting, PodTopologySpread, census, with_every_key};
use crate::cache::{BLOCK, Block, NodeSet, Topology, lanes, vectorised};
use crate::framework::{Cycle, MAX_SCORE, Score, Scores, range_of};
use crate::model::{HOSTNAME_LABEL, Spread, SpreadRule};
use crate::plugins::builtin::floats::{Lanes, at_least, floor_to_integer};

/// The raw score of a node that lacks a topology key. It lies outside every range of real ones.
const UNSCORED: i64 = -1;

/// The range of the raw scores, leaving out `UNSCORED`. `None` if the pod has no soft constraint.
pub(super) type ScoreRange = Option<(i64, i64)>;

/// What the matching pods of a domain add to a raw score.
#[derive(Clone, Copy)]
struct Crowding {
    per_pod: f64,
    base: f64,
}

impl Crowding {
    /// More domains make each pod weigh more.
    fn new(rule: &SpreadRule, domains: usize) -> Self {
        Self { per_pod: ((domains + 2) as f64).ln(), base: f64::from(rule.max_skew) - 1.0 }
    }

    #[inline(always)]
    fn of(self, pods: f64) -> f64 {
        pods * self.per_pod + self.base
    }
}

/// One constraint's part of the raw scores.
enum Term<'a> {
    /// By hostname each node counts its own pods, whatever the label's value and the policies say.
    ByNode {
        digits: Vec<(f64, NodeSet)>,
        labelled: &'a NodeSet,
        crowding: Crowding,
    },
    ByDomain {
        topology: &'a Topology,
        amounts: Vec<f64>,
    },
}

impl<'a> Term<'a> {
    fn by_node(cycle: &Cycle<'a>, spread: &Spread, scored: &NodeSet) -> Self {
        let pods = cycle.snapshot().tally(cycle.pod(), &spread.pods);
        Self::ByNode {
            digits: pods
                .digits()
                .map(|(amount, nodes)| (amount as f64, Cow::into_owned(nodes.as_set())))
                .collect(),
            labelled: cycle.snapshot().topology(&HOSTNAME_LABEL).labelled(),
            crowding: Crowding::new(&spread.rule, scored.len()),
        }
    }

    fn by_domain(cycle: &Cycle<'a>, spread: &Spread, counted: &NodeSet, scored: &NodeSet) -> Self {
        let topology = cycle.snapshot().topology(&spread.rule.topology_key);
        let (_, mut counts) = census(cycle, spread, counted.clone());
        // A node without the key gets no term, but otherwise counts as if its value were empty.
        let blank = topology.empty_valued_domain();
        let on_unlabelled_nodes = std::mem::take(&mut counts[Topology::UNLABELLED]);
        counts[blank] += on_unlabelled_nodes;
        let (mut domains, mut blank_is_scored) = (0, false);
        for (domain, _) in topology.domains().filter(|(_, members)| members.meets(scored)) {
            domains += 1;
            blank_is_scored |= domain == blank;
        }
        domains += usize::from(!blank_is_scored && !scored.clone().without(topology.labelled()).is_empty());

        let crowding = Crowding::new(&spread.rule, domains);
        let mut amounts: Vec<f64> = counts.into_iter().map(|count| crowding.of(count as f64)).collect();
        amounts[Topology::UNLABELLED] = 0.0;
        Self::ByDomain { topology, amounts }
    }

    #[inline(always)]
    fn add_to(&self, block: Block, raw: &mut Lanes) {
        match self {
            Self::ByNode { digits, labelled, crowding } => {
                let (mut pods, labelled, crowding) = ([0.0; BLOCK], labelled.block(block.index), *crowding);
                for (amount, nodes) in digits {
                    let (amount, nodes) = (*amount, nodes.block(block.index));
                    pods = lanes(|lane| pods[lane] + nodes.choose(lane, amount, 0.0));
                }
                *raw = lanes(|lane| raw[lane] + labelled.choose(lane, crowding.of(pods[lane]), 0.0));
            }
            Self::ByDomain { topology, amounts } => {
                for (raw, domain) in raw.iter_mut().zip(topology.domains_in(block)) {
                    *raw += amounts[*domain as usize];
                }
            }
        }
    }
}

impl Score for PodTopologySpread {
    fn score(&self, cycle: &Cycle, range: &mut ScoreRange, scores: &mut Scores) {
        let constraints = self.constraints(cycle, false);
        if constraints.is_empty() {
            return;
        }
        // The system defaults still spread by hostname in a cluster that has no zones.
        let keys_are_optional =
            self.defaulting == Defaulting::System && cycle.pod().spec.rules.spread.is_empty();
        let counted = with_every_key(cycle, if keys_are_optional { &[] } else { &constraints });
        let feasible = scores.nodes();
        let scored = feasible.clone().and(&counted);
        let term = |spread: &Spread| {
            if spread.rule.topology_key == *HOSTNAME_LABEL {
                Term::by_node(cycle, spread, &scored)
            } else {
                Term::by_domain(cycle, spread, &counted, &scored)
            }
        };
        let (terms, column): (Vec<Term>, _) =
            (constraints.iter().map(|spread| term(spread)).collect(), scores.column());
        vectorised(
            #[inline(always)]
            || {
                for block in feasible.blocks().map(|block| scored.block(block.index)) {
                    let mut raw = [0.0; BLOCK];
                    for term in &terms {
                        term.add_to(block, &mut raw);
                    }
                    let rounded = lanes(|lane| floor_to_integer(at_least(raw[lane] + 0.5, 0.0)));
                    *block.of_mut(column) = lanes(|lane| block.choose(lane, rounded[lane], UNSCORED));
                }
            },
        );
        *range = Some(range_of(&scored, column));
    }

    fn normalize(&self, _: &Cycle, range: &ScoreRange, scores: &mut Scores) {
        if let Some((least, most)) = *range {
            scores.rescale_within((least, most), |raw| {
                if most == 0 { MAX_SCORE } else { MAX_SCORE * (most + least - raw) / most }
            });
        }
    }
}

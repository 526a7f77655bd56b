//! Dividing the cluster between the queues, one resource at a time and from the root down.

use super::amounts::Amounts;
use super::tree::{Queue, ROOT, Tree};
use crate::Symbol;

/// Shares are divided and added up again, which need not give a whole number back exactly.
const ROUNDING: f64 = 1e-9;

/// One claim on something that is divided.
struct Part {
    weight: f64,
    least: f64,
    most: f64,
}

/// Gives each part the same multiple of its weight, within its bounds, so that they add up to `whole` if they can.
fn divide(whole: f64, parts: &[Part]) -> impl Iterator<Item = f64> {
    let mut level = f64::MAX;
    if parts.iter().map(|part| part.most).sum::<f64>() > whole {
        // As the level rises, a part grows from where it passes its least to where it reaches its most.
        let growing = parts.iter().filter(|part| part.most > part.least);
        let mut turns: Vec<(f64, f64)> = growing
            .flat_map(|it| [(it.least / it.weight, it.weight), (it.most / it.weight, -it.weight)])
            .collect();
        turns.sort_unstable_by(|left, right| left.0.total_cmp(&right.0));
        let (mut left, mut rate) = (whole - parts.iter().map(|part| part.least).sum::<f64>(), 0.0);
        level = 0.0;
        for (next, change) in turns {
            if (next - level) * rate >= left {
                level += if rate > 0.0 { left.max(0.0) / rate } else { 0.0 };
                break;
            }
            (left, level, rate) = (left - (next - level) * rate, next, rate + change);
        }
    }
    parts.iter().map(move |part| (level * part.weight).min(part.most).max(part.least))
}

impl Tree {
    pub(super) fn compute_shares(&mut self) {
        let Queue { usage, guarantee, .. } = &self.queues[ROOT];
        let resources: Amounts =
            usage.used.iter().chain(usage.waiting.iter()).chain(guarantee.iter()).collect();
        resources.names().for_each(|resource| self.share_out(resource));
    }

    /// A parent wants its children's guarantees too, or an idle child's would come out of its siblings' part.
    fn demands(&self, resource: &Symbol) -> Vec<f64> {
        let mut demands = vec![0; self.queues.len()];
        for (position, queue) in self.queues.iter().enumerate().rev() {
            let own = queue.usage.used.get(resource) + queue.usage.waiting.get(resource);
            let wanted = if queue.children.is_empty() { own } else { demands[position] };
            demands[position] =
                self.limit(position, resource).map_or(wanted, |limit| wanted.min(limit.amount));
            if let Some(parent) = queue.parent {
                demands[parent] += demands[position].max(queue.guarantee.get(resource));
            }
        }
        demands.into_iter().map(|demand| demand as f64).collect()
    }

    fn share_out(&mut self, resource: &Symbol) {
        let demands = self.demands(resource);
        let whole = self.supply(resource).min(self.limit(ROOT, resource).map_or(i128::MAX, |it| it.amount));
        *self.queues[ROOT].share.at(resource) = whole as f64;
        for parent in 0..self.queues.len() {
            let (whole, children) = (self.queues[parent].share.get(resource), &self.queues[parent].children);
            let up_to_floor = |child: &usize| {
                let Queue { guarantee, floor, .. } = &self.queues[*child];
                let (least, floor) = (guarantee.get(resource) as f64, floor.get(resource) as f64);
                Part { weight: floor, least, most: floor.min(demands[*child]).max(least) }
            };
            let floors: Vec<f64> =
                divide(whole, &children.iter().map(up_to_floor).collect::<Vec<_>>()).collect();
            let up_to_demand = |(child, floor): (&usize, &f64)| Part {
                weight: self.queues[*child].terms.weight,
                least: 0.0,
                most: (demands[*child] - floor).max(0.0),
            };
            let rest: Vec<Part> = children.iter().zip(&floors).map(up_to_demand).collect();
            let more = divide((whole - floors.iter().sum::<f64>()).max(0.0), &rest);
            for ((child, floor), more) in children.clone().into_iter().zip(floors).zip(more) {
                *self.queues[child].share.at(resource) = floor + more;
            }
        }
    }
}

impl Queue {
    /// Whether it would be over its share with so much more.
    pub(super) fn is_over(&self, resource: &Symbol, more: i128) -> bool {
        (self.usage.used.get(resource) + more) as f64 > self.share.get(resource) * (1.0 + ROUNDING)
    }

    pub(super) fn has_share_for(&self, wanted: &Amounts) -> bool {
        !wanted.positive().any(|(resource, amount)| self.is_over(resource, amount))
    }

    pub(super) fn borrows(&self) -> bool {
        self.usage.used.names().any(|resource| self.is_over(resource, 0))
    }

    /// The largest part of a share that it uses, in millionths.
    pub(super) fn load(&self) -> u64 {
        let parts = self.usage.used.positive().map(|(resource, used)| used as f64 / self.share.get(resource));
        (parts.fold(0.0, f64::max) * 1e6).round() as u64
    }
}

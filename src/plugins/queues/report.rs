//! Showing the queues: in an explanation, in the overview and as metrics.

use std::collections::BTreeSet;

use super::ledger::Ledger;
use super::tree::ROOT;
use crate::{
    Family, Moment, PODS, QueueResource, QueueSummary, Report, Samples, Symbol, Uid, format_roughly,
};

const LABELS: &[&str] = &["queue", "resource"];
static USED: Family =
    Family::new("berth_queue_used", LABELS, "What a queue's pods take. CPU is in millicores.");
static SHARE: Family = Family::new("berth_queue_share", LABELS, "What a queue may take back from others.");
static LIMIT: Family =
    Family::new("berth_queue_limit", LABELS, "The most that a queue may take, if it has a limit.");
static WAITING: Family =
    Family::new("berth_queue_waiting", LABELS, "What a queue's waiting work asks for, if it could start.");
static WAITING_PODS: Family =
    Family::new("berth_queue_waiting_pods", &["queue"], "A queue's ungated pods that have no room yet.");

impl Ledger {
    fn resources_of(&self, position: usize) -> Vec<QueueResource> {
        let queue = &self.tree.queues[position];
        let in_use = queue
            .usage
            .used
            .positive()
            .chain(queue.usage.waiting.positive())
            .map(|(name, _)| name)
            .filter(|name| **name != *PODS);
        let names: BTreeSet<&Symbol> =
            in_use.chain(queue.terms.capability.names()).chain(queue.floor.names()).collect();
        let narrow = |amount: i128| i64::try_from(amount).unwrap_or(i64::MAX);
        let describe = |resource: &Symbol| QueueResource {
            resource: resource.clone(),
            used: narrow(queue.usage.used.get(resource)),
            share: (queue.share.get(resource) * 1e3).round() / 1e3,
            limit: self.tree.limit(position, resource).map(|limit| narrow(limit.amount)),
            waiting: narrow(queue.usage.waiting.get(resource)),
        };
        names.into_iter().map(describe).collect()
    }

    pub(super) fn summarize(&self, now: Moment) -> Vec<QueueSummary> {
        let (mut all, mut stack) = (Vec::new(), Vec::from_iter((!self.objects.is_empty()).then_some(ROOT)));
        while let Some(position) = stack.pop() {
            let queue = &self.tree.queues[position];
            stack.extend(queue.children.iter().rev());
            let first = self.lines[position]
                .waiting
                .first()
                .and_then(|(_, id)| self.works.get(id)?.waiting.values().next());
            all.push(QueueSummary {
                name: queue.name.clone(),
                depth: queue.depth,
                weight: queue.terms.weight as u32,
                problem: queue.terms.closed.as_ref().map(|state| format!("{} is {state}", queue.title)),
                resources: self.resources_of(position),
                waiting_pods: queue.usage.waiting_pods,
                first_waiting: first.and_then(|pod| self.members.get(pod)).map(|it| it.pod.to_string()),
                past_use: queue.past_use.at(now, self.half_life),
            });
        }
        let defective = self.tree.defects.iter();
        all.extend(defective.map(|(name, problem)| QueueSummary {
            name: name.clone(),
            problem: Some(problem.clone()),
            ..QueueSummary::default()
        }));
        all
    }

    pub(super) fn sentences_about(&self, pod: &Uid) -> Option<Vec<String>> {
        let (member, work) = self.work_of(pod)?;
        let (position, wanted) = (work.queue?, work.wanted_with(member));
        let queue = &self.tree.queues[position];
        let figures =
            self.resources_of(position).into_iter().filter(|it| wanted.get(&it.resource) > 0).map(|it| {
                let amount = |amount: i64| format_roughly(&it.resource, amount.into());
                let limit =
                    it.limit.map(|limit| format!(" and a limit of {}", amount(limit))).unwrap_or_default();
                format!(
                    "{} {} of a share of {}{limit}",
                    amount(it.used),
                    it.resource,
                    amount(it.share as i64)
                )
            });
        let mut sentences = Vec::from_iter(
            figures
                .reduce(|all, next| format!("{all}; {next}"))
                .map(|it| format!("{} uses {it}.", queue.title)),
        );
        sentences.push(match (work.is_eligible, queue.has_share_for(&wanted)) {
            (false, _) => "It counts for nothing in its queue's share, as it could not start even on empty nodes.".to_owned(),
            (true, true) => "It is within its queue's share, so it goes before work that borrows.".to_owned(),
            (true, false) => "It would borrow beyond its queue's share, so it goes after work that is within a share, and reclaims nothing.".to_owned(),
        });
        let mut ahead =
            self.lines[position].waiting.iter().take_while(|(place, _)| Some(*place) < work.place);
        if let Some((_, first)) = ahead.next() {
            let more = Some(ahead.count())
                .filter(|more| *more > 0)
                .map(|more| format!(" and {more} more"))
                .unwrap_or_default();
            sentences.push(format!("In its queue it is behind {}{more}.", self.title_of(first)));
        }
        Some(sentences)
    }
}

impl Report for Ledger {
    fn sample(&self, samples: &mut Samples) {
        for QueueSummary { name, resources, waiting_pods, .. } in self.summarize(Moment::default()) {
            samples.add(&WAITING_PODS, &[&name], waiting_pods);
            for QueueResource { resource, used, share, limit, waiting } in resources {
                let values = [
                    (&USED, Some(used)),
                    (&SHARE, Some(share as i64)),
                    (&LIMIT, limit),
                    (&WAITING, Some(waiting)),
                ];
                values
                    .into_iter()
                    .filter_map(|(family, value)| Some((family, value?)))
                    .for_each(|(family, value)| samples.add(family, &[&name, &resource], value));
            }
        }
    }
}

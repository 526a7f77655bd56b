//! The pods that wait for one thing, arranged so that a change asks about few of them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow::{Break, Continue};
use std::rc::Rc;

use super::Sequence;
use crate::cache::SelectorIndex;
use crate::model::{Change, PodQuery, PodSignature, QueueingHint, Shared};

/// A priority and a hash.
type Sort = (Reverse<i32>, u64);

/// The pods of one sort.
struct Alike {
    /// By size, and then by template.
    by_size: BTreeMap<i64, BTreeMap<u64, BTreeSet<Sequence>>>,
    counted: Option<Rc<[Shared<PodQuery>]>>,
}

#[derive(Default)]
pub(super) struct Waiters {
    unlike_any: BTreeSet<Sequence>,
    alike: BTreeMap<Sort, Alike>,
    /// Each sort is in one of these two: by the pods that its rules count, or as caring about any pod.
    by_counted: SelectorIndex<Sort>,
    undiscerning: BTreeSet<Sort>,
    len: usize,
}

impl Waiters {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn insert(&mut self, sequence: Sequence, signature: Option<&PodSignature>) {
        let Some(PodSignature { priority, hash, size, template, counted }) = signature else {
            return self.len += usize::from(self.unlike_any.insert(sequence));
        };
        let sort = (Reverse(*priority), *hash);
        let alike = self.alike.entry(sort).or_insert_with(|| {
            match counted {
                Some(all) => {
                    all.iter().for_each(|it| self.by_counted.insert(it.namespaces(), &it.selector, sort))
                }
                None => drop(self.undiscerning.insert(sort)),
            }
            Alike { by_size: BTreeMap::new(), counted: counted.clone() }
        });
        self.len += usize::from(
            alike.by_size.entry(*size).or_default().entry(*template).or_default().insert(sequence),
        );
    }

    pub(super) fn remove(&mut self, sequence: Sequence, signature: Option<&PodSignature>) {
        let Some(PodSignature { priority, hash, size, template, .. }) = signature else {
            return self.len -= usize::from(self.unlike_any.remove(&sequence));
        };
        let sort = (Reverse(*priority), *hash);
        let Some(Alike { by_size, counted }) = self.alike.get_mut(&sort) else { return };
        let Some(templates) = by_size.get_mut(size) else { return };
        let Some(sequences) = templates.get_mut(template) else { return };
        self.len -= usize::from(sequences.remove(&sequence));
        if sequences.is_empty() {
            templates.remove(template);
        }
        if templates.is_empty() {
            by_size.remove(size);
        }
        if by_size.is_empty() {
            for query in counted.iter().flat_map(|all| all.iter()) {
                self.by_counted.remove(query.namespaces(), &query.selector, |other| *other == sort);
            }
            self.undiscerning.remove(&sort);
            self.alike.remove(&sort);
        }
    }

    /// Adds those that the change may help to `woken`.
    pub(super) fn pick(
        &self,
        change: &Change,
        mut hint: impl FnMut(Sequence) -> QueueingHint,
        woken: &mut Vec<Sequence>,
    ) {
        woken.extend(
            self.unlike_any.iter().filter(|sequence| matches!(hint(**sequence), QueueingHint::Queue)),
        );
        let ask = |alike: &Alike| {
            for templates in alike.by_size.values() {
                for sequences in templates.values() {
                    match sequences.first().copied().map(&mut hint) {
                        Some(QueueingHint::Queue) => woken.extend(sequences),
                        Some(QueueingHint::SkipTemplate) => {}
                        Some(QueueingHint::Skip) => break,
                        Some(QueueingHint::SkipLargerToo) | None => return Continue(()),
                        Some(QueueingHint::SkipLowerToo) => return Break(()),
                    }
                }
            }
            Continue(())
        };
        if self.undiscerning.len() == self.alike.len() || !change.is_only_about_its_pods() {
            _ = self.alike.values().try_for_each(ask);
            return;
        }
        let concerned: BTreeSet<Sort> =
            change.pods().flat_map(|pod| self.by_counted.candidates(pod)).copied().collect();
        _ = concerned.union(&self.undiscerning).filter_map(|sort| self.alike.get(sort)).try_for_each(ask);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Changes;

    #[test]
    fn one_answer_covers_a_size_and_no_help_covers_the_larger_ones() {
        let like = |hash, size| Some(PodSignature { priority: 0, hash, size, template: 0, counted: None });
        let pods =
            [like(1, 1), like(1, 1), like(1, 2), like(1, 2), like(1, 3), like(1, 4), like(2, 9), None, None];
        let mut waiters = Waiters::default();
        (0..).zip(&pods).for_each(|(sequence, signature)| waiters.insert(sequence, signature.as_ref()));
        let (mut asked, mut woken) = (Vec::new(), Vec::new());
        let answer = |sequence| {
            asked.push(sequence);
            match sequence {
                0 => QueueingHint::Skip,
                4 | 7 => QueueingHint::SkipLargerToo,
                _ => QueueingHint::Queue,
            }
        };
        waiters.pick(&Change::of(Changes::NODE_ADDED), answer, &mut woken);
        assert_eq!((asked, woken, waiters.len()), (vec![7, 8, 0, 2, 4, 6], vec![8, 2, 3, 6], 9));

        (0..).zip(&pods).for_each(|(sequence, signature)| waiters.remove(sequence, signature.as_ref()));
        assert_eq!((waiters.len(), waiters.alike.len()), (0, 0));
    }

    #[test]
    fn templates_of_one_size_are_asked_apart_only_if_the_change_is_news_for_that_size() {
        let mut waiters = Waiters::default();
        for (sequence, (size, template)) in (0..).zip([(1, 1), (1, 2), (2, 3), (2, 3), (2, 4), (2, 4)]) {
            waiters.insert(
                sequence,
                Some(&PodSignature { priority: 0, hash: 1, size, template, counted: None }),
            );
        }
        let (mut asked, mut woken) = (Vec::new(), Vec::new());
        let answer = |sequence| {
            asked.push(sequence);
            match sequence {
                0 => QueueingHint::Skip,
                2 => QueueingHint::SkipTemplate,
                _ => QueueingHint::Queue,
            }
        };
        waiters.pick(&Change::of(Changes::NODE_ADDED), answer, &mut woken);
        assert_eq!((asked, woken), (vec![0, 2, 4], vec![4, 5]));
    }

    #[test]
    fn higher_priorities_are_asked_first_and_one_answer_can_cover_the_rest() {
        let mut waiters = Waiters::default();
        for (sequence, priority) in (0..).zip([1, 9, 5, 5]) {
            let signature = PodSignature { priority, hash: sequence, size: 1, template: 0, counted: None };
            waiters.insert(sequence, Some(&signature));
        }
        let (mut asked, mut woken) = (Vec::new(), Vec::new());
        let answer = |sequence| {
            asked.push(sequence);
            if sequence == 1 { QueueingHint::Queue } else { QueueingHint::SkipLowerToo }
        };
        waiters.pick(&Change::of(Changes::NODE_ADDED), answer, &mut woken);
        assert_eq!((asked, woken), (vec![1, 2], vec![1]));
    }
}

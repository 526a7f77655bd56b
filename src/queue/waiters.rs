//! The parked pods that wait for one thing, filed so that one answer can cover many.

use std::collections::{BTreeMap, BTreeSet};

use super::Ticket;
use crate::model::{Likeness, Prospect};

#[derive(Default)]
pub(super) struct Waiters {
    unlike_any: BTreeSet<Ticket>,
    /// By sort, and then by size.
    alike: BTreeMap<u64, BTreeMap<i64, BTreeSet<Ticket>>>,
    len: usize,
}

impl Waiters {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn insert(&mut self, ticket: Ticket, likeness: Option<Likeness>) {
        let tickets = match likeness {
            Some(Likeness { sort, size }) => self.alike.entry(sort).or_default().entry(size).or_default(),
            None => &mut self.unlike_any,
        };
        self.len += usize::from(tickets.insert(ticket));
    }

    pub(super) fn remove(&mut self, ticket: Ticket, likeness: Option<Likeness>) {
        let Some(Likeness { sort, size }) = likeness else {
            return self.len -= usize::from(self.unlike_any.remove(&ticket));
        };
        let Some(sizes) = self.alike.get_mut(&sort) else { return };
        let Some(tickets) = sizes.get_mut(&size) else { return };
        self.len -= usize::from(tickets.remove(&ticket));
        if tickets.is_empty() {
            sizes.remove(&size);
        }
        if sizes.is_empty() {
            self.alike.remove(&sort);
        }
    }

    /// Adds those that a change may help to `woken`.
    pub(super) fn pick(&self, mut prospect: impl FnMut(Ticket) -> Prospect, woken: &mut Vec<Ticket>) {
        woken.extend(self.unlike_any.iter().filter(|ticket| matches!(prospect(**ticket), Prospect::MayHelp)));
        for sizes in self.alike.values() {
            for tickets in sizes.values() {
                match tickets.first().copied().map(&mut prospect) {
                    Some(Prospect::MayHelp) => woken.extend(tickets),
                    Some(Prospect::NoNews) => {}
                    Some(Prospect::NoHelp) | None => break,
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_answer_covers_a_size_and_no_help_covers_the_larger_ones() {
        let like = |sort, size| Some(Likeness { sort, size });
        let pods =
            [like(1, 1), like(1, 1), like(1, 2), like(1, 2), like(1, 3), like(1, 4), like(2, 9), None, None];
        let mut waiters = Waiters::default();
        (0..).zip(pods).for_each(|(ticket, likeness)| waiters.insert(ticket, likeness));
        let (mut asked, mut woken) = (Vec::new(), Vec::new());
        let answer = |ticket| {
            asked.push(ticket);
            match ticket {
                0 => Prospect::NoNews,
                4 | 7 => Prospect::NoHelp,
                _ => Prospect::MayHelp,
            }
        };
        waiters.pick(answer, &mut woken);
        assert_eq!((asked, woken, waiters.len()), (vec![7, 8, 0, 2, 4, 6], vec![8, 2, 3, 6], 9));

        (0..).zip(pods).for_each(|(ticket, likeness)| waiters.remove(ticket, likeness));
        assert_eq!((waiters.len(), waiters.alike.len()), (0, 0));
    }
}

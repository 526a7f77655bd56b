//! The order in which a gang's members are tried.

use std::collections::{BTreeMap, VecDeque};

use crate::model::{Headcount, Symbol};

/// The members that have not been tried, as positions in the attempt's list.
#[derive(Default)]
pub(super) struct Lineup {
    by_role: BTreeMap<Symbol, VecDeque<usize>>,
    supply: Headcount,
}

impl Lineup {
    pub(super) fn push(&mut self, member: usize, role: &Symbol) {
        self.by_role.entry(role.clone()).or_default().push_back(member);
        self.supply.add(role, 1);
    }

    /// The first member that would bring the gang nearer its quorum, unless the quorum is met or out of
    /// reach. Roles that are short go first, so that others cannot use up their room.
    pub(super) fn next(&mut self, missing: &Headcount) -> Option<usize> {
        if missing.is_met() || !missing.is_met_by(&self.supply) {
            return None;
        }
        let waiting = self.by_role.iter_mut().filter(|(_, members)| !members.is_empty());
        let (role, members) =
            waiting.min_by_key(|(role, members)| (missing.of(role) <= 0, members.front().copied()))?;
        self.supply.add(role, -1);
        members.pop_front()
    }
}

//! Gangs: pods of which a quorum get nodes, or none do.

use std::fmt;

use smallvec::SmallVec;

use super::{ApiKind, Symbol};

/// The group that a pod names. It displays as `PodGroup namespace/name`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct GangId {
    pub namespace: Symbol,
    pub name: Symbol,
    pub kind: &'static ApiKind,
}

impl fmt::Display for GangId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}/{}", self.kind.kind, self.namespace, self.name)
    }
}

/// A number of members in all, and in some of the roles.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Headcount {
    pub total: i64,
    pub roles: SmallVec<[(Symbol, i64); 2]>,
}

impl Headcount {
    pub(crate) fn of(&self, role: &Symbol) -> i64 {
        self.roles.iter().find(|(known, _)| known == role).map_or(0, |(_, count)| *count)
    }

    pub(crate) fn add(&mut self, role: &Symbol, members: i64) {
        self.total += members;
        match self.roles.iter_mut().find(|(known, _)| known == role) {
            Some((_, count)) => *count += members,
            None => self.roles.push((role.clone(), members)),
        }
    }

    /// Whether `supply` has at least as many, in all and in each role listed here.
    pub(crate) fn is_met_by(&self, supply: &Self) -> bool {
        self.total <= supply.total && self.roles.iter().all(|(role, count)| *count <= supply.of(role))
    }

    pub(crate) fn is_met(&self) -> bool {
        self.is_met_by(&Self::default())
    }
}

//! Sums of resources.

use smallvec::SmallVec;

use crate::Symbol;

/// By resource: millicores for CPU, and otherwise whole units.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Amounts<T = i128>(SmallVec<[(Symbol, T); 4]>);

impl<T: Copy + Default> Amounts<T> {
    pub(super) fn find(&self, resource: &Symbol) -> Option<T> {
        self.0.iter().find(|(name, _)| name == resource).map(|(_, amount)| *amount)
    }

    pub(super) fn get(&self, resource: &Symbol) -> T {
        self.find(resource).unwrap_or_default()
    }

    pub(super) fn at(&mut self, resource: &Symbol) -> &mut T {
        let position = self.0.iter().position(|(name, _)| name == resource).unwrap_or_else(|| {
            self.0.push((resource.clone(), T::default()));
            self.0.len() - 1
        });
        &mut self.0[position].1
    }

    /// Also those that are 0, which for a limit is not the same as absent.
    pub(super) fn iter(&self) -> impl Iterator<Item = (&Symbol, T)> {
        self.0.iter().map(|(name, amount)| (name, *amount))
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &Symbol> {
        self.0.iter().map(|(name, _)| name)
    }
}

impl Amounts {
    pub(super) fn add(&mut self, other: &Self, times: i128) {
        other.positive().filter(|_| times != 0).for_each(|(name, amount)| *self.at(name) += amount * times);
    }

    pub(super) fn positive(&self) -> impl Iterator<Item = (&Symbol, i128)> {
        self.iter().filter(|(_, amount)| *amount > 0)
    }

    pub(super) fn raise_to(&mut self, other: &Self) {
        other.positive().for_each(|(name, amount)| *self.at(name) = self.get(name).max(amount));
    }
}

impl<'a, T: Into<i128>> FromIterator<(&'a Symbol, T)> for Amounts {
    fn from_iter<I: IntoIterator<Item = (&'a Symbol, T)>>(amounts: I) -> Self {
        let mut sums = Self::default();
        amounts.into_iter().for_each(|(name, amount)| *sums.at(name) += amount.into());
        sums
    }
}

//! Ranges and sets of addresses. Nothing here costs more for a larger range.

use std::collections::BTreeMap;
use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

pub(super) use std::net::Ipv4Addr as Ip;

/// What to add to a complaint about `text`, if it holds an IPv6 address.
pub(super) fn ipv6_hint(text: &str) -> &'static str {
    let is_ipv6 = text.split(['~', '/']).any(|part| part.parse::<Ipv6Addr>().is_ok());
    if is_ipv6 { ": IPv6 is not supported" } else { "" }
}

/// One or more consecutive addresses, written `a` or `a~b`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Range {
    pub first: Ip,
    pub last: Ip,
}

impl Range {
    pub(super) const ALL: Self = Self { first: Ip::UNSPECIFIED, last: Ip::BROADCAST };

    pub(super) fn contains(self, ip: Ip) -> bool {
        (self.first..=self.last).contains(&ip)
    }

    pub(super) fn len(self) -> u64 {
        u64::from(self.last.to_bits() - self.first.to_bits()) + 1
    }

    /// Whether `later` starts after this range, with at least one address between them.
    pub(super) fn ends_well_before(self, later: Self) -> bool {
        after(self.last).is_some_and(|next| next < later.first)
    }
}

fn after(ip: Ip) -> Option<Ip> {
    ip.to_bits().checked_add(1).map(Ip::from_bits)
}

fn before(ip: Ip) -> Option<Ip> {
    ip.to_bits().checked_sub(1).map(Ip::from_bits)
}

impl FromStr for Range {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (first, last) = text.split_once('~').unwrap_or((text, text));
        match (first.parse(), last.parse()) {
            (Ok(first), Ok(last)) if first <= last => Ok(Self { first, last }),
            _ => Err(format!("invalid ip range {}{}", text.escape_debug(), ipv6_hint(text))),
        }
    }
}

impl fmt::Display for Range {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.first == self.last { self.first.fmt(f) } else { write!(f, "{}~{}", self.first, self.last) }
    }
}

/// A set of addresses, kept as runs from first to last.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct IpSet(BTreeMap<Ip, Ip>);

impl IpSet {
    /// The ranges must not overlap.
    pub(super) fn of(ranges: impl IntoIterator<Item = Range>) -> Self {
        Self(ranges.into_iter().map(|range| (range.first, range.last)).collect())
    }

    pub(super) fn first(&self) -> Option<Ip> {
        self.0.keys().next().copied()
    }

    fn run_with(&self, ip: Ip) -> Option<Range> {
        let (&first, &last) = self.0.range(..=ip).next_back()?;
        (ip <= last).then_some(Range { first, last })
    }

    pub(super) fn insert(&mut self, ip: Ip) {
        if self.run_with(ip).is_none() {
            let first = before(ip).and_then(|before| self.run_with(before)).map_or(ip, |run| run.first);
            let last = after(ip).and_then(|after| self.0.remove(&after)).unwrap_or(ip);
            self.0.insert(first, last);
        }
    }

    pub(super) fn remove(&mut self, ip: Ip) {
        let Some(run) = self.run_with(ip) else { return };
        match before(ip).filter(|_| run.first < ip) {
            Some(before) => self.0.insert(run.first, before),
            None => self.0.remove(&run.first),
        };
        self.0.extend(after(ip).filter(|_| ip < run.last).map(|after| (after, run.last)));
    }

    fn runs_within(&self, bounds: Range) -> impl Iterator<Item = Range> {
        let start = self.run_with(bounds.first).map_or(bounds.first, |run| run.first);
        let runs = self.0.range(start..=bounds.last);
        runs.map(move |(&first, &last)| Range { first: first.max(bounds.first), last: last.min(bounds.last) })
    }

    /// The members in `bounds`, ascending and lazily.
    pub(super) fn within(&self, bounds: Range) -> impl Iterator<Item = Ip> {
        self.runs_within(bounds).flat_map(|run| run.first..=run.last)
    }

    pub(super) fn count_within(&self, bounds: Range) -> u64 {
        self.runs_within(bounds).map(Range::len).sum()
    }

    #[cfg(test)]
    pub(super) fn runs(&self) -> usize {
        self.0.len()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn a_range_is_one_address_or_two_in_order() {
        for text in ["10.0.0.5", "10.0.0.8~10.0.0.9", "0.0.0.0~255.255.255.255"] {
            assert_eq!(text.parse::<Range>().unwrap().to_string(), text);
        }
        for text in ["", "10.0.0.9~10.0.0.8", "10.0.0.1~", "10.0.0.1-10.0.0.2", "10.0.0.0/24", "10.0.0.256"] {
            assert_eq!(text.parse::<Range>(), Err(format!("invalid ip range {text}")));
        }
        assert_eq!(
            "::1~::2".parse::<Range>().unwrap_err(),
            "invalid ip range ::1~::2: IPv6 is not supported"
        );
        assert_eq!(Range::ALL.len(), 1 << 32);
    }

    #[test]
    fn a_set_agrees_with_a_plain_one_at_both_ends_of_the_address_space() {
        let mut random = StdRng::seed_from_u64(1);
        let mut any = move || Ip::from_bits(random.random_range(0..24u32).wrapping_sub(12));
        let (mut set, mut plain) = (IpSet::default(), BTreeSet::new());
        for _ in 0..2_000 {
            let (added, removed, one, other) = (any(), any(), any(), any());
            set.insert(added);
            plain.insert(added);
            set.remove(removed);
            plain.remove(&removed);
            let bounds = Range { first: one.min(other), last: one.max(other) };
            let expected: Vec<Ip> = plain.range(bounds.first..=bounds.last).copied().collect();
            assert_eq!(set.within(bounds).collect::<Vec<_>>(), expected);
            assert_eq!(set.count_within(bounds), expected.len() as u64);
            let starts = plain.iter().filter(|ip| before(**ip).is_none_or(|before| !plain.contains(&before)));
            assert_eq!(set.runs(), starts.count());
        }
    }

    #[test]
    fn any_two_addresses_make_a_range_exactly_if_they_are_in_order() {
        let mut rng = <rand::rngs::StdRng as rand::SeedableRng>::seed_from_u64(1);
        for _ in 0..5_000 {
            let [first, last] =
                [(); 2].map(|()| std::net::Ipv4Addr::from_bits(rand::RngExt::random(&mut rng)));
            let ends = format!("{first}~{last}")
                .parse::<Range>()
                .map(|range| [range.first, range.last].map(|ip| ip.to_string()));
            assert_eq!(ends.ok(), (first <= last).then(|| [first, last].map(|ip| ip.to_string())));
        }
    }
}

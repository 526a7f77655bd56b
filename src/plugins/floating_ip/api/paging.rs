//! Sorting and paging a list of IPs, most of which may be free and so exist only as ranges.

use std::sync::LazyLock;

use serde::Serialize;

use super::super::ranges::{Ip, IpSet, Range};

/// The values of an octet, sorted as text. Addresses sort as text octet by octet, as `.` precedes `0`.
static OCTETS: LazyLock<Vec<u32>> = LazyLock::new(|| {
    let mut octets: Vec<u32> = (0..256).collect();
    octets.sort_by_key(u32::to_string);
    octets
});

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Column {
    Ip,
    Namespace,
    PodName,
    Policy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Paging {
    pub column: Column,
    is_descending: bool,
    page: u64,
    size: u64,
}

#[derive(Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Page {
    last: bool,
    total_elements: u64,
    total_pages: u64,
    first: bool,
    number_of_elements: u64,
    size: u64,
    number: u64,
}

impl Paging {
    pub(super) fn new(page: &str, size: &str, sort: &str) -> Self {
        let number = |text: &str| match text.parse::<u64>() {
            Err(error) if *error.kind() == std::num::IntErrorKind::PosOverflow => Some(u64::MAX),
            parsed => parsed.ok(),
        };
        let (column, is_descending) = match sort.to_lowercase().as_str() {
            "ip desc" => (Column::Ip, true),
            "namespace asc" => (Column::Namespace, false),
            "namespace desc" => (Column::Namespace, true),
            "podname" | "podname asc" => (Column::PodName, false),
            "podname desc" => (Column::PodName, true),
            "policy" | "policy asc" => (Column::Policy, false),
            "policy desc" => (Column::Policy, true),
            _ => (Column::Ip, false),
        };
        Self {
            column,
            is_descending,
            page: number(page).unwrap_or(0).min(99_999),
            size: number(size).filter(|size| *size > 0).unwrap_or(10).min(9_999),
        }
    }

    /// One page of a list. `valued` are the IPs with something in the sorted column, and `blank` the
    /// others. Ties go by IP, and a descending list is an ascending one backwards.
    pub(super) fn select(self, blank: &IpSet, mut valued: Vec<(String, Ip)>) -> (Page, Vec<Ip>) {
        let blanks = blank.count_within(Range::ALL);
        let total = blanks + valued.len() as u64;
        let start = (self.page * self.size).min(total);
        let end = (start + self.size).min(total);

        let from = if self.is_descending { total - end } else { start };
        let mut window = Window { skip: from, room: (end - start) as usize, ips: Vec::new() };
        window.walk(blank, 0, 24);
        valued.sort_by_cached_key(|(value, ip)| (value.clone(), ip.to_string()));
        let Window { room, mut ips, .. } = window;
        ips.extend(valued.iter().skip(from.saturating_sub(blanks) as usize).take(room).map(|(_, ip)| *ip));
        if self.is_descending {
            ips.reverse();
        }
        let page = Page {
            last: end == total,
            total_elements: total,
            total_pages: total.div_ceil(self.size),
            first: start == 0,
            number_of_elements: end - start,
            size: self.size,
            number: start / self.size,
        };
        (page, ips)
    }
}

struct Window {
    skip: u64,
    room: usize,
    ips: Vec<Ip>,
}

impl Window {
    /// Goes through the octet at `shift` under `prefix`, passing over whole blocks by their size.
    fn walk(&mut self, set: &IpSet, prefix: u32, shift: u32) {
        for octet in OCTETS.iter() {
            if self.room == 0 {
                return;
            }
            let first = prefix | (octet << shift);
            let block = Range { first: first.into(), last: (first | ((1 << shift) - 1)).into() };
            match self.skip.checked_sub(set.count_within(block)) {
                Some(left) => self.skip = left,
                None if shift > 0 => self.walk(set, first, shift - 8),
                None => {
                    self.ips.push(block.first);
                    self.room -= 1;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(ranges: &[&str]) -> IpSet {
        IpSet::of(ranges.iter().map(|range| range.parse().unwrap()))
    }

    #[test]
    fn too_large_a_value_is_capped_and_any_other_bad_one_is_the_default() {
        let read = |page, size| (Paging::new(page, size, "").page, Paging::new(page, size, "").size);
        assert_eq!(read("100000", "99999999999999999999999"), (99_999, 9_999));
        for bad in ["", "-1", "0", "two", "1.5"] {
            assert_eq!(read(bad, bad), (0, 10));
        }
        assert_eq!(Paging::new("", "", "namespace"), Paging::new("", "", "ip asc"));
        assert_eq!(Paging::new("", "", "PodName").column, Column::PodName);
    }

    #[test]
    fn pages_joined_together_are_the_list_sorted_as_text() {
        let blank = set(&["9.255.255.250~10.0.1.30", "100.2.0.1"]);
        let valued: Vec<(String, Ip)> = [("b", 9), ("a", 20), ("b", 10), ("a", 100)]
            .map(|(it, n)| (it.to_owned(), Ip::new(1, 1, 1, n)))
            .into();
        let mut sorted: Vec<(String, Ip)> = blank.within(Range::ALL).map(|ip| (String::new(), ip)).collect();
        sorted.extend(valued.clone());
        sorted.sort_by_key(|(value, ip)| (value.clone(), ip.to_string()));
        let mut expected: Vec<Ip> = sorted.into_iter().map(|(_, ip)| ip).collect();
        for sort in ["podname asc", "podname desc"] {
            let page = |n: u32| Paging::new(&n.to_string(), "37", sort).select(&blank, valued.clone()).1;
            assert_eq!((0..10).flat_map(page).collect::<Vec<_>>(), expected);
            expected.reverse();
        }
    }

    #[test]
    fn a_far_page_of_every_address_is_reached_without_walking_there() {
        let (page, ips) = Paging::new("65536", "256", "ip desc").select(&IpSet::of([Range::ALL]), Vec::new());
        assert_eq!((page.total_elements, page.number, page.last), (1 << 32, 65_536, false));
        assert_eq!((ips[0], ips[255]), (Ip::new(98, 99, 99, 99), Ip::new(98, 99, 99, 0)));
    }
}

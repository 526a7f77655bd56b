//! Giving each of a pod's lists an IP of its own: a bipartite matching, grown by augmenting paths.

use super::ranges::Ip;

/// Gives an IP to as many lists as can have one, and returns whether all do.
///
/// `options` holds each list's usable IPs, best first. As many as there are lists are always enough,
/// since the other lists cannot take them all. An IP that is already `chosen` stays chosen, though
/// perhaps for another list. Where each list in turn can take its best unused IP, that is the result.
pub(super) fn extend(chosen: &mut [Option<Ip>], options: &[Vec<Ip>]) -> bool {
    for list in 0..chosen.len() {
        if chosen.get(list) == Some(&None) {
            serve(list, chosen, options, &mut vec![list]);
        }
    }
    !chosen.contains(&None)
}

/// Finds `list` a new IP, asking lists that have not been `asked` yet to give theirs up.
fn serve(list: usize, chosen: &mut [Option<Ip>], options: &[Vec<Ip>], asked: &mut Vec<usize>) -> bool {
    let mut own = options.get(list).into_iter().flatten().copied();
    let unused = own.clone().find(|ip| !chosen.contains(&Some(*ip)));
    let found = unused.or_else(|| {
        own.find(|ip| {
            let holder = chosen.iter().position(|held| *held == Some(*ip));
            holder.filter(|holder| !asked.contains(holder)).is_some_and(|holder| {
                asked.push(holder);
                serve(holder, chosen, options, asked)
            })
        })
    });
    if let Some((place, ip)) = chosen.get_mut(list).zip(found) {
        *place = Some(ip);
    }
    found.is_some()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    /// The first distinct choice in written order, by trying all.
    fn search(options: &[Vec<Ip>], taken: Vec<Ip>) -> Option<Vec<Ip>> {
        let Some((list, rest)) = options.split_first() else { return Some(taken) };
        list.iter()
            .filter(|ip| !taken.contains(ip))
            .find_map(|ip| search(rest, [&taken[..], &[*ip]].concat()))
    }

    fn greedy(options: &[Vec<Ip>]) -> Option<Vec<Ip>> {
        options.iter().try_fold(Vec::new(), |mut taken, list| {
            taken.push(*list.iter().find(|ip| !taken.contains(*ip))?);
            Some(taken)
        })
    }

    #[test]
    fn a_distinct_choice_is_found_exactly_when_one_exists() {
        let mut random = StdRng::seed_from_u64(1);
        let mut beyond_greed = 0;
        for _ in 0..5_000 {
            let options: Vec<Vec<Ip>> = (0..random.random_range(1..6))
                .map(|_| {
                    (0..random.random_range(1..4)).map(|_| Ip::from_bits(random.random_range(0..6))).collect()
                })
                .collect();
            let mut chosen = vec![None; options.len()];
            let is_whole = extend(&mut chosen, &options);
            assert_eq!(is_whole, search(&options, Vec::new()).is_some(), "{options:?}");
            assert!(chosen.iter().zip(&options).all(|(ip, list)| ip.is_none_or(|ip| list.contains(&ip))));
            let ips: Vec<Ip> = chosen.into_iter().flatten().collect();
            assert_eq!(ips.iter().collect::<BTreeSet<_>>().len(), ips.len());
            match greedy(&options) {
                Some(first_usable) => assert_eq!(ips, first_usable),
                None => beyond_greed += usize::from(is_whole),
            }
        }
        assert!(beyond_greed > 100);
    }
}

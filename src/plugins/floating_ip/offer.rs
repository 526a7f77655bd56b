//! Which IPs a pod could have in each node subnet. Nothing here takes one.

use std::time::Duration;

use super::book::Slot;
use super::ipam::Ipam;
use super::key::{Key, NO_OWNER, STATEFUL_SET};
use super::layout::Subnet;
use super::pods::Want;
use super::ranges::{Ip, Range};
use super::resource::{Holder, POOLS, Policy};
use super::workloads::{DEPLOYMENTS, Scalability};
use crate::{Changes, Moment, Reason, Rejection};

/// A backstop: whatever the pod waits for wakes it.
const PATIENCE: Duration = Duration::from_secs(5);

/// A pod that is turned back before its prebind gives up its claim with its room, and says no more.
pub(super) const RETRY_ON: Changes = Changes::CUSTOM.union(Changes::POD_REMOVED).union(Changes::KIND_LISTED);

pub(super) enum Offer {
    /// The IP that its key has already.
    Own(Ip),
    /// One of the spare ones under this key.
    Spare(Key),
    AnyFree,
    /// For each list, the IP that its key has already, if any.
    Lists(Vec<Option<Ip>>),
}

pub(super) enum Denial {
    /// Only a change to the cluster can help.
    Refused(String),
    /// Its Deployment or pool has all the IPs that it may.
    AtLimit(String),
    /// A task is about to change the answer.
    Soon(String),
    Unlisted(Rejection),
}

impl From<Denial> for Rejection {
    fn from(denial: Denial) -> Self {
        match denial {
            Denial::Refused(why) | Denial::AtLimit(why) => Self::Unschedulable(Reason::new(why, RETRY_ON)),
            Denial::Soon(why) => Self::NotYet(Reason::new(why, RETRY_ON), PATIENCE),
            Denial::Unlisted(rejection) => rejection,
        }
    }
}

impl Ipam {
    pub(super) fn offer(&mut self, Want { holder, lists }: &Want, now: Moment) -> Result<Offer, Denial> {
        let mut own = self.own_ips(holder)?;
        let counted = own.len() as i64;
        own.retain(|ip| self.book.layout().entry_id_of(*ip).is_some());
        let offer = if lists.is_empty() {
            own.first().map_or(Offer::AnyFree, |ip| Offer::Own(*ip))
        } else {
            let mut chosen = vec![None; lists.len()];
            extend(&mut chosen, &lists.iter().map(|list| among(list, &own)).collect::<Vec<_>>());
            Offer::Lists(chosen)
        };
        let is_satisfied = match &offer {
            Offer::Lists(chosen) => !chosen.contains(&None),
            other => matches!(other, Offer::Own(_)),
        };
        if is_satisfied || holder.policy == Policy::WithPod {
            Ok(offer)
        } else if !holder.key.is_of_deployment() {
            self.check_policy(holder, now).map(|()| offer)
        } else if lists.is_empty() {
            self.offer_to_deployment(&holder.key, counted)
        } else {
            let message = "request ip ranges for deployment pod with release policy other than ReleasePolicyPodDelete is not supported";
            Err(Denial::Refused(message.to_owned()))
        }
    }

    /// The IPs under the pod's key: first any that name its UID, and then the latest.
    fn own_ips(&self, holder: &Holder) -> Result<Vec<Ip>, Denial> {
        let named = holder.key.pod_name().map_or(&[][..], |name| self.book.of_pod(&name));
        let mut own = Vec::new();
        for (ip, slot) in named.iter().filter_map(|ip| Some((*ip, self.book.slot(*ip)?))) {
            if let Some(stored) = slot.holder().filter(|stored| stored.key == holder.key) {
                self.check_usable(ip, slot, stored, holder)?;
                own.push((stored.uid.is_some(), slot.record.as_ref().and_then(|record| record.updated), ip));
            }
        }
        own.sort_unstable();
        Ok(own.into_iter().rev().map(|(_, _, ip)| ip).collect())
    }

    fn check_usable(&self, ip: Ip, slot: &Slot, stored: &Holder, holder: &Holder) -> Result<(), Denial> {
        let key = &holder.key;
        let waiting = if stored.uid.is_some() && stored.uid != holder.uid {
            format!("waiting for delete event of {key} before reuse this ip")
        } else if slot.is_locked() {
            format!("waiting for ip {ip} of {key} to be put back")
        } else if let Some(user) = slot.users.iter().find_map(|user| self.pods.get(user)) {
            return Err(Denial::Refused(format!("ip {ip} of {key} is in use by pod {user}")));
        } else {
            return Ok(());
        };
        Err(match self.work_queue.trouble(ip) {
            Some(trouble) => Denial::Refused(format!("{waiting}: {}", trouble.message)),
            None => Denial::Soon(waiting),
        })
    }

    fn check_policy(&mut self, Holder { key, policy, .. }: &Holder, now: Moment) -> Result<(), Denial> {
        let name = if *policy == Policy::Immutable { "immutable" } else { "never" };
        let unsupported = |why: &str| {
            Err(Denial::Refused(format!("release policy {name} is not supported for pod {}: {why}", key.pod)))
        };
        let no_replicas = "parent workload has no replicas";
        match key.kind.as_str() {
            STATEFUL_SET => Ok(()),
            _ if key.ordinal().is_none() => unsupported(
                "pod name doesn't match '.*-[0-9]*$', assume its parent is not a stateful workload",
            ),
            _ if *policy == Policy::Never => Ok(()),
            NO_OWNER => unsupported(no_replicas),
            kind => match self.scalability(kind, now) {
                Some(Scalability::Through(_)) => Ok(()),
                Some(Scalability::None) => unsupported(no_replicas),
                Some(Scalability::Unknown(why)) => {
                    Err(Denial::Refused(format!("cannot tell whether the kind {kind} has replicas: {why}")))
                }
                None => Err(Denial::Soon(format!("looking up the kind {kind}"))),
            },
        }
    }

    /// `own` IPs are counted for the Deployment but are no longer configured.
    fn offer_to_deployment(&self, key: &Key, own: i64) -> Result<Offer, Denial> {
        let spares = key.spares().unwrap_or_default();
        let census = self.book.census(&spares);
        if !key.pool.is_empty() {
            self.listings.require(&[&POOLS]).map_err(Denial::Unlisted)?;
        }
        if let Some(pool) = self.pools.get(&key.pool) {
            if census.in_use - own >= pool.size {
                return Err(Denial::AtLimit(format!(
                    "reached pool {} size limit of {}",
                    key.pool, pool.size
                )));
            }
        } else {
            self.listings.require(&[&DEPLOYMENTS]).map_err(Denial::Unlisted)?;
            let (used, replicas) =
                (self.book.census(&key.workload()).in_use - own, self.deployment(key).replicas);
            if used >= replicas {
                return Err(Denial::AtLimit(format!(
                    "deployment {} has allocated {used} ips with replicas of {replicas}, wait for releasing",
                    key.app
                )));
            }
        }
        match (census.spare, census.ready.is_empty()) {
            (0, _) => Ok(Offer::AnyFree),
            (_, true) => Err(Denial::Soon(format!("waiting for an ip to come free under {spares}"))),
            (_, false) => Ok(Offer::Spare(spares)),
        }
    }

    /// The IPs that the pod would get on a node in `subnet`, one for each list.
    pub(super) fn pick(&self, want: &Want, offer: &Offer, subnet: &Subnet) -> Option<Vec<Ip>> {
        let layout = self.book.layout();
        let one = match offer {
            Offer::Own(ip) => layout.can_host(subnet, *ip).then_some(*ip),
            Offer::Spare(key) => {
                let ready = &self.book.census(key).ready;
                subnet.entries.iter().filter_map(|entry| ready.get(entry)?.last()).max().map(|(_, ip)| *ip)
            }
            Offer::AnyFree => subnet.entries.iter().find_map(|entry| self.book.free(*entry)?.first()),
            Offer::Lists(chosen) => {
                let own: Vec<Ip> = chosen.iter().flatten().copied().collect();
                own.iter().all(|ip| layout.can_host(subnet, *ip)).then_some(())?;
                let options = |list: &Vec<Range>| {
                    [among(list, &own), self.first_free(list, subnet, chosen.len())].concat()
                };
                let mut chosen = chosen.clone();
                extend(&mut chosen, &want.lists.iter().map(options).collect::<Vec<_>>());
                return chosen.into_iter().collect();
            }
        };
        one.map(|ip| vec![ip])
    }

    /// The list's first `most` free IPs that the subnet can host, in written order.
    fn first_free(&self, list: &[Range], subnet: &Subnet, most: usize) -> Vec<Ip> {
        let mut found = Vec::new();
        for range in list {
            let sets = subnet.entries.iter().filter_map(|entry| self.book.free(*entry));
            let mut in_range: Vec<Ip> = sets.flat_map(|free| free.within(*range).take(most)).collect();
            in_range.sort_unstable();
            in_range.retain(|ip| !found.contains(ip));
            found.extend(in_range);
            if found.len() >= most {
                break;
            }
        }
        found.truncate(most);
        found
    }
}

/// Those of `ips` that the list allows, in its order.
fn among(list: &[Range], ips: &[Ip]) -> Vec<Ip> {
    let position = |ip: &Ip| Some((list.iter().position(|range| range.contains(*ip))?, *ip));
    let mut allowed: Vec<(usize, Ip)> = ips.iter().filter_map(position).collect();
    allowed.sort_by_key(|(position, _)| *position);
    allowed.into_iter().map(|(_, ip)| ip).collect()
}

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

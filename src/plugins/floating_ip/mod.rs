//! FloatingIP: pods keep their addresses, and no address is given twice.
//!
//! It takes the place of galaxy-ipam, on the same pods, ConfigMap and records. Three rules keep it safe
//! whatever the watches miss and whenever the process dies:
//!
//! - A pod is bound only once its record is stored, and the API server allows one record for an IP.
//! - A record changes only from the version that the change was decided from.
//! - An IP leaves a pod only after the API server itself has said that the pod does not have it.

mod api;
mod book;
mod cache;
mod claims;
mod cni;
mod config_map;
mod fields;
mod gate;
mod ipam;
mod key;
mod layout;
mod lease;
mod metrics;
mod offer;
mod pods;
mod pools;
mod ranges;
mod release;
mod remote;
mod resource;
mod settings;
#[cfg(test)]
mod tests;
mod work;
mod work_queue;
mod workloads;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use serde_json::{Map, Value};

use crate::{
    Candidates, Change, Changes, Cycle, Explain, FieldError, Filter, Moment, Node, NodeId, NodeSet, Obstacle,
    Plugin, PluginCaches, Pod, PostBind, PreBind, PreFilter, Reason, Rejection, Reserve, Setup, Stages, Task,
};
use cni::IpInfo;
use fields::Fields;
use ipam::Ipam;
use metrics::Latencies;
use offer::{Denial, Offer, RETRY_ON};
use pods::Want;
use ranges::Ip;
use remote::Provider;
use resource::{Holder, POOLS, RECORDS};
use settings::Settings;

const NO_IP_LEFT: &str = "FloatingIPPlugin:NoFIPLeft";
const PAUSE_WHILE_LISTING: Duration = Duration::from_millis(500);

pub(crate) struct FloatingIp {
    ipam: Rc<RefCell<Ipam>>,
    latencies: Latencies,
}

#[derive(Default)]
pub(crate) struct State {
    /// For each of the layout's subnets, whether the pod can have its IPs there.
    allowed: Option<Vec<bool>>,
    claimed: Vec<Ip>,
    binding_since: Option<Moment>,
}

impl Plugin for FloatingIp {
    const NAME: &'static str = ipam::NAME;
    type Args = Map<String, Value>;
    type State = State;

    fn new(args: Self::Args, setup: &mut Setup) -> Result<Self, FieldError> {
        let settings = Settings::read(Fields(&args))?;
        Settings::ignored(Fields(&args)).for_each(|warning| setup.warn(warning));
        setup.needs_rights(
            "manifests/components/floating-ip/rbac.yaml",
            include_str!("../../../manifests/components/floating-ip/rbac.yaml"),
        );
        [&RECORDS, &POOLS].into_iter().for_each(|kind| setup.needs_crd(kind, "manifests/crds"));
        setup.has_rival(lease::LEASE_NAME, "galaxy-ipam");
        let shared = setup.cache::<Ipam>()?;
        let mut ipam = shared.borrow_mut();
        let latencies =
            ipam.latencies.clone().ok_or_else(|| FieldError::new("", "its metrics are missing"))?;
        if !args.is_empty() {
            if ipam.is_configured && ipam.settings != settings {
                return Err(FieldError::new(
                    "",
                    "these args hold for the whole process, and an earlier profile gives others",
                ));
            }
            ipam.provider = settings
                .provider
                .clone()
                .map(|address| Provider { address, latency: latencies.provider.clone() });
            settings.inline.iter().for_each(|layout| ipam.load(layout.clone()));
            (ipam.settings, ipam.is_configured) = (settings, true);
        }
        drop(ipam);
        Ok(Self { ipam: shared, latencies })
    }

    fn stages(stages: Stages<Self>) -> Stages<Self> {
        // Evicting a pod frees no IP in a dry run, so no refusal here is curable.
        stages.pre_filter().filter().explain().reserve().pre_bind().post_bind().blind_to_other_pods()
    }

    fn is_needed_by(pod: &Pod, _: &PluginCaches) -> bool {
        pods::takes_part(pod)
    }

    fn may_help(&self, cycle: &Cycle, change: &Change) -> bool {
        if change.kinds().intersects(Changes::KIND_LISTED | Changes::NODE_ADDED | Changes::NODE_ADDRESS) {
            return true;
        }
        if !change.kinds().contains(Changes::CUSTOM) && !change.pods().any(pods::takes_part) {
            return false;
        }
        let (mut ipam, Ok(want)) = (self.ipam.borrow_mut(), Want::of(cycle.pod())) else { return false };
        match ipam.offer(&want, cycle.now) {
            Ok(offer) => allowed_subnets(&ipam, &want, &offer).contains(&true),
            Err(Denial::AtLimit(_)) if ipam.deployment(&want.holder.key).waits_for_new_pods => true,
            // The pod has to be told, and may have been waiting in silence or for another reason.
            Err(Denial::Refused(why) | Denial::AtLimit(why)) => {
                !cycle.pod().unschedulable_message().is_some_and(|it| it.contains(&why))
            }
            Err(Denial::Soon(_) | Denial::Unlisted(_)) => false,
        }
    }
}

fn allowed_subnets(ipam: &Ipam, want: &Want, offer: &Offer) -> Vec<bool> {
    ipam.book.layout().subnets.iter().map(|subnet| ipam.pick(want, offer, subnet).is_some()).collect()
}

impl FloatingIp {
    fn offer(&self, cycle: &Cycle) -> Result<(Want, Offer), Rejection> {
        let mut ipam = self.ipam.borrow_mut();
        let want = Want::of(cycle.pod())
            .map_err(|why| Rejection::Unschedulable(Reason::new(why, Changes::empty())))?;
        ipam.gate.admit()?;
        let offer = ipam.offer(&want, cycle.now);
        if matches!(offer, Err(Denial::AtLimit(_))) && ipam.deployment(&want.holder.key).waits_for_new_pods {
            let note = format!(
                "The rollout of deployment {} cannot go on: this pod needs an old pod's IP, and no old pod stops, because maxUnavailable rounds down to 0. Set maxUnavailable to 1 or more, or use the Recreate strategy.",
                want.holder.key.app
            );
            cycle.warn("FloatingIPRolloutStalled", note);
        }
        Ok((want, offer?))
    }

    /// The annotation for the Binding, unless the configuration or the node's address now rules it out.
    fn annotation(&self, cycle: &Cycle, ips: &[Ip], node: &Node) -> Result<String, String> {
        let (ipam, snapshot) = (self.ipam.borrow(), cycle.snapshot());
        let (layout, node) = (
            ipam.book.layout(),
            snapshot.node_named(&node.name).and_then(|id| snapshot.node(id)).unwrap_or(node),
        );
        let subnet = layout::subnet_of(layout, node);
        let info = |ip: &Ip| {
            let entry =
                layout.entry_of(*ip).filter(|_| subnet.is_some_and(|subnet| layout.can_host(subnet, *ip)));
            entry
                .map(|entry| IpInfo::new(*ip, entry))
                .ok_or_else(|| format!("node {} can no longer host ip {ip}", node.name))
        };
        cni::granting(pods::args_of(cycle.pod()), &ips.iter().map(info).collect::<Result<Vec<_>, _>>()?)
    }
}

impl PreFilter for FloatingIp {
    fn pre_filter(&self, cycle: &Cycle, _: &mut Candidates) -> Result<State, Rejection> {
        if !pods::takes_part(cycle.pod()) {
            cycle.skip();
            return Ok(State::default());
        }
        let _timer = self.latencies.filter.start_timer();
        let (want, offer) = self.offer(cycle)?;
        Ok(State { allowed: Some(allowed_subnets(&self.ipam.borrow(), &want, &offer)), ..State::default() })
    }
}

impl Filter for FloatingIp {
    fn filter(&self, cycle: &Cycle, state: &State, candidates: &mut Candidates) {
        let Some(allowed) = &state.allowed else { return };
        let Ipam { nodes, book, .. } = &mut *self.ipam.borrow_mut();
        nodes.refresh(book.layout(), cycle.snapshot());
        let mut exhausted = NodeSet::default();
        nodes
            .members
            .iter()
            .zip(allowed)
            .filter(|(_, allowed)| !**allowed)
            .for_each(|(members, _)| exhausted.add_all(members));
        let moved = Changes::NODE_ADDRESS | Changes::KIND_LISTED;
        candidates.reject_for_each([
            (&nodes.without_address, Reason::new("FloatingIPPlugin:UnknowNode", Changes::NODE_ADDRESS)),
            (&nodes.in_no_subnet, Reason::new("FloatingIPPlugin:NoFIPConfigNode", moved)),
            (&exhausted, Reason::new(NO_IP_LEFT, moved | RETRY_ON)),
        ]);
    }
}

impl Explain for FloatingIp {
    fn explain(&self, cycle: &Cycle, _: &State, node: NodeId) -> Vec<Obstacle> {
        let (mut ipam, Some(node)) = (self.ipam.borrow_mut(), cycle.snapshot().node(node)) else {
            return Vec::new();
        };
        let offer = Want::of(cycle.pod()).ok().and_then(|want| ipam.offer(&want, cycle.now).ok());
        let advice = match (layout::subnet_of(ipam.book.layout(), node), &offer) {
            (None, _) => node.internal_ip().map(|address| {
                format!("add a subnet that holds {address} to the nodeSubnets of a range of floating IPs")
            }),
            (Some(_), Some(Offer::Own(_) | Offer::Spare(_))) => {
                Some("release the IPs that are kept for the pod, so that it gets a new one".to_owned())
            }
            (Some(subnet), _) => {
                Some(format!("add floating IPs for the nodes of {}, or release one", subnet.cidr))
            }
        };
        let detail = match (
            node.internal_ip(),
            layout::subnet_of(ipam.book.layout(), node).map(|it| it.cidr),
            offer,
        ) {
            (None, ..) => "has no InternalIP address".to_owned(),
            (Some(address), None, _) => format!("its address {address} is in none of the nodeSubnets"),
            (_, Some(subnet), Some(Offer::Own(ip))) => {
                format!("its subnet {subnet} cannot host the pod's own IP, {ip}")
            }
            (_, Some(subnet), Some(Offer::Spare(_))) => {
                format!("its subnet {subnet} can host none of the IPs kept for the pod")
            }
            (_, Some(subnet), Some(Offer::Lists(_))) => {
                format!("its subnet {subnet} has no free IP in a range that the pod asks for")
            }
            (_, Some(subnet), _) => format!("its subnet {subnet} has no free IP"),
        };
        vec![advice.into_iter().fold(Obstacle::new(detail), Obstacle::advising)]
    }
}

impl Reserve for FloatingIp {
    fn books_for(&self, cycle: &Cycle) -> bool {
        pods::takes_part(cycle.pod())
    }

    fn reserve(&self, cycle: &Cycle, state: &mut State, node: &Node) -> Result<(), Rejection> {
        if !pods::takes_part(cycle.pod()) {
            return Ok(());
        }
        let (want, offer) = self.offer(cycle)?;
        let mut ipam = self.ipam.borrow_mut();
        let ips =
            layout::subnet_of(ipam.book.layout(), node).and_then(|subnet| ipam.pick(&want, &offer, subnet));
        state.claimed = ips.ok_or_else(|| Denial::Refused("no enough available ips left".to_owned()))?;
        let holder = Holder { node: Some(node.name().into()), ..want.holder };
        state.claimed.iter().for_each(|ip| ipam.plan_claim(*ip, holder.clone(), cycle.now));
        Ok(())
    }

    fn unreserve(&self, cycle: &Cycle, state: &mut State, _: &Node) {
        state.claimed.drain(..).for_each(|ip| self.ipam.borrow_mut().withdraw(cycle.pod().uid(), ip));
    }
}

impl PreBind for FloatingIp {
    fn pre_bind(&self, cycle: &Cycle, state: &mut State, node: &Node) -> Option<Task> {
        if !pods::takes_part(cycle.pod()) {
            return None;
        }
        if state.claimed.is_empty() {
            return Some(Task::fail(
                "the pod has no ip, as the plugin is disabled at the reserve stage".to_owned(),
            ));
        }
        state.binding_since.get_or_insert(cycle.now);
        let mut ipam = self.ipam.borrow_mut();
        let step = match &ipam.gate.state {
            ipam::State::Open => ipam.advance(cycle.pod().uid(), &state.claimed, cycle.now),
            ipam::State::Listing => Some(Task::wait(cycle.now + PAUSE_WHILE_LISTING)),
            ipam::State::Shut(why) => Some(Task::fail(why.clone())),
        };
        drop(ipam);
        if step.is_none() {
            match self.annotation(cycle, &state.claimed, node) {
                Ok(args) => cycle.annotate_binding(cni::ANNOTATION, args),
                Err(why) => return Some(Task::fail(why)),
            }
        }
        step
    }
}

impl PostBind for FloatingIp {
    fn post_bind(&self, cycle: &Cycle, state: &State, _: &Node) {
        if let Some(since) = state.binding_since {
            self.ipam.borrow_mut().bound(cycle.pod().uid(), &state.claimed);
            self.latencies.bind.observe(cycle.now.since(since).as_secs_f64());
        }
    }
}

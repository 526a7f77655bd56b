//! What a pod asks for, summed over its containers.

use smallvec::SmallVec;

use super::pod::{Container, Spec, Status};
use crate::model::quantity::Quantity;
use crate::model::{CPU, MEMORY, Resources, ScoringRequests, Symbol};

const ASSUMED_CPU: Quantity = Quantity::from_milli(100);
const ASSUMED_MEMORY: Quantity = Quantity::from_milli(200 * 1024 * 1024 * 1000);

pub(super) struct Requests {
    pub actual: Resources,
    pub scoring_placed: ScoringRequests,
    pub scoring_incoming: Resources,
}

pub(super) fn of_pod(spec: &Spec, status: &Status) -> Requests {
    let pod = PodRequests { spec, status, resize_is_infeasible: status.resize_is_infeasible() };
    let mut names: SmallVec<[&Symbol; 4]> = SmallVec::from_slice(&[&*CPU, &*MEMORY]);
    let containers = spec.containers.iter().chain(&spec.init_containers);
    let lists = containers.flat_map(|container| pod.lists_of(container));
    for (name, _) in
        lists.chain([&spec.overhead.0[..], &spec.resources.requests.0]).chain(pod.reported()).flatten()
    {
        if !names.contains(&name) {
            names.push(name);
        }
    }
    let each = |amount: &dyn Fn(&Symbol) -> Quantity| {
        Resources::requests(names.iter().map(|&name| (name.clone(), amount(name).plus(pod.overhead(name)))))
    };
    let placed = each(&|name| pod.scoring_placed(name));
    Requests {
        actual: each(&|name| pod.actual(name).unwrap_or_default()),
        scoring_placed: ScoringRequests { cpu: placed.get(&CPU), memory: placed.get(&MEMORY) },
        scoring_incoming: each(&|name| pod.scoring_incoming(name)),
    }
}

type List = [(Symbol, Quantity)];

fn find(list: &List, resource: &Symbol) -> Option<Quantity> {
    list.iter().find(|(name, _)| name == resource).map(|(_, quantity)| *quantity)
}

fn sum(left: Option<Quantity>, right: Option<Quantity>) -> Option<Quantity> {
    left.zip(right).map(|(left, right)| left.plus(right)).or(left).or(right)
}

fn assumed(resource: &Symbol) -> Option<Quantity> {
    if *resource == *CPU { Some(ASSUMED_CPU) } else { (*resource == *MEMORY).then_some(ASSUMED_MEMORY) }
}

fn can_be_pod_level(resource: &Symbol) -> bool {
    *resource == *CPU || *resource == *MEMORY || resource.starts_with("hugepages-")
}

/// Throughout, `None` means that nothing mentions the resource, which scoring tells from an explicit 0.
struct PodRequests<'a> {
    spec: &'a Spec,
    status: &'a Status,
    resize_is_infeasible: bool,
}

impl<'a> PodRequests<'a> {
    /// While a container is being resized, it counts as the most that any of these lists gives it.
    fn lists_of(&self, container: &'a Container) -> [&'a List; 3] {
        let wanted = &container.resources.requests.0;
        let resizable =
            container.is_sidecar() || self.spec.containers.iter().any(|c| c.name == container.name);
        let status = self.status.of_container(&container.name).filter(|_| resizable);
        match status.and_then(|status| Some((status.resources.as_ref()?, &status.allocated_resources))) {
            Some((running, allocated)) if self.resize_is_infeasible => {
                [&[], &running.requests.0, &allocated.0]
            }
            Some((running, allocated)) => [wanted, &running.requests.0, &allocated.0],
            None => [wanted, &[], &[]],
        }
    }

    /// The peak over the pod's life: each init container in turn beside the sidecars started so far,
    /// and then the containers beside all sidecars.
    fn containers(&self, resource: &Symbol, when_missing: Option<Quantity>) -> Option<Quantity> {
        let of = |container: &'a Container| {
            self.lists_of(container).iter().filter_map(|list| find(list, resource)).max().or(when_missing)
        };
        let (mut sidecars, mut peak) = (None, None);
        for container in &self.spec.init_containers {
            let together = sum(sidecars, of(container));
            peak = peak.max(together);
            if container.is_sidecar() {
                sidecars = together;
            }
        }
        peak.max(self.spec.containers.iter().map(of).fold(sidecars, sum))
    }

    fn pod_level(&self, resource: &Symbol) -> Option<Quantity> {
        find(&self.spec.resources.requests.0, resource).filter(|_| can_be_pod_level(resource))
    }

    fn overhead(&self, resource: &Symbol) -> Quantity {
        find(&self.spec.overhead.0, resource).unwrap_or_default()
    }

    /// What the kubelet says that the whole pod has, and has been granted.
    fn reported(&self) -> [&'a List; 2] {
        let Status { resources, allocated_resources, .. } = self.status;
        resources.as_ref().map_or([&[], &[]], |running| [&running.requests.0, &allocated_resources.0])
    }

    /// A pod that is being resized keeps what it has, and an infeasible size counts for nothing.
    fn actual(&self, resource: &Symbol) -> Option<Quantity> {
        match self.reported().iter().filter_map(|list| find(list, resource)).max() {
            Some(reported) if self.resize_is_infeasible => Some(reported),
            reported => reported.max(self.pod_level(resource).or_else(|| self.containers(resource, None))),
        }
    }

    fn scoring_incoming(&self, resource: &Symbol) -> Quantity {
        self.containers(resource, assumed(resource)).unwrap_or_default()
    }

    /// With pod-level requests, amounts are assumed only for a resource that nothing mentions.
    fn scoring_placed(&self, resource: &Symbol) -> Quantity {
        let has_pod_level = self.spec.resources.requests.0.iter().any(|(name, _)| can_be_pod_level(name));
        let mentioned = || {
            self.actual(resource)
                .or_else(|| find(&self.spec.overhead.0, resource).map(|_| Quantity::default()))
        };
        let stated = if has_pod_level { mentioned() } else { None };
        stated.or_else(|| self.containers(resource, assumed(resource))).unwrap_or_default()
    }
}

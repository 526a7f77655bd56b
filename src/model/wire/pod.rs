//! Pods on the wire.

use std::sync::Arc;
use std::time::Duration;

use compact_str::CompactString;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::meta::{Meta, Pairs, nullable};
use super::placement::{WireNodeAffinity, WirePodAffinity, WireSpread};
use super::requests;
use super::volume::WireVolume;
use crate::model::quantity::Quantity;
use crate::model::{
    AffinityRole, AffinityTerm, ClaimStatuses, Condition, ContainerRequest, Features, HostPort, Labels,
    Moment, Object, Owner, Phase, Pod, PodQuery, PodResourceClaim, PodRules, PodSpec, Shared, Symbol,
    Toleration, Volumes,
};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct WirePod {
    metadata: Meta,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec {
    scheduler_name: Option<Symbol>,
    node_name: Option<Symbol>,
    priority: Option<i32>,
    preemption_policy: Option<CompactString>,
    scheduling_gates: Vec<IgnoredAny>,
    active_deadline_seconds: Option<i64>,
    termination_grace_period_seconds: Option<i64>,
    #[serde(deserialize_with = "nullable")]
    pub containers: Vec<Container>,
    pub init_containers: Vec<Container>,
    pub resources: Requirements,
    pub overhead: Pairs<Quantity>,
    host_network: bool,
    host_users: Option<bool>,
    tolerations: Vec<Toleration>,
    node_selector: Pairs<Symbol>,
    affinity: Affinity,
    topology_spread_constraints: Vec<WireSpread>,
    volumes: Vec<WireVolume>,
    resource_claims: Vec<PodResourceClaim>,
    workload_ref: Option<IgnoredAny>,
    scheduling_group: Option<SchedulingGroup>,
    restart_policy: Option<CompactString>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SchedulingGroup {
    pod_group_name: Symbol,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Affinity {
    node_affinity: WireNodeAffinity,
    pod_affinity: WirePodAffinity,
    pod_anti_affinity: WirePodAffinity,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Container {
    pub name: CompactString,
    image: Symbol,
    restart_policy: Option<CompactString>,
    pub resources: Requirements,
    ports: Vec<Port>,
    restart_policy_rules: Vec<RestartRule>,
    volume_mounts: Vec<VolumeMount>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RestartRule {
    action: CompactString,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct VolumeMount {
    bind_mount_options: Vec<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Requirements {
    pub requests: Pairs<Quantity>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Port {
    host_port: i32,
    #[serde(rename = "hostIP")]
    host_ip: CompactString,
    protocol: CompactString,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Status {
    phase: Phase,
    start_time: Option<CompactString>,
    nominated_node_name: Option<Symbol>,
    conditions: Vec<WireCondition>,
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
    resource_claim_statuses: Vec<PodResourceClaim>,
    extended_resource_claim_status: Option<ExtendedClaimStatus>,
    /// These two are for the whole pod, and only a kubelet of 1.35 or later reports them.
    pub resources: Option<Requirements>,
    pub allocated_resources: Pairs<Quantity>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ExtendedClaimStatus {
    resource_claim_name: Symbol,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireCondition {
    r#type: CompactString,
    status: CompactString,
    reason: CompactString,
    message: String,
    observed_generation: i64,
    last_transition_time: Option<CompactString>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ContainerStatus {
    name: CompactString,
    pub resources: Option<Requirements>,
    pub allocated_resources: Pairs<Quantity>,
}

impl Container {
    pub(super) fn is_sidecar(&self) -> bool {
        self.restart_policy.as_deref() == Some("Always")
    }

    /// The name under which a node lists the image.
    fn tagged_image(&self) -> Symbol {
        let last_part = self.image.rsplit('/').next().unwrap_or_default();
        if last_part.contains(':') {
            self.image.clone()
        } else {
            Symbol::new(&format!("{}:latest", self.image))
        }
    }
}

impl Status {
    fn condition(&self, kind: &str) -> Option<&WireCondition> {
        self.conditions.iter().find(|condition| condition.r#type == kind)
    }

    pub(super) fn resize_is_infeasible(&self) -> bool {
        self.condition("PodResizePending").is_some_and(|condition| condition.reason == "Infeasible")
    }

    fn shows_preemption(&self) -> bool {
        self.condition("DisruptionTarget")
            .is_some_and(|it| it.status == "True" && it.reason == "PreemptionByScheduler")
    }

    pub(super) fn of_container(&self, name: &str) -> Option<&ContainerStatus> {
        self.container_statuses.iter().chain(&self.init_container_statuses).find(|status| status.name == name)
    }

    fn unscheduled(&self) -> Option<Box<Condition>> {
        let condition = self.condition("PodScheduled").filter(|condition| condition.status == "False")?;
        Some(Box::new(Condition {
            reason: Symbol::new(&condition.reason),
            message: Symbol::new(&condition.message),
            observed_generation: condition.observed_generation,
        }))
    }
}

impl Spec {
    fn host_ports(&self) -> Vec<HostPort> {
        let running =
            self.init_containers.iter().filter(|container| container.is_sidecar()).chain(&self.containers);
        running
            .flat_map(|container| &container.ports)
            .filter(|port| port.host_port > 0)
            .map(|port| HostPort {
                protocol: Symbol::new(if port.protocol.is_empty() { "TCP" } else { &port.protocol }),
                port: port.host_port,
                address: (!matches!(port.host_ip.as_str(), "" | "0.0.0.0"))
                    .then(|| Symbol::new(&port.host_ip)),
            })
            .collect()
    }

    fn container_requests(&self) -> Vec<ContainerRequest> {
        let mut all = Vec::new();
        for (container_index, container) in self.init_containers.iter().chain(&self.containers).enumerate() {
            let requests = &container.resources.requests.0;
            all.extend(requests.iter().filter(|(name, _)| name.contains('/')).map(|(resource, amount)| {
                ContainerRequest {
                    container: Symbol::new(&container.name),
                    container_index,
                    is_init: container_index < self.init_containers.len(),
                    request_index: requests.iter().filter(|(other, _)| other < resource).count(),
                    resource: resource.clone(),
                    amount: amount.units(),
                }
            }));
        }
        all.sort_by_key(|it| (it.container_index, it.request_index));
        all
    }

    fn required_features(&self) -> Features {
        let containers = || self.init_containers.iter().chain(&self.containers);
        let mut features = Features::empty();
        features.set(
            Features::RestartAllContainersOnContainerExits,
            containers()
                .flat_map(|it| &it.restart_policy_rules)
                .any(|rule| rule.action == "RestartAllContainers"),
        );
        features.set(
            Features::UserNamespacesHostNetworkSupport,
            self.host_network && self.host_users == Some(false),
        );
        features.set(
            Features::VolumeBindMountOptions,
            containers().flat_map(|it| &it.volume_mounts).any(|mount| !mount.bind_mount_options.is_empty()),
        );
        features
    }

    fn unsupported(&self) -> Option<String> {
        let fields = [
            (self.workload_ref.is_some(), "native gang scheduling (spec.workloadRef)"),
            (
                self.scheduling_group.as_ref().is_some_and(|it| it.pod_group_name.is_empty()),
                "a spec.schedulingGroup with no podGroupName",
            ),
        ];
        let (_, feature) = fields.iter().find(|(used, _)| *used)?;
        Some(format!("berth does not support {feature}, so it will not bind this pod"))
    }

    fn compile(self, status: &Status, namespace: &Symbol, labels: &Labels) -> PodSpec {
        let requests = requests::of_pod(&self, status);
        let (unsupported, host_ports) = (self.unsupported(), self.host_ports());
        let (container_requests, required_features) = (self.container_requests(), self.required_features());
        let Affinity { node_affinity, pod_affinity, pod_anti_affinity } = self.affinity;
        let affinity_terms: Vec<_> = pod_affinity
            .compile(true, namespace)
            .chain(pod_anti_affinity.compile(false, namespace))
            .collect();
        let constraints = self.topology_spread_constraints.into_iter();
        let rules = PodRules {
            tolerations: self.tolerations,
            node_selector: self.node_selector.requirements().collect(),
            node_affinity: node_affinity.compile(),
            host_ports,
            required_features,
            images: self
                .init_containers
                .iter()
                .chain(&self.containers)
                .map(Container::tagged_image)
                .collect(),
            spread: constraints.map(|constraint| constraint.compile(namespace, labels)).collect(),
            required_partners: required_partners(&affinity_terms),
            affinity_terms,
        };
        PodSpec {
            scheduler_name: self.scheduler_name.unwrap_or_else(|| Symbol::new("default-scheduler")),
            priority: self.priority.unwrap_or(0),
            never_preempts: self.preemption_policy.as_deref() == Some("Never"),
            gated: !self.scheduling_gates.is_empty(),
            scheduling_group: self.scheduling_group.map(|it| it.pod_group_name),
            unsupported: unsupported.as_deref().map(Symbol::new),
            requests: requests.actual,
            container_requests,
            resource_claims: self.resource_claims.into(),
            scoring_placed: requests.scoring_placed,
            scoring_incoming: requests.scoring_incoming,
            rules: rules.share(),
        }
    }
}

fn required_partners(terms: &[Shared<AffinityTerm>]) -> Option<Shared<PodQuery>> {
    let required = || terms.iter().filter(|term| term.role == AffinityRole::Required);
    required().next()?;
    let query = PodQuery {
        selector: required().flat_map(|term| term.pods.selector.requirements()).cloned().collect(),
        scopes: required().flat_map(|term| &term.pods.scopes).cloned().collect(),
        counts_terminating: true,
        owner: None,
    };
    Some(query.share())
}

pub(super) fn convert(wire: WirePod) -> (CompactString, Object) {
    let pod = assemble(wire, None);
    (pod.resource_version.clone(), Object::Pod(Arc::new(pod)))
}

/// A pod that holds one pod slot if it is bound, and reports `defect` if it is not.
pub(super) fn stand_in(metadata: Meta, spec: &Value, defect: &str) -> Pod {
    let text = |field: &str| spec.get(field).and_then(Value::as_str).map(Symbol::new);
    let spec = Spec { scheduler_name: text("schedulerName"), node_name: text("nodeName"), ..Spec::default() };
    assemble(WirePod { metadata, spec, status: Status::default() }, Some(defect))
}

fn assemble(WirePod { metadata, mut spec, status }: WirePod, defect: Option<&str>) -> Pod {
    let (uid, namespace) = (metadata.uid(), metadata.namespace_or_default());
    let (owner, owner_names) = (metadata.controlling_workload(), metadata.owner_names());
    let (is_fixture, created) = (metadata.is_owned_by_a_node_or_daemon_set(), metadata.created());
    let (first_owner, terminating) = (metadata.first_owner(), metadata.deletion_timestamp.is_some());
    let never_ends = is_fixture || metadata.is_kept_running(spec.restart_policy.as_deref() == Some("Always"));
    let labels = Labels::new(metadata.labels.0);
    let node_name = spec.node_name.take().filter(|name| !name.is_empty());
    let volumes = Volumes::new(spec.volumes.drain(..).filter_map(WireVolume::compile).collect());
    let seconds = |seconds: i64| Duration::from_secs(seconds.max(0).unsigned_abs());
    let grace = seconds(spec.termination_grace_period_seconds.unwrap_or(30));
    let time_limit = spec.active_deadline_seconds.map(|deadline| seconds(deadline).saturating_add(grace));
    let binding = status.condition("PodScheduled").filter(|it| time_limit.is_some() && it.status == "True");
    let bound_at = binding.and_then(|it| Moment::parse(it.last_transition_time.as_deref()?));
    let mut spec = spec.compile(&status, &namespace, &labels);
    spec.unsupported = defect.map(Symbol::new).or(spec.unsupported);
    Pod {
        uid,
        namespace,
        name: metadata.name,
        resource_version: metadata.resource_version,
        generation: metadata.generation,
        labels,
        annotations: Labels::new(metadata.annotations.0),
        owner: owner.map(Owner::share),
        first_owner,
        owner_names,
        is_fixture,
        never_ends,
        created,
        started: status.start_time.as_deref().and_then(Moment::parse),
        bound_at,
        time_limit,
        spec: spec.share(),
        volumes,
        node_name,
        terminating,
        preempted: terminating && status.shows_preemption(),
        phase: status.phase,
        unscheduled: status.unscheduled(),
        claim_statuses: ClaimStatuses::new(
            status.resource_claim_statuses,
            status.extended_resource_claim_status.map(|it| it.resource_claim_name),
        ),
        nominated_node: status.nominated_node_name.filter(|name| !name.is_empty()),
    }
}

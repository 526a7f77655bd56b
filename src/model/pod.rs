//! Pods.

use std::fmt;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use compact_str::CompactString;
use serde::Deserialize;

use super::intern::Interner;
use super::{
    AffinityTerm, ClaimStatuses, Condition, ContainerRequest, Effect, Features, Kind, Labels, Moment,
    NodeAffinity, ObjectRef, PODS, PodQuery, PodResourceClaim, Resources, ScoringRequests, Selector, Shared,
    Spread, Symbol, Taint, Toleration, Volumes,
};

/// An object's identity. Names are reused; this never is.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(from = "CompactString")]
pub struct Uid(Arc<str>);

impl From<CompactString> for Uid {
    fn from(text: CompactString) -> Self {
        Self::new(&text)
    }
}

impl serde::Serialize for Uid {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0)
    }
}

impl Uid {
    /// A UID as the API server writes it.
    pub fn new(text: &str) -> Self {
        Self(text.into())
    }

    /// The UID as the API server writes it.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Owner {
    pub kind: Kind,
    pub name: Symbol,
    pub uid: Symbol,
}

impl Owner {
    pub(super) fn share(self) -> Shared<Self> {
        static OWNERS: LazyLock<Interner<Owner>> = LazyLock::new(Interner::new);
        OWNERS.intern(self)
    }
}

/// A pod's first owner reference, of whatever kind.
#[derive(Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "they are an OwnerReference's fields")]
pub struct FirstOwner {
    pub api_version: CompactString,
    pub kind: CompactString,
    pub name: Symbol,
    pub uid: Symbol,
    pub is_the_only_one: bool,
}

impl FirstOwner {
    pub(super) fn share(self) -> Shared<Self> {
        static OWNERS: LazyLock<Interner<FirstOwner>> = LazyLock::new(Interner::new);
        OWNERS.intern(self)
    }
}

/// A pod's `status.phase`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[allow(missing_docs, reason = "Kubernetes' own names")]
pub enum Phase {
    Running,
    Succeeded,
    Failed,
    #[default]
    #[serde(other)]
    Pending,
}

/// The parts of a Pod that scheduling reads. It displays as `namespace/name`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pod {
    /// Its identity.
    pub uid: Uid,
    /// Its namespace.
    pub namespace: Symbol,
    /// Its name.
    pub name: CompactString,
    /// For the precondition of a write.
    pub resource_version: CompactString,
    pub(crate) generation: i64,
    /// Its labels.
    pub labels: Labels,
    /// Its annotations.
    pub annotations: Labels,
    /// The workload that controls the pod, if it is of a kind that berth watches.
    pub(crate) owner: Option<Shared<Owner>>,
    /// Its first owner reference.
    pub first_owner: Option<Shared<FirstOwner>>,
    /// The names of all its owners, sorted and joined by commas.
    pub owner_names: Symbol,
    /// Whether it stays for as long as its node does, as a DaemonSet's or a static pod does.
    pub is_fixture: bool,
    /// Whether a controller keeps it running until someone says otherwise, as a Deployment does.
    pub(crate) never_ends: bool,
    /// Its `creationTimestamp`.
    pub created: Option<Moment>,
    pub(crate) started: Option<Moment>,
    /// When it was bound. It is kept only for a pod with a time limit.
    pub(crate) bound_at: Option<Moment>,
    /// Its `activeDeadlineSeconds` and its grace period, after which the kubelet has stopped it.
    pub time_limit: Option<Duration>,
    /// Its scheduling rules.
    pub spec: Shared<PodSpec>,
    /// The volumes that limit where it can run.
    pub volumes: Volumes,
    /// The ResourceClaims that were made for it.
    pub claim_statuses: ClaimStatuses,
    /// Its node, once the API server shows it bound.
    pub node_name: Option<Symbol>,
    /// Whether it is being deleted.
    pub terminating: bool,
    /// Whether it is terminating because a scheduler evicted it.
    pub(crate) preempted: bool,
    /// Its phase.
    pub phase: Phase,
    pub(crate) nominated_node: Option<Symbol>,
    /// The `PodScheduled` condition, while it is false.
    pub(crate) unscheduled: Option<Box<Condition>>,
}

impl Pod {
    /// The pod's identity.
    pub fn uid(&self) -> &Uid {
        &self.uid
    }

    /// The pod's namespace.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// The pod's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// `spec.priority`, or 0.
    pub fn priority(&self) -> i32 {
        self.spec.priority
    }

    /// The value of a label.
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get_str(key)
    }

    /// The value of an annotation.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get_str(key)
    }

    /// What the whole pod needs: millicores for `cpu`, whole units for any other resource.
    pub fn request(&self, resource: &str) -> i64 {
        self.spec.requests.get(&Symbol::new(resource))
    }

    /// The pod's path on the API server.
    pub fn path(&self) -> String {
        format!("/api/v1/namespaces/{}/pods/{}", self.namespace, self.name)
    }

    /// The pod as the subject of an Event or a request.
    pub fn reference(&self) -> ObjectRef {
        let (namespace, name) = (self.namespace.clone(), Symbol::new(&self.name));
        ObjectRef { kind: Kind::Pod.api(), namespace, name, uid: self.uid.clone() }
    }

    /// The message of its `PodScheduled` condition, while that is false.
    pub fn unschedulable_message(&self) -> Option<&Symbol> {
        self.unscheduled.as_ref().map(|condition| &condition.message)
    }

    /// Whether one workload controls both pods, or none controls either.
    pub fn has_the_controller_of(&self, other: &Self) -> bool {
        self.owner == other.owner
    }

    /// Whether it has succeeded or failed.
    pub fn is_finished(&self) -> bool {
        matches!(self.phase, Phase::Succeeded | Phase::Failed)
    }

    /// When it will have ended at the latest, if it starts `now` or has started.
    pub(crate) fn ends_by(&self, now: Moment) -> Option<Moment> {
        let start = self.started.or(self.bound_at).or(self.created).filter(|_| self.node_name.is_some());
        Some(start.unwrap_or(now) + self.time_limit?)
    }

    /// Whether deleting it would free its room for good.
    pub(crate) fn can_be_deleted(&self) -> bool {
        self.node_name.is_some() && !self.is_fixture
    }

    pub(crate) fn with_spec(&self, edit: impl FnOnce(&mut PodSpec)) -> Self {
        let mut spec = PodSpec::clone(&self.spec);
        edit(&mut spec);
        Self { spec: spec.share(), ..self.clone() }
    }

    /// Whether no plugin could tell this version of the pod from `other`.
    pub(crate) fn schedules_like(&self, other: &Self) -> bool {
        self.spec == other.spec
            && self.labels == other.labels
            && self.annotations == other.annotations
            && self.owner == other.owner
            && self.first_owner == other.first_owner
            && self.volumes == other.volumes
            && self.time_limit == other.time_limit
            && self.claim_statuses == other.claim_statuses
    }
}

impl fmt::Display for Pod {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// A pod's compiled scheduling rules. The pods of one template share one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodSpec {
    /// Its `schedulerName`.
    pub scheduler_name: Symbol,
    pub(crate) priority: i32,
    pub(crate) never_preempts: bool,
    /// Whether it has scheduling gates.
    pub gated: bool,
    /// The PodGroup of Kubernetes' own API that it names.
    pub scheduling_group: Option<Symbol>,
    /// Why berth must not bind this pod, if it needs something that berth lacks.
    pub(crate) unsupported: Option<Symbol>,
    /// What the whole pod asks of a node.
    pub requests: Resources,
    /// Its containers' requests for the resources that devices and extenders can serve.
    pub container_requests: Vec<ContainerRequest>,
    /// Its `resourceClaims`.
    pub resource_claims: Box<[PodResourceClaim]>,
    /// How the pod counts in NodeResourcesFit's score once it is on a node.
    pub(crate) scoring_placed: ScoringRequests,
    /// How it counts in that score while it is the pod being scheduled.
    pub(crate) scoring_incoming: Resources,
    pub(crate) rules: Shared<PodRules>,
}

/// The part of a spec that pods still share when each has a size of its own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct PodRules {
    pub tolerations: Vec<Toleration>,
    pub node_selector: Selector,
    pub node_affinity: NodeAffinity,
    pub host_ports: Vec<HostPort>,
    pub required_features: Features,
    /// One for each container, tagged.
    pub images: Vec<Symbol>,
    pub spread: Vec<Spread>,
    pub affinity_terms: Vec<Shared<AffinityTerm>>,
    /// The pods that match every required affinity term at once.
    pub required_partners: Option<Shared<PodQuery>>,
}

impl PodRules {
    pub(crate) fn share(self) -> Shared<Self> {
        static RULES: LazyLock<Interner<PodRules>> = LazyLock::new(Interner::new);
        RULES.intern(self)
    }
}

impl Default for Shared<PodRules> {
    fn default() -> Self {
        PodRules::default().share()
    }
}

impl PodSpec {
    pub(super) fn share(self) -> Shared<Self> {
        static SPECS: LazyLock<Interner<PodSpec>> = LazyLock::new(Interner::new);
        SPECS.intern(self)
    }

    /// Its request, where a pod itself counts as one of `pods`.
    pub fn takes(&self, resource: &Symbol) -> i64 {
        if *resource == *PODS { 1 } else { self.requests.get(resource) }
    }

    pub(crate) fn tolerates(&self, taint: &Taint) -> bool {
        self.rules.tolerations.iter().any(|toleration| toleration.tolerates(taint))
    }

    /// Whether it tolerates a `NoSchedule` taint with this key and no value.
    pub fn tolerates_no_schedule(&self, key: &str) -> bool {
        self.tolerates(&Taint { key: Symbol::new(key), value: Symbol::default(), effect: Effect::NoSchedule })
    }

    pub(crate) fn is_repelled_by(&self, taint: &Taint) -> bool {
        taint.repels(&self.rules.tolerations)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct HostPort {
    pub protocol: Symbol,
    pub port: i32,
    /// `None` is every address.
    pub address: Option<Symbol>,
}

impl HostPort {
    pub(crate) fn clashes_with(&self, other: &Self) -> bool {
        let on_one_address =
            self.address.as_ref().zip(other.address.as_ref()).is_none_or(|(own, other)| own == other);
        (&self.protocol, self.port) == (&other.protocol, other.port) && on_one_address
    }
}

/// A million pods that all differ have to fit in 1 GiB, and the allocator's next sizes are a quarter larger.
#[test]
fn a_pod_and_its_spec_stay_small() {
    assert!(
        size_of::<Pod>() <= 240 && size_of::<PodSpec>() <= 176,
        "{} and {}",
        size_of::<Pod>(),
        size_of::<PodSpec>()
    );
}

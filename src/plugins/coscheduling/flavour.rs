//! The ways in which a pod can join a gang.

use std::sync::LazyLock;

use crate::{ApiKind, GangId, Pod, Symbol};

const fn pod_groups(group: &'static str, version: &'static str) -> ApiKind {
    ApiKind::namespaced(group, version, "PodGroup", "podgroups")
}

/// In the order of [`Flavour`]. A group's id has the first of its flavour's kinds.
pub(super) static KINDS: [ApiKind; 5] = [
    pod_groups("scheduling.x-k8s.io", "v1alpha1"),
    pod_groups("scheduling.sigs.k8s.io", "v1alpha1"),
    pod_groups("scheduling.volcano.sh", "v1beta1"),
    pod_groups("scheduling.k8s.io", "v1beta1"),
    pod_groups("scheduling.k8s.io", "v1alpha2"),
];
/// No API serves it.
static BY_LABELS: ApiKind = pod_groups("pod-group.scheduling.sigs.k8s.io", "");

pub(super) const MIN_AVAILABLE: &str = "pod-group.scheduling.sigs.k8s.io/min-available";
pub(super) const GROUP_MIN_MEMBER: &str = "scheduling.volcano.sh/group-min-member";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flavour {
    /// scheduler-plugins from v0.25.
    Current,
    /// scheduler-plugins v0.19 to v0.24.
    Old,
    Volcano,
    /// Kubernetes from 1.36.
    Native,
    /// Two labels on each member, and no object.
    Labels,
}

impl Flavour {
    pub(super) fn kind(self) -> &'static ApiKind {
        if self == Self::Labels { &BY_LABELS } else { &KINDS[self as usize] }
    }

    pub(super) fn of(kind: &ApiKind) -> Option<Self> {
        let all = [Self::Current, Self::Old, Self::Volcano, Self::Native, Self::Labels];
        all.into_iter().find(|it| (it.kind().group, it.kind().kind) == (kind.group, kind.kind))
    }
}

/// The name that Volcano's controller gives the group of a pod that has none, so that the two agree.
pub(super) fn implied_name(pod: &Pod) -> Symbol {
    let owner = pod.first_owner.as_ref().map_or(pod.uid.as_str(), |owner| &owner.uid);
    Symbol::new(&format!("podgroup-{owner}"))
}

/// The first key that the pod has decides, and an empty value means no group.
pub(crate) fn group_named_by(pod: &Pod) -> Option<GangId> {
    static KEYS: LazyLock<[Symbol; 7]> = LazyLock::new(|| {
        [
            "scheduling.x-k8s.io/pod-group",
            "pod-group.scheduling.sigs.k8s.io",
            "scheduling.k8s.io/group-name",
            "scheduling.volcano.sh/group-name",
            "pod-group.scheduling.sigs.k8s.io/name",
            MIN_AVAILABLE,
            GROUP_MIN_MEMBER,
        ]
        .map(Symbol::new)
    });
    let [current, old, volcano, other_volcano, name, min_available, min_member] = &*KEYS;
    let (labels, annotations) = (&pod.labels, &pod.annotations);
    let as_a = |flavour: Flavour, name: Option<&Symbol>| Some((flavour, name?.clone()));
    let (flavour, name) = as_a(Flavour::Native, pod.spec.scheduling_group.as_ref())
        .or_else(|| as_a(Flavour::Current, labels.get(current)))
        .or_else(|| as_a(Flavour::Old, labels.get(old)))
        .or_else(|| as_a(Flavour::Volcano, annotations.get(volcano).or(annotations.get(other_volcano))))
        .or_else(|| as_a(Flavour::Labels, labels.get(min_available).and_then(|_| labels.get(name))))
        .or_else(|| annotations.get(min_member).map(|_| (Flavour::Volcano, implied_name(pod))))?;
    (!name.is_empty()).then(|| GangId { namespace: pod.namespace.clone(), name, kind: flavour.kind() })
}

/// The role of a KubeCluster's head pod 0. No Volcano task can have this name.
pub(super) static HEAD: LazyLock<Symbol> = LazyLock::new(|| Symbol::new("head pod"));

/// [`HEAD`], Volcano's task name, or the empty string.
pub(super) fn role_of(pod: &Pod) -> Symbol {
    static KEY: LazyLock<Symbol> = LazyLock::new(|| Symbol::new("volcano.sh/task-spec"));
    // The misspellings are the kubecluster operator's.
    if pod.label("kubeclusetr.org/clusetr-role") == Some("controller")
        && pod.label("kubeclusetr.org/replica-index") == Some("0")
    {
        return HEAD.clone();
    }
    pod.annotations.get(&KEY).or_else(|| pod.labels.get(&KEY)).cloned().unwrap_or_default()
}

/// The one condition of Kubernetes' own PodGroup that a scheduler writes.
pub(super) fn native_condition(kind: &ApiKind) -> &'static str {
    if kind.version == "v1alpha2" { "PodGroupScheduled" } else { "PodGroupInitiallyScheduled" }
}

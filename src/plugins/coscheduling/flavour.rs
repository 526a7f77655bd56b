//! The three kinds of PodGroup, and how a pod joins each.

use std::sync::LazyLock;

use crate::model::{ApiKind, GangId, Pod, Symbol};
use crate::plugins::kube_cluster::is_first_head;

const fn pod_groups(group: &'static str, version: &'static str) -> ApiKind {
    ApiKind::namespaced(group, version, "PodGroup", "podgroups")
}

static KINDS: [ApiKind; 3] = [
    pod_groups("scheduling.x-k8s.io", "v1alpha1"),
    pod_groups("scheduling.sigs.k8s.io", "v1alpha1"),
    pod_groups("scheduling.volcano.sh", "v1beta1"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flavour {
    /// scheduler-plugins from v0.25.
    Current,
    /// scheduler-plugins v0.19 to v0.24.
    Old,
    Volcano,
}

impl Flavour {
    pub(super) const ALL: [Self; 3] = [Self::Current, Self::Old, Self::Volcano];

    pub(crate) fn kind(self) -> &'static ApiKind {
        &KINDS[self as usize]
    }

    pub(super) fn of(kind: &ApiKind) -> Option<Self> {
        Self::ALL.into_iter().find(|flavour| flavour.kind().group == kind.group)
    }
}

/// The first key that the pod has decides, and an empty value means no group.
pub(crate) fn group_named_by(pod: &Pod) -> Option<GangId> {
    static KEYS: LazyLock<[Symbol; 4]> = LazyLock::new(|| {
        [
            "scheduling.x-k8s.io/pod-group",
            "pod-group.scheduling.sigs.k8s.io",
            "scheduling.k8s.io/group-name",
            "scheduling.volcano.sh/group-name",
        ]
        .map(Symbol::new)
    });
    let places = [
        (&pod.labels, Flavour::Current),
        (&pod.labels, Flavour::Old),
        (&pod.annotations, Flavour::Volcano),
        (&pod.annotations, Flavour::Volcano),
    ];
    let (name, flavour) =
        KEYS.iter().zip(places).find_map(|(key, (map, flavour))| Some((map.get(key)?, flavour)))?;
    (!name.is_empty()).then(|| GangId {
        namespace: pod.namespace.clone(),
        name: name.clone(),
        kind: flavour.kind(),
    })
}

/// The role of a KubeCluster's head pod 0. No Volcano task can have this name.
pub(super) static HEAD: LazyLock<Symbol> = LazyLock::new(|| Symbol::new("head pod"));

/// [`HEAD`], Volcano's task name, or the empty string.
pub(super) fn role_of(pod: &Pod) -> Symbol {
    static KEY: LazyLock<Symbol> = LazyLock::new(|| Symbol::new("volcano.sh/task-spec"));
    if is_first_head(pod) {
        return HEAD.clone();
    }
    pod.annotations.get(&KEY).or_else(|| pod.labels.get(&KEY)).cloned().unwrap_or_default()
}

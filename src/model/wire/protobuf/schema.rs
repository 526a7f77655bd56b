//! The protobuf numbers of the fields that berth reads of pods and nodes. A field that a wire struct gains belongs here too.

use super::Field;
use super::Shape::{self, Bytes, Flag, Inline, List, Map, Message, Number, Quantity, Text, Time};
use crate::model::Kind;

/// `None` for the kinds that are asked for as JSON. They are too few or too small to gain much.
pub(crate) fn of(kind: Kind) -> Option<Shape> {
    match kind {
        Kind::Pod => Some(POD),
        Kind::Node => Some(NODE),
        _ => None,
    }
}

/// No field has this number. It marks a name that the struct reads for other kinds.
const ABSENT: u64 = 0;

/// Only its presence counts.
const OPAQUE: Shape = Message(&[]);
const TEXTS: Shape = List(&Text);
const LABELS: Shape = Map(&Text);
const AMOUNTS: Shape = Map(&Quantity);

const POD: Shape = Message(&[METADATA, (2, "spec", POD_SPEC), (3, "status", POD_STATUS)]);

const NODE: Shape = Message(&[METADATA, (2, "spec", NODE_SPEC), (3, "status", NODE_STATUS)]);

/// A name that a struct reads and its schema lacks. Protobuf would silently never give it.
pub(super) fn first_missing(name: &str, wanted: &[&'static str], shape: Shape) -> Option<&'static str> {
    fn has(known: &[Field], wanted: &str) -> bool {
        known
            .iter()
            .any(|(_, name, shape)| *name == wanted || matches!(shape, Inline(inner) if has(inner, wanted)))
    }
    match shape {
        // One struct reads every sort of disk, and each sort has only some of its fields.
        Message(known) if name != "DiskSource" => wanted.iter().copied().find(|wanted| !has(known, wanted)),
        _ => None,
    }
}

pub(crate) const ANY_OBJECT: Shape = Message(&[METADATA]);

pub(crate) const PAGE: Shape = Message(&[
    (1, "metadata", Message(&[(2, "resourceVersion", Text), (3, "continue", Text)])),
    (2, "items", List(&Bytes)),
]);

pub(crate) const WATCH_EVENT: Shape = Message(&[(1, "type", Text), (2, "", Inline(&[(1, "object", Bytes)]))]);

pub(crate) const STATUS: Shape = Message(&[(3, "message", Text), (6, "code", Number)]);

const METADATA: Field = (
    1,
    "metadata",
    Message(&[
        (1, "name", Text),
        (3, "namespace", Text),
        (5, "uid", Text),
        (6, "resourceVersion", Text),
        (7, "generation", Number),
        (8, "creationTimestamp", Time),
        (9, "deletionTimestamp", Time),
        (11, "labels", LABELS),
        (12, "annotations", LABELS),
        (13, "ownerReferences", List(&OWNER)),
    ]),
);

const OWNER: Shape = Message(&[
    (1, "kind", Text),
    (3, "name", Text),
    (4, "uid", Text),
    (5, "apiVersion", Text),
    (6, "controller", Flag),
]);

const NODE_SPEC: Shape = Message(&[
    (4, "unschedulable", Flag),
    (5, "taints", List(&Message(&[(1, "key", Text), (2, "value", Text), (3, "effect", Text)]))),
]);

const NODE_STATUS: Shape = Message(&[
    (2, "allocatable", AMOUNTS),
    (5, "addresses", List(&Message(&[(1, "type", Text), (2, "address", Text)]))),
    (8, "images", List(&Message(&[(1, "names", TEXTS), (2, "sizeBytes", Number)]))),
    (14, "declaredFeatures", TEXTS),
]);

const POD_SPEC: Shape = Message(&[
    (1, "volumes", List(&Message(&[(1, "name", Text), (2, "", VOLUME_SOURCE)]))),
    (2, "containers", List(&CONTAINER)),
    (3, "restartPolicy", Text),
    (4, "terminationGracePeriodSeconds", Number),
    (5, "activeDeadlineSeconds", Number),
    (7, "nodeSelector", LABELS),
    (10, "nodeName", Text),
    (11, "hostNetwork", Flag),
    (18, "affinity", AFFINITY),
    (19, "schedulerName", Text),
    (20, "initContainers", List(&CONTAINER)),
    (22, "tolerations", List(&TOLERATION)),
    (25, "priority", Number),
    (31, "preemptionPolicy", Text),
    (32, "overhead", AMOUNTS),
    (33, "topologySpreadConstraints", List(&SPREAD)),
    (37, "hostUsers", Flag),
    (38, "schedulingGates", List(&OPAQUE)),
    (
        39,
        "resourceClaims",
        List(&Message(&[
            (1, "name", Text),
            (3, "resourceClaimName", Text),
            (4, "resourceClaimTemplateName", Text),
        ])),
    ),
    (40, "resources", REQUIREMENTS),
    (42, "workloadRef", OPAQUE),
    (43, "schedulingGroup", Message(&[(1, "podGroupName", Text)])),
]);

const POD_STATUS: Shape = Message(&[
    (1, "phase", Text),
    (2, "conditions", List(&CONDITION)),
    (7, "startTime", Time),
    (8, "containerStatuses", List(&CONTAINER_STATUS)),
    (10, "initContainerStatuses", List(&CONTAINER_STATUS)),
    (11, "nominatedNodeName", Text),
    (
        15,
        "resourceClaimStatuses",
        List(&Message(&[
            (1, "name", Text),
            (2, "resourceClaimName", Text),
            (ABSENT, "resourceClaimTemplateName", Text),
        ])),
    ),
    (18, "extendedResourceClaimStatus", Message(&[(2, "resourceClaimName", Text)])),
    (19, "allocatedResources", AMOUNTS),
    (20, "resources", REQUIREMENTS),
]);

const CONDITION: Shape = Message(&[
    (1, "type", Text),
    (2, "status", Text),
    (4, "lastTransitionTime", Time),
    (5, "reason", Text),
    (6, "message", Text),
    (7, "observedGeneration", Number),
]);

const CONTAINER: Shape = Message(&[
    (1, "name", Text),
    (2, "image", Text),
    (6, "ports", List(&Message(&[(2, "hostPort", Number), (4, "protocol", Text), (5, "hostIP", Text)]))),
    (8, "resources", REQUIREMENTS),
    (9, "volumeMounts", List(&Message(&[(8, "bindMountOptions", TEXTS)]))),
    (24, "restartPolicy", Text),
    (25, "restartPolicyRules", List(&Message(&[(1, "action", Text)]))),
]);

const CONTAINER_STATUS: Shape =
    Message(&[(1, "name", Text), (10, "allocatedResources", AMOUNTS), (11, "resources", REQUIREMENTS)]);

const REQUIREMENTS: Shape = Message(&[(2, "requests", AMOUNTS)]);

const TOLERATION: Shape =
    Message(&[(1, "key", Text), (2, "operator", Text), (3, "value", Text), (4, "effect", Text)]);

const EXPRESSIONS: Shape = List(&Message(&[(1, "key", Text), (2, "operator", Text), (3, "values", TEXTS)]));

const SELECTOR: Shape = Message(&[(1, "matchLabels", LABELS), (2, "matchExpressions", EXPRESSIONS)]);

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

const AFFINITY: Shape = Message(&[
    (1, "nodeAffinity", NODE_AFFINITY),
    (2, "podAffinity", POD_AFFINITY),
    (3, "podAntiAffinity", POD_AFFINITY),
]);

const NODE_AFFINITY: Shape = Message(&[
    (1, REQUIRED, Message(&[(1, "nodeSelectorTerms", List(&NODE_TERM))])),
    (2, PREFERRED, List(&Message(&[(1, "weight", Number), (2, "preference", NODE_TERM)]))),
]);

const NODE_TERM: Shape = Message(&[(1, "matchExpressions", EXPRESSIONS), (2, "matchFields", EXPRESSIONS)]);

const POD_AFFINITY: Shape = Message(&[
    (1, REQUIRED, List(&POD_TERM)),
    (2, PREFERRED, List(&Message(&[(1, "weight", Number), (2, "podAffinityTerm", POD_TERM)]))),
]);

const POD_TERM: Shape = Message(&[
    (1, "labelSelector", SELECTOR),
    (2, "namespaces", TEXTS),
    (3, "topologyKey", Text),
    (4, "namespaceSelector", SELECTOR),
]);

const SPREAD: Shape = Message(&[
    (1, "maxSkew", Number),
    (2, "topologyKey", Text),
    (3, "whenUnsatisfiable", Text),
    (4, "labelSelector", SELECTOR),
    (5, "minDomains", Number),
    (6, "nodeAffinityPolicy", Text),
    (7, "nodeTaintsPolicy", Text),
    (8, "matchLabelKeys", TEXTS),
]);

const VOLUME_SOURCE: Shape = Inline(&[
    (3, "gcePersistentDisk", Message(&[(1, "pdName", Text), (4, "readOnly", Flag)])),
    (4, "awsElasticBlockStore", Message(&[(1, "volumeID", Text), (4, "readOnly", Flag)])),
    (8, "iscsi", Message(&[(2, "iqn", Text), (6, "readOnly", Flag)])),
    (10, "persistentVolumeClaim", Message(&[(1, "claimName", Text)])),
    (
        11,
        "rbd",
        Message(&[(1, "monitors", TEXTS), (2, "image", Text), (4, "pool", Text), (8, "readOnly", Flag)]),
    ),
    (13, "cinder", Message(&[(1, "volumeID", Text), (3, "readOnly", Flag)])),
    (22, "azureDisk", Message(&[(2, "diskURI", Text), (5, "readOnly", Flag)])),
    (24, "portworxVolume", Message(&[(1, "volumeID", Text), (3, "readOnly", Flag)])),
    (
        28,
        "csi",
        Message(&[(1, "driver", Text), (4, "volumeAttributes", LABELS), (ABSENT, "volumeHandle", Text)]),
    ),
    (29, "ephemeral", OPAQUE),
]);

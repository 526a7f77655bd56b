//! Compact forms of the cluster's objects. Everything else is written in these terms.

mod change;
mod custom;
mod gang;
mod intern;
mod labels;
mod node;
mod object;
mod placement;
mod pod;
pub(crate) mod quantity;
mod rank;
mod report;
mod resources;
mod selector;
mod taint;
mod time;
mod volume;
pub(crate) mod wire;

pub use change::{Change, Changes};
pub(crate) use change::{Likeness, Prospect};
pub(crate) use custom::{ApiKind, CustomEvent, CustomObject, ObjectRef, Scope};
pub(crate) use gang::{GangId, Headcount};
pub(crate) use intern::{Shared, Symbol};
pub(crate) use labels::{HOSTNAME_LABEL, Labels, ZONE_LABEL};
pub(crate) use node::Features;
pub use node::{Node, NodeId};
pub(crate) use object::{Kind, Namespace, Object, ObjectId, WatchEvent, Workload};
pub(crate) use placement::{
    AffinityRole, AffinityTerm, NamespaceScope, NodeAffinity, NodeTerm, PodQuery, Spread, SpreadRule,
};
pub(crate) use pod::{FirstOwner, HostPort, Owner, Phase, PodSpec};
pub use pod::{Pod, Uid};
pub use rank::Rank;
pub(crate) use report::{Bulletin, Condition, ConditionWrite, Event, EventKind, PendingStatus, Remark};
pub(crate) use resources::{
    CPU, MEMORY, PODS, Resources, ScoringRequests, format_amount, format_roughly, is_extended, is_optional,
};
pub(crate) use selector::{Requirement, Selector, Test};
pub(crate) use taint::{CORDON, Effect, Taint, Toleration};
pub(crate) use time::{Clock, ManualClock, Moment, SystemClock};
pub(crate) use volume::{Disk, DiskKind, Volume, VolumeSource, Volumes};

//! Compact forms of the cluster's objects. Everything else is written in these terms.

mod change;
mod custom;
mod devices;
mod gang;
mod intern;
mod node;
mod object;
mod placement;
mod pod;
pub(crate) mod quantity;
mod report;
mod resources;
mod selector;
mod sweep;
mod time;
mod volume;
pub(crate) mod wire;

pub use change::{Change, Changes};
pub(crate) use change::{PodSignature, QueueingHint};
pub use custom::Table;
pub use custom::{ApiKind, CustomEvent, CustomObject, ObjectRef, Scope};
pub use devices::{ClaimStatuses, ContainerRequest, PodResourceClaim};
pub use gang::{GangId, Headcount, Rank, Standing};
pub(crate) use intern::Interner;
pub use intern::{Shared, Symbol};
pub(crate) use node::Features;
pub(crate) use node::{CORDON, Effect};
pub use node::{Node, NodeId, Taint, Toleration};
pub use object::Workload;
pub(crate) use object::{Kind, Namespace, Object, ObjectId, WatchEvent};
pub use placement::NodeSelector;
pub(crate) use placement::{
    AffinityRole, AffinityTerm, NamespaceScope, NodeAffinity, NodeTerm, PodQuery, Spread, SpreadRule,
};
pub use pod::{FirstOwner, Phase, Pod, PodSpec, Uid};
pub(crate) use pod::{HostPort, Owner, PodRules};
pub use quantity::Quantity;
pub use report::Event;
pub(crate) use report::{Condition, ConditionWrite, EventKind, PendingStatus, PodEvent};
pub use resources::{CPU, MEMORY, PODS, Resources, format_amount, format_roughly, is_extended};
pub(crate) use resources::{ScoringRequests, is_optional};
pub(crate) use selector::{HOSTNAME_LABEL, ZONE_LABEL};
pub use selector::{Labels, Selector};
pub(crate) use selector::{Requirement, Test};
pub(crate) use sweep::Sweep;
pub use time::{Backoff, Moment};
pub(crate) use time::{Clock, ManualClock, SystemClock};
pub use volume::Volumes;
pub(crate) use volume::{Disk, DiskKind, Volume, VolumeSource};

//! What each node offers, and how much of that is spoken for.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::driver::{Inline, Pool, VolumeType, in_whole_extents, inline_volumes};
use super::resources::Offer;
use crate::{CustomObject, NodeId, NodeSet, ObjectRef, Pod, Symbol, Table};

/// On a pod, the name of a placeholder pod in its namespace whose inline volumes' space it takes over.
pub(super) const TAKES_OVER: &str = "open-local.berth/takes-over";

/// The space that one PersistentVolume or one hold takes.
#[derive(Clone, PartialEq)]
pub(super) struct Charge {
    pub node: Symbol,
    pub pool: Pool,
    pub size: i64,
}

pub(super) struct Group {
    pub name: Symbol,
    pub capacity: i64,
    pub used: i64,
}

pub(super) struct Device {
    pub name: Symbol,
    pub size: i64,
    pub media: Symbol,
    pub is_busy: bool,
}

/// A node's pools as they stand, laid out for planning.
#[derive(Default)]
pub(super) struct Room {
    pub is_offered: bool,
    pub groups: SmallVec<[Group; 2]>,
    pub devices: Box<[Device]>,
}

pub(super) struct Tenant {
    pub pod: Arc<Pod>,
    pub inline: Vec<Inline>,
}

/// A node's usage, which is kept whether or not the node and its pools exist.
#[derive(Default)]
pub(super) struct Book {
    /// Bytes of a volume group, or users of a device.
    charged: BTreeMap<Pool, i128>,
    pub charges: i64,
    /// The placed pods that have inline volumes or take over another's.
    tenants: Vec<Tenant>,
}

fn takes_over(pod: &Pod, placeholder: &Pod) -> bool {
    pod.annotation(TAKES_OVER) == Some(placeholder.name())
        && pod.namespace == placeholder.namespace
        && pod.uid != placeholder.uid
}

impl Book {
    /// The tenants whose space no pod here has taken over.
    pub(super) fn counted(&self) -> impl Iterator<Item = &Tenant> {
        // A placeholder cannot itself take over, or two could cancel each other out.
        let is_taker = |tenant: &&Tenant| tenant.pod.annotation(TAKES_OVER).is_some();
        let takers: Vec<&Tenant> = self.tenants.iter().filter(is_taker).collect();
        self.tenants.iter().filter(move |tenant| {
            is_taker(tenant) || !takers.iter().any(|taker| takes_over(&taker.pod, &tenant.pod))
        })
    }

    fn room(&self, offer: &Offer) -> Room {
        let bytes = |amount: i128| i64::try_from(amount).unwrap_or(i64::MAX);
        let charged =
            |kind, name: &Symbol| *self.charged.get(&Pool { kind, name: name.clone() }).unwrap_or(&0);
        let groups = offer.groups.iter().map(|group| {
            let inline = self.counted().flat_map(|tenant| &tenant.inline).filter(|it| it.group == group.name);
            let used =
                charged(VolumeType::Lvm, &group.name) + inline.map(|it| i128::from(it.size)).sum::<i128>();
            Group { name: group.name.clone(), capacity: bytes(group.allocatable.into()), used: bytes(used) }
        });
        let devices = offer.devices.iter().map(|device| Device {
            name: device.name.clone(),
            size: bytes(device.total.into()),
            media: device.media_type.clone(),
            is_busy: charged(VolumeType::Device, &device.name) > 0,
        });
        Room { is_offered: true, groups: groups.collect(), devices: devices.collect() }
    }
}

#[derive(Default)]
pub(super) struct Books {
    offers: Table<Symbol, Offer>,
    pub by_node: HashMap<Symbol, Book>,
    ids: HashMap<Symbol, NodeId>,
    /// By node id.
    rooms: Vec<Room>,
    no_room: Room,
    /// The nodes with at least one pool.
    pub storage_nodes: NodeSet,
    /// How the charges have moved on balance since `take_news`.
    shifts: BTreeMap<(Symbol, Pool), i128>,
}

impl Books {
    pub(super) fn room(&self, node: NodeId) -> &Room {
        self.rooms.get(node.index()).unwrap_or(&self.no_room)
    }

    /// In no fixed order.
    pub(super) fn rooms(&self) -> impl Iterator<Item = (&Symbol, &Room)> {
        self.ids.iter().map(|(name, id)| (name, self.room(*id)))
    }

    /// The space that the pod would take over on a node.
    pub(super) fn handed_over(&self, node: &Symbol, pod: &Pod) -> &[Inline] {
        let mut tenants = self.by_node.get(node).into_iter().flat_map(Book::counted);
        let placeholder =
            tenants.find(|it| takes_over(pod, &it.pod) && it.pod.annotation(TAKES_OVER).is_none());
        placeholder.map_or(&[], |tenant| &tenant.inline)
    }

    /// Returns whether the offer differs. The agent rewrites it every minute.
    pub(super) fn set_offer(&mut self, id: &ObjectRef, object: Option<&CustomObject>) -> bool {
        let differs = self.offers.update(id.name.clone(), id, object, Offer::read);
        if differs {
            self.refresh(&id.name);
        }
        differs
    }

    pub(super) fn identify(&mut self, node: &Symbol, id: Option<NodeId>) {
        if let Some(old) = self.ids.remove(node) {
            self.set_room(old, Room::default());
        }
        self.ids.extend(id.map(|id| (node.clone(), id)));
        self.refresh(node);
    }

    pub(super) fn count_pod(&mut self, pod: &Arc<Pod>, node: &Symbol, is_placed: bool) {
        let inline: Vec<Inline> = inline_volumes(pod).flatten().collect();
        if inline.is_empty() && pod.annotation(TAKES_OVER).is_none() {
            return;
        }
        let tenants = &mut self.by_node.entry(node.clone()).or_default().tenants;
        tenants.retain(|tenant| tenant.pod.uid != pod.uid);
        tenants.extend(is_placed.then(|| Tenant { pod: Arc::clone(pod), inline }));
        self.refresh(node);
    }

    pub(super) fn replace(&mut self, old: Option<&Charge>, new: Option<&Charge>) {
        if old != new {
            old.into_iter().for_each(|charge| self.count_charge(charge, -1));
            new.into_iter().for_each(|charge| self.count_charge(charge, 1));
        }
    }

    fn count_charge(&mut self, Charge { node, pool, size }: &Charge, sign: i64) {
        let amount =
            i128::from(sign) * if pool.kind == VolumeType::Lvm { in_whole_extents(*size).into() } else { 1 };
        let book = self.by_node.entry(node.clone()).or_default();
        book.charges += sign;
        add(&mut book.charged, pool.clone(), amount);
        add(&mut self.shifts, (node.clone(), pool.clone()), amount);
        self.refresh(node);
    }

    /// Whether a pool has gained room. A volume that replaces its hold is no news.
    pub(super) fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.shifts).values().any(|shift| *shift < 0)
    }

    fn refresh(&mut self, node: &Symbol) {
        if self.by_node.get(node).is_some_and(|book| book.charges == 0 && book.tenants.is_empty()) {
            self.by_node.remove(node);
        }
        let Some(id) = self.ids.get(node) else { return };
        let room = |offer| self.by_node.get(node).unwrap_or(&Book::default()).room(offer);
        self.set_room(*id, self.offers.get(node).map(room).unwrap_or_default());
    }

    fn set_room(&mut self, id: NodeId, room: Room) {
        if room.groups.is_empty() && room.devices.is_empty() {
            self.storage_nodes.remove(id);
        } else {
            self.storage_nodes.insert(id);
        }
        if room.is_offered && self.rooms.len() <= id.index() {
            self.rooms.resize_with(id.index() + 1, Room::default);
        }
        if let Some(slot) = self.rooms.get_mut(id.index()) {
            *slot = room;
        }
    }
}

fn add<K: Ord + Clone>(totals: &mut BTreeMap<K, i128>, key: K, amount: i128) {
    let total = totals.entry(key.clone()).or_default();
    *total += amount;
    if *total == 0 {
        totals.remove(&key);
    }
}

//! Fitting a pod's volumes into one node's pools, and scoring the fit.

use std::cmp::Reverse;

use super::books::Room;
use super::demand::{Demand, Request, Want};
use super::driver::{Inline, Pool, VolumeType};
use super::shortage::Shortage;
use crate::Symbol;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Strategy {
    Binpack,
    Spread,
}

#[derive(Clone, Copy)]
pub(super) struct Policy {
    pub strategy: Strategy,
    /// What a node with no free device gains from a pod that needs none.
    pub device_weight: i64,
}

/// What a node with no pool scores with a pod that takes no space, so that the pools' nodes are spared.
pub(super) const SPARING_SCORE: i64 = 10;

#[derive(Clone, Copy)]
struct Fill {
    used: i64,
    is_touched: bool,
}

/// Plans for one node after another, and reuses its memory.
pub(super) struct Allocator<'a> {
    demand: &'a Demand,
    policy: Policy,
    /// Parallel to the room's volume groups.
    fills: Vec<Fill>,
    /// Each request with the position of its volume group or device in the room.
    in_groups: Vec<(&'a Request, usize)>,
    on_devices: Vec<(&'a Request, usize)>,
}

impl<'a> Allocator<'a> {
    pub(super) fn new(demand: &'a Demand, policy: Policy) -> Self {
        Self { demand, policy, fills: Vec::new(), in_groups: Vec::new(), on_devices: Vec::new() }
    }

    /// `credit` is space that the room counts as used and that this pod may have. A request that
    /// `needs_room` turns down gets an existing volume.
    pub(super) fn plan(
        &mut self,
        room: &Room,
        credit: &[Inline],
        needs_room: impl Fn(&Request) -> bool,
    ) -> Result<(), Shortage<'a>> {
        let demand = self.demand;
        let requests = || demand.requests.iter().filter(|request| needs_room(request));
        self.fills.clear();
        self.in_groups.clear();
        self.on_devices.clear();
        if !room.is_offered && (!demand.inline.is_empty() || requests().next().is_some()) {
            return Err(Shortage::NoPool);
        }
        for group in &room.groups {
            let credited = credit.iter().filter(|inline| inline.group == group.name);
            let used = credited.fold(group.used, |used, inline| used.saturating_sub(inline.size));
            self.fills.push(Fill { used: used.max(0), is_touched: false });
        }
        for inline in &demand.inline {
            self.take_named(room, &inline.group, inline.size)?;
        }
        for request in requests() {
            match &request.want {
                Want::MountPoint => return Err(Shortage::NoMountPoint(request)),
                Want::Group(_) | Want::AnyGroup if room.groups.is_empty() => return Err(Shortage::NoGroups),
                Want::Group(name) => {
                    let group = self.take_named(room, name, request.size)?;
                    self.in_groups.push((request, group));
                }
                Want::AnyGroup | Want::Device(_) => {}
            }
        }
        self.take_unnamed(room, || requests().filter(|request| request.want == Want::AnyGroup))?;
        for request in requests() {
            if let Want::Device(media) = &request.want {
                self.take_device(
                    room,
                    request,
                    media,
                    requests().filter(|other| other.want == request.want).count(),
                )?;
            }
        }
        Ok(())
    }

    fn free(&self, room: &Room, group: usize) -> i64 {
        room.groups[group].capacity - self.fills[group].used
    }

    fn take(&mut self, group: usize, size: i64) {
        self.fills[group] = Fill { used: self.fills[group].used + size, is_touched: true };
    }

    fn take_named(&mut self, room: &Room, name: &'a Symbol, size: i64) -> Result<usize, Shortage<'a>> {
        let group =
            room.groups.iter().position(|group| group.name == *name).ok_or(Shortage::GroupAbsent(name))?;
        if self.free(room, group) < size {
            let (used, capacity) = (self.fills[group].used, room.groups[group].capacity);
            return Err(Shortage::GroupFull { name, size, used, capacity });
        }
        self.take(group, size);
        Ok(group)
    }

    fn take_unnamed<I: Iterator<Item = &'a Request>>(
        &mut self,
        room: &Room,
        requests: impl Fn() -> I,
    ) -> Result<(), Shortage<'a>> {
        let (named, strategy) = (self.in_groups.len(), self.policy.strategy);
        let Err(shortage) = requests().try_for_each(|request| self.take_any(room, request, strategy)) else {
            return Ok(());
        };
        if self.in_groups.len() == named {
            return Err(shortage);
        }
        // The earlier claims may have taken the only place where a later one fits.
        for (request, group) in self.in_groups.split_off(named) {
            self.fills[group].used -= request.size;
        }
        self.forget_untouched(room);
        let mut largest_first: Vec<&Request> = requests().collect();
        largest_first.sort_by_key(|request| Reverse(request.size));
        largest_first.into_iter().try_for_each(|request| self.take_any(room, request, Strategy::Binpack))
    }

    fn forget_untouched(&mut self, room: &Room) {
        for (position, (fill, group)) in self.fills.iter_mut().zip(&room.groups).enumerate() {
            fill.is_touched = self.demand.inline.iter().any(|inline| inline.group == group.name)
                || self.in_groups.iter().any(|(_, taken)| *taken == position);
        }
    }

    /// Of equals, the first by name.
    fn take_any(
        &mut self,
        room: &Room,
        request: &'a Request,
        strategy: Strategy,
    ) -> Result<(), Shortage<'a>> {
        let fitting = (0..room.groups.len()).filter(|group| self.free(room, *group) >= request.size);
        let sign = if strategy == Strategy::Binpack { 1 } else { -1 };
        let group = fitting
            .min_by_key(|group| sign * self.free(room, *group))
            .ok_or(Shortage::NoGroupFits(request))?;
        self.take(group, request.size);
        self.in_groups.push((request, group));
        Ok(())
    }

    fn take_device(
        &mut self,
        room: &Room,
        request: &'a Request,
        media: &'a Symbol,
        wanted: usize,
    ) -> Result<(), Shortage<'a>> {
        let free = || room.devices.iter().enumerate().filter(|(_, it)| !it.is_busy && it.media == *media);
        if free().count() < wanted {
            return Err(Shortage::TooFewDevices(media));
        }
        let is_taken = |position: usize| self.on_devices.iter().any(|(_, taken)| *taken == position);
        let smallest = free().find(|(position, device)| device.size >= request.size && !is_taken(*position));
        let (position, _) = smallest.ok_or(Shortage::DevicesTooSmall(media, request))?;
        self.on_devices.push((request, position));
        Ok(())
    }

    /// The pool that the last plan gave each claim.
    pub(super) fn choices(&self, room: &Room) -> Vec<(&'a Request, Pool)> {
        let groups =
            self.in_groups.iter().map(|(request, at)| (request, VolumeType::Lvm, &room.groups[*at].name));
        let devices = self
            .on_devices
            .iter()
            .map(|(request, at)| (request, VolumeType::Device, &room.devices[*at].name));
        groups
            .chain(devices)
            .map(|(request, kind, name)| (*request, Pool { kind, name: name.clone() }))
            .collect()
    }

    /// The last plan's score before normalizing. Each part is cut to a whole number on its own, and in
    /// this order of operations, since open-local's rounding depends on both.
    pub(super) fn score(&self, room: &Room) -> i64 {
        let is_binpack = self.policy.strategy == Strategy::Binpack;
        let tenths = |sum: f64, count: usize| if count == 0 { 0 } else { (sum / count as f64 * 10.0) as i64 };
        let (mut fullness, mut touched) = (0.0, 0);
        for (fill, group) in self.fills.iter().zip(&room.groups).filter(|(fill, _)| fill.is_touched) {
            touched += 1;
            if group.capacity > 0 {
                let share = fill.used as f64 / group.capacity as f64;
                fullness += if is_binpack { share } else { 1.0 - share };
            }
        }
        let (taken, free) =
            (self.on_devices.len(), room.devices.iter().filter(|device| !device.is_busy).count());
        if touched == 0 && taken == 0 {
            return if room.groups.is_empty() && room.devices.is_empty() { SPARING_SCORE } else { 0 };
        }
        if taken == 0 {
            return tenths(fullness, touched) + if free == 0 { self.policy.device_weight } else { 0 };
        }
        let snugness = self
            .on_devices
            .iter()
            .map(|(request, at)| request.size as f64 / room.devices[*at].size.max(1) as f64);
        let count = if is_binpack {
            taken as f64 * 10.0 / free as f64
        } else {
            (1.0 - taken as f64 / free as f64) * 10.0
        };
        tenths(fullness, touched) + tenths(snugness.sum(), taken) + count as i64
    }
}

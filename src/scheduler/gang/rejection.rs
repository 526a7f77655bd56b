//! Turning back a gang that missed its quorum: what it is told, and what brings it back.

use std::time::Duration;

use super::attempt::GangAttempt;
use super::making_room::Way;
use crate::framework::{Gang, GangOutcome, GangPolicy, Reason};
use crate::model::{Changes, Event, Remark};
use crate::queue::Pace;
use crate::scheduler::cycle::Turn;
use crate::scheduler::observe::Status;
use crate::scheduler::setback::Setback;
use crate::scheduler::{Command, Scheduler};

/// An attempt costs time for every waiting member. So a large gang rests after a rejection, and arrivals
/// or churn can then take only a small share of the core however many members there are.
const LARGE: usize = 64;
const REST_PER_MEMBER: Duration = Duration::from_millis(2);

impl Scheduler {
    pub(super) fn reject(&mut self, mut attempt: GangAttempt, gap: Option<Reason>, policy: GangPolicy) {
        let Some(first) = attempt.members.first().map(|member| member.turn.clone()) else { return };
        let has_gap = gap.is_some();
        let mut setback = self.setback_of(&attempt, gap);
        let until_hold =
            policy.hold_after.map(|after| (attempt.waiting_since + after).since(self.world.clock.now()));
        let may_hold = until_hold.is_some_and(|wait| wait.is_zero());
        let way = self.make_room(&mut attempt, has_gap, may_hold);
        setback.message += match way {
            Some(Way::Evicting) => " Pods of lower priority are being evicted to make room.",
            Some(Way::Holding) => " Room is held for the group as it comes free.",
            None => "",
        };
        self.announce_hold(&attempt.gang, way, &first);
        self.announce_lapsed(std::mem::take(&mut attempt.earlier));

        if setback.status != Status::Wait {
            // A back-off would give up the room that is being made.
            let backoff = if way.is_some() { Duration::ZERO } else { policy.backoff };
            let (is_held, size) = (way == Some(Way::Holding), attempt.members.len());
            let rest =
                if size < LARGE { Duration::ZERO } else { REST_PER_MEMBER.saturating_mul(size as u32) };
            self.tell_outcome(
                &attempt.gang.id,
                GangOutcome::Rejected { message: &setback.message, is_held, backoff, rest },
            );
            let is_urgent = self.world.run(first.profile, &first.pod).rank().is_urgent();
            setback.pace = if is_urgent { Pace::AtOnce } else { Pace::Usual };
        }
        widen_wake_ups(&mut setback, &attempt, way, may_hold);
        setback.patience = setback.patience.into_iter().chain(until_hold.filter(|_| !may_hold)).min();

        // One member stands watch, and brings the others when it wakes.
        let watchman = attempt.failures.first().map_or(0, |(position, _)| *position);
        let asleep = Setback { retry_on: Some(Vec::new()), patience: None, ..setback.clone() };
        for (position, member) in attempt.members.iter().enumerate() {
            self.set_back(&member.turn, if position == watchman { &setback } else { &asleep });
        }
    }

    fn setback_of(&self, attempt: &GangAttempt, gap: Option<Reason>) -> Setback {
        let cause = match (gap, attempt.failures.first()) {
            (Some(gap), _) => Setback::parked(format!("{gap}."), vec![(None, gap.retry_on)]),
            (None, Some((position, failure))) => {
                let pod = &attempt.members[*position].turn.pod;
                Setback { message: format!("pod {pod} did not fit: {}", failure.message), ..failure.clone() }
            }
            (None, None) => Setback::parked(
                "too few members that berth can place, in all or in some role.".to_owned(),
                Vec::new(),
            ),
        };
        let (id, quorum) = (&attempt.gang.id, attempt.gang.quorum);
        let reached = (quorum - self.missing(attempt).total).clamp(0, quorum);
        Setback { message: format!("{id} reached {reached} of {quorum} members; {}", cause.message), ..cause }
    }

    /// For a gang that is turned back before any member is tried.
    pub(super) fn give_up_hold(&mut self, member: &Turn, message: &str) {
        let Some(gang) = self.world.ledgers.gang_of(&member.pod).filter(|gang| gang.is_held) else { return };
        self.announce_hold(&gang, None, member);
        self.tell_outcome(
            &gang.id,
            GangOutcome::Rejected { message, is_held: false, backoff: Duration::ZERO, rest: Duration::ZERO },
        );
    }

    fn announce_hold(&mut self, gang: &Gang, way: Option<Way>, member: &Turn) {
        let (reason, news) = match (gang.is_held, way) {
            (false, Some(Way::Holding)) => (
                "CapacityHeld",
                "has waited long, so room is held for it against later work of equal or lower priority",
            ),
            (true, None) => ("CapacityReleased", "can no longer fit, so no room is held for it"),
            _ => return,
        };
        let (about, note) = (Some(gang.object.clone()), format!("{} {news}", gang.id));
        let remark = Remark { about, is_warning: false, reason, note };
        self.commands.push(Command::Event(Event::remark(&member.pod, remark, self.world.clock.now())));
    }
}

/// The plugins' hints are about one pod. They serve for a gang only if any member would do, and only
/// while there is no plan to keep up to date.
fn widen_wake_ups(setback: &mut Setback, attempt: &GangAttempt, way: Option<Way>, may_hold: bool) {
    if attempt.failures.iter().any(|(_, failure)| failure.retry_on.is_none()) {
        setback.retry_on = None;
    }
    let Some(retry_on) = &mut setback.retry_on else { return };
    let are_alike = attempt.members.windows(2).all(|pair| {
        let (left, right) = (&pair[0].turn.pod, &pair[1].turn.pod);
        left.spec == right.spec && left.labels == right.labels && left.volumes == right.volumes
    });
    if way.is_some() || !are_alike {
        let of_failures = attempt.failures.iter().flat_map(|(_, failure)| failure.retry_on.iter().flatten());
        let kinds = of_failures.fold(Changes::ROOM_FREED | Changes::ANY_TO_A_NODE, |all, (_, on)| all | *on);
        *retry_on = vec![(None, kinds)];
    } else if may_hold {
        // A node that is full can still make a hold possible.
        retry_on.push((None, Changes::ANY_TO_A_NODE | Changes::POD_REMOVED));
    }
}

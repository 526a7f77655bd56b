//! Why a pod's claims cannot be allocated on a node, as figures and in words.

use super::offers::{Choices, Fault, Offers};
use super::search::Need;
use crate::{Symbol, Uid};

/// The request that is to blame.
pub(super) struct Shortage {
    /// Its claim's position, and its own among all requests.
    pub claim: usize,
    position: usize,
    request: Symbol,
    wanted: Option<usize>,
    /// Of the devices that are left where the cause strikes.
    left: usize,
    cause: Cause,
    /// Claims that have just enough of the devices that it lacks.
    pub holders: Vec<Uid>,
}

enum Cause {
    NoDevices,
    Selector { text: Symbol, class: Option<Symbol> },
    Capacity,
    Unsupported(Option<Symbol>),
    Tainted,
    InUse { matching: usize },
    Together { matching: usize },
}

impl Shortage {
    /// The first request that has too few devices by itself, or else the one that the search got to.
    pub(super) fn find(needs: &[Need], reached: usize, offers: &Offers) -> Option<Self> {
        // Of a request's alternatives, the last asks for least.
        let nearest = |position: usize| {
            let need = needs.get(position)?;
            need.choices
                .iter()
                .map(|choices| Self::of((position, need), choices, offers))
                .max_by_key(|it| it.cause.rank())
        };
        (0..needs.len())
            .filter_map(nearest)
            .find(|it| !matches!(it.cause, Cause::Together { .. }))
            .or_else(|| nearest(reached))
    }

    fn of((position, need): (usize, &Need), choices: &Choices, offers: &Offers) -> Self {
        let (subrequest, class, wanted) = (choices.subrequest, choices.class, choices.count().max(1));
        let without = |faults: &[Fault]| {
            choices.candidates.iter().filter(|it| it.fault.is_none_or(|it| !faults.contains(&it))).count()
        };
        let (supported, matching) =
            (without(&[Fault::Unsupported]), without(&[Fault::Unsupported, Fault::Tainted]));
        let sound = choices.candidates.iter().filter(|it| it.fault.is_none());
        let busy = sound.clone().filter(|it| !subrequest.has_admin_access && !offers.has_room_for(it));
        let free = sound.count() - busy.clone().count();
        let selector =
            choices.selectors().zip(&choices.selected).enumerate().find(|(_, (_, left))| **left < wanted);
        let (left, cause) = match selector {
            _ if offers.all.is_empty() => (0, Cause::NoDevices),
            Some((at, (text, left))) => (
                *left,
                Cause::Selector {
                    text: text.clone(),
                    class: (at < class.selectors.len()).then(|| class.id.name.clone()),
                },
            ),
            None if choices.candidates.len() < wanted && !subrequest.capacity.is_empty() => {
                (choices.candidates.len(), Cause::Capacity)
            }
            None if supported < wanted.min(choices.candidates.len()) => {
                let field =
                    choices.candidates.iter().find_map(|it| offers.all[it.offer].device.unsupported.clone());
                (supported, Cause::Unsupported(field))
            }
            None if matching < wanted.min(supported) => (matching, Cause::Tainted),
            None if free < wanted => (free, Cause::InUse { matching }),
            None => (free, Cause::Together { matching }),
        };
        let uses = busy
            .map(|it| &offers.all[it.offer])
            .filter_map(|offer| offer.pool.uses(&offer.device.name).first());
        let lacks =
            if matches!(cause, Cause::InUse { matching } if matching >= wanted) { wanted - free } else { 0 };
        let holders = uses.take(lacks).map(|it| it.claim.clone()).collect();
        Self {
            claim: need.claim,
            position,
            request: subrequest.name.clone(),
            wanted: subrequest.count,
            left,
            cause,
            holders,
        }
    }

    /// Higher for a node that is nearer to fitting.
    pub(super) fn nearness(&self) -> u32 {
        let byte = |number: usize| u8::try_from(number).unwrap_or(u8::MAX);
        let selectors = if let Cause::Selector { class, .. } = &self.cause { class.is_none() } else { false };
        u32::from_be_bytes([byte(self.position), self.cause.rank(), selectors.into(), byte(self.left)])
    }

    /// It follows the claim's name, and is about the node.
    pub(super) fn words(&self) -> String {
        const LONGEST_SELECTOR: usize = 300;
        let Self { request, left, .. } = self;
        let wanted = match self.wanted {
            Some(1) => "1 device".to_owned(),
            Some(count) => format!("{count} devices"),
            None => "all matching devices".to_owned(),
        };
        let cause = match &self.cause {
            Cause::NoDevices => "no ResourceSlice offers any".to_owned(),
            Cause::Selector { text, class } => {
                let text: String = text
                    .split_whitespace()
                    .collect::<Vec<_>>()
                    .join(" ")
                    .chars()
                    .take(LONGEST_SELECTOR)
                    .collect();
                let whose = class.as_ref().map(|class| format!(" of class {class}")).unwrap_or_default();
                format!("the selector `{text}`{whose} leaves {left}")
            }
            Cause::Capacity => format!("its capacity request leaves {left}"),
            Cause::Unsupported(Some(field)) => format!(
                "{left} are left without those that have the field {field}, which berth does not support"
            ),
            Cause::Unsupported(None) => {
                format!("{left} are left without those whose counters are missing from their pool")
            }
            Cause::Tainted => format!("taints that it does not tolerate leave {left}"),
            Cause::InUse { matching } => format!("{matching} match and {left} are free"),
            Cause::Together { matching } => {
                format!(
                    "{matching} match and {left} are free, but no set of them suits the constraints, the counters and the other requests"
                )
            }
        };
        format!("request {request}, needs {wanted}: {cause}")
    }
}

impl Cause {
    fn rank(&self) -> u8 {
        match self {
            Self::NoDevices => 0,
            Self::Selector { .. } => 1,
            Self::Capacity => 2,
            Self::Unsupported(_) => 3,
            Self::Tainted => 4,
            Self::InUse { .. } => 5,
            Self::Together { .. } => 6,
        }
    }
}

//! The pods and the group that the controller would make for a cluster, for a simulation.

use std::hash::BuildHasher;

use rand::SeedableRng;
use rand::rngs::StdRng;
use serde_json::Value;

use super::child::{Children, Files, Kind};
use super::gang::Classes;
use super::life_cycle::State;
use super::members::Members;
use super::resource::Stored;
use super::roster::Roster;
use super::settings::Settings;
use super::{gang, objects, validate};
use crate::{FieldError, Make};

/// `classes` are the PriorityClasses and RuntimeClasses.
pub(super) fn expand(
    stored: &Stored,
    settings: &Settings,
    classes: &[Value],
    make: Make,
) -> Result<(), FieldError> {
    let cluster = &validate::validate(stored)?;
    if cluster.is_suspended || stored.is_terminating() || stored.parsed_status().is(State::Failed) {
        return Ok(());
    }
    let children = Children::new();
    let roster = &Roster::new(cluster, &children);
    let mut random = StdRng::seed_from_u64(foldhash::fast::FixedState::default().hash_one(&cluster.id.uid));
    let ports = cluster.schema().ports(cluster, roster, &Files::default(), &mut random);
    let members = Members { cluster, settings, ports: &ports };
    let group = settings.gangs().map(|(back_end, _)| {
        let mut group =
            objects::shell(cluster, Kind::of_group(back_end), cluster.name(), objects::labels(cluster));
        group["spec"] =
            objects::merge_patch(&Value::Null, &gang::group_spec(cluster, roster, &read(classes), back_end));
        group
    });
    group.into_iter().chain(roster.slots.iter().map(|slot| members.pod(slot, None))).try_for_each(make)
}

fn read(classes: &[Value]) -> Classes {
    let named = |kind: &'static str| {
        let of_kind = classes.iter().filter(move |class| class["kind"] == kind);
        of_kind.filter_map(|class| Some((class["metadata"]["name"].as_str()?.to_owned(), class)))
    };
    Classes {
        priorities: named("PriorityClass")
            .map(|(name, class)| (name, Classes::read_priority(class)))
            .collect(),
        overheads: named("RuntimeClass").map(|(name, class)| (name, Classes::read_overhead(class))).collect(),
    }
}

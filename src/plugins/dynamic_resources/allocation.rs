//! The devices that a search has picked for a claim, as its `status.allocation`.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use serde_json::{Map, Value, json};

use super::offers::Offers;
use super::reach;
use super::search::Pick;
use crate::{Moment, Node, Symbol, Uid};

/// `claim` and `now` make the share IDs unique. `config` is the claim's own.
pub(super) fn describe(
    picks: &[Pick],
    offers: &Offers,
    node: &Node,
    (claim, config): (&Uid, &[Value]),
    now: Moment,
) -> Value {
    let devices = || picks.iter().map(|pick| offers.all[pick.candidate.offer].device);
    let results = picks
        .iter()
        .enumerate()
        .map(|(position, pick)| result(pick, offers, || uuid((claim, position, now.unix()))));
    let mut allocation = json!({"devices": {"results": results.collect::<Value>()}});
    let config = configuration(picks, config);
    if !config.is_empty() {
        allocation["devices"]["config"] = config.into();
    }
    let selector = match devices().any(|device| device.binds_to_node) {
        true => Some(reach::only(node.name())),
        false => reach::common(devices().map(|device| &device.reach), node.name()),
    };
    if let Some(selector) = selector {
        allocation["nodeSelector"] = selector;
    }
    if devices().any(|device| !device.binding_conditions.is_empty()) {
        allocation["allocationTimestamp"] = now.format(0).into();
    }
    allocation
}

fn result(
    Pick { choices, candidate, .. }: &Pick,
    offers: &Offers,
    share_id: impl FnOnce() -> String,
) -> Value {
    let (offer, subrequest) = (&offers.all[candidate.offer], choices.subrequest);
    let (device, (driver, pool)) = (offer.device, &offer.slice.pool);
    let mut result =
        json!({"request": subrequest.name, "driver": driver, "pool": pool, "device": device.name});
    let list = |names: &[Symbol]| (!names.is_empty()).then(|| json!(names));
    let consumed = candidate.share.as_ref().filter(|share| !share.is_empty()).map(|share| {
        device
            .facts
            .capacity
            .iter()
            .zip(share)
            .map(|((name, _), amount)| (name.as_str(), amount.to_string()))
            .collect()
    });
    let optional = [
        ("adminAccess", subrequest.has_admin_access.then_some(true.into())),
        // Without these, a NoExecute taint would evict the pod that tolerates it.
        ("tolerations", subrequest.written_tolerations.clone()),
        ("bindingConditions", list(&device.binding_conditions)),
        ("bindingFailureConditions", list(&device.binding_failure_conditions)),
        ("skipNodeOperations", list(&offer.slice.skip_node_operations)),
        ("shareID", candidate.share.is_some().then(|| share_id().into())),
        ("consumedCapacity", consumed),
    ];
    optional
        .into_iter()
        .filter_map(|(field, value)| Some((field, value?)))
        .for_each(|(field, value)| result[field] = value);
    result
}

/// Each class's entries once, and then those of the claim that apply.
fn configuration(picks: &[Pick], of_claim: &[Value]) -> Vec<Value> {
    let chosen: Vec<&Pick> =
        picks.chunk_by(|one, next| std::ptr::eq(one.need, next.need)).map(|picks| &picks[0]).collect();
    let entry = |entry: &Value, source: &str, requests: Option<Value>| {
        let mut entry: Map<_, _> = entry.as_object().cloned().unwrap_or_default();
        entry.extend(requests.map(|requests| ("requests".to_owned(), requests)));
        entry.insert("source".to_owned(), source.into());
        Value::Object(entry)
    };
    let mut all = Vec::new();
    for (position, class) in chosen.iter().map(|pick| pick.choices.class).enumerate() {
        let uses_it = |pick: &&&Pick| pick.choices.class.id == class.id;
        if !chosen[..position].iter().any(|pick| uses_it(&pick)) {
            let requests =
                || chosen.iter().filter(uses_it).map(|pick| pick.choices.subrequest.name.as_str()).collect();
            all.extend(class.config.iter().map(|it| entry(it, "FromClass", Some(requests()))));
        }
    }
    let is_chosen = |name: &Value| {
        chosen
            .iter()
            .any(|it| name == it.need.request.name.as_str() || name == it.choices.subrequest.name.as_str())
    };
    let applies = |it: &&Value| {
        it["requests"].as_array().is_none_or(|names| names.is_empty() || names.iter().any(is_chosen))
    };
    all.extend(of_claim.iter().filter(applies).map(|it| entry(it, "FromClaim", None)));
    all
}

/// Made from a hash and not from chance, so that a simulation replays exactly.
fn uuid(unique: impl std::hash::Hash) -> String {
    let [high, low] = [1, 2].map(|seed| FixedState::with_seed(seed).hash_one(&unique));
    let (first, second, third) = (high >> 32, high >> 16 & 0xffff, high & 0xfff);
    format!("{first:08x}-{second:04x}-4{third:03x}-8{:03x}-{:012x}", low >> 52, low & 0xffff_ffff_ffff)
}

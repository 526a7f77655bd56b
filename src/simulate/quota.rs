//! ResourceQuotas, which keep pods and claims from being created.

use std::collections::BTreeMap;

use foldhash::HashMap;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Inventory;
use super::inventory::{CLAIM, POD, QUOTA};
use super::item::{Item, Key};
use crate::document::FieldError;
use crate::document::json::{at, entries, field, items, items_at, text};
use crate::model::{Quantity, Resources, Symbol, format_amount};

/// By a quota's names for them, such as `requests.cpu`.
type Amounts = BTreeMap<String, i128>;

struct Quota {
    name: Symbol,
    /// As in a `scopeSelector`.
    scopes: Vec<Value>,
    hard: Amounts,
    used: Amounts,
}

/// By namespace.
#[derive(Default)]
pub(super) struct Quotas(HashMap<Symbol, Vec<Quota>>);

fn resource_of(name: &str) -> Symbol {
    let bare = name.strip_prefix("requests.").or(name.strip_prefix("limits.")).unwrap_or(name);
    Symbol::new(if name.ends_with("requests.storage") { "ephemeral-storage" } else { bare })
}

fn amounts(object: &Value, path: &str) -> Result<Amounts, FieldError> {
    let read = |(name, value): (&String, &Value)| {
        let quantity = Quantity::deserialize(value)
            .map_err(|error| FieldError::new(format!("{path}.{name}"), error.to_string()))?;
        let resource = resource_of(name);
        Ok((name.clone(), Resources::requests([(resource.clone(), quantity)]).get(&resource).into()))
    };
    entries(field(object, path)).map(read).collect()
}

fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    ["initContainers", "containers"].into_iter().flat_map(|list| items(&pod["spec"][list]))
}

fn charge_for_pod(pod: &Value) -> Amounts {
    let (mut charge, mut at_its_limits) =
        (Amounts::from([("pods".to_owned(), 1), ("count/pods".to_owned(), 1)]), pod.clone());
    for (name, amount) in Resources::requested_by(pod.clone()).iter() {
        charge.extend([name.to_string(), format!("requests.{name}")].map(|name| (name, amount.into())));
    }
    let swap =
        |holder: &mut Value| *at(holder, &["resources"]) = json!({"limits": holder["resources"]["limits"]});
    ["/spec/initContainers", "/spec/containers"]
        .into_iter()
        .for_each(|list| items_at(&mut at_its_limits, list).iter_mut().for_each(swap));
    swap(at(&mut at_its_limits, &["spec"]));
    charge.extend(
        Resources::requested_by(at_its_limits)
            .iter()
            .map(|(name, amount)| (format!("limits.{name}"), amount.into())),
    );
    charge
}

fn charge_for_claim(claim: &Value) -> Amounts {
    let size = Quantity::deserialize(&claim["spec"]["resources"]["requests"]["storage"])
        .map_or(0, |it| it.units().into());
    let prefixes =
        [String::new(), format!("{}.storageclass.storage.k8s.io/", text(&claim["spec"]["storageClassName"]))];
    let both = prefixes.into_iter().flat_map(|prefix| {
        [(format!("{prefix}persistentvolumeclaims"), 1), (format!("{prefix}requests.storage"), size)]
    });
    both.chain([("count/persistentvolumeclaims".to_owned(), 1)]).collect()
}

impl Quota {
    fn covers(&self, object: &Value) -> bool {
        let spec = &object["spec"];
        let asks = |holder: &Value| {
            ["requests", "limits"]
                .iter()
                .any(|side| ["cpu", "memory"].iter().any(|name| !holder["resources"][side][name].is_null()))
        };
        let is_best_effort = || !containers(object).chain([spec]).any(asks);
        let is_met = |scope: &Value| match (text(&scope["scopeName"]), text(&scope["operator"])) {
            ("BestEffort", _) => is_best_effort(),
            ("NotBestEffort", _) => !is_best_effort(),
            ("Terminating", _) => !spec["activeDeadlineSeconds"].is_null(),
            ("NotTerminating", _) => spec["activeDeadlineSeconds"].is_null(),
            ("PriorityClass", "In") => items(&scope["values"]).contains(&spec["priorityClassName"]),
            ("PriorityClass", "NotIn") => !items(&scope["values"]).contains(&spec["priorityClassName"]),
            ("PriorityClass", operator) => {
                text(&spec["priorityClassName"]).is_empty() == (operator == "DoesNotExist")
            }
            ("CrossNamespacePodAffinity", _) => spec["affinity"].to_string().contains("\"namespace"),
            _ => false,
        };
        self.scopes.iter().all(|scope| object["kind"] == "Pod" && is_met(scope))
    }

    /// In the API server's words.
    fn refusal(&self, object: &Value, charge: &Amounts) -> Option<String> {
        self.hard.iter().find_map(|(name, hard)| {
            let (resource, side) = (resource_of(name), if name.starts_with("limits.") { "limits" } else { "requests" });
            let is_unstated = |holder: &Value| holder["resources"][side][resource.as_str()].is_null();
            if ["cpu", "memory"].contains(&resource.as_str()) && object["spec"]["resources"].is_null() && containers(object).any(is_unstated) {
                return Some(format!("failed quota: {}: must specify {name}", self.name));
            }
            let (wanted, used) = (*charge.get(name)?, self.used.get(name).copied().unwrap_or(0));
            let [asked, taken, most] = [wanted, used, *hard].map(|amount| format_amount(&resource, amount));
            (used + wanted > *hard).then(|| format!("exceeded quota: {}, requested: {name}={asked}, used: {name}={taken}, limited: {name}={most}", self.name))
        })
    }
}

impl Quotas {
    /// Counts a pod or a claim, or with a `sign` of -1 stops counting it.
    fn change(&mut self, item: &Item, sign: i128, may_refuse: bool) -> Result<(), String> {
        let Some(quotas) = self.0.get_mut(&item.key.namespace) else { return Ok(()) };
        let object = item.value();
        let charge = if item.key.kind == POD { charge_for_pod(&object) } else { charge_for_claim(&object) };
        let mut covering: Vec<&mut Quota> = quotas.iter_mut().filter(|quota| quota.covers(&object)).collect();
        covering
            .iter()
            .filter(|_| may_refuse)
            .find_map(|quota| quota.refusal(&object, &charge))
            .map_or(Ok(()), Err)?;
        for quota in &mut covering {
            charge
                .iter()
                .for_each(|(name, amount)| *quota.used.entry(name.clone()).or_default() += sign * amount);
        }
        Ok(())
    }

    pub(super) fn admit(&mut self, item: &Item) -> Result<(), String> {
        self.change(item, 1, true)
    }

    pub(super) fn release(&mut self, item: &Item) {
        drop(self.change(item, -1, false));
    }
}

impl Item {
    /// As opposed to one that the simulation creates, and that a quota can refuse.
    pub(super) fn exists(&self) -> bool {
        self.is_stored || self.node.is_some()
    }
}

impl Inventory {
    /// Counts what exists, and creates the new claims that are allowed.
    pub(super) fn quotas(&mut self) -> anyhow::Result<Quotas> {
        let (mut quotas, mut in_status) = (Quotas::default(), Vec::new());
        for item in self.of_kind(QUOTA) {
            let (object, of_namespace) =
                (item.value(), quotas.0.entry(item.key.namespace.clone()).or_default());
            let named = items(&object["spec"]["scopes"]).iter().map(|scope| json!({"scopeName": scope}));
            let scopes = named
                .chain(items(&object["spec"]["scopeSelector"]["matchExpressions"]).iter().cloned())
                .collect();
            in_status.push((
                item.key.namespace.clone(),
                of_namespace.len(),
                amounts(&object, "status.used").unwrap_or_default(),
            ));
            let hard = amounts(&object, "spec.hard").map_err(|error| item.blame(error))?;
            of_namespace.push(Quota { name: item.key.name.clone(), scopes, hard, used: Amounts::new() });
        }
        let mut seen: foldhash::HashSet<Symbol> =
            self.removed_pods.iter().map(|pod| pod.namespace.clone()).collect();
        for item in self.of_kind(POD).chain(self.of_kind(CLAIM)).filter(|it| it.exists() && !it.is_finished) {
            seen.extend((item.key.kind == POD).then(|| item.key.namespace.clone()));
            drop(quotas.change(item, 1, false));
        }
        // Where the input has none of a namespace's pods, the status is all that is known of them.
        for (namespace, position, used) in
            in_status.into_iter().filter(|(namespace, ..)| !seen.contains(namespace))
        {
            quotas.0.get_mut(&namespace).into_iter().for_each(|all| all[position].used.extend(used.clone()));
        }
        let refusal = |claim: &Item| Some((claim.key.clone(), quotas.admit(claim).err()?));
        let refused: Vec<(Key, String)> =
            self.of_kind(CLAIM).filter(|claim| !claim.exists()).filter_map(refusal).collect();
        for (claim, why) in refused {
            self.warnings.push(format!("{claim} cannot be created: {why}"));
            self.remove(&claim);
        }
        Ok(quotas)
    }
}

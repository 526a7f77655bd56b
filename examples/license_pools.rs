//! berth with a plugin that watches a CRD of its own: a LicensePool has seats, and a pod whose label
//! `example.com/license-pool` names one takes a seat for as long as it has a node. To run it:
//!
//! ```sh
//! kubectl apply -f examples/license_pools.yaml
//! cargo run --example license_pools -- run --config examples/license_pools_config.yaml
//! ```

use std::cell::RefCell;
use std::collections::HashMap;
use std::process::ExitCode;
use std::rc::Rc;
use std::sync::Arc;

use berth_scheduler::*;
use serde::Deserialize;

static POOLS: ApiKind = ApiKind::cluster_wide("example.com", "v1", "LicensePool", "licensepools");
const LABEL: &str = "example.com/license-pool";

#[derive(Deserialize)]
struct LicensePool {
    spec: Spec,
}

#[derive(Deserialize, PartialEq)]
struct Spec {
    seats: i64,
}

/// Nothing here is stored. After a restart the watches show the pools and the pods again.
#[derive(Default)]
struct Seats {
    listings: Listings,
    pools: Table<String, Spec>,
    taken: HashMap<String, i64>,
}

impl PluginCache for Seats {
    fn new(setup: &mut Setup) -> Result<Self, FieldError> {
        Ok(Self { listings: setup.listings(), ..Self::default() })
    }

    fn hooks(hooks: Hooks<Self>) -> Hooks<Self> {
        hooks.watch_objects().follow_snapshot()
    }
}

impl WatchObjects for Seats {
    fn kinds(&self) -> Vec<&'static ApiKind> {
        vec![&POOLS]
    }

    fn set(&mut self, id: &ObjectRef, object: Option<&CustomObject>, out: &mut Effects) {
        let read = |it: &CustomObject| serde_json::from_str(&it.json).map(|pool: LicensePool| pool.spec);
        if self.pools.update(id.name.to_string(), id, object, read) {
            out.changes.push(Change::for_plugin(LicensePools::NAME));
        }
    }
}

/// This counts bound pods, reserved ones, and whatever the planner tries, so gangs and preemption just work.
impl FollowSnapshot for Seats {
    fn placed(&mut self, pod: &Arc<Pod>, _node: &Symbol, is_placed: bool) {
        if let Some(pool) = pod.label(LABEL) {
            *self.taken.entry(pool.to_owned()).or_default() += if is_placed { 1 } else { -1 };
            self.taken.retain(|_, taken| *taken > 0);
        }
    }
}

struct LicensePools(Rc<RefCell<Seats>>);

/// For a pod that finds its pool full, the figures.
type Shortage = Option<String>;

impl Plugin for LicensePools {
    const NAME: &'static str = "LicensePools";
    type Args = ();
    type State = Shortage;

    fn new((): (), setup: &mut Setup) -> Result<Self, FieldError> {
        setup.needs_crd(&POOLS, "examples/license_pools.yaml");
        setup.needs_rights("examples/license_pools.yaml", include_str!("license_pools.yaml"));
        setup.cache().map(Self)
    }

    fn stages(stages: Stages<Self>) -> Stages<Self> {
        stages.pre_filter().filter().explain()
    }

    fn may_help(&self, cycle: &Cycle, change: &Change) -> bool {
        change.pods().next().is_none() || change.pods().any(|it| it.label(LABEL) == cycle.pod().label(LABEL))
    }
}

impl PreFilter for LicensePools {
    fn pre_filter(&self, cycle: &Cycle, _: &mut Candidates) -> Result<Shortage, Rejection> {
        let (cache, Some(name)) = (self.0.borrow(), cycle.pod().label(LABEL)) else { return Ok(None) };
        cache.listings.require(&[&POOLS])?;
        let missing = || Reason::new(format!("LicensePool {name:?} not found"), Changes::CUSTOM);
        let Spec { seats } =
            cache.pools.get(&name.to_owned()).ok_or_else(|| Rejection::Unschedulable(missing()))?;
        let taken = cache.taken.get(name).unwrap_or(&0);
        Ok((taken >= seats).then(|| format!("LicensePool {name} has {taken} of {seats} seats taken")))
    }
}

impl Filter for LicensePools {
    fn filter(&self, cycle: &Cycle, shortage: &Shortage, nodes: &mut Candidates) {
        if shortage.is_some() {
            let retry_on = Changes::CUSTOM | Changes::POD_REMOVED | Changes::POD_UPDATED;
            let reason = Reason::new("node(s) had no free license seat", retry_on);
            nodes.reject(cycle.snapshot().nodes(), reason.curable());
        }
    }
}

impl Explain for LicensePools {
    fn explain(&self, _: &Cycle, shortage: &Shortage, _: NodeId) -> Vec<Obstacle> {
        shortage.iter().cloned().map(Obstacle::new).collect()
    }
}

fn main() -> ExitCode {
    run_cli(&Registry::default().with::<LicensePools>())
}

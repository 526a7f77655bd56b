//! Faults on the real control plane while a backlog drains. `make faults` repeats them and runs the measurements.

mod backlog;
mod measurements;

use std::time::Duration;

use futures::{StreamExt, stream};
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use serde_json::json;

use crate::support::cluster::connecting_with;
use crate::support::control_plane::ControlPlane;
use crate::support::objects::With;
use crate::support::proxy::{BindFault, Faults, Proxy};
use crate::support::scheduler::{Scheduler, electing};
use crate::support::wait::{PATIENCE, eventually, within};

const LEASE_SECONDS: u64 = 3;
/// So that the drain cannot end while the test, on a busy machine, is still dealing a blow.
const BINDS_BETWEEN_BLOWS: usize = 35;
const RUNS_AT_ONCE: usize = 4;

#[derive(Clone, Copy, Debug)]
enum Blow {
    KillTheLeader,
    PauseTheLeader,
    KillTheApiServer,
}

async fn replica(plane: &ControlPlane, proxy: &Proxy) -> Scheduler {
    let plugins = ["Coscheduling", "PodSpread", "Open-Local", "FloatingIP", "KubeCluster"]
        .map(|name| json!({"name": name}));
    let profile = json!({
        "schedulerName": "berth",
        "plugins": {"multiPoint": {"enabled": plugins}},
    });
    let settings = json!({"profiles": [profile], "clientConnection": {"qps": 40, "burst": 8}});
    Scheduler::berth(
        plane,
        settings.with(connecting_with(&proxy.kubeconfig)).with(electing(LEASE_SECONDS)),
        &[],
    )
    .await
}

/// The one that leads comes first. Any that has ended is replaced, as its Deployment would do.
async fn line_up(replicas: &mut Vec<Scheduler>, plane: &ControlPlane, proxy: &Proxy) {
    let lease = plane.api.get("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/berth").await;
    replicas.retain_mut(|replica| replica.exit_status().is_none());
    let as_its_own = format!(r#""identity":{}"#, lease["spec"]["holderIdentity"]);
    replicas.sort_by_key(|replica| !replica.log().contains(&as_its_own));
    while replicas.len() < 2 {
        replicas.push(replica(plane, proxy).await);
    }
}

async fn drain_under_faults(seed: u64) {
    let mut random = rand::rngs::StdRng::seed_from_u64(seed);
    let plane = ControlPlane::start().await;
    plane.install_berth_with(&["floating-ip", "kube-cluster"]).await;
    backlog::create(&plane).await;
    let mishaps = [BindFault::LoseReply, BindFault::HangUp, BindFault::LoseRequest];
    let mishap =
        |_| if random.random_bool(0.1) { *mishaps.choose(&mut random).unwrap() } else { BindFault::None };
    let faults = Faults {
        binds: (0..150).map(mishap).collect(),
        binds_allowed: Some(BINDS_BETWEEN_BLOWS),
        bind_delay: Duration::from_millis(100),
        ..Faults::default()
    };
    let (api, proxy) = (&plane.api, Proxy::start(&plane, faults).await);
    let mut replicas = vec![replica(&plane, &proxy).await, replica(&plane, &proxy).await];

    let mut blows = [Blow::KillTheLeader, Blow::PauseTheLeader, Blow::KillTheApiServer];
    blows.shuffle(&mut random);
    let mut landed = Vec::new();
    for blow in blows {
        let mark = backlog::bound_count(api).await + random.random_range(1..20);
        proxy.faults().binds_allowed = Some(BINDS_BETWEEN_BLOWS);
        let bound =
            eventually(&format!("{mark} pods to be bound with seed {seed}, after {landed:?}"), async || {
                Some(backlog::bound_count(api).await).filter(|it| *it >= mark)
            })
            .await;
        landed.push((blow, bound));
        line_up(&mut replicas, &plane, &proxy).await;
        match blow {
            Blow::KillTheLeader => drop(replicas.remove(0)),
            Blow::KillTheApiServer => plane.crash_api_server().await,
            Blow::PauseTheLeader => {
                let earlier = replicas[1].log().matches(r#""leading""#).count();
                replicas[0].signal("STOP");
                eventually("the standby to lead", async || {
                    (replicas[1].log().matches(r#""leading""#).count() > earlier).then_some(())
                })
                .await;
                replicas[0].signal("CONT");
                assert_eq!(replicas[0].wait_for_exit().await.code(), Some(1));
            }
        }
    }
    proxy.faults().binds_allowed = None;
    within(2 * PATIENCE, async || backlog::check(api).await.ok()).await;
    // A write that is still on its way would land within its deadline.
    tokio::time::sleep(Duration::from_secs(LEASE_SECONDS)).await;
    let bound =
        backlog::check(api).await.unwrap_or_else(|undone| panic!("seed {seed}, {landed:?}: {undone}"));
    assert!(landed.iter().all(|(_, then)| *then < bound), "a blow came after the drain: {landed:?}");
    println!("seed {seed}: {bound} pods bound; blows at {landed:?}");
}

/// `BERTH_DRAINS` sets the number of runs.
#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_given_twice_and_all_that_fits_is_bound() {
    let runs = std::env::var("BERTH_DRAINS").map_or(1, |text| text.parse().unwrap());
    stream::iter(0..runs).for_each_concurrent(RUNS_AT_ONCE, drain_under_faults).await;
}

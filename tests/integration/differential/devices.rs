//! The same verdicts and allocations for pods with claims. `BERTH_DIFF_DEVICE_PODS` sets the number of pods.

use serde_json::{Value, json};

use super::answer::{self, Answer};
use super::contender::{Berth, Contender, KubeScheduler};
use super::generate::devices::{Devices, EXTENDED_RESOURCE, FEATURES, Feature};
use super::generate::dice::Dice;
use super::offer::Offers;
use super::{DEFAULT_SEED, setting};
use crate::support::control_plane::{Api, ControlPlane};
use crate::support::devices::{RESOURCE_CLAIMS, claiming};
use crate::support::objects::{self, HOSTNAME, With, items, object_path, pod};

const DEFAULT_PODS: u64 = 180;
const PODS_PER_CLUSTER: u64 = 30;
/// Each must show in some answer or allocation of kube-scheduler's.
const MARKS: [&str; 10] = [
    "cannot allocate all claims",
    "resourceclaim not available on the node",
    "device class absent does not exist",
    "no such key: linked",
    "r0/s1",
    "adminAccess",
    "FromClass",
    "FromClaim",
    "consumedCapacity",
    "container-0-request-",
];

struct Probe {
    pod: Value,
    claims: Vec<Value>,
    /// An allocated claim that it uses too.
    shared: Option<String>,
}

impl Probe {
    fn draw(devices: &Devices, fixtures: &[Value]) -> Self {
        let (dice, mut pod) = (devices.dice, pod("", "0", "0"));
        if devices.feature == Feature::Extended && dice.chance(70) {
            pod["spec"]["containers"][0]["resources"]["limits"] =
                json!({EXTENDED_RESOURCE: dice.roll(1..=3)});
        }
        let count = if devices.feature != Feature::Sharing && dice.chance(20) { 2 } else { 1 };
        let shared = fixtures.iter().rfind(|it| it["kind"] == "ResourceClaim").filter(|_| dice.chance(20));
        let claims = (0..count).map(|number| devices.claim(number == 0)).collect();
        Self { pod, claims, shared: shared.map(|it| objects::name(it).to_owned()) }
    }

    /// Also returns the allocations. The pod's own new claim makes a scheduler wait until its watch has shown
    /// that the last pod's claims are gone.
    async fn offer(
        &self,
        api: &Api,
        offers: &mut Offers<'_>,
        contender: &mut impl Contender,
        name: &str,
    ) -> (Answer, Value) {
        let prefix = format!("{name}-{}", contender.scheduler_name());
        let names: Vec<_> = (0..self.claims.len()).map(|number| format!("{prefix}-{number}")).collect();
        let named = self
            .claims
            .iter()
            .zip(&names)
            .map(|(claim, name)| claim.clone().with(json!({"metadata": {"name": name}})));
        api.create_all(named).await;
        let names: Vec<&str> = names.iter().chain(&self.shared).map(String::as_str).collect();
        let mut answer = offers.offer(contender, name, &self.pod.clone().with(claiming(&names))).await;
        if let Answer::Refused { sentence, .. } = &mut answer {
            *sentence = sentence.replace(&prefix, "claim");
        }
        let mut allocations = Vec::new();
        for claim in
            items(&api.get(RESOURCE_CLAIMS).await).iter().filter(|it| objects::name(it).starts_with(&prefix))
        {
            allocations.push(comparable(claim["status"]["allocation"].clone()));
            remove(api, &format!("{RESOURCE_CLAIMS}/{}", objects::name(claim))).await;
        }
        (answer, allocations.into())
    }
}

async fn remove(api: &Api, path: &str) {
    api.patch(path, &json!({"metadata": {"finalizers": null}})).await;
    api.delete(path).await;
}

/// Without the time and the random share IDs, and the tolerations that kube-scheduler 1.34.3 forgets to copy.
fn comparable(mut allocation: Value) -> Value {
    allocation.as_object_mut().map(|it| it.remove("allocationTimestamp"));
    let results = allocation.pointer_mut("/devices/results").and_then(Value::as_array_mut);
    for result in results.into_iter().flatten().filter_map(Value::as_object_mut) {
        result.remove("tolerations");
        result.entry("shareID").and_modify(|id| *id = "some".into());
    }
    allocation
}

#[tokio::test]
async fn berth_allocates_devices_as_kube_scheduler_does() {
    let (pods, seed) =
        (setting("BERTH_DIFF_DEVICE_PODS", DEFAULT_PODS), setting("BERTH_DIFF_SEED", DEFAULT_SEED));
    let plane = ControlPlane::with_device_features("").await;
    let api = &plane.api;
    let for_admins = json!({"metadata": {"labels": {"resource.kubernetes.io/admin-access": "true"}}});
    api.patch(&object_path(&objects::namespace("default")), &for_admins).await;
    let (mut differences, mut compared, mut seen) = (Vec::new(), 0, MARKS.map(|mark| (mark, 0)));
    for number in 0..pods.div_ceil(PODS_PER_CLUSTER) {
        let (dice, feature) = (Dice::new(seed, 4_000 + number), FEATURES[number as usize % FEATURES.len()]);
        let devices = Devices {
            dice: &dice,
            feature,
            nodes: (0..dice.roll(3..=5)).map(|it| format!("node-{it}")).collect(),
        };
        let fixtures = devices.fixtures();
        api.create_all_with_status(fixtures.clone()).await;
        let (mut offers, none) = (Offers::new(api).await, json!({}));
        let (mut reference, mut berth) = tokio::join!(
            KubeScheduler::start_with(&plane, &none, &none, feature.gate()),
            Berth::start(&plane, &none)
        );
        for probe in 0..PODS_PER_CLUSTER {
            let (name, mut probe) = (format!("probe-{number}-{probe}"), Probe::draw(&devices, &fixtures));
            let expected = probe.offer(api, &mut offers, &mut reference, &name).await;
            let mut actual = probe.offer(api, &mut offers, &mut berth, &name).await;
            seen.iter_mut()
                .for_each(|(mark, count)| *count += u32::from(format!("{expected:?}").contains(*mark)));
            let mut difference = answer::difference_even_in_errors(&expected.0, &actual.0);
            if let (Answer::Placed { node, .. }, Answer::Placed { node: other, .. }) =
                (&expected.0, &actual.0)
                && difference.is_none()
                && feature != Feature::Pools
            {
                if node != other {
                    probe.pod["spec"]["nodeSelector"] = json!({HOSTNAME: node});
                    actual = probe.offer(api, &mut offers, &mut berth, &format!("{name}-again")).await;
                }
                compared += 1;
                difference = (expected.1 != actual.1).then(|| "the allocations differ".to_owned());
            }
            differences.extend(difference.map(|difference| {
                let slices: Value = fixtures.iter().filter(|it| it["kind"] != "Node").cloned().collect();
                format!(
                    "seed {seed}, {name}, {feature:?}: {difference}\n{}\n{:?} {}\n{:?} {}\n{} {:?}\n{slices}",
                    Value::from(probe.claims),
                    expected.0,
                    expected.1,
                    actual.0,
                    actual.1,
                    probe.pod,
                    probe.shared,
                )
            }));
        }
        drop((berth, offers));
        reference.stop(api).await;
        for fixture in &fixtures {
            remove(api, &object_path(fixture)).await;
        }
    }
    println!(
        "seed {seed}: {pods} pods, {compared} allocations compared, {} differences; {seen:?}",
        differences.len()
    );
    assert!(differences.is_empty(), "{}", differences[..differences.len().min(5)].join("\n\n"));
    assert!(compared > 0 && seen.iter().all(|(_, count)| *count > 0), "too dull");
}

//! The time from creating a pod to seeing it bound, at a steady rate.

use std::cell::RefCell;
use std::collections::HashMap;
use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use tokio::time::sleep_until;

use crate::control_plane::Api;
use crate::objects::With;
use crate::observe::{next_bound, pods_path, watch_bound};
use crate::requests::post_all;
use crate::workload::{Scenario, name};

const BETWEEN_PODS: Duration = Duration::from_millis(20);
const LATECOMER: &str = "latecomer";

#[derive(Clone, Copy)]
pub struct Latency {
    pub median_ms: f64,
    pub p99_ms: f64,
}

pub async fn of_latecomers(api: &Api, scenario: &Scenario) -> Result<Latency> {
    let (pods, created) = (&scenario.latecomers, RefCell::new(HashMap::new()));
    let mut bound = pin!(watch_bound(api, LATECOMER).await?);
    let (start, created) = (tokio::time::Instant::now(), &created);
    // Each pod keeps its own time, so a slow reply delays no other.
    let create = stream::iter(pods.iter().zip(0..))
        .then(async |(pod, number)| {
            sleep_until(start + BETWEEN_PODS * number).await;
            Ok(pod)
        })
        .try_for_each_concurrent(None, async |pod| {
            let body = scenario.in_full(&pod.clone().with(json!({"metadata": {"labels": {LATECOMER: ""}}})));
            created.borrow_mut().insert(name(pod), Instant::now());
            post_all(api, [(pods_path(), body)].into_iter()).await
        });
    let watch = async {
        let mut times = Vec::new();
        while times.len() < pods.len() {
            let pod = next_bound(&mut bound).await?;
            let since = created.borrow_mut().remove(pod.as_str());
            times.extend(since.map(|since| since.elapsed().as_secs_f64() * 1000.0));
        }
        Ok(times)
    };
    let ((), mut times) = tokio::try_join!(create, watch)?;
    times.sort_by(f64::total_cmp);
    Ok(Latency { median_ms: times[times.len() / 2], p99_ms: times[times.len() * 99 / 100] })
}

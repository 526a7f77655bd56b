//! Offers a pod to one scheduler, and leaves the cluster as it was.

use futures::stream::LocalBoxStream;
use futures::{AsyncBufReadExt, StreamExt};
use serde_json::{Value, json};

use super::answer::Answer;
use super::contender::Contender;
use crate::support::control_plane::Api;
use crate::support::objects::{self, With, collection_path, object_path, scheduled_condition};
use crate::support::wait::PATIENCE;

pub struct Offers<'a> {
    api: &'a Api,
    pod_events: LocalBoxStream<'a, std::io::Result<String>>,
}

pub fn is_gated(pod: &Value) -> bool {
    !pod["spec"]["schedulingGates"].is_null()
}

impl<'a> Offers<'a> {
    pub async fn new(api: &'a Api) -> Self {
        let now = api.get("/api/v1/pods?limit=1").await;
        let version = now["metadata"]["resourceVersion"].as_str().expect("a list has a version");
        let request = http::Request::get(format!("/api/v1/pods?watch=true&resourceVersion={version}"));
        let request = request.body(Vec::new()).expect("build the watch request");
        let events = api.client.request_stream(request).await.expect("watch pods");
        Self { api, pod_events: events.lines().boxed_local() }
    }

    /// Each side's copy has a name of its own, so that no late write or log line can reach the wrong pod.
    pub async fn offer(&mut self, contender: &mut impl Contender, name: &str, pod: &Value) -> Answer {
        let scheduler = contender.scheduler_name();
        let name = format!("{name}-{scheduler}");
        let pod = pod.clone().with(json!({"metadata": {"name": name}, "spec": {"schedulerName": scheduler}}));
        if !is_gated(&pod) {
            return self.offer_ungated(contender, &pod).await;
        }

        // The queue is first in, first out: by the time a later twin has its answer, a scheduler that
        // ignored the gate has tried the gated pod too.
        let created = self.api.create(&collection_path(&pod), &pod).await;
        let ungate = json!({"spec": {"schedulingGates": null}});
        let twin =
            pod.clone().with(ungate.clone()).with(json!({"metadata": {"name": format!("{name}-twin")}}));
        self.offer_ungated(contender, &twin).await;
        contender.catch_up(self.api).await;
        if self.api.get(&object_path(&pod)).await != created {
            self.withdraw(&pod).await;
            return Answer::WroteToGatedPod;
        }
        self.api.patch(&object_path(&pod), &ungate).await;
        self.collect(contender, &pod).await
    }

    async fn offer_ungated(&mut self, contender: &mut impl Contender, pod: &Value) -> Answer {
        contender.catch_up(self.api).await;
        self.api.create(&collection_path(pod), pod).await;
        self.collect(contender, pod).await
    }

    async fn collect(&mut self, contender: &mut impl Contender, pod: &Value) -> Answer {
        let answer = tokio::time::timeout(PATIENCE, self.first_answer(contender, objects::name(pod))).await;
        let answer = answer.unwrap_or_else(|_| panic!("no answer in {PATIENCE:?} for {pod}"));
        self.withdraw(pod).await;
        answer
    }

    async fn first_answer(&mut self, contender: &mut impl Contender, name: &str) -> Answer {
        loop {
            let line =
                self.pod_events.next().await.expect("the pod watch ended").expect("read the pod watch");
            // Most events are about other pods, and parsing is slow in a debug build.
            if !line.contains(name) {
                continue;
            }
            let event: Value = serde_json::from_str(&line).expect("a watch event is JSON");
            let pod = &event["object"];
            if objects::name(pod) != name {
                continue;
            }
            if let Some(node) = pod["spec"]["nodeName"].as_str() {
                let namespace = pod["metadata"]["namespace"].as_str().expect("a pod has a namespace");
                return Answer::Placed {
                    node: node.to_owned(),
                    scores: contender.scores(&format!("{namespace}/{name}")),
                };
            }
            if let Some(condition) = scheduled_condition(pod).filter(|it| it["reason"] != "SchedulingGated") {
                let text = |field: &str| condition[field].as_str().unwrap_or_default();
                return Answer::refused(
                    text("reason"),
                    text("message"),
                    pod["status"]["nominatedNodeName"].as_str(),
                );
            }
        }
    }

    async fn withdraw(&self, pod: &Value) {
        self.api.delete(&format!("{}?gracePeriodSeconds=0", object_path(pod))).await;
    }
}

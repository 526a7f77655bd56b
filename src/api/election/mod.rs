//! Leader election on a Lease, in the form that client-go reads and writes.
//!
//! Every write names the version that it replaces, so a renewal that succeeds proves that nobody has
//! led in between. A leader that cannot renew in time therefore only pauses, until it knows.

mod succession;

use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::Api;
use kube::api::{ObjectMeta, PostParams};
use prometheus::IntGauge;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{Connection, Fence, with_causes};
use crate::metrics::Metrics;
use succession::{RELEASED_SECONDS, Succession, Verdict, holder};

/// A standby looks this many times in a retry period, so that a release is noticed soon.
const LOOKS_PER_PERIOD: u32 = 4;
/// A leader gives up after this many lease durations without a renewal.
const DURATIONS_BEFORE_GIVING_UP: u32 = 4;
const LONGEST_RELEASE: Duration = Duration::from_secs(3);
const BETWEEN_COMPLAINTS: Duration = Duration::from_secs(30);

/// Between the host name and the UUID of an identity. kube-scheduler has only the underscore there.
const MARK: &str = "_berth-";

pub(crate) fn host_of_berth(holder: &str) -> Option<&str> {
    holder.split_once(MARK).map(|(host, _)| host)
}

pub(crate) fn is_berth(holder: &str) -> bool {
    holder.contains(MARK)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Election {
    pub namespace: String,
    pub name: String,
    pub lease_duration: Duration,
    pub renew_deadline: Duration,
    pub retry_period: Duration,
}

impl Election {
    pub(crate) fn lease(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }
}

enum Failure {
    /// Who holds the Lease now.
    Superseded(String),
    Failed(String),
}

pub(crate) struct Elector {
    settings: Election,
    identity: String,
    api: Api<Lease>,
    host: String,
    fence: Arc<Fence>,
    is_leader: IntGauge,
    is_held_by_other: IntGauge,
    succession: Succession,
    /// The record last written, and when it was sent.
    held: Option<(Lease, Instant)>,
    known_leader: Option<String>,
    complained_at: Option<Instant>,
}

impl Elector {
    /// `connection` should be the Lease's alone, so that no other call is ever ahead of a renewal.
    pub(crate) fn new(
        settings: Election,
        connection: Connection,
        fence: Arc<Fence>,
        metrics: &Metrics,
    ) -> Self {
        Self {
            identity: format!("{}{MARK}{}", gethostname::gethostname().to_string_lossy(), random_uuid()),
            api: Api::namespaced(connection.client, &settings.namespace),
            host: connection.host,
            is_leader: metrics.leader.with_label_values(&[&settings.name]),
            is_held_by_other: metrics.foreign_leader.with_label_values(&[&settings.name]),
            settings,
            fence,
            succession: Succession::default(),
            held: None,
            known_leader: None,
            complained_at: None,
        }
    }

    /// Returns once the Lease is this process's. `Fence::settled` then waits for the last holder's writes.
    pub(crate) async fn acquire(&mut self) {
        while !self.is_holder() {
            if let Some(next) = self.try_to_acquire().await {
                sleep_until(next).await;
            }
        }
    }

    pub(crate) fn is_holder(&self) -> bool {
        self.held.is_some()
    }

    /// Returns when to try again, unless it has succeeded.
    pub(crate) async fn try_to_acquire(&mut self) -> Option<Instant> {
        let outcome = timeout(self.settings.renew_deadline, self.take_if_free()).await;
        let next_look = Instant::now() + self.settings.retry_period / LOOKS_PER_PERIOD;
        match outcome {
            Ok(Ok(expiry)) => return expiry.map(|expiry| expiry.min(next_look)),
            Ok(Err(error)) if is_lost_race(&error) => return Some(next_look),
            Ok(Err(error)) => self.complain("cannot acquire the Lease", &self.describe(&error)),
            Err(_) => self.complain("cannot acquire the Lease", &self.silence(self.settings.renew_deadline)),
        }
        Some(Instant::now() + self.settings.retry_period)
    }

    /// Returns when the Lease expires, if another holds it.
    async fn take_if_free(&mut self) -> kube::Result<Option<Instant>> {
        let mut lease = self.read().await?;
        let is_new = lease.metadata.resource_version.is_none();
        let spec = lease.spec.get_or_insert_default();
        let late_writes = match self.succession.judge(spec, &self.identity, Instant::now()) {
            Verdict::Free { late_writes } => late_writes,
            Verdict::HeldUntil(expiry) => {
                if let Some(leader) = holder(spec).filter(|it| self.known_leader.as_deref() != Some(it)) {
                    tracing::info!(lease = self.settings.lease(), leader, "standing by");
                    if !is_berth(leader) {
                        tracing::warn!(
                            lease = self.settings.lease(),
                            leader,
                            "something other than berth holds the Lease, so berth's pods wait until it stops"
                        );
                    }
                    self.is_held_by_other.set((!is_berth(leader)).into());
                    self.known_leader = Some(leader.to_owned());
                }
                return Ok(Some(expiry));
            }
        };
        if holder(spec) != Some(&self.identity) {
            let transitions = spec.lease_transitions.unwrap_or(0);
            spec.lease_transitions = Some(transitions.saturating_add((!is_new).into()));
            spec.acquire_time = Some(MicroTime(Timestamp::now()));
        }
        self.write_as_holder(lease).await?;
        self.fence.expect_late_writes_for(late_writes);
        let (lease, identity, wait_seconds) = (self.settings.lease(), &self.identity, late_writes.as_secs());
        tracing::info!(lease, identity, wait_seconds, "acquired the Lease");
        Ok(None)
    }

    /// Renews the Lease whenever `is_fit` allows, and returns only when it is lost.
    pub(crate) async fn hold(&mut self, is_fit: impl Fn() -> Result<(), String>) -> anyhow::Error {
        let Election { lease_duration, renew_deadline, retry_period, .. } = self.settings;
        let mut has_failed = false;
        let why = loop {
            let renewed = self.held.as_ref().map_or_else(Instant::now, |(_, sent)| *sent);
            if has_failed {
                sleep(retry_period / LOOKS_PER_PERIOD).await;
            } else {
                sleep_until(renewed + retry_period).await;
            }
            // A dead connection is dropped in time for a second try, and that waits for a slow server.
            let patience = if has_failed { renew_deadline } else { renew_deadline / 2 };
            let outcome = match is_fit() {
                Ok(()) => timeout(patience, self.renew()).await,
                Err(why) => Ok(Err(Failure::Failed(why))),
            };
            let problem = match outcome {
                Ok(Ok(())) => {
                    if std::mem::take(&mut has_failed) && self.complained_at.take().is_some() {
                        tracing::info!(lease = self.settings.lease(), "renewed the Lease again");
                    }
                    continue;
                }
                Ok(Err(Failure::Superseded(leader))) => break format!("it has passed to {leader}"),
                Ok(Err(Failure::Failed(problem))) => problem,
                Err(_) => self.silence(patience),
            };
            if renewed.elapsed() > lease_duration * DURATIONS_BEFORE_GIVING_UP {
                break format!("it was not renewed for {}s: {problem}", renewed.elapsed().as_secs());
            }
            has_failed = true;
            self.is_leader.set(self.fence.is_in_term().into());
            self.complain("cannot renew the Lease", &problem);
        };
        self.step_down();
        anyhow!("lost the Lease {}: {why}", self.settings.lease())
    }

    async fn renew(&mut self) -> Result<(), Failure> {
        let written = self.held.as_ref().map(|(lease, _)| lease.clone()).unwrap_or_default();
        let spec = written.spec.clone();
        match self.write_as_holder(written).await {
            Err(error) if is_lost_race(&error) => {}
            result => return result.map_err(|error| Failure::Failed(self.describe(&error))),
        }
        let mut lease = self.read().await.map_err(|error| Failure::Failed(self.describe(&error)))?;
        if lease.metadata.resource_version.is_none() {
            // Whoever saw it before it was deleted waits for it to expire.
            lease.spec = spec;
        }
        match lease.spec.as_ref().and_then(holder) {
            Some(leader) if leader == self.identity => {
                self.write_as_holder(lease).await.map_err(|error| Failure::Failed(self.describe(&error)))
            }
            leader => Err(Failure::Superseded(leader.unwrap_or("nobody").to_owned())),
        }
    }

    /// A release tells the successor that no write is left to land, so `Fence::settled` must come first.
    pub(crate) async fn release(&mut self) {
        self.step_down();
        let lease = self.settings.lease();
        let error = match timeout(LONGEST_RELEASE, self.write_release()).await {
            Ok(Ok(())) => return tracing::info!(lease, "released the Lease"),
            Ok(Err(error)) => self.describe(&error),
            Err(_) => self.silence(LONGEST_RELEASE),
        };
        tracing::warn!(lease, error, "cannot release the Lease; it will expire");
    }

    async fn write_release(&self) -> kube::Result<()> {
        loop {
            let mut lease = self.read().await?;
            let Some(spec) = lease.spec.as_mut().filter(|spec| holder(spec) == Some(&self.identity)) else {
                return Ok(());
            };
            let now = Some(MicroTime(Timestamp::now()));
            (spec.holder_identity, spec.lease_duration_seconds) =
                (Some(String::new()), Some(RELEASED_SECONDS));
            (spec.acquire_time, spec.renew_time) = (now.clone(), now);
            match self.write(&lease).await {
                // A renewal that was cut short has landed after all.
                Err(error) if is_lost_race(&error) => sleep(LONGEST_RELEASE / 30).await,
                result => return result.map(drop),
            }
        }
    }

    fn step_down(&mut self) {
        self.fence.end_term_at(Instant::now());
        self.is_leader.set(0);
        self.held = None;
    }

    /// An absent Lease reads as a blank one with no version.
    async fn read(&self) -> kube::Result<Lease> {
        let name = &self.settings.name;
        Ok(self.api.get_opt(name).await?.unwrap_or_else(|| Lease {
            metadata: ObjectMeta { name: Some(name.clone()), ..ObjectMeta::default() },
            spec: None,
        }))
    }

    /// A PUT with no version creates a Lease or fails. Unlike a POST, RBAC can limit it to one name.
    async fn write(&self, lease: &Lease) -> kube::Result<Lease> {
        self.api.replace(&self.settings.name, &PostParams::default(), lease).await
    }

    async fn write_as_holder(&mut self, mut lease: Lease) -> kube::Result<()> {
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(self.settings.lease_duration.as_secs_f64().ceil() as i32),
            renew_time: Some(MicroTime(Timestamp::now())),
            ..lease.spec.unwrap_or_default()
        });
        // From before the request, because a standby may see it and start counting before the reply comes.
        let sent = Instant::now();
        self.held = Some((self.write(&lease).await?, sent));
        self.fence.end_term_at(sent + self.settings.renew_deadline);
        self.is_leader.set(1);
        self.is_held_by_other.set(0);
        Ok(())
    }

    fn describe(&self, error: &kube::Error) -> String {
        match error {
            kube::Error::Api(status) if status.code == 403 => {
                format!("missing RBAC rights: berth must get, create and update it: {}", status.message)
            }
            kube::Error::Api(status) => {
                format!("the API server answered {}: {}", status.code, status.message)
            }
            other => format!("cannot reach the API server at {}: {}", self.host, with_causes(other)),
        }
    }

    fn silence(&self, waited: Duration) -> String {
        format!("no answer from the API server at {} in {waited:?}", self.host)
    }

    fn complain(&mut self, message: &str, error: &str) {
        if self.complained_at.is_none_or(|at| at.elapsed() >= BETWEEN_COMPLAINTS) {
            tracing::warn!(lease = self.settings.lease(), error, "{message}");
            self.complained_at = Some(Instant::now());
        }
    }
}

/// Another write came first. If that one created the Lease, the answer is that ours lacks a version.
fn is_lost_race(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status)
        if status.code == 409 || (status.code == 422 && status.message.contains("resourceVersion")))
}

fn random_uuid() -> String {
    let (a, b, c, d, e): (u32, u16, u16, u16, u64) = rand::random();
    format!("{a:08x}-{b:04x}-4{:03x}-{:04x}-{:012x}", c >> 4, 0x8000 | d >> 2, e >> 16)
}

//! What the probes report.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use tokio::time::Instant;

use crate::api::ListProblems;
use crate::model::Kind;

const STUCK_AFTER_SECONDS: u64 = 60;

pub(crate) struct Health {
    pub list_problems: Arc<ListProblems>,
    has_synced: AtomicBool,
    started: Instant,
    /// Seconds from `started` to the scheduling loop's last turn.
    last_beat: AtomicU64,
}

impl Health {
    pub(crate) fn new() -> Self {
        Self {
            list_problems: Arc::new(
                Kind::ALL.into_iter().map(|kind| (kind.api().plural, "not listed yet".to_owned())).collect(),
            ),
            has_synced: AtomicBool::new(false),
            started: Instant::now(),
            last_beat: AtomicU64::new(0),
        }
    }

    /// Called at each turn of the scheduling loop.
    pub(crate) fn beat(&self, is_synced: bool) {
        self.last_beat.store(self.started.elapsed().as_secs(), Relaxed);
        if is_synced && !self.has_synced.swap(true, Relaxed) {
            tracing::info!("caches synced");
        }
    }

    pub(crate) fn live(&self) -> Result<(), String> {
        let silent = self.started.elapsed().as_secs().saturating_sub(self.last_beat.load(Relaxed));
        if silent < STUCK_AFTER_SECONDS {
            Ok(())
        } else {
            Err(format!("the scheduling loop has been stuck for {silent}s\n"))
        }
    }

    pub(super) fn ready(&self) -> Result<(), String> {
        if self.has_synced.load(Relaxed) {
            return self.live();
        }
        let mut lines: Vec<String> =
            self.list_problems.iter().map(|entry| format!("{}: {}\n", entry.key(), entry.value())).collect();
        lines.sort();
        Err(format!("the caches have not synced\n{}", lines.concat()))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_silent_loop_fails_the_probes_until_it_turns_again() {
        let health = Health::new();
        assert!(health.ready().unwrap_err().contains("pods: not listed yet"));
        health.beat(true);
        assert_eq!((health.live(), health.ready()), (Ok(()), Ok(())));
        tokio::time::advance(Duration::from_secs(61)).await;
        assert_eq!(health.live().unwrap_err(), "the scheduling loop has been stuck for 61s\n");
        assert!(health.ready().is_err());
        health.beat(false);
        assert_eq!(health.ready(), Ok(()));
    }
}

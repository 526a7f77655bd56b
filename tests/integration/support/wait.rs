//! Bounded waiting.

use std::time::{Duration, Instant};

/// Generous, because only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `check` gives a value. Panics, naming `what`, after [`PATIENCE`].
pub async fn eventually<T>(what: &str, check: impl AsyncFnMut() -> Option<T>) -> T {
    within(PATIENCE, check).await.unwrap_or_else(|| panic!("waited {PATIENCE:?} for {what}"))
}

/// Polls until `check` gives a value or `limit` has passed.
pub async fn within<T>(limit: Duration, mut check: impl AsyncFnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        if let Some(value) = check().await {
            return Some(value);
        }
        if start.elapsed() > limit {
            return None;
        }
        tokio::time::sleep((start.elapsed() / 4).clamp(Duration::from_millis(1), Duration::from_millis(100)))
            .await;
    }
}

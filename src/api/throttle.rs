//! How fast berth writes: an optional fixed rate, and a concurrency limit that follows the API server.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

/// How many requests the API server gets to work on. Those that are on their way, or answered, come on top.
const MOST_AT_THE_SERVER: f64 = 32.0;
/// Each has a connection, and a process may usually open 1,024 files.
const MOST_IN_FLIGHT: f64 = 256.0;
const FEWEST_IN_FLIGHT: f64 = 2.0;

/// Replies count as slowing once they take this long and several times as long as usual.
const SLOW: Duration = Duration::from_millis(250);
const SLOWING_FACTOR: f64 = 3.0;

/// The replies to one burst say the same thing, so they cut the limit once.
const BETWEEN_CUTS: Duration = Duration::from_secs(1);

/// After a cut, the limit stays at or under the usual one for this long.
const CALM: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct RateLimit {
    pub per_second: f64,
    pub burst: f64,
}

impl RateLimit {
    /// `None` unless `qps` is positive. A burst of 0 is kube-scheduler's default.
    pub(crate) fn new(qps: f64, burst: u32) -> Option<Self> {
        (qps > 0.0).then(|| Self { per_second: qps, burst: if burst == 0 { 100.0 } else { burst.into() } })
    }
}

struct State {
    tokens: f64,
    refilled_at: Instant,
    in_flight_limit: f64,
    last_cut: Option<Instant>,
    /// Moving averages of the latency in seconds, over tens of replies and over thousands.
    latency: Option<(f64, f64)>,
    /// Whether writes wait for the limit, so that a higher one would be used.
    is_saturated: bool,
    /// How long the I/O thread rests between replies.
    rest: Duration,
}

pub(crate) struct Throttle {
    rate: Option<RateLimit>,
    state: Mutex<State>,
}

impl Throttle {
    pub(crate) fn new(rate: Option<RateLimit>) -> Self {
        let state = State {
            tokens: rate.map_or(0.0, |rate| rate.burst),
            refilled_at: Instant::now(),
            in_flight_limit: MOST_AT_THE_SERVER,
            last_cut: None,
            latency: None,
            is_saturated: false,
            rest: Duration::ZERO,
        };
        Self { rate, state: Mutex::new(state) }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn set_saturated(&self, is_saturated: bool) {
        self.state().is_saturated = is_saturated;
    }

    pub(crate) fn set_rest(&self, rest: Duration) {
        self.state().rest = rest;
    }

    pub(crate) fn in_flight_limit(&self) -> usize {
        self.state().in_flight_limit as usize
    }

    /// Of the recent replies.
    pub(crate) fn latency(&self) -> Option<Duration> {
        self.state().latency.and_then(|(recent, _)| Duration::try_from_secs_f64(recent).ok())
    }

    /// Takes the right to send one request, or says how long to wait before asking again.
    pub(crate) fn try_take(&self) -> Result<(), Duration> {
        let Some(rate) = self.rate else { return Ok(()) };
        let (mut state, now) = (self.state(), Instant::now());
        state.tokens =
            (state.tokens + (now - state.refilled_at).as_secs_f64() * rate.per_second).min(rate.burst);
        state.refilled_at = now;
        if state.tokens < 1.0 {
            return Err(Duration::from_secs_f64(((1.0 - state.tokens) / rate.per_second).clamp(0.001, 60.0)));
        }
        state.tokens -= 1.0;
        Ok(())
    }

    pub(super) async fn take(&self) {
        while let Err(wait) = self.try_take() {
            tokio::time::sleep(wait).await;
        }
    }

    /// Halves the limit when the API server pushes back or slows down, and otherwise lets it creep up.
    /// It passes the usual one only for as long as the latency stays flat.
    pub(super) fn observe(&self, latency: Duration, round_trip: Duration, pushed_back: bool) {
        let (mut state, now, seconds) = (self.state(), Instant::now(), latency.as_secs_f64());
        let (recent, usual) = state.latency.unwrap_or((seconds, seconds));
        let (recent, usual) = (recent + (seconds - recent) / 16.0, usual + (seconds - usual) / 1024.0);
        state.latency = Some((recent, usual));
        if !pushed_back && (recent < SLOW.as_secs_f64() || recent < SLOWING_FACTOR * usual) {
            // A reply waits half a rest on average.
            let (limit, elsewhere) = (state.in_flight_limit, round_trip + state.rest / 2);
            let at_the_server =
                limit * (1.0 - elsewhere.min(latency).as_secs_f64() / recent.max(f64::MIN_POSITIVE));
            state.in_flight_limit = match () {
                () if limit < MOST_AT_THE_SERVER => (limit + 1.0 / limit).min(MOST_AT_THE_SERVER),
                () if at_the_server > MOST_AT_THE_SERVER => (limit - 0.25).max(MOST_AT_THE_SERVER),
                () if state.is_saturated && state.last_cut.is_none_or(|last| now - last >= CALM) => {
                    (limit + 0.5).min(MOST_IN_FLIGHT)
                }
                () => limit,
            };
        } else if state.last_cut.is_none_or(|last| now - last >= BETWEEN_CUTS) {
            state.in_flight_limit = (state.in_flight_limit / 2.0).max(FEWEST_IN_FLIGHT);
            state.last_cut = Some(now);
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    const QUICK: Duration = Duration::from_millis(20);

    #[tokio::test(start_paused = true)]
    async fn an_explicit_rate_allows_the_burst_and_then_qps() {
        let throttle = Throttle::new(RateLimit::new(10.0, 3));
        let allowed = || (0..100).filter(|_| throttle.try_take().is_ok()).count();
        assert_eq!(allowed(), 3);
        assert_eq!(throttle.try_take(), Err(Duration::from_millis(100)));
        advance(Duration::from_millis(250)).await;
        assert_eq!(allowed(), 2);
        advance(Duration::from_secs(60)).await;
        assert_eq!(allowed(), 3);
    }

    #[tokio::test(start_paused = true)]
    async fn a_burst_of_429s_halves_the_limit_once_and_it_recovers() {
        let throttle = Throttle::new(None);
        (0..32).for_each(|_| throttle.observe(QUICK, QUICK, true));
        assert_eq!(throttle.in_flight_limit(), 16);
        advance(BETWEEN_CUTS).await;
        throttle.observe(QUICK, QUICK, true);
        assert_eq!(throttle.in_flight_limit(), 8);
        (0..600).for_each(|_| throttle.observe(QUICK, QUICK, false));
        assert_eq!(throttle.in_flight_limit(), 32);
    }

    #[tokio::test(start_paused = true)]
    async fn the_limit_grows_by_what_is_on_the_network_and_only_when_it_is_used() {
        // A server that answers 1,000 requests a second, and needs 2 ms for one.
        let limit_at = |network_ms: u64, is_saturated| {
            let throttle = Throttle::new(None);
            throttle.set_saturated(is_saturated);
            for _ in 0..1_000 {
                throttle.observe(
                    Duration::from_millis((network_ms + 2).max(throttle.in_flight_limit() as u64)),
                    Duration::from_millis(network_ms + 1),
                    false,
                );
            }
            throttle.in_flight_limit()
        };
        let (near, distant) = (limit_at(0, true), limit_at(50, true));
        assert!((32..48).contains(&near) && (80..100).contains(&distant), "{near} and {distant}");
        assert_eq!((limit_at(50, false), limit_at(1_000, true)), (32, 256));
    }

    #[tokio::test(start_paused = true)]
    async fn the_limit_makes_up_for_replies_that_wait_while_the_thread_rests() {
        let throttle = Throttle::new(None);
        throttle.set_saturated(true);
        throttle.set_rest(QUICK / 2);
        (0..1_000).for_each(|_| throttle.observe(QUICK, Duration::ZERO, false));
        // A quarter of the latency is spent waiting, so three quarters of the limit are 32.
        assert!((throttle.in_flight_limit() as f64 - 32.0 / 0.75).abs() < 1.0);
    }

    #[tokio::test(start_paused = true)]
    async fn rising_latency_lowers_the_limit_but_a_distant_server_does_not() {
        let (near, distant) = (Throttle::new(None), Throttle::new(None));
        for _ in 0..100 {
            near.observe(QUICK, QUICK, false);
            distant.observe(Duration::from_millis(600), QUICK, false);
        }
        (0..20).for_each(|_| near.observe(Duration::from_millis(600), QUICK, false));
        assert_eq!((near.in_flight_limit(), distant.in_flight_limit()), (16, 32));
    }
}

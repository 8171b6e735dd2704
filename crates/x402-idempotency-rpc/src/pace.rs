//! Spaces out the requests to a node that limits their rate.

use std::time::Duration;

use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep_until, timeout};

const FIRST_GAP: Duration = Duration::from_millis(50);
const LONGEST_GAP: Duration = Duration::from_secs(2);
/// One wild `Retry-After` must not put a node out of use for good.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// A node that has refused nothing for this long is asked at full speed again.
const MEMORY: Duration = Duration::from_secs(300);

/// The gap between requests. It is zero until the node refuses one, grows with each refusal, and shrinks with
/// each answer.
pub(crate) struct Pace {
    /// First come, first served, so that a long search starves no other purchase.
    queue: Mutex<()>,
    state: watch::Sender<State>,
}

#[derive(Clone, Copy)]
struct State {
    gap: Duration,
    next: Instant,
    slowed_at: Instant,
}

impl Pace {
    pub fn new() -> Self {
        let now = Instant::now();
        let state = State { gap: Duration::ZERO, next: now, slowed_at: now };
        Self { queue: Mutex::new(()), state: watch::Sender::new(state) }
    }

    /// Waits until a request may go out, and returns that time. `None` if that takes more than `patience`.
    pub async fn wait(&self, patience: Duration) -> Option<Instant> {
        let asked = Instant::now();
        let _first = timeout(patience, self.queue.lock()).await.ok()?;
        loop {
            // A refusal can put it off while this sleeps.
            let (next, now) = (self.state.borrow().next, Instant::now());
            if next <= now {
                self.state.send_modify(|state| state.next = state.next.max(now + state.gap));
                return Some(now);
            }
            if next - asked > patience {
                return None;
            }
            sleep_until(next).await;
        }
    }

    pub fn answered(&self) {
        self.state.send_modify(|state| {
            let is_recent = state.slowed_at.elapsed() < MEMORY;
            state.gap = if is_recent { state.gap - state.gap / 16 } else { Duration::ZERO };
        });
    }

    /// The node refused the request that went out at `sent`, and asked for `pause`.
    pub fn refused(&self, sent: Instant, pause: Duration) {
        let now = Instant::now();
        self.state.send_modify(|state| {
            // Requests that were in flight together count as one refusal.
            if sent >= state.slowed_at {
                state.gap = (state.gap * 3 / 2).clamp(FIRST_GAP, LONGEST_GAP);
                state.slowed_at = now;
            }
            state.next = state.next.max(now + pause.clamp(state.gap, LONGEST_PAUSE));
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATIENCE: Duration = Duration::from_secs(10);

    #[tokio::test(start_paused = true)]
    async fn most_of_a_limit_is_used_and_few_requests_are_refused() {
        for limit in [1, 3, 15] {
            let (pace, start) = (Pace::new(), Instant::now());
            let (mut answered, mut refused) = ([0; 60], 0);
            while let Some(sent) = pace.wait(PATIENCE).await
                && let Some(count) = answered.get_mut((sent - start).as_secs() as usize)
            {
                if *count < limit {
                    *count += 1;
                    pace.answered();
                } else {
                    refused += 1;
                    pace.refused(sent, Duration::ZERO);
                }
            }
            let answered: u32 = answered.iter().sum();
            assert!(answered >= 36 * limit && refused <= answered / 3, "{limit}: {answered}, {refused}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn retry_after_is_kept_to_for_a_minute_at_most() {
        let (pace, start) = (Pace::new(), Instant::now());
        pace.refused(start, Duration::from_secs(7));
        let sent = pace.wait(PATIENCE).await.unwrap();
        assert_eq!((sent - start).as_secs(), 7);

        pace.refused(sent, Duration::MAX);
        assert_eq!((pace.wait(PATIENCE).await, Instant::now()), (None, sent));
        assert_eq!((pace.wait(Duration::MAX).await.unwrap() - sent).as_secs(), 60);
    }
}

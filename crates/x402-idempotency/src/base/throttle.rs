//! Keeps a fault that fails every call from filling the log.

use std::{sync::Mutex, time::Duration};

use tokio::time::Instant;

use super::lock::lock;

const INTERVAL: Duration = Duration::from_secs(10);

/// When it last let a line through, and how many it has held back since.
#[derive(Default)]
pub(crate) struct Throttle(Mutex<(Option<Instant>, u64)>);

impl Throttle {
    /// If it is time for a line, how many failures that stands for.
    pub(crate) fn admit(&self) -> Option<u64> {
        let (logged_at, count) = &mut *lock(&self.0);
        *count += 1;
        logged_at.is_none_or(|at| at.elapsed() >= INTERVAL).then(|| {
            *logged_at = Some(Instant::now());
            std::mem::take(count)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_first_failure_is_logged_and_then_one_in_ten_seconds_with_their_count() {
        let throttle = Throttle::default();
        assert_eq!([(); 3].map(|()| throttle.admit()), [Some(1), None, None]);
        tokio::time::sleep(INTERVAL).await;
        assert_eq!([(); 2].map(|()| throttle.admit()), [Some(3), None]);
    }
}

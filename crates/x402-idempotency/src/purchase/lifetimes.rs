//! How far back the absence of a record proves something, when `record_ttl` can change.

use std::time::Duration;

/// The default `record_ttl`. A replica that keeps records this long or longer leaves no note of it.
pub(crate) const USUAL_TTL: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// How often a replica with a shorter one says so again, while it makes purchases.
pub(crate) const NOTE_INTERVAL: Duration = Duration::from_secs(60 * 60);

/// How long after a note its replica may still write: the interval, and as much again for attempts
/// under way and clocks that disagree.
const SLACK: Duration = NOTE_INTERVAL.saturating_mul(2);

/// After this a note limits nothing.
pub(crate) const NOTE_TTL: Duration = USUAL_TTL.saturating_add(SLACK);

/// Each `record_ttl` under the usual one that a namespace has had lately, and when it was last noted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Lifetimes(pub(super) Vec<(Duration, Duration)>);

impl Lifetimes {
    pub(crate) fn note(&mut self, ttl: Duration, now: Duration) {
        self.0.retain(|&(other, noted_at)| other != ttl && now.saturating_sub(noted_at) < NOTE_TTL);
        self.0.push((ttl, now));
    }

    /// How far back every paid purchase still has its record, for a replica that has kept them for
    /// `ttl` since it started. Before that, others may have kept them for the usual time.
    pub(crate) fn remembered(&self, ttl: Duration, uptime: Duration, now: Duration) -> Duration {
        let noted = self.0.iter().map(|&(ttl, noted_at)| (ttl, now.saturating_sub(noted_at)));
        let limits = noted.chain([(USUAL_TTL, uptime)]).map(|(ttl, ago)| ttl.max(ago.saturating_sub(SLACK)));
        limits.fold(ttl, Duration::min)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_raised_ttl_counts_only_from_when_the_old_one_was_last_in_use() {
        let hours = |count: u64| Duration::from_secs(count * 3600);
        // The earlier ttl, how long ago it was noted, this replica's ttl and uptime, and the answer.
        for (earlier, ago, ttl, uptime, remembered) in [
            (None, 0, 168, 0, 168),
            (None, 0, 5, 0, 5),
            (Some(1), 0, 168, 0, 1),
            (Some(1), 50, 168, 50, 48),
            (Some(1), 50, 24, 50, 24),
            (Some(100), 0, 24, 0, 24),
            (None, 0, 720, 10, 168),
            (None, 0, 720, 400, 398),
        ] {
            let mut lifetimes = Lifetimes::default();
            earlier.inspect(|earlier| lifetimes.note(hours(*earlier), hours(1000 - ago)));
            assert_eq!(lifetimes.remembered(hours(ttl), hours(uptime), hours(1000)), hours(remembered));
        }
    }
}

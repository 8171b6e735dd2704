//! The period that is compared, and the margins round it. Times are Unix seconds.

use std::{
    ops::RangeInclusive,
    time::{Duration, SystemTime},
};

use x402_idempotency::ledger::Filter;

/// How far a seller's clock may be ahead of a chain's.
pub(crate) const CLOCK_MARGIN: u64 = 5 * 60;
/// How long after its purchase began a payment is looked for. One with a hash is found even if it is later.
pub(crate) const SETTLING: u64 = 60 * 60;
/// The end of the year 9999, which stands for "never". Any platform's `SystemTime` can hold it.
pub(crate) const LAST_SECOND: u64 = 253_402_300_799;

#[derive(Clone, Copy)]
pub(crate) struct Period {
    pub since: SystemTime,
    pub until: Option<SystemTime>,
    /// When the run began.
    pub now: SystemTime,
}

impl Period {
    pub fn has_sale(&self, time: SystemTime) -> bool {
        self.since <= time && self.until.is_none_or(|until| time < until)
    }

    /// Whether it holds any of these seconds.
    pub fn overlaps(&self, times: &RangeInclusive<u64>) -> bool {
        seconds(self.since) <= *times.end() && self.until.is_none_or(|until| time_at(*times.start()) < until)
    }

    /// Its end, or the present if that is sooner.
    pub fn end(&self) -> u64 {
        seconds(self.until.map_or(self.now, |until| until.min(self.now)))
    }

    /// When its sales can have been paid.
    pub fn block_times(&self) -> RangeInclusive<u64> {
        let end = self.until.map_or(LAST_SECOND, |until| seconds(until) + SETTLING);
        seconds(self.since).saturating_sub(CLOCK_MARGIN)..=end
    }

    /// The sales that can have been paid in those blocks.
    pub fn sales(&self) -> Filter {
        let (mut filter, times) = (Filter::default(), self.block_times());
        filter.since = Some(time_at(times.start().saturating_sub(SETTLING)));
        filter.until = self.until.map(|_| time_at(times.end() + CLOCK_MARGIN));
        filter
    }
}

/// When a purchase that began at `time` can have been paid.
pub(crate) fn payment_times(time: SystemTime) -> RangeInclusive<u64> {
    seconds(time).saturating_sub(CLOCK_MARGIN)..=seconds(time) + SETTLING
}

pub(crate) fn seconds(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs().min(LAST_SECOND)
}

pub(crate) fn time_at(seconds: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(seconds.min(LAST_SECOND))
}

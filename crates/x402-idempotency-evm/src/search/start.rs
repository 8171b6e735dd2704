//! Finds the block at which a payment was pinned.

use crate::rpc::Block;

pub(crate) const CLOSE_BLOCKS: u64 = 8;
const CLOSE_SECONDS: u64 = 12;

#[derive(Clone, Copy)]
struct Mark {
    number: u64,
    time: u64,
}

/// The nearest blocks seen on each side of a time.
#[derive(Default)]
pub(crate) struct Start {
    early: Option<Mark>,
    late: Option<Mark>,
    first: Option<Mark>,
    should_halve: bool,
}

impl Start {
    /// Takes in a block: first the head, and then each that [`probe`](Self::probe) names.
    pub fn learn(&mut self, time: u64, block: &Block) {
        let mark = Mark { number: block.number, time: block.timestamp };
        self.first.get_or_insert(mark);
        // Guesses by the clock take turns with halving, which copes with uneven block times.
        self.should_halve = self.early.is_some() && !self.should_halve;
        if mark.time <= time { self.early = Some(mark) } else { self.late = Some(mark) }
    }

    pub fn is_new(&self) -> bool {
        self.first.is_none()
    }

    /// The next block to look at, unless [`block`](Self::block) is close enough to `time`.
    pub fn probe(&self, time: u64) -> Option<u64> {
        let (first, late) = (self.first?, self.late?);
        let Some(early) = self.early else {
            // One block a second is the first guess.
            let step = (late.time - time).max(first.number.saturating_sub(late.number).saturating_mul(3));
            return (late.number > 0).then(|| late.number.saturating_sub(step));
        };
        let blocks = late.number.saturating_sub(early.number);
        if blocks <= CLOSE_BLOCKS || time - early.time <= CLOSE_SECONDS {
            return None;
        }
        let by_clock =
            u128::from(blocks) * u128::from(time - early.time) / u128::from(late.time - early.time);
        let step = if self.should_halve { blocks / 2 } else { by_clock as u64 };
        Some(early.number + step.max(1))
    }

    /// The best guess so far.
    pub fn block(&self) -> u64 {
        self.early.or(self.late).map_or(0, |mark| mark.number)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEAD: u64 = 40_000_000;

    /// The block that is found for the time of `wanted`, and how many requests that took.
    fn find(wanted: u64, time_of: impl Fn(u64) -> u64) -> (u64, u32) {
        let (time, mut start, mut requests) = (time_of(wanted), Start::default(), 0);
        let block = |number| Block { number, timestamp: time_of(number), ..Block::default() };
        start.learn(time, &block(HEAD));
        while let Some(number) = start.probe(time) {
            requests += 1;
            start.learn(time, &block(number));
        }
        (start.block(), requests)
    }

    #[test]
    fn even_block_times_take_three_requests_however_old_the_payment() {
        for millis in [250, 2000, 12_000] {
            for age in [0, 20, 1000, 300_000, HEAD] {
                let (found, requests) = find(HEAD - age, |number| number * millis / 1000);
                assert!(
                    found.abs_diff(HEAD - age) <= 48 && requests <= 3,
                    "{millis} {age}: {found} {requests}"
                );
            }
        }
    }

    #[test]
    fn chain_that_halted_for_a_year_is_still_searched_quickly() {
        let time_of = |number| 2 * number + if number > HEAD - 500 { 31_536_000 } else { 0 };
        for wanted in [7, HEAD - 100_000, HEAD - 501, HEAD - 400] {
            let (found, requests) = find(wanted, time_of);
            assert!(
                (wanted.saturating_sub(8)..=wanted).contains(&found) && requests <= 50,
                "{found} {requests}"
            );
        }
    }
}

//! Reads logs outward from a start block, in ranges that the node accepts.

use std::ops::Range;
use std::time::Duration;

use alloy_rpc_types_eth::Filter;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::error::Error;
use crate::rpc::{Log, Rpc};

/// How many `eth_getLogs` requests one round may make, refused ones included.
const REQUESTS: u32 = 100;
/// How many of those are kept for blocks before the start, in case the start was a bad guess.
const BACKWARD_REQUESTS: u32 = 30;
/// A refusal may have had another cause than the range, so wider ones are tried again after this long.
const REFUSAL_KEPT_FOR: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct LogScan {
    forward: Cursor,
    backward: Cursor,
    /// In this round.
    pub requests: u32,
    /// Whether it has ever come to the head, or as near as the node allows.
    pub has_passed_once: bool,
}

#[derive(Default)]
struct Cursor {
    /// How many blocks from the start are read.
    covered: u64,
    /// Whether this direction is over for this round.
    is_closed: bool,
}

impl LogScan {
    pub fn has_requests_left(&self) -> bool {
        self.requests < REQUESTS && !(self.forward.is_closed && self.backward.is_closed)
    }

    pub fn next_round(&mut self) {
        (self.requests, self.forward.is_closed, self.backward.is_closed) = (0, false, false);
    }

    /// Makes one request at most, and returns its logs, nearest to the start first.
    pub async fn step(
        &mut self,
        rpc: &Rpc,
        widths: &watch::Sender<Widths>,
        max_width: u64,
        filter: Filter,
        (start, head): (u64, u64),
    ) -> Result<Vec<Log>, Error> {
        let width = widths.borrow().next().min(max_width);
        let is_forward = self.backward.is_closed
            || (!self.forward.is_closed && self.requests < REQUESTS - BACKWARD_REQUESTS);
        let (cursor, blocks): (_, Range<u64>) = if is_forward {
            let from = start.saturating_add(self.forward.covered);
            (&mut self.forward, from..from.saturating_add(width).min(head.saturating_add(1)))
        } else {
            let to = start.saturating_sub(self.backward.covered);
            (&mut self.backward, to.saturating_sub(width)..to)
        };
        if blocks.is_empty() {
            // The next round reads it all again, since a reorganisation or a lagging machine may have hidden the log.
            *cursor = Cursor { covered: 0, is_closed: true };
            self.has_passed_once |= is_forward;
            return Ok(Vec::new());
        }

        let width = blocks.end - blocks.start;
        let answer = match rpc.logs(&filter.from_block(blocks.start).to_block(blocks.end - 1)).await {
            Err(error) if error.ends_the_call() => {
                // Some nodes take too long over a range in place of refusing it.
                if error.is_timeout() && width > widths.borrow().accepted.max(1) {
                    widths.send_modify(|widths| widths.refuse(width));
                }
                return Err(error);
            }
            answer => answer,
        };
        self.requests += 1;
        match answer {
            Ok(mut logs) => {
                widths.send_modify(|widths| widths.accept(width));
                cursor.covered += width;
                if !is_forward {
                    logs.reverse();
                }
                Ok(logs)
            }
            // Providers word their caps in too many ways to tell one from any other error.
            Err(_) if width > 1 => {
                widths.send_modify(|widths| widths.refuse(width));
                Ok(Vec::new())
            }
            Err(error) => {
                // So the width was not the cause.
                widths.send_replace(Widths::default());
                cursor.is_closed = true;
                self.has_passed_once |= is_forward;
                Err(error)
            }
        }
    }
}

/// What a node has shown of its cap on the blocks in one request.
#[derive(Default)]
pub(crate) struct Widths {
    accepted: u64,
    refused: Option<(u64, Instant)>,
}

impl Widths {
    pub fn next(&self) -> u64 {
        match self.refused {
            None => u64::MAX,
            Some((refused, _)) if self.accepted == 0 => refused.div_ceil(4),
            Some((refused, at)) if refused > self.accepted && at.elapsed() < REFUSAL_KEPT_FOR => {
                self.accepted.midpoint(refused)
            }
            Some(_) => self.accepted.saturating_mul(2),
        }
    }

    pub fn accept(&mut self, width: u64) {
        self.accepted = self.accepted.max(width);
    }

    pub fn refuse(&mut self, width: u64) {
        self.refused = Some((width, Instant::now()));
        if width <= self.accepted {
            self.accepted = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settle_on(widths: &mut Widths, cap: u64) -> u64 {
        for _ in 0..20 {
            let width = widths.next().min(2000);
            if width <= cap { widths.accept(width) } else { widths.refuse(width) }
        }
        widths.next().min(2000)
    }

    #[tokio::test(start_paused = true)]
    async fn width_comes_to_the_cap_and_grows_again_when_that_is_lifted() {
        for cap in [1, 5, 10, 1000] {
            let mut widths = Widths::default();
            assert_eq!(settle_on(&mut widths, cap), cap);
            tokio::time::advance(REFUSAL_KEPT_FOR).await;
            assert_eq!(settle_on(&mut widths, 10_000), 2000);
            assert_eq!(settle_on(&mut widths, cap), cap);
        }
    }
}

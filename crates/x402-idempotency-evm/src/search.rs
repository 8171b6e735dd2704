//! Ways to find where a nonce was spent. They only point somewhere: a wrong answer here decides nothing.

use std::ops::Range;

use alloy_rpc_types_eth::{BlockId, Filter};

use crate::Node;
use crate::error::Error;
use crate::rail::Pinned;
use crate::rpc::{Block, Log, Rpc};

/// How many `eth_getLogs` requests one search may make, refused ones included.
const MAX_LOG_REQUESTS: u32 = 100;
/// How many of those are kept for blocks before the start, in case the start was a bad guess.
const BACKWARD_REQUESTS: u32 = 30;

/// A block at or shortly before `time`, or the first block.
pub(crate) async fn block_before(rpc: &Rpc, time: u64, head: &Block) -> Result<u64, Error> {
    const CLOSE_ENOUGH: u64 = 8;
    if head.timestamp <= time {
        return Ok(head.number);
    }
    // Most questions are about the last minutes, so step back from the head before halving.
    let (mut early, mut late, mut step) = (0, head.number, CLOSE_ENOUGH);
    while late - early > CLOSE_ENOUGH {
        let probe = late - step.min((late - early) / 2);
        if rpc.block(probe).await?.timestamp <= time {
            early = probe;
        } else {
            late = probe;
        }
        step = step.saturating_mul(4);
    }
    Ok(early)
}

/// The first block whose state shows the nonce as spent, as it is at `head`.
pub(crate) async fn spending_block(rpc: &Rpc, pinned: &Pinned, head: &Block) -> Result<Block, Error> {
    let (mut early, mut spent) = (0, head.number);
    while spent - early > 1 {
        let probe = early + (spent - early) / 2;
        // No answer means that the state is pruned, or older than the contract. Either way, look later.
        match pinned.is_spent(rpc, BlockId::number(probe)).await {
            Ok(true) => spent = probe,
            Ok(false) | Err(_) => early = probe,
        }
    }
    rpc.block(spent).await
}

/// Reads logs from a start block up to the head, and then back from the start, within a budget of requests.
pub(crate) struct LogScan<'a> {
    rpc: &'a Rpc,
    filter: Filter,
    later: Range<u64>,
    earlier: Range<u64>,
    width: u64,
    requests_left: u32,
}

impl<'a> LogScan<'a> {
    pub fn new(node: &'a Node, filter: Filter, start: u64, head: u64) -> Self {
        Self {
            rpc: &node.rpc,
            filter,
            later: start..head.saturating_add(1),
            earlier: 0..start,
            width: node.max_log_range,
            requests_left: MAX_LOG_REQUESTS,
        }
    }

    /// The logs of the next range of blocks, nearest to the start first.
    pub async fn next(&mut self) -> Result<Option<Vec<Log>>, Error> {
        while self.requests_left > 0 {
            let forward =
                !self.later.is_empty() && (self.requests_left > BACKWARD_REQUESTS || self.earlier.is_empty());
            let blocks = if forward {
                self.later.start..self.later.end.min(self.later.start.saturating_add(self.width))
            } else {
                self.earlier.end.saturating_sub(self.width)..self.earlier.end
            };
            if blocks.is_empty() {
                break;
            }
            self.requests_left -= 1;
            match self.rpc.logs(&self.filter.clone().from_block(blocks.start).to_block(blocks.end - 1)).await
            {
                Ok(logs) if forward => {
                    self.later.start = blocks.end;
                    return Ok(Some(logs));
                }
                Ok(mut logs) => {
                    self.earlier.end = blocks.start;
                    logs.reverse();
                    return Ok(Some(logs));
                }
                // Providers word their caps in too many ways to tell one from any other error.
                Err(_) if blocks.end - blocks.start > 1 => {
                    self.width = (blocks.end - blocks.start).div_ceil(4)
                }
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }
}

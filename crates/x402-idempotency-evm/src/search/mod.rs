//! Ways to find where a nonce was spent, and how far each has come.
//!
//! They only point somewhere. What they point at is read from the node anew, so progress that a reorganisation
//! or a wrong answer has spoilt costs time and decides nothing. Each changes its state only between requests,
//! so a call may be dropped at any point.

mod logs;
mod start;
mod state;

use std::collections::VecDeque;

use alloy_primitives::B256;

pub(crate) use self::logs::{LogScan, Widths};
pub(crate) use self::start::{CLOSE_BLOCKS, Start};
pub(crate) use self::state::StateSearch;

/// How many transactions are taken from one range of logs, and how many one call looks into. Only a Permit2
/// search can turn up more than one.
pub(crate) const MAX_CANDIDATES: usize = 200;

/// The search for one authorization, which goes in rounds. A round is one search of the state and a budget of
/// log requests, and may take several calls.
#[derive(Default)]
pub(crate) struct Progress {
    pub start: Start,
    pub logs: LogScan,
    pub state: StateSearch,
    pub is_state_searched: bool,
    /// Transactions that the logs named, and that are not ruled out yet.
    pub candidates: VecDeque<B256>,
    /// Whether the last call got any further.
    pub has_advanced: bool,
}

impl Progress {
    pub fn has_more(&self) -> bool {
        self.has_advanced && !self.logs.has_passed_once
    }

    pub fn next_round(&mut self) {
        self.logs.next_round();
        self.state = StateSearch::default();
        self.is_state_searched = false;
    }
}

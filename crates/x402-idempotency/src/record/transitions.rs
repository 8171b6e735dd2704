//! Every decision about a purchase, free of I/O. Time comes in as the age of a record's last write.
//!
//! ```text
//! absent ──claim──▶ Running ──pin──▶ Settling ──settle──▶ Paid
//!    ▲                 │                │  └──no receipt──▶ Unproven
//!    └────release──────┴────────────────┘
//! ```

use std::time::Duration;

use http::StatusCode;

use super::purchase::{Delivery, Paid, Pinned, Record, Source, State};
use crate::{
    base::{Digest, Version},
    protocol::{Receipt, ReceiptHeader},
    store::{ResponseWrite, Write},
};

/// How many times one purchase may run the handler for free.
const MAX_FREE_RUNS: u8 = 3;

/// What a route can do beyond replaying. The default is the plain layer's.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct RetryOptions {
    pub(crate) guarded: bool,
    pub(crate) rerun_when_gone: bool,
    pub(crate) rerun_server_errors: bool,
}

/// What a request does about the record that it finds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Wait,
    Replay,
    /// Take the lease and find out what became of the pinned authorization.
    Recover,
    /// Money may have moved, and this route cannot find out.
    Hold,
    RunFree,
    /// Paid, and only the receipt is left.
    Gone,
}

/// What one settle call proves.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Settlement {
    Succeeded(Receipt),
    /// The authorization was never sent to the chain, by this call or any other.
    Refused,
    Unknown,
}

/// What an owner that knows of a payment does on finding that somebody else wrote its record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Late {
    Overwrite {
        free_runs: u8,
    },
    Yield,
    /// The record is not about this payment.
    Orphan,
}

impl Record {
    pub(crate) fn is_leased(&self, age: Duration) -> bool {
        // A `Running` record expires with its lease, so it is live for as long as it is there.
        matches!(self.state, State::Running) || self.lease.is_some_and(|lease| age < lease)
    }

    /// `saved` is the status of the response beside the record, if there is one.
    pub(crate) fn step(&self, age: Duration, saved: Option<StatusCode>, retry: RetryOptions) -> Step {
        match &self.state {
            State::Running => Step::Wait,
            _ if self.is_leased(age) => Step::Wait,
            State::Settling(_) if retry.guarded => Step::Recover,
            State::Unproven(_) if saved.is_some() => Step::Replay,
            State::Settling(_) | State::Unproven(_) => Step::Hold,
            State::Paid(paid) => {
                let wanted = match saved {
                    Some(status) => status.is_server_error() && retry.rerun_server_errors,
                    None => paid.delivery == Delivery::Owed || retry.rerun_when_gone,
                };
                match saved {
                    _ if wanted && retry.guarded && paid.free_runs < MAX_FREE_RUNS => Step::RunFree,
                    Some(_) => Step::Replay,
                    None => Step::Gone,
                }
            }
        }
    }

    /// Pins an authorization, counting the presentation that is about to happen.
    pub(crate) fn pin(&mut self, source: Source) {
        self.state = State::Settling(Pinned { source, presentations: 1, transaction: None });
    }

    pub(crate) fn present_again(&mut self) {
        if let State::Settling(pinned) = &mut self.state {
            pinned.presentations = pinned.presentations.saturating_add(1);
        }
    }

    /// Takes in the answer to the latest presentation, `None` if it was lost.
    pub(crate) fn apply_settle_answer(&mut self, answer: Option<Receipt>) -> Settlement {
        let Some(answer) = answer else { return Settlement::Unknown };
        if answer.is_success() {
            return Settlement::Succeeded(answer);
        }
        let State::Settling(pinned) = &mut self.state else { return Settlement::Unknown };
        if let Some(hash) = answer.short_text("transaction") {
            pinned.transaction = Some(hash.to_owned());
        }
        // A settled authorization that is presented again can read as expired or unfunded.
        if pinned.presentations == 1 && answer.is_definite_refusal() {
            Settlement::Refused
        } else {
            Settlement::Unknown
        }
    }

    pub(crate) fn settle(&mut self, receipt: ReceiptHeader, payment: Digest) {
        let receipt = receipt.bounded();
        match &mut self.state {
            State::Paid(paid) => paid.receipt = receipt,
            state => *state = State::Paid(Paid { receipt, payment, delivery: Delivery::Owed, free_runs: 0 }),
        }
    }

    pub(crate) fn serve_unproven(&mut self) {
        if let State::Settling(pinned) = &self.state {
            self.state = State::Unproven(pinned.clone());
        }
    }

    pub(crate) fn start_free_run(&mut self) {
        if let State::Paid(paid) = &mut self.state {
            paid.free_runs = paid.free_runs.saturating_add(1);
        }
    }

    /// Whether a free run's response is the purchase's answer. If not, it stays owed.
    pub(crate) fn accepts_free_run(&self, status: StatusCode) -> bool {
        // A paywall that settles last charges only for a success, so that is what is owed.
        let refusal_was_paid_for = self.settled_first && status != StatusCode::PAYMENT_REQUIRED;
        !status.is_server_error() && (!status.is_client_error() || refusal_was_paid_for)
    }

    /// Gives up the lease, saying what became of the response.
    pub(crate) fn finish(&mut self, delivery: Delivery) {
        self.lease = None;
        if let State::Paid(paid) = &mut self.state {
            paid.delivery = delivery;
        }
    }

    /// A settlement is a fact, so even an owner that lost its lease records it.
    pub(crate) fn late(ours: &Paid, theirs: &Self, age: Duration) -> Late {
        if theirs.payment() != Some(ours.payment) {
            return Late::Orphan;
        }
        let Some(paid) = theirs.paid() else { return Late::Overwrite { free_runs: ours.free_runs } };
        let first_to_store = ours.delivery == Delivery::Stored && paid.delivery != Delivery::Stored;
        let nobody_is_serving = paid.delivery == Delivery::Owed && !theirs.is_leased(age);
        if first_to_store || nobody_is_serving {
            Late::Overwrite { free_runs: ours.free_runs.max(paid.free_runs) }
        } else {
            Late::Yield
        }
    }

    /// The write that stores this record, with the expiry that its state calls for.
    pub(crate) fn to_write(&self, version: Version, response: ResponseWrite, durable: bool) -> Write {
        let write = Write::new(version, self.encode()).with_response(response);
        let write = if durable { write.durable() } else { write };
        let lease = self.lease.unwrap_or_default();
        match self.state {
            State::Running => write.with_ttl(lease),
            State::Settling(_) => write.open(),
            State::Paid(_) | State::Unproven(_) => write.with_ttl(self.retention.record.max(lease)),
        }
    }
}

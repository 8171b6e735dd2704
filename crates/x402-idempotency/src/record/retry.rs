//! What a request does about the record that it finds.

use std::time::Duration;

use http::StatusCode;

use super::{
    purchase::{Delivery, Record},
    standing::Standing,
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

impl Record {
    /// `saved` is the status of the response beside the record, if there is one.
    pub(crate) fn step(&self, age: Duration, saved: Option<StatusCode>, options: RetryOptions) -> Step {
        match self.standing(age) {
            Standing::InProgress => Step::Wait,
            Standing::Unresolved if options.guarded => Step::Recover,
            Standing::Unproven if saved.is_some() => Step::Replay,
            Standing::Unresolved | Standing::Unproven => Step::Hold,
            Standing::Settled if self.has_owner(age) => Step::Wait,
            Standing::Settled if self.gets_free_run(saved, options) => Step::RunFree,
            Standing::Settled if saved.is_some() => Step::Replay,
            Standing::Settled => Step::Gone,
        }
    }

    /// Whether a free run's response is the purchase's answer. If not, it stays owed.
    pub(crate) fn accepts_free_run(&self, status: StatusCode) -> bool {
        // A paywall that settles last charges only for a success, so that is what is owed.
        let refusal_was_paid_for = self.settled_first && status != StatusCode::PAYMENT_REQUIRED;
        !status.is_server_error() && (!status.is_client_error() || refusal_was_paid_for)
    }

    fn gets_free_run(&self, saved: Option<StatusCode>, options: RetryOptions) -> bool {
        let Some(paid) = self.paid() else { return false };
        let is_wanted = match saved {
            Some(status) => status.is_server_error() && options.rerun_server_errors,
            None => paid.delivery == Delivery::Owed || options.rerun_when_gone,
        };
        is_wanted && options.guarded && paid.free_runs < MAX_FREE_RUNS
    }
}

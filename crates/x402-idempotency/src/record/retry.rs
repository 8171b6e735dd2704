//! What a request does about the record that it finds.

use std::time::Duration;

use http::StatusCode;

use super::{
    delivery::{is_delivery, says_try_again},
    purchase::{Record, SecondChance},
    standing::Standing,
};

/// What a route can do beyond replaying. The default is the plain layer's.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RetryOptions {
    pub(crate) guarded: bool,
    pub(crate) rerun_when_gone: bool,
    pub(crate) rerun_server_errors: bool,
    pub(crate) rerun_unstored_within: Duration,
    /// How many free runs of one purchase may show goods.
    pub(crate) max_free_runs: u8,
    /// After a free run that showed nothing. It doubles with each.
    pub(crate) first_pause: Duration,
    pub(crate) longest_pause: Duration,
}

impl Default for RetryOptions {
    fn default() -> Self {
        Self {
            guarded: false,
            rerun_when_gone: false,
            rerun_server_errors: false,
            rerun_unstored_within: Duration::from_secs(15 * 60),
            max_free_runs: 3,
            first_pause: Duration::from_secs(1),
            longest_pause: Duration::from_secs(60),
        }
    }
}

impl RetryOptions {
    pub(crate) fn offers_rerun(&self) -> bool {
        self.guarded && !self.rerun_unstored_within.is_zero()
    }

    /// Whether a paid response of this status is stored and replayed.
    pub(crate) fn keeps(&self, status: StatusCode) -> bool {
        status != StatusCode::PAYMENT_REQUIRED && !(self.guarded && says_try_again(status))
    }
}

/// What a request has to do with the purchase that it has found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Asker {
    /// It has shown that the purchase is its own.
    Buyer,
    /// It has a new payment for the same request, and the purchase is abandoned.
    Heir { pays_more: bool },
    /// It has the purchase's payment, which anybody can read off the chain.
    Stranger,
    /// It has the payer and the nonce, and another signature.
    Onlooker,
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
    /// A free run is due after this long.
    Pause(Duration),
    /// Paid, and only the receipt is left.
    Gone,
}

impl Record {
    /// `saved` is the status of the response beside the record, if there is one.
    pub(crate) fn step(
        &self,
        age: Duration,
        saved: Option<StatusCode>,
        options: &RetryOptions,
        asker: Asker,
    ) -> Step {
        // An earlier release stored every status. An error was meant only for the buyer that it was made for.
        let can_replay = saved
            .is_some_and(|status| options.keeps(status) && (asker == Asker::Buyer || status.as_u16() < 400));
        let wants_free_run = match asker {
            Asker::Buyer => self.wants_free_run(age, saved, options),
            _ => !can_replay && asker != Asker::Heir { pays_more: true },
        };
        match self.standing(age) {
            Standing::InProgress => Step::Wait,
            Standing::Unresolved if options.guarded => Step::Recover,
            Standing::Unproven if can_replay => Step::Replay,
            Standing::Unresolved | Standing::Unproven => Step::Hold,
            Standing::Settled if self.has_owner(age) => Step::Wait,
            Standing::Settled if !self.is_open_to(asker) => Step::Gone,
            Standing::Settled if wants_free_run && self.may_run_free(options) => {
                let left = self.pause(options).saturating_sub(age);
                if left.is_zero() { Step::RunFree } else { Step::Pause(left) }
            }
            Standing::Settled if can_replay => Step::Replay,
            Standing::Settled => Step::Gone,
        }
    }

    /// Whether the goods may go to this asker. Only its buyer gets what has been delivered.
    pub(crate) fn is_open_to(&self, asker: Asker) -> bool {
        let is_undelivered = self.is_owed() && self.notes.second_chance != SecondChance::Taken;
        match asker {
            _ if self.notes.is_refunded || self.notes.is_erased => false,
            Asker::Buyer => true,
            Asker::Heir { .. } => is_undelivered,
            Asker::Stranger => is_undelivered && !self.notes.was_resent,
            Asker::Onlooker => false,
        }
    }

    /// How long after the last write the next free run may start.
    pub(crate) fn pause(&self, options: &RetryOptions) -> Duration {
        let Some(doublings) = self.notes.fruitless_runs.checked_sub(1) else { return Duration::ZERO };
        options.first_pause.saturating_mul(2u32.saturating_pow(doublings.into())).min(options.longest_pause)
    }

    /// Whether a free run's response is the purchase's answer. If not, it stays owed.
    pub(crate) fn accepts_free_run(&self, status: StatusCode) -> bool {
        // A paywall that settles last charges only for a success, so that is what is owed.
        is_delivery(status) && (!status.is_client_error() || self.settled_first)
    }

    fn wants_free_run(&self, age: Duration, saved: Option<StatusCode>, options: &RetryOptions) -> bool {
        let has_second_chance =
            self.notes.second_chance == SecondChance::Open && age < options.rerun_unstored_within;
        match saved {
            Some(status) => {
                says_try_again(status) || (status.is_server_error() && options.rerun_server_errors)
            }
            None => self.is_owed() || has_second_chance || options.rerun_when_gone,
        }
    }

    fn may_run_free(&self, options: &RetryOptions) -> bool {
        options.guarded && self.paid().is_some_and(|paid| paid.free_runs < options.max_free_runs)
    }
}

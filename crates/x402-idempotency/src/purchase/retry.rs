//! What a request does about the record that it finds.

use std::time::Duration;

use http::StatusCode;

use super::{
    delivery::is_delivery,
    record::{Record, SecondChance},
    standing::Standing,
};

/// A purchase that was shown this often is handed over no more.
const MAX_SHOWINGS: u8 = 3;

/// What a route can do beyond replaying. The default is the plain layer's.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RetryOptions {
    pub(crate) guarded: bool,
    pub(crate) rerun_when_gone: bool,
    pub(crate) rerun_unstored_within: Duration,
    /// How many free runs of one purchase may show goods.
    pub(crate) max_free_runs: u8,
    /// The first and the longest.
    pub(crate) pauses: [Duration; 2],
}

impl Default for RetryOptions {
    fn default() -> Self {
        Self {
            guarded: false,
            rerun_when_gone: false,
            rerun_unstored_within: Duration::from_secs(15 * 60),
            max_free_runs: 3,
            pauses: Default::default(),
        }
    }
}

impl RetryOptions {
    pub(crate) fn offers_rerun(&self) -> bool {
        self.guarded && !self.rerun_unstored_within.is_zero()
    }

    /// Whether a paid response of this status is stored and replayed.
    pub(crate) fn keeps(&self, status: StatusCode) -> bool {
        if self.guarded { is_delivery(status) } else { status != StatusCode::PAYMENT_REQUIRED }
    }
}

/// All that counts of a request that finds a record.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Retry {
    pub(crate) asker: Asker,
    pub(crate) differs: Differs,
    /// Whether it has the credentials that the record names.
    pub(crate) is_same_caller: bool,
    /// The response beside the record, if that may be shown to anybody.
    pub(crate) stored: Option<Stored>,
}

/// What a request has to do with the purchase that it has found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Asker {
    /// It has shown that the purchase is its payer's, and has named it.
    Buyer,
    /// It has a new payment for the same goods, and the purchase is abandoned.
    HandOver(HandOver),
    /// It has the purchase's payment, which anybody can read off the chain.
    Stranger,
    /// It has the payer and the nonce, and another signature.
    OtherSignature,
    /// It has an identifier that anybody could guess, and nothing else.
    GuessableName,
}

/// How a new payment stands to the abandoned purchase that it has found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct HandOver {
    /// The first price and today's, unless the route leaves the amount out.
    pub(crate) prices: Option<(u128, u128)>,
    pub(crate) has_other_recipient: bool,
    pub(crate) showings: u8,
    /// How long ago its buyer last tried, and how long it has to try again.
    pub(crate) idle: Duration,
    pub(crate) window: Duration,
}

/// The weightiest way in which a request is not the one that the record is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Differs {
    Nothing,
    /// The same goods, on other terms.
    Terms,
    Goods,
    Payer,
}

/// A stored response, as it is to one request.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stored {
    pub(crate) status: StatusCode,
    pub(crate) fit: Fit,
    pub(crate) lost_cookie: bool,
    /// Whether it is past its own lifetime, or nothing shows which requests it suits.
    pub(crate) is_outdated: bool,
}

/// Whom a stored response was made for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fit {
    Same,
    /// These credentials, with other values in the headers that chose it.
    OtherVariant,
    OtherCaller,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    /// For the purchase's owner.
    Wait,
    /// To see whether a response that is on its way arrives.
    AwaitDelivery,
    Replay,
    /// Take the lease and find out what became of the pinned authorization.
    Recover {
        may_present: bool,
    },
    /// Money may have moved, and this route cannot find out.
    Hold,
    RunFree,
    /// The one free run for a payment that was only sent again.
    RunOnce,
    /// A free run is due after this long.
    Pause(Duration),
    /// Paid, and only the receipt is left.
    Gone,
    Conflict {
        shows_receipt: bool,
    },
    /// It must first show that the purchase is its own.
    Deny,
    /// The purchase is owed and cannot be served. The request gets the receipt, and the next one is a new sale.
    TurnAway,
    /// Nothing of the abandoned purchase is owed.
    PassOver,
}

impl HandOver {
    fn can_be_served(&self, is_same_caller: bool) -> bool {
        let is_dearer = self.prices.is_some_and(|(first, now)| now > first.saturating_add(first / 10));
        !is_dearer && self.showings < MAX_SHOWINGS && (is_same_caller || !self.has_other_recipient)
    }
}

impl Record {
    /// What a retry gets. Whether it is charged depends on the payer and the goods, and what it sees on the caller.
    pub(crate) fn step(&self, age: Duration, retry: &Retry, options: &RetryOptions) -> Step {
        let Retry { asker, differs, is_same_caller, .. } = *retry;
        let (standing, is_hand_over) = (self.standing(age), matches!(asker, Asker::HandOver(_)));
        let is_pinned = self.paid().is_some() || self.presentations().is_some();
        match standing {
            // Its authorization was released, and has bought something else.
            _ if is_hand_over && differs != Differs::Nothing => Step::PassOver,
            // Anybody may have the chain consulted, as a sweeper would: that can free the name.
            Standing::Unresolved if options.guarded => {
                let would_be_served = match asker {
                    Asker::Buyer | Asker::Stranger => true,
                    Asker::HandOver(hand_over) => hand_over.can_be_served(is_same_caller),
                    Asker::OtherSignature | Asker::GuessableName => false,
                };
                Step::Recover { may_present: would_be_served && differs == Differs::Nothing }
            }
            _ if differs != Differs::Nothing => {
                Step::Conflict { shows_receipt: differs == Differs::Terms && asker == Asker::Buyer }
            }
            _ if asker == Asker::GuessableName && is_pinned => Step::Deny,
            _ if self.has_owner(age) => Step::Wait,
            Standing::Settled if self.is_refunded => {
                if is_hand_over {
                    Step::PassOver
                } else {
                    Step::Gone
                }
            }
            Standing::Settled if options.guarded && self.is_undelivered() => {
                self.step_if_owed(age, retry, options)
            }
            _ if is_hand_over && standing == Standing::Settled => Step::PassOver,
            Standing::Settled | Standing::Unproven if asker == Asker::Buyer => {
                self.step_if_served(age, retry, options)
            }
            Standing::Settled => Step::Gone,
            Standing::InProgress | Standing::Unresolved | Standing::Unproven => Step::Hold,
        }
    }

    /// Whether an abandoned purchase still keeps its payer from being charged, `idle` after its buyer's latest try.
    /// Once it is paid, its record is no older than that news.
    pub(crate) fn awaits_hand_over(&self, age: Duration, idle: Duration, window: Duration) -> bool {
        self.paid().is_none() || (self.is_undelivered() && !self.is_refunded && idle.min(age) < window)
    }

    /// How long after the last write the next free run may start.
    pub(crate) fn pause(&self, options: &RetryOptions) -> Duration {
        let Some(doublings) = self.runs().fruitless.checked_sub(1) else { return Duration::ZERO };
        let [first, longest] = options.pauses;
        first.saturating_mul(2u32.saturating_pow(doublings.into())).min(longest)
    }

    /// Whether a free run's response is the purchase's answer. If not, it stays owed.
    pub(crate) fn accepts_free_run(&self, status: StatusCode, is_same_caller: bool) -> bool {
        // A paywall that settles last charges only for a success, so that is what is owed. And a caller that is not
        // let in, or does not find what another would, has not had what was bought.
        let is_of_the_request = is_same_caller && !matches!(status.as_u16(), 401 | 403 | 407);
        is_delivery(status) && (!status.is_client_error() || (self.settled_first && is_of_the_request))
    }

    /// Paid, on a guarded route, and not delivered.
    fn step_if_owed(&self, age: Duration, retry: &Retry, options: &RetryOptions) -> Step {
        let is_erased = self.is_erased;
        let whole =
            retry.stored.filter(|it| options.keeps(it.status) && it.fit == Fit::Same && !it.lost_cookie);
        let run = |step| self.free_run(step, age, options);
        match retry.asker {
            Asker::Buyer if is_erased => Step::Gone,
            Asker::Buyer if whole.is_some() => Step::Replay,
            Asker::Buyer => run(Step::RunFree).unwrap_or(Step::Gone),
            Asker::HandOver(HandOver { idle, window, .. }) if !self.awaits_hand_over(age, idle, window) => {
                Step::PassOver
            }
            Asker::HandOver(hand_over) if is_erased || !hand_over.can_be_served(retry.is_same_caller) => {
                Step::TurnAway
            }
            // An error was meant only for the request that it was made for.
            Asker::HandOver(_) if whole.is_some_and(|it| it.status.as_u16() < 400 && !it.is_outdated) => {
                Step::Replay
            }
            Asker::HandOver(_) => run(Step::RunFree).unwrap_or(Step::TurnAway),
            Asker::Stranger if !is_erased && !self.runs().was_resent => {
                run(Step::RunOnce).unwrap_or(Step::Gone)
            }
            Asker::Stranger | Asker::OtherSignature | Asker::GuessableName => Step::Gone,
        }
    }

    /// For its buyer, once it is delivered or where the route cannot run the handler again.
    fn step_if_served(&self, age: Duration, retry: &Retry, options: &RetryOptions) -> Step {
        let unserved = if self.paid().is_some() { Step::Gone } else { Step::Hold };
        // What is beside the record can be left from before another caller was served.
        let stored = retry.stored.filter(|it| it.fit != Fit::OtherCaller);
        let has_second_chance =
            self.runs().second_chance == SecondChance::Open && age < options.rerun_unstored_within;
        match stored {
            _ if self.is_erased => unserved,
            _ if !retry.is_same_caller => Step::Conflict { shows_receipt: true },
            Some(it) if options.keeps(it.status) && it.fit == Fit::Same => Step::Replay,
            Some(it) if options.keeps(it.status) => Step::Conflict { shows_receipt: true },
            None if !(self.is_owed() || has_second_chance || options.rerun_when_gone) => unserved,
            // A stored error is a plain route's, or an earlier release's.
            _ => self.free_run(Step::RunFree, age, options).unwrap_or(unserved),
        }
    }

    /// `None` if the purchase has had all its free runs.
    fn free_run(&self, run: Step, age: Duration, options: &RetryOptions) -> Option<Step> {
        let has_runs =
            options.guarded && self.paid().is_some_and(|paid| paid.runs.shown < options.max_free_runs);
        has_runs.then(|| match self.pause(options).saturating_sub(age) {
            _ if self.is_being_sent(age) => Step::AwaitDelivery,
            Duration::ZERO => run,
            left => Step::Pause(left),
        })
    }
}

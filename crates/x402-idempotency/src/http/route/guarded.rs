//! The settings that only a guard can honour.

use std::{sync::Arc, time::Duration};

use super::builder::{Guarded, Route};
use crate::{
    base::bounded,
    engine::{Policy, Unidentified},
    x402::Authorization,
};

impl Route<Guarded> {
    /// Protects payments that have no identifier too, as those of the official clients have none. It is the default, and
    /// undoes [`require_identifier`](Self::require_identifier).
    ///
    /// Such a purchase is named by its `Idempotency-Key` header, or else by its authorization. If it is
    /// paid and its buyer has hung up or was given an error, the same payer's next payment for the same
    /// request gets its response, and is not settled. A purchase whose buyer is still waiting is never
    /// handed over, so identical requests at once are as many sales.
    ///
    /// A call to it wins over one to [`optional`](Self::optional). No header helps to find such a purchase, and nor do its price and
    /// its recipient. A retry is served at a price up to a tenth higher, and at another recipient if it is the
    /// [same caller](Self::caller_header). Otherwise it gets 410 with the receipt, once. The body of a request with no
    /// identifier is always buffered. A new payment that the facilitator verifies for the same payer meets every
    /// replay policy.
    pub fn any_buyer(mut self) -> Self {
        self.0.unidentified = Some(Unidentified::Protected);
        self
    }

    /// Answers 400 to a payment with no identifier, which turns the official clients away unless their callers add one.
    /// Every buyer is then safe even from a response that is lost after it has left the seller.
    pub fn require_identifier(mut self) -> Self {
        self.0.unidentified = Some(Unidentified::Refused);
        self
    }

    /// For how long an abandoned purchase of [any buyer](Self::any_buyer) can be handed over; 15 minutes
    /// by default. That runs from when it is known to be paid, or from its buyer's latest try.
    pub fn hand_over_within(mut self, period: Duration) -> Self {
        self.0.line.window = bounded(period);
        self
    }

    /// Replays a purchase of [any buyer](Self::any_buyer), or one whose identifier could be guessed, to whoever sends
    /// its payment again. That payment is public once it has settled, so do this only where the response is no secret.
    ///
    /// By default that needs a [scope](Self::scope), or the first request's secret credentials. Without
    /// either, an undelivered purchase gets one free run, and after that the answer is 410.
    pub fn replay_resent_payments(mut self) -> Self {
        self.0.replays_resent_payments = true;
        self
    }

    /// Replays only for a new, unspent authorization that the facilitator verifies for the same
    /// payer, whom it must name. It is never settled. Each replay costs a verify call, and needs a payer with funds.
    ///
    /// A route has one policy: of this and [`replay_same_payload`](Self::replay_same_payload), the last wins.
    pub fn replay_fresh_proof(mut self) -> Self {
        self.0.policy = Policy::FreshProof;
        self
    }

    /// Runs the handler for free, in place of 410, once a delivered response has expired or was too long
    /// to store. These count against [`max_free_runs`](Self::max_free_runs).
    pub fn rerun_when_gone(mut self) -> Self {
        self.0.retry.rerun_when_gone = true;
        self
    }

    /// For how long a retry gets one free run after a response that was sent and not stored; 15 minutes
    /// by default. Such a response may have been lost in a socket's buffer.
    ///
    /// It lets a buyer have two long responses for one payment. Zero turns it off.
    pub fn rerun_unstored_within(mut self, period: Duration) -> Self {
        self.0.retry.rerun_unstored_within = period;
        self
    }

    /// How many free runs of one purchase may show goods; 3 by default. After them a retry gets 410.
    /// A run that fails before its first byte, or whose buyer has left by then, does not count.
    pub fn max_free_runs(mut self, runs: u8) -> Self {
        self.0.retry.max_free_runs = runs;
        self
    }

    /// Names more payments that may be presented again after a lost answer, such as those of one
    /// network or scheme. By default only those on a [known rail](Authorization::is_on_known_rail) are.
    ///
    /// Say `true` only where a payment can settle at most once, however often it is presented.
    /// Anywhere else, each retry can charge the buyer again. A second call adds to the first.
    pub fn present_again_if(
        mut self,
        is_safe: impl Fn(&Authorization) -> bool + Send + Sync + 'static,
    ) -> Self {
        let earlier = self.0.repeatable.take();
        self.0.repeatable = Some(Arc::new(move |pinned| {
            is_safe(pinned) || earlier.as_ref().is_some_and(|earlier| earlier(pinned))
        }));
        self
    }

    /// On an [`optional`](Self::optional) route, binds payments with no identifier too, at one
    /// store call each. Without it a buyer can race one authorization through this route and
    /// another of the same price, and be served by both.
    pub fn bind_unidentified(mut self) -> Self {
        self.0.bind_unidentified = true;
        self
    }
}

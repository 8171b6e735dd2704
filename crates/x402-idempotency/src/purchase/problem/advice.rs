//! What a refusal tells a buyer that has no identifier.

use std::time::Duration;

use super::{
    answers::Problem,
    refusal::{Charged, Refusal},
};

/// What a buyer with no identifier can send without paying twice, and for how long.
#[derive(Clone, Copy, Debug)]
pub(crate) enum SafeRetry {
    Request(Duration),
    Key(Duration),
    /// Nothing would recognise a new payment.
    Payment,
}

impl Problem {
    /// Replaces advice that speaks of an identifier.
    pub(crate) fn for_stock_buyer(self, retry: SafeRetry) -> Self {
        let advice = match (self.refusal, retry) {
            _ if self.advice.is_empty() => return self,
            (Refusal::ResponseUnavailable, SafeRetry::Key(_)) if self.is_resent => {
                "To ask for it again, sign a new payment under the same `Idempotency-Key`. It is not charged.".into()
            }
            (Refusal::ResponseUnavailable, SafeRetry::Key(_)) => "A new `Idempotency-Key` makes a new purchase, and pays again.".into(),
            (Refusal::ResponseUnavailable, _) => {
                "A new payment for the same request is charged, unless this one was lately lost on its way to you.".into()
            }
            (Refusal::AuthorizationReused, _) if self.payment == Charged::None => "Sign a new one for this request.".into(),
            (Refusal::AuthorizationReused, _) => {
                "Send it only with the request that it was made for. A new one pays again.".into()
            }
            (_, SafeRetry::Key(period)) => format!(
                "It is safe to send the same request again for {}, with the same `Idempotency-Key` and a new payment \
                 from the same wallet. You are charged only once.",
                in_words(period)
            ),
            // With the store out of reach, nothing shows whether this resends a payment that cannot be handed over.
            (_, SafeRetry::Request(period)) if !self.is_resent => format!(
                "It is safe to send the same request again, with a new payment from the same wallet, within {} of \
                 this try. If it was paid for, you get its response and are not charged again. But if an \
                 earlier answer said to send the same payment, keep sending that one.",
                in_words(period)
            ),
            _ => "It is safe to send this very payment again, at any time. A new payment may be charged as well.".into(),
        };
        self.advising(advice)
    }
}

/// Rounded down, since it is a promise.
fn in_words(period: Duration) -> String {
    let units = [("days", 86_400), ("hours", 3600), ("minutes", 60)];
    let (name, seconds) =
        units.into_iter().find(|(_, seconds)| period.as_secs() >= 2 * seconds).unwrap_or(("seconds", 1));
    format!("{} {name}", period.as_secs() / seconds)
}

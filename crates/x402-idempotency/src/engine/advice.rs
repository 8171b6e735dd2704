//! What a refusal tells a buyer that has no identifier.

use std::{borrow::Cow, time::Duration};

use super::{problem::Problem, refusal::Refusal};

/// What a buyer with no identifier can send without paying twice, and for how long.
#[derive(Clone, Copy, Debug)]
pub(crate) enum SafeRetry {
    SameRequest(Duration),
    SameKey(Duration),
    SamePayment(Duration),
}

impl Problem {
    /// For a buyer that has no identifier to keep.
    pub(crate) fn for_stock_buyer(self, retry: SafeRetry) -> Self {
        let advice: Cow<'static, str> = match (self.refusal, retry) {
            (Refusal::ResponseUnavailable, SafeRetry::SameKey(_)) => "A new `Idempotency-Key` makes a new purchase, and pays again.".into(),
            (Refusal::ResponseUnavailable, _) => "A new payment makes a new purchase.".into(),
            (Refusal::AuthorizationReused, _) => "Send it only with the request that it was made for. Sign a new one for this request.".into(),
            _ if self.advice.is_empty() => return self,
            (_, SafeRetry::SameRequest(period)) => format!(
                "It is safe to send the same request again, with a new payment from the same wallet, for {} from when \
                 it first failed. If it was paid for, you get its response and are not charged again.",
                in_words(period)
            ).into(),
            (_, SafeRetry::SameKey(period)) => format!(
                "It is safe to send the same request again for {}, with the same `Idempotency-Key` and a new payment \
                 from the same wallet. You are charged only once.",
                in_words(period)
            ).into(),
            (_, SafeRetry::SamePayment(period)) => format!(
                "It is safe to send this very payment again for {}. A new payment would be charged as well.",
                in_words(period)
            ).into(),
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

//! Why an app behind the guard gave no answer, and what its buyer is told.

use super::{
    answers::Problem,
    refusal::{Charged, Refusal},
};

/// Why a [`Paywall`](crate::guard::Paywall) has no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NoAnswer {
    /// The request never reached the app.
    Down,
    /// The app broke off.
    Broken,
    /// The app took too long.
    Slow,
    /// The app's paywall goes round the guard, and would charge with no record.
    Miswired,
    /// The app is still working on another request with this authorization.
    Busy,
    /// Too many payments are with the app.
    Overloaded,
}

impl NoAnswer {
    /// What the buyer gets for it.
    pub fn refusal(self) -> Refusal {
        self.in_words().0
    }

    fn in_words(self) -> (Refusal, &'static str) {
        match self {
            Self::Down => (Refusal::UpstreamUnavailable, "The seller's app cannot be reached."),
            Self::Broken => (Refusal::UpstreamUnavailable, "The seller's app broke off."),
            Self::Slow => (Refusal::UpstreamTimeout, "The seller's app took too long."),
            Self::Miswired => (Refusal::UpstreamMisconfigured, "The seller's app is set up wrongly."),
            Self::Busy => (Refusal::InProgress, "Another request with this authorization is under way."),
            Self::Overloaded => (Refusal::Overloaded, "Too many purchases are under way."),
        }
    }
}

impl Problem {
    pub(crate) fn no_answer(cause: NoAnswer, payment: Charged) -> Self {
        // Nothing is seen of the other request.
        let payment = if cause == NoAnswer::Busy { payment.max(Charged::Unknown) } else { payment };
        let advice = match payment {
            Charged::None => "This request was not charged. Send it again later.",
            Charged::Unknown => {
                "The purchase may be paid. Send the same request again later, with any identifier or \
                 `Idempotency-Key` that it had."
            }
            Charged::Settled => {
                "The purchase is paid. Send the same request again soon, from the same wallet and with any \
                 identifier or `Idempotency-Key` that it had."
            }
        };
        let (refusal, what) = cause.in_words();
        Self::new(refusal, payment, format!("{what} {advice}")).advising("")
    }

    pub(crate) fn unprotected(cause: NoAnswer) -> Self {
        let (refusal, what) = cause.in_words();
        let advice =
            "If this request had a payment, it may have been charged. Ask the seller before you pay again.";
        Self::new(refusal, Charged::Unknown, format!("{what} {advice}")).advising("")
    }

    /// Names `cause` as the reason why a purchase has no answer yet. What is said of the money stays.
    pub(crate) fn caused_by(self, cause: NoAnswer) -> Self {
        let (refusal, what) = cause.in_words();
        match self.refusal {
            Refusal::InProgress | Refusal::PaymentUnresolved if !self.advice.is_empty() => {
                Self { refusal, detail: format!("{what} {}", self.detail).into(), ..self }
            }
            _ => self,
        }
    }
}

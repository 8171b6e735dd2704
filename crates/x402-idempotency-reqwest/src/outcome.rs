use std::fmt;

use reqwest::{Response, StatusCode};

use crate::{Purchase, Standing};

/// How a call ended. `Display` tells a person or a model what happened and what to do next.
///
/// Whatever the outcome, repeating the request under the same name is safe.
#[derive(derive_more::Debug)]
#[must_use = "a purchase that was not delivered may still have been paid"]
#[non_exhaustive]
pub enum Outcome {
    /// The seller answered 2xx, or 3xx with a success receipt.
    // A response's own `Debug` shows its headers, where a seller could repeat the identifier.
    #[debug("Delivered({purchase:?}, {:?})", response.status())]
    #[non_exhaustive]
    Delivered {
        /// Settled if there was a receipt, not settled if the seller asked for no payment, and
        /// unresolved if it took the payment and gave no receipt.
        purchase: Purchase,
        /// Its body is yet to be read.
        response: Response,
    },
    /// Paid, with no response, or with an error for one.
    Settled(Undelivered),
    /// Nothing was paid, and nothing that was signed can still settle.
    NotSettled(Undelivered),
    /// Money may have moved, or may yet.
    Unresolved(Undelivered),
}

/// A purchase that ended without its response. It is the error that the middleware returns.
// `unwrap`, and a `main` that returns the error, print `Debug`. They too must say what to do next.
#[derive(derive_more::Debug, thiserror::Error)]
#[debug("{}", self)]
#[error("{purchase} It was not delivered because {reason}.")]
pub struct Undelivered {
    purchase: Purchase,
    reason: String,
    answer: Option<Box<Response>>,
}

impl Outcome {
    /// The purchase, with its name and any transaction hash.
    pub fn purchase(&self) -> &Purchase {
        match self {
            Self::Delivered { purchase, .. } => purchase,
            Self::Settled(other) | Self::NotSettled(other) | Self::Unresolved(other) => &other.purchase,
        }
    }

    /// The response, with the [`Purchase`] in its extensions, or an error to pass up.
    pub fn into_response(self) -> Result<Response, Undelivered> {
        match self {
            Self::Delivered { purchase, mut response } => {
                response.extensions_mut().insert(purchase);
                Ok(response)
            }
            Self::Settled(other) | Self::NotSettled(other) | Self::Unresolved(other) => Err(other),
        }
    }

    pub(crate) fn undelivered(purchase: Purchase, reason: String, answer: Option<Response>) -> Self {
        let variant = match purchase.standing() {
            Standing::Settled => Self::Settled,
            Standing::NotSettled => Self::NotSettled,
            Standing::Claimed | Standing::Unresolved => Self::Unresolved,
        };
        let answer = answer.filter(|answer| !asks_for_payment(answer)).map(Box::new);
        variant(Undelivered { purchase, reason, answer })
    }
}

fn asks_for_payment(answer: &Response) -> bool {
    answer.status() == StatusCode::PAYMENT_REQUIRED
        || answer.headers().contains_key(x402_idempotency::headers::PAYMENT_REQUIRED)
}

impl Undelivered {
    /// Finds it in the error of a client that has a [`Buyer`](crate::Buyer) as middleware.
    ///
    /// `None` does not mean unpaid: it is also the answer for an [`Error`](crate::Error), such as a conflict.
    pub fn find(error: &reqwest_middleware::Error) -> Option<&Self> {
        match error {
            reqwest_middleware::Error::Middleware(error) => error.downcast_ref(),
            reqwest_middleware::Error::Reqwest(_) => None,
        }
    }

    /// The purchase, with its name, its standing and any transaction hash.
    pub fn purchase(&self) -> &Purchase {
        &self.purchase
    }

    /// The status of the seller's last answer, unless that asked for a payment.
    pub fn status(&self) -> Option<StatusCode> {
        self.answer.as_ref().map(|answer| answer.status())
    }

    /// The seller's last answer, unless that asked for a payment.
    pub fn into_answer(self) -> Option<Response> {
        self.answer.map(|answer| *answer)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Delivered { purchase, .. } => {
                let money = match purchase.standing() {
                    Standing::Settled => "A payment was made. Do not pay again.",
                    Standing::Unresolved => "A payment was attempted, and no receipt came. Do not pay again.",
                    Standing::Claimed | Standing::NotSettled => "The seller asked for no payment.",
                };
                write!(f, "{} is delivered. {money}", purchase.subject())
            }
            Self::Settled(other) | Self::NotSettled(other) | Self::Unresolved(other) => other.fmt(f),
        }
    }
}

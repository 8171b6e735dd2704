//! The layer's own answers.

use std::{borrow::Cow, time::Duration};

use http::StatusCode;
use serde_json::{Value, json};

use super::refusal::{Charged, Refusal};
use crate::{
    base::MAX_DEPTH,
    payment::{InvalidIdentifier, InvalidPayment},
    store::StoreError,
    x402::{IDENTIFIER_PLACE, PAYMENT_PLACE, ReceiptHeader},
};

/// An answer that the layer gives itself. As a response it is problem JSON.
#[derive(Clone, Debug)]
pub struct Problem {
    pub(crate) refusal: Refusal,
    pub(crate) payment: Charged,
    /// What is wrong. It never quotes the buyer.
    pub(crate) detail: Cow<'static, str>,
    /// What to do next, where that depends on what names the purchase.
    pub(crate) advice: Cow<'static, str>,
    pub(crate) differs: Box<[Cow<'static, str>]>,
    pub(crate) receipt: Option<ReceiptHeader>,
    /// For how many seconds a retry would be refused, where that is known.
    pub(crate) pause: Option<u32>,
    /// Whether the request only sent a purchase's payment again, with no identifier.
    pub(crate) is_resent: bool,
}

const RETRY: &str = "Send the same request again later, with the same identifier.";
const BETTER_IDENTIFIER: &str = "This identifier could be guessed, so it does not prove its buyer. Make each from \
                                 128 random bits, as a version 4 UUID is.";
const GRAMMAR: &str = "16 to 128 characters of A-Z, a-z, 0-9, `_` and `-`";

impl Problem {
    /// For a request that is refused before its payment is read. `detail` says what to send instead.
    pub fn malformed_request(detail: &'static str) -> Self {
        Self::new(Refusal::RequestMalformed, Charged::Unknown, detail)
    }

    pub(super) fn new(refusal: Refusal, payment: Charged, detail: impl Into<Cow<'static, str>>) -> Self {
        let advice = if refusal.wire().0 == StatusCode::SERVICE_UNAVAILABLE { RETRY } else { "" };
        Self {
            refusal,
            payment,
            detail: detail.into(),
            advice: advice.into(),
            differs: Box::default(),
            receipt: None,
            pause: None,
            is_resent: false,
        }
    }

    pub(super) fn advising(self, advice: impl Into<Cow<'static, str>>) -> Self {
        Self { advice: advice.into(), ..self }
    }

    pub(crate) fn charged(self, payment: Charged) -> Self {
        Self { payment, ..self }
    }

    /// For a purchase that is known to stand so. The request's authorization may still have paid for another.
    pub(crate) fn of_purchase(self, payment: Charged) -> Self {
        if self.refusal == Refusal::AuthorizationReused { self } else { self.charged(payment) }
    }

    pub(crate) fn after_release(self) -> Self {
        self.of_purchase(Charged::None)
    }

    /// After how many seconds a retry may be served, where one may.
    pub(crate) fn retry_after(&self) -> Option<u32> {
        let usual = if self.refusal == Refusal::StoreFull { 30 } else { 2 };
        self.refusal.wire().0.is_server_error().then(|| self.pause.unwrap_or(usual))
    }

    pub(crate) fn to_json(&self) -> Value {
        let (status, code) = self.refusal.wire();
        let mut json = json!({
            "title": status.canonical_reason(),
            "status": status.as_u16(),
            "code": code,
            "detail": format!("{} {}", self.detail, self.advice).trim_end(),
            "payment": self.payment,
        });
        if !self.differs.is_empty() {
            json["differs"] = json!(self.differs);
        }
        json
    }

    pub(crate) fn identifier_required() -> Self {
        let detail = format!(
            "Send a payment identifier of {GRAMMAR}, {IDENTIFIER_PLACE}. \
             Make it random, and keep it for every retry of this purchase."
        );
        Self::new(Refusal::IdentifierRequired, Charged::None, detail)
    }

    pub(crate) fn invalid_key() -> Self {
        let detail = "Send one `Idempotency-Key` of 1 to 255 visible ASCII characters, with no spaces.";
        Self::new(Refusal::IdentifierInvalid, Charged::None, detail)
    }

    pub(crate) fn unsupported(cause: InvalidPayment) -> Self {
        let detail = format!("This payment cannot be taken: {cause}. Sign a new one from the challenge.");
        Self::new(Refusal::PaymentUnsupported, Charged::Unknown, detail)
    }

    pub(crate) fn malformed_credential(cause: InvalidPayment) -> Self {
        let detail = format!(
            "The payment cannot be read: {cause}. Send one `Payment` credential that answers the challenge, and no other payment."
        );
        Self::new(Refusal::PaymentMalformed, Charged::None, detail)
    }

    pub(crate) fn replay_denied(needs: &str, charged: Charged) -> Self {
        Self::new(Refusal::ReplayDenied, charged, format!("A retry of this purchase needs {needs}."))
    }

    /// For a request whose body did not arrive.
    pub fn body_incomplete() -> Self {
        Self::new(Refusal::BodyIncomplete, Charged::Unknown, "The request body broke off or came too slowly.")
            .advising("Send it again, with the same identifier.")
    }

    pub(crate) fn body_too_large(limit: usize) -> Self {
        let detail = format!("Send a request body of at most {limit} bytes.");
        Self::new(Refusal::BodyTooLarge, Charged::Unknown, detail)
    }

    pub(crate) fn body_too_deep() -> Self {
        let detail = format!("Send JSON that nests at most {} levels deep.", MAX_DEPTH);
        Self::new(Refusal::BodyTooLarge, Charged::Unknown, detail)
    }

    /// For a request that a server has no room for, or that comes as it stops.
    pub fn busy() -> Self {
        Self::new(Refusal::Overloaded, Charged::Unknown, "The seller cannot take this request now.")
            .advising("Send the same request again later.")
    }

    pub(crate) fn overloaded() -> Self {
        let detail = "Too many large transfers are under way.";
        Self::new(Refusal::Overloaded, Charged::Unknown, detail)
    }

    pub(crate) fn conflict(differs: Vec<Cow<'static, str>>, charged: Charged) -> Self {
        let stands = if charged == Charged::Settled { "is paid" } else { "may be paid" };
        let mut detail = format!(
            "This identifier names a purchase that {stands}, and that differs from this request in: {}. \
             To get its response, send the first request again, with its first payment if the price has \
             changed. To buy something else, use a new identifier.",
            differs.join(", ")
        );
        if differs.iter().any(|part| matches!(&**part, "authorization" | "credentials" | "vary")) {
            detail += " A response is shown only to a request with the credentials and cookies that it was made for, \
                       and the same values in the headers that its `Vary` names.";
        }
        if differs.iter().any(|part| part == "body") {
            detail += " An upload must be resent with the same parts. A JSON-RPC call may have a new `id` only \
                       on a route that the seller has set up for JSON-RPC or MCP.";
        }
        Self { differs: differs.into(), ..Self::new(Refusal::IdentifierConflict, charged, detail) }
    }

    /// It says nothing of whether the other wallet has paid.
    pub(crate) fn other_payer(differs: Vec<Cow<'static, str>>) -> Self {
        let detail = "This identifier names a purchase of another wallet. If that is yours too, retry from it. To buy \
                      with this one, use a new identifier.";
        Self { differs: differs.into(), ..Self::new(Refusal::IdentifierConflict, Charged::Unknown, detail) }
    }

    /// For a request that has only an identifier which anybody could guess.
    pub(crate) fn unproven_buyer() -> Self {
        let detail = "A purchase has this identifier, and its money may have moved. A retry needs the first request's \
                      secret credentials, or a new payment from the same wallet that the facilitator verifies. That \
                      payment is not settled, but the wallet must hold its amount.";
        Self::new(Refusal::ReplayDenied, Charged::Unknown, detail).advising(BETTER_IDENTIFIER)
    }

    /// For an answer to a purchase's own payment, under an identifier that anybody could guess.
    pub(crate) fn for_guessable_identifier(self) -> Self {
        let advice = "To ask for it again, sign a new payment under the same identifier. It is not charged.";
        self.advising(format!("{advice} {BETTER_IDENTIFIER}"))
    }

    /// For a payment that is refused while an earlier one of its claimed payer may have bought the same goods.
    pub(crate) fn unverified_retry() -> Self {
        let detail = "The facilitator refuses this payment, and an earlier one from this wallet may already have paid \
                      for this request. Do not pay from another wallet. Make sure that this one holds the price, and \
                      send the same request with a new payment: if the earlier one settled, you get its response and \
                      are not charged again. Or send that earlier payment again.";
        Self::new(Refusal::ReplayDenied, Charged::Unknown, detail)
    }

    pub(crate) fn authorization_reused(charged: Charged) -> Self {
        let (detail, advice) = match charged {
            Charged::None => (
                "This authorization belongs to another purchase.",
                "Retry that one with its own identifier, or sign a new authorization for this one.",
            ),
            Charged::Unknown | Charged::Settled => (
                "This authorization was presented for another purchase, and its money may have moved.",
                "Retry that purchase with its own identifier. A new authorization under this one pays again.",
            ),
        };
        Self::new(Refusal::AuthorizationReused, charged, detail).advising(advice)
    }

    pub(crate) fn valid_too_long(allowed: Duration) -> Self {
        let detail = format!(
            "This payment cannot be taken: it stays valid for more than {} seconds past `maxTimeoutSeconds`. \
             Sign a new one from the challenge.",
            allowed.as_secs()
        );
        Self::new(Refusal::PaymentUnsupported, Charged::None, detail)
    }

    pub(crate) fn facilitator_unavailable() -> Self {
        let detail = "The seller cannot have the payment verified, and has not charged it.";
        Self::new(Refusal::FacilitatorUnavailable, Charged::None, detail)
    }

    pub(crate) fn too_many_attempts(charged: Charged) -> Self {
        Self::new(Refusal::Overloaded, charged, "Too many purchases are still under way.")
    }

    pub(crate) fn gone(receipt: ReceiptHeader) -> Self {
        let detail = "This purchase is paid, and its response is no longer available. The receipt comes with \
                      this answer.";
        Self { receipt: Some(receipt), ..Self::new(Refusal::ResponseUnavailable, Charged::Settled, detail) }
            .advising("A new identifier makes a new purchase, and pays again.")
    }

    /// For a new payment that finds a purchase which is owed, and cannot be served.
    pub(crate) fn turned_away(receipt: ReceiptHeader) -> Self {
        let detail = "An earlier payment from this wallet bought this, and its response did not arrive and cannot be \
                      served now. Its receipt comes with this answer: ask the seller for a refund. This payment was \
                      not charged, and the next one for this request will be.";
        Self { detail: detail.into(), ..Self::gone(receipt) }.advising("")
    }

    pub(crate) fn refunded(receipt: ReceiptHeader) -> Self {
        let detail = "This purchase was paid and then refunded, so it is not served. The receipt of its payment \
                      comes with this answer.";
        Self { detail: detail.into(), ..Self::gone(receipt) }
    }

    pub(crate) fn in_progress(payment: Charged) -> Self {
        Self::new(Refusal::InProgress, payment, "This purchase has no answer yet.")
    }

    pub(crate) fn owed(pause: Duration) -> Self {
        let detail = "This purchase is paid, and the seller could not make its response yet.";
        let pause = u32::try_from(pause.as_millis().div_ceil(1000)).ok();
        Self { pause, ..Self::new(Refusal::InProgress, Charged::Settled, detail) }
    }

    pub(crate) fn unreadable_record() -> Self {
        let detail = "The seller cannot read its record of this purchase.";
        Self::new(Refusal::StoreUnavailable, Charged::Unknown, detail)
    }

    pub(crate) fn unresolved() -> Self {
        Self::new(Refusal::PaymentUnresolved, Charged::Unknown, "The payment may have settled.")
            .advising(format!("Do not pay under a new identifier. {RETRY}"))
    }
}

impl From<InvalidIdentifier> for Problem {
    fn from(cause: InvalidIdentifier) -> Self {
        let detail = match cause {
            InvalidIdentifier::Grammar => format!("Send a payment identifier that is a string of {GRAMMAR}."),
            InvalidIdentifier::Disagreement => {
                "The request names two payment identifiers. Send only one.".into()
            }
        };
        Self::new(Refusal::IdentifierInvalid, Charged::None, detail)
    }
}

impl From<InvalidPayment> for Problem {
    fn from(cause: InvalidPayment) -> Self {
        let detail = format!("The payment cannot be read: {cause}. Send {PAYMENT_PLACE}.");
        Self::new(Refusal::PaymentMalformed, Charged::None, detail)
    }
}

impl From<StoreError> for Problem {
    fn from(error: StoreError) -> Self {
        let (refusal, payment, cause) = match error {
            StoreError::Full => (Refusal::StoreFull, Charged::None, "has no room for new purchases"),
            _ => (Refusal::StoreUnavailable, Charged::Unknown, "cannot reach its record of purchases"),
        };
        Self::new(refusal, payment, format!("The seller {cause}."))
    }
}

//! What a paywall's response says about the money, to a layer that saw nothing else.

use http::{StatusCode, response::Parts};

use super::challenge;
use crate::protocol::{Answer, ReceiptHeader, names_bad_signature};

/// What the plain layer makes of a paywall's response. See [`Route::judge`](crate::Route::judge).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// The payment settled. The response is sent, stored and replayed.
    Paid,
    /// The goods went out, and nothing proves a payment. The response is sent, stored and replayed.
    Unproven,
    /// No money moved, and none can. The response is sent and the buyer may pay anew, so a wrong
    /// `Unpaid` charges twice.
    Unpaid,
    /// Money may have moved. The buyer gets 503 until a sweeper or an operator finds out.
    Unresolved,
}

pub(crate) fn judge(head: &Parts, receipt: Option<&ReceiptHeader>, body: &[u8]) -> Verdict {
    match (receipt.map(ReceiptHeader::answer), head.status.as_u16()) {
        (Some(Answer::Success), _) => Verdict::Paid,
        // Paywalls retry in silence, so any other refusal may follow a success.
        (Some(Answer::BadSignature), _) => Verdict::Unpaid,
        (Some(Answer::Unknown), _) | (None, 502..=504) => Verdict::Unresolved,
        (None, ..400) => Verdict::Unproven,
        (None, _) if head.status != StatusCode::PAYMENT_REQUIRED => Verdict::Unpaid,
        (None, _) if challenge::has_header(head.status, &head.headers) || challenge::is_v1_body(body) => {
            Verdict::Unpaid
        }
        (None, _) if names_bad_signature(body) => Verdict::Unpaid,
        (None, _) => Verdict::Unresolved,
    }
}

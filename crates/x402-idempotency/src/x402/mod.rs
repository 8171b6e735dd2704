//! What x402 says: payments, rails, challenges, receipts, and the facilitator's JSON.

mod authorization;
mod challenge;
pub(crate) mod encoding;
mod facilitator;
pub mod headers;
mod judge;
mod network;
mod passed;
mod payload;
mod payment_header;
mod rail;
mod reasons;
mod receipt;
pub mod solana;
mod terms;

pub use self::{
    authorization::Authorization,
    facilitator::{settle_refusal, verify_refusal},
    headers::{CACHE, IDEMPOTENCY_KEY, PAYMENT_RESPONSE},
    judge::Verdict,
    passed::is_passed_call,
    payment_header::{has_payment, read_json},
    receipt::Receipt,
};
pub(crate) use self::{
    authorization::is_ceiling,
    challenge::{Declaration, declare, has_terms, is_challenge},
    facilitator::{
        Verification, payment_in, refused_settlement, requirements_in, verify_request, without_identifier,
    },
    headers::OF_PAYMENT,
    judge::judge,
    passed::{Charge, charge_of},
    payload::Payload,
    payment_header::{
        IDENTIFIER_PLACE, META_PAYMENT, META_RECEIPT, PAYMENT_PLACE, PaymentHeader, find_identifier,
        identifiers,
    },
    receipt::ReceiptHeader,
};

//! What x402 says: payments, identifiers and receipts.

mod authorization;
pub(crate) mod encoding;
mod error_answer;
mod fields;
pub mod headers;
mod idempotency_key;
mod identifier;
mod network;
mod payment;
mod rail;
mod randomness;
pub(crate) mod reasons;
mod receipt;
pub mod solana;

pub use self::{
    authorization::Authorization,
    error_answer::{settle_refusal, verify_refusal},
    headers::{CACHE, PAYMENT_REQUIRED, PAYMENT_SIGNATURE, X_PAYMENT},
    payment::InvalidPayment,
    receipt::Receipt,
};
pub(crate) use self::{
    idempotency_key::{InvalidIdempotencyKey, idempotency_key},
    identifier::{Identifier, InvalidIdentifier},
    payment::{Payment, Term, lower_hex, without_identifier},
    rail::Spend,
    randomness::looks_random,
    receipt::ReceiptHeader,
};

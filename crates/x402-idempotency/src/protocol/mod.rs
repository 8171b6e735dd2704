//! x402 on the wire: payments, receipts and challenges.

mod authorization;
pub(crate) mod challenge;
mod encoding;
mod fields;
mod identifier;
mod network;
mod payment;
mod payment_header;
mod reasons;
mod receipt;
mod shape;
mod spend;

pub use self::{authorization::Authorization, payment::InvalidPayment, receipt::Receipt};
pub(crate) use self::{
    identifier::{Identifier, InvalidIdentifier},
    payment::{Payment, Term, is_hex, lower_hex},
    payment_header::{PaymentHeader, has_payment},
    receipt::{Answer, ReceiptHeader, names_bad_signature},
    spend::Spend,
};

//! What the Machine Payments Protocol says: its credentials, challenges and receipts.
//!
//! An `evm` charge is an EIP-3009 authorization that is settled at an x402 facilitator. So its credential is read as the x402
//! payment that it stands for, and one authorization has one purchase whichever protocol carries it. Any other
//! credential is read as a payment that passes.
//!
//! A [`GuardedRoute`](crate::guard::GuardedRoute) takes these credentials, and the tower layers do not. This module is for
//! a paywall that needs to look at them too, as the proxy does.

mod credential;
mod receipt;
mod scheme;

pub(crate) use self::receipt::{charge_in, from_x402, to_x402};
pub use self::{
    credential::{Credential, has_credential},
    receipt::{PAYMENT_RECEIPT, receipt_in},
    scheme::has_challenge,
};

//! Tower middleware that charges an [x402](https://x402.org) purchase once, and delivers what was
//! paid for.
//!
//! A buyer names each purchase with a payment identifier, and keeps it when it retries. The layer
//! decides by that identifier and a fingerprint of the request:
//!
//! | The store has | The request |
//! |---|---|
//! | no record | goes to the paywall, and its paid response is stored |
//! | a paid record | gets the stored response and receipt, and its own payment is never settled |
//! | a record with a live owner | waits for that owner's answer |
//! | a record of another request | gets 409 |
//! | a record whose money may have moved | gets 503, never 402, until that is known |
//!
//! Start with [`Idempotency`], whose [plain layer](Idempotency::layer) goes outside any paywall. A
//! [`guard`] also stands between the paywall and its facilitator, and so can recover a purchase
//! after a crash or a lost answer. [`Route`] has the settings of one route, [`store`] is where
//! records live, [`ledger`] keeps the books, and [`operator`] resolves
//! the purchases whose buyers never came back.
//!
//! The layer needs a tokio runtime with timers. The `metrics` feature reports through the
//! [`metrics`](https://docs.rs/metrics) facade, and the `socket` feature keeps a server's send queue short.
//!
//! `axum`, `http`, `bytes`, `serde_json` and `metrics` are part of the public API, as are the traits
//! of `tower`: a breaking release of one of them takes a breaking release of this crate.

mod base;
mod books;
mod engine;
pub mod guard;
mod http;
pub mod ledger;
mod mcp;
pub mod mpp;
pub mod operator;
mod payment;
mod purchase;
#[cfg(feature = "socket")]
pub mod socket;
pub mod store;
mod x402;

/// For implementing [`Store`](store::Store), [`Resolver`] and [`Facilitator`](guard::Facilitator).
pub use async_trait::async_trait;

pub use self::{
    base::BoxError,
    engine::{ByHand, ByNetwork, Event, Purchase, Resolution, Resolver},
    http::{
        CheckedWrites, Guarded, Idempotency, IdempotencyBuilder, IdempotencyLayer, IdempotencyService,
        MissingPurchase, OutcomeLookup, Plain, Route,
    },
    payment::InvalidPayment,
    purchase::{Part, Refusal},
    x402::{Authorization, Receipt, Verdict, headers, solana},
};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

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
//! records live, and [`operator`] resolves the purchases whose buyers never came back.
//!
//! The layer needs a tokio runtime with timers. The `metrics` feature reports through the
//! [`metrics`](https://docs.rs/metrics) facade.
//!
//! `axum`, `http`, `bytes`, `serde_json` and `metrics` are part of the public API, as are the traits
//! of `tower`: a breaking release of one of them takes a breaking release of this crate.

mod attempt;
mod body;
mod budget;
mod digest;
mod event;
mod fingerprint;
pub mod guard;
pub mod headers;
mod idempotency;
mod json;
mod layer;
mod lease;
mod lookup;
mod machine;
pub mod operator;
mod problem;
mod protocol;
mod purchase;
mod record;
mod refusal;
mod resolver;
mod route;
mod shared;
pub mod store;
mod telemetry;
mod time;

/// For implementing [`Store`](store::Store), [`Resolver`] and [`Facilitator`](guard::Facilitator).
pub use async_trait::async_trait;

pub(crate) use self::operator::{Operator, Sweep};
pub use self::{
    event::Event,
    fingerprint::Part,
    idempotency::{Idempotency, IdempotencyBuilder},
    layer::{IdempotencyLayer, IdempotencyService, ResponseFuture},
    lookup::OutcomeLookup,
    machine::Verdict,
    protocol::{Authorization, InvalidPayment, Receipt},
    purchase::{MissingPurchase, Purchase},
    refusal::Refusal,
    resolver::{ByHand, Resolution, Resolver},
    route::{Guarded, Plain, Route},
};

/// Any error, as a store, a facilitator or a resolver reports it.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

//! A durable purchase journal for x402 buyers, so that a retry or a crash does not pay twice.
//!
//! - You name each purchase. One atomic claim in the [`Journal`] admits it and fixes its identifier.
//! - The signed payment is saved before it is sent. A retry, in this process or the next, sends that
//!   same payment.
//! - Another authorization is signed only on proof that the last can never settle. No answer to a
//!   paid request is such proof, a 402 least of all.
//! - The result is an [`Outcome`], never a 402.
//!
//! ```no_run
//! use alloy_signer_local::PrivateKeySigner;
//! use x402_chain_eip155::V2Eip155ExactClient;
//! use x402_idempotency_reqwest::{Buyer, Journal, Outcome};
//! use x402_idempotency_sql::SqlStore;
//!
//! # async fn buy(key: PrivateKeySigner) -> Result<(), Box<dyn std::error::Error>> {
//! let journal = Journal::new(SqlStore::connect("sqlite://purchases.db").await?);
//! let buyer = Buyer::builder(journal)
//!     .register(V2Eip155ExactClient::new(key))
//!     // At most 0.10 USDC a purchase. Without this, the ceiling is 1 USDC.
//!     .max_amount(100_000)
//!     .build()?;
//!
//! let request = reqwest::Client::new().get("https://seller.example/report").build()?;
//! match buyer.purchase("report for order 1042", request).await? {
//!     Outcome::Delivered { response, .. } => println!("{}", response.text().await?),
//!     undelivered => eprintln!("{undelivered}"),
//! }
//! # Ok(())
//! # }
//! ```
//!
//! A [`Buyer`] is also a [`reqwest_middleware::Middleware`]: see [`PurchaseName`].

mod answer;
mod attempt;
mod buyer;
mod ceilings;
mod error;
mod journal;
mod middleware;
mod offer;
mod outcome;
mod payment;
mod proof;
mod purchase;
mod record;
mod request;
mod signers;

pub use self::{
    buyer::{Buyer, BuyerBuilder},
    error::{BuildError, Error},
    journal::{Journal, MayPayTwiceAfterRestart},
    middleware::PurchaseName,
    outcome::{Outcome, Undelivered},
    purchase::{Purchase, Standing},
};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

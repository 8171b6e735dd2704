//! Test a seller's route with no network: a mock facilitator that keeps a ledger, and a buyer.
//!
//! ```
//! # #[cfg(not(feature = "x402rs"))] fn main() {}
//! # #[cfg(feature = "x402rs")]
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), x402_idempotency::BoxError> {
//! # use axum::{Router, routing::get};
//! # use x402_axum::X402Middleware;
//! # use x402_idempotency::{Idempotency, store::MemoryStore};
//! # use x402_idempotency_x402rs::Guard;
//! use x402_idempotency_testkit::{Fault, MockFacilitator, TestBuyer, price_tag};
//!
//! let mock = MockFacilitator::new();
//! let guard = Guard::new(Idempotency::new(MemoryStore::default()), mock.clone(), mock.clone());
//! let paywall = X402Middleware::from_facilitator(guard.facilitator()).with_price_tag(price_tag(1000));
//! let buyer = TestBuyer::new(Router::new().route("/weather", get(|| async { "sunny" }).layer(guard.protect(paywall))));
//!
//! mock.fail_settle(Fault::LoseAnswer);
//! assert_eq!(buyer.get("/weather", "order_0123456789abcdef").await?.status(), 503);
//! assert_eq!(buyer.get("/weather", "order_0123456789abcdef").await?.body(), "sunny");
//! assert_eq!(mock.settlements().len(), 1);
//! # Ok(()) }
//! ```
//!
//! Nothing here makes or checks a real signature, so the mock must never face real buyers.

mod buyer;
pub mod conformance;
mod facilitator;

#[cfg(feature = "x402rs")]
pub use self::facilitator::x402rs::price_tag;
pub use self::{
    buyer::TestBuyer,
    facilitator::{Fault, MockFacilitator, MockServer, Settlement},
};

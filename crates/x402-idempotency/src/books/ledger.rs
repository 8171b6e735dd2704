use std::time::Duration;

use async_trait::async_trait;
use auto_impl::auto_impl;

use super::filter::Filter;
use crate::{
    base::{BoxError, Key},
    purchase::Sale,
};

/// Keeps sales, and hands out the work of fulfilling them. All replicas must reach the same one.
///
/// An error is always a tolerable answer: the call is made again, and only the books are late. A write that
/// is acknowledged and then lost loses a sale for good. The caller may drop a call at any await.
///
/// Run the conformance suite of `x402-idempotency-testkit` on an implementation.
#[async_trait]
#[auto_impl(Arc, Box)]
pub trait Ledger: Send + Sync + 'static {
    /// Adds a sale. If one with its [`id`](Sale::id) is there, only these change, and atomically:
    ///
    /// - `delivered`, `orphaned` and `fulfilled` become true if they are true in `sale`, and never go back.
    /// - `resent` becomes true if it is true in `sale`, unless the sale was delivered before.
    /// - `refund` is set if it was not.
    /// - `status` is replaced if `sale` has one, unless the sale was delivered before.
    async fn append(&self, sale: &Sale) -> Result<(), BoxError>;

    /// The first `limit` sales that match and come after `after`, by their time and then by their id.
    async fn sales(&self, filter: &Filter, after: Option<&Sale>, limit: usize)
    -> Result<Vec<Sale>, BoxError>;

    /// Up to `limit` sales of a namespace that are due to be fulfilled, the longest due first. A sale is due from
    /// when it is added until it is fulfilled or refunded, except while it is held or postponed.
    async fn due(&self, namespace: &str, limit: usize) -> Result<Vec<Sale>, BoxError>;

    /// If the sale is due, makes it not due for `period` on the ledger's clock, and returns `true`. Of several
    /// calls at once, one gets that. A wrong `true` can fulfil a refunded sale.
    async fn hold(&self, id: &Key, period: Duration) -> Result<bool, BoxError>;

    /// Makes a sale due after `period` from now, whether or not it is held.
    async fn postpone(&self, id: &Key, period: Duration) -> Result<(), BoxError>;

    /// Removes the label of each sale of this payer, who is compared as in a [`Filter`]. Returns how many had one.
    async fn erase_labels(&self, payer: &str) -> Result<u64, BoxError>;

    /// Counts what waits in a namespace, for the gauges. It is asked on each sweep, so it may stop counting at a large
    /// number. By default there are no such gauges.
    async fn backlog(&self, _namespace: &str) -> Result<Option<Backlog>, BoxError> {
        Ok(None)
    }
}

/// The sales that wait for something. Start from `Backlog::default()`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Backlog {
    /// Paid, not delivered and not refunded.
    pub undelivered: u64,
    /// Neither fulfilled nor refunded, whether or not they are due yet.
    pub unfulfilled: u64,
}

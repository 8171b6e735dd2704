use std::{collections::VecDeque, ops::Range, time::Duration};

use async_trait::async_trait;
use auto_impl::auto_impl;

use super::{
    filter::Filter,
    subtotal::{Day, Subtotal, add_up},
};
use crate::{
    base::{BoxError, Key},
    purchase::Sale,
};

pub(crate) const PAGE_SIZE: usize = 1000;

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
    /// - `delivered`, `retried`, `orphaned` and `fulfilled` become true if they are true in `sale`, and never go back.
    /// - `resent` becomes true if it is true in `sale`, unless the sale was delivered before.
    /// - `refund` is set if it was not, and `refund_amount` and `refunded_at` with it.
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

    /// Fails unless a sale could be added and changed now. It leaves nothing behind. By default it only postpones a sale
    /// that is not there.
    async fn check_write(&self) -> Result<(), BoxError> {
        self.postpone(&Key::from_bytes(rand::random()), Duration::ZERO).await
    }

    /// Gives the sale that has this one's id its `refund`, `refund_amount` and `refunded_at`, in place of its own.
    /// One that is left with no refund is due again, unless it is fulfilled. By default it fails, so that a refund
    /// cannot be corrected.
    async fn replace_refund(&self, _sale: &Sale) -> Result<(), BoxError> {
        Err("this ledger cannot correct a refund".into())
    }

    /// The last `limit` sales that match and come before `before`, the newest first. By default it reads all that match.
    async fn latest(
        &self,
        filter: &Filter,
        before: Option<&Sale>,
        limit: usize,
    ) -> Result<Vec<Sale>, BoxError> {
        let mut latest = VecDeque::new();
        for_each_sale(self, filter, |sale| {
            if before.is_none_or(|before| (sale.time, sale.id) < (before.time, before.id)) {
                latest.push_front(sale);
                latest.truncate(limit);
            }
        })
        .await?;
        Ok(latest.into())
    }

    /// Subtotals that count each sale of these days once, in any order. With no days they count every sale, and
    /// their own days mean nothing. They are only shown, and decide nothing. By default it reads all those sales.
    async fn subtotals(&self, days: Option<Range<Day>>) -> Result<Vec<Subtotal>, BoxError> {
        let (since, until) = days.map(|days| (days.start.start(), days.end.start())).unzip();
        subtotals_by_reading(self, &Filter { since, until, ..Filter::default() }).await
    }
}

pub(crate) async fn subtotals_by_reading(
    ledger: &(impl Ledger + ?Sized),
    filter: &Filter,
) -> Result<Vec<Subtotal>, BoxError> {
    let mut subtotals = Default::default();
    for_each_sale(ledger, filter, |sale| add_up(&mut subtotals, &sale)).await?;
    Ok(subtotals.into_values().collect())
}

/// Holds one page at a time.
pub(crate) async fn for_each_sale(
    ledger: &(impl Ledger + ?Sized),
    filter: &Filter,
    mut visit: impl FnMut(Sale),
) -> Result<(), BoxError> {
    let mut last = None;
    loop {
        let page = ledger.sales(filter, last.as_ref(), PAGE_SIZE).await?;
        last = page.last().cloned();
        if last.is_none() {
            return Ok(());
        }
        page.into_iter().for_each(&mut visit);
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

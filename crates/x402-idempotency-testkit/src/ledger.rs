use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use async_trait::async_trait;
use tokio::time::Instant;
use x402_idempotency::{
    BoxError,
    ledger::{Filter, Ledger, Sale, search_form},
    store::Key,
};

/// A [`Ledger`] in memory, on tokio's clock, that a test can take down. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct MemoryLedger(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    /// Each with when it is next due.
    sales: BTreeMap<Key, (Sale, Instant)>,
    is_down: bool,
    appends: usize,
}

impl MemoryLedger {
    /// Every sale, oldest first.
    pub fn all(&self) -> Vec<Sale> {
        let mut sales: Vec<_> = self.lock().sales.values().map(|(sale, _)| sale.clone()).collect();
        sales.sort_by_key(|sale| sale.time);
        sales
    }

    /// How many calls of `append` it has taken.
    pub fn appends(&self) -> usize {
        self.lock().appends
    }

    /// While it is down, every call fails and has no effect.
    pub fn set_down(&self, is_down: bool) {
        self.lock().is_down = is_down;
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn reach(&self) -> Result<MutexGuard<'_, State>, BoxError> {
        Some(self.lock()).filter(|state| !state.is_down).ok_or_else(|| "the ledger is down".into())
    }
}

#[async_trait]
impl Ledger for MemoryLedger {
    async fn append(&self, sale: &Sale) -> Result<(), BoxError> {
        let mut state = self.reach()?;
        state.appends += 1;
        let (kept, _) = state.sales.entry(sale.id).or_insert_with(|| (sale.clone(), Instant::now()));
        if kept.delivered != Some(true) {
            kept.resent = sale.resent;
            kept.status = sale.status.or(kept.status);
            kept.delivered = sale.delivered.filter(|is_delivered| *is_delivered).or(kept.delivered);
        }
        kept.orphaned |= sale.orphaned;
        kept.fulfilled |= sale.fulfilled;
        kept.retried |= sale.retried;
        if kept.refund.is_none() {
            copy_refund(sale, kept);
        }
        Ok(())
    }

    async fn sales(
        &self,
        filter: &Filter,
        after: Option<&Sale>,
        limit: usize,
    ) -> Result<Vec<Sale>, BoxError> {
        drop(self.reach()?);
        let is_later = |sale: &Sale| after.is_none_or(|after| (sale.time, sale.id) > (after.time, after.id));
        Ok(self
            .all()
            .into_iter()
            .filter(|sale| is_later(sale) && matches(filter, sale))
            .take(limit)
            .collect())
    }

    async fn due(&self, namespace: &str, limit: usize) -> Result<Vec<Sale>, BoxError> {
        let state = self.reach()?;
        let mut due: Vec<_> =
            state.sales.values().filter(|it| it.0.namespace == namespace && is_due(it)).collect();
        due.sort_by_key(|(_, due_at)| *due_at);
        Ok(due.into_iter().take(limit).map(|(sale, _)| sale.clone()).collect())
    }

    async fn hold(&self, id: &Key, period: Duration) -> Result<bool, BoxError> {
        let mut state = self.reach()?;
        let due = state.sales.get_mut(id).filter(|entry| is_due(entry));
        Ok(due.map(|(_, due_at)| *due_at = Instant::now() + period).is_some())
    }

    async fn postpone(&self, id: &Key, period: Duration) -> Result<(), BoxError> {
        self.reach()?.sales.entry(*id).and_modify(|(_, due_at)| *due_at = Instant::now() + period);
        Ok(())
    }

    async fn erase_labels(&self, payer: &str) -> Result<u64, BoxError> {
        let mut state = self.reach()?;
        let theirs = state.sales.values_mut().filter(|(sale, _)| is_same(sale.payer.as_deref(), payer));
        Ok(theirs.filter_map(|(sale, _)| sale.label.take()).count() as u64)
    }

    async fn replace_refund(&self, sale: &Sale) -> Result<(), BoxError> {
        self.reach()?.sales.entry(sale.id).and_modify(|(kept, _)| copy_refund(sale, kept));
        Ok(())
    }
}

fn copy_refund(from: &Sale, to: &mut Sale) {
    (to.refund, to.refund_amount, to.refunded_at) =
        (from.refund.clone(), from.refund_amount.clone(), from.refunded_at);
}

fn is_due((sale, due_at): &(Sale, Instant)) -> bool {
    !sale.fulfilled && sale.refund.is_none() && *due_at <= Instant::now()
}

fn is_same(kept: Option<&str>, wanted: &str) -> bool {
    kept.is_some_and(|kept| search_form(kept) == search_form(wanted))
}

fn matches(filter: &Filter, sale: &Sale) -> bool {
    filter.since.is_none_or(|since| sale.time >= since)
        && filter.until.is_none_or(|until| sale.time < until)
        && filter.id.is_none_or(|id| sale.id == id)
        && filter.key.is_none_or(|key| sale.key == key)
        && filter.payer.as_ref().is_none_or(|payer| is_same(sale.payer.as_deref(), payer))
        && filter.transaction.as_ref().is_none_or(|hash| is_same(sale.transaction.as_deref(), hash))
        && filter.refund.as_ref().is_none_or(|hash| is_same(sale.refund.as_deref(), hash))
        && (filter.route.is_none() || filter.route == sale.route)
        && (filter.label.is_none() || filter.label == sale.label)
        && (!filter.undelivered || sale.is_owed_a_refund())
        && (!filter.unfulfilled || (!sale.fulfilled && sale.refund.is_none()))
}

//! A replica's connection to the ledger, and its fulfilment hook.

use std::{sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use x402_idempotency::{
    BoxError, async_trait,
    ledger::{Filter, Ledger, Sale},
    store::Key,
};
use x402_idempotency_testkit::MemoryLedger;

use super::Process;
use crate::{
    fault::{Fault, Touch},
    history::Booked,
    plan::LONGEST_DELAY,
    wire,
    world::World,
};

pub(super) struct FaultyLedger(pub(super) Arc<Process>);

impl FaultyLedger {
    /// A call that fails has had its effect half of the time.
    async fn call<T, F>(&self, act: impl FnOnce(MemoryLedger) -> F) -> Result<T, BoxError>
    where
        F: Future<Output = Result<T, BoxError>> + Send + 'static,
    {
        let (world, act) = (&self.0.world, act(self.0.world.ledger.clone()));
        let calling = async {
            let answer = if world.strikes(Fault::LedgerLandsLate) {
                world.later(0..LONGEST_DELAY, |_| drop(act.now_or_never()));
                None
            } else {
                let fails = world.strikes(Fault::LedgerFails);
                (!fails || world.chance(0.5)).then(|| act.now_or_never()).flatten().filter(|_| !fails)
            };
            world.travel().await;
            answer.unwrap_or_else(|| Err("the ledger failed".into()))
        };
        self.0.touch(Touch::Ledger, calling).await
    }
}

#[async_trait]
impl Ledger for FaultyLedger {
    async fn append(&self, sale: &Sale) -> Result<(), BoxError> {
        let sale = sale.clone();
        self.call(|ledger| async move { ledger.append(&sale).await }).await
    }

    async fn sales(
        &self,
        filter: &Filter,
        after: Option<&Sale>,
        limit: usize,
    ) -> Result<Vec<Sale>, BoxError> {
        self.0.world.ledger.sales(filter, after, limit).await
    }

    async fn due(&self, namespace: &str, limit: usize) -> Result<Vec<Sale>, BoxError> {
        let namespace = namespace.to_owned();
        self.call(|ledger| async move { ledger.due(&namespace, limit).await }).await
    }

    async fn hold(&self, &id: &Key, period: Duration) -> Result<bool, BoxError> {
        self.call(|ledger| async move { ledger.hold(&id, period).await }).await
    }

    async fn postpone(&self, &id: &Key, period: Duration) -> Result<(), BoxError> {
        self.call(|ledger| async move { ledger.postpone(&id, period).await }).await
    }

    async fn erase_labels(&self, payer: &str) -> Result<u64, BoxError> {
        self.0.world.ledger.erase_labels(payer).await
    }
}

pub(super) fn fulfil(process: Arc<Process>, sale: Sale) -> BoxFuture<'static, Result<(), BoxError>> {
    Box::pin(async move {
        let acting = async {
            if process.world.strikes(Fault::HookFails) {
                return Err("the hook failed".into());
            }
            let mut state = process.world.state();
            let (at, transaction) = (state.moment(), sale.transaction.as_deref().and_then(wire::read_word));
            state.history.fulfilments.push((transaction, at));
            state.note(|| format!("{process} fulfils the sale of {transaction:?}"));
            Ok(())
        };
        process.touch(Touch::Ledger, acting).await
    })
}

pub(crate) fn read_books(world: &World) -> Vec<Booked> {
    let read = |sale: Sale| Booked {
        transaction: sale.transaction.as_deref().and_then(wire::read_word),
        delivered: sale.delivered,
        is_orphaned: sale.orphaned,
        price: sale.amount.and_then(|amount| amount.parse().ok()),
        is_complete: sale.payer.is_some() && sale.method.is_some(),
    };
    world.ledger.all().into_iter().map(read).collect()
}

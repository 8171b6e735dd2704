use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use x402_idempotency::{
    Event, Idempotency, IdempotencyBuilder,
    ledger::Sale,
    operator::{Operator, Sweep},
};
use x402_idempotency_testkit::{MemoryLedger, MockFacilitator, MockServer};

use super::{Market, Network};
use crate::spy::SpyStore;

/// The mock facilitator, with a store and a ledger in memory for the shops in this process.
#[derive(Clone, Default)]
pub struct Mock {
    /// The facilitator, which is also the resolver.
    pub mock: MockFacilitator,
    /// The store of [`Market::settings`].
    pub store: SpyStore,
    /// The ledger of [`Market::settings`], in a market that keeps books.
    pub ledger: MemoryLedger,
    keeps_books: bool,
    events: Arc<Mutex<Vec<Event>>>,
    server: Option<Arc<MockServer>>,
}

impl Mock {
    /// The facilitator's URL, in a market that is [served](Market::served).
    pub(crate) fn served_at(&self) -> Option<&str> {
        self.server.as_deref().map(MockServer::url)
    }
}

impl Network for Mock {
    fn facilitator_url(&self) -> &str {
        self.served_at().expect("use `Market::served`")
    }

    fn node_url(&self) -> Option<String> {
        None
    }
}

impl Default for Market {
    /// Its shops call the facilitator directly, so a test may pause the clock.
    fn default() -> Self {
        // The sleep lets concurrent requests contend for a record.
        Self::on(Mock { store: SpyStore::with_slow_swaps(Duration::ZERO), ..Mock::default() })
    }
}

impl Market {
    /// The default market, whose shops also write to the ledger.
    pub fn keeping_books() -> Self {
        let mut market = Self::default();
        market.network.keeps_books = true;
        market
    }

    /// Its facilitator is reached over HTTP, as other processes and r402 need.
    pub async fn served() -> Self {
        let mock = MockFacilitator::new();
        let server = Some(Arc::new(mock.serve().await.unwrap()));
        Self::on(Mock { mock, server, ..Mock::default() })
    }

    /// The same market, through a connection to the store that fails separately.
    pub(crate) fn with_new_connection(&self) -> Self {
        let mut market = self.clone();
        market.network.store = self.store.new_connection();
        market
    }

    /// Settings that use the market's store and ledger, and report to its [events](Self::events).
    pub fn settings(&self) -> IdempotencyBuilder {
        let events = self.events.clone();
        let settings = Idempotency::builder(self.store.clone())
            .on_event(move |event| events.lock().unwrap().push(event));
        if self.keeps_books { settings.ledger(self.ledger.clone()) } else { settings }
    }

    /// The events so far.
    pub fn events(&self) -> Vec<Event> {
        self.events.lock().unwrap().clone()
    }

    /// An operator that is not any shop's.
    pub fn operator(&self) -> Operator {
        self.settings().build().operator()
    }

    /// One sweep, with the facilitator as the resolver.
    pub async fn sweep(&self) -> Sweep {
        self.operator().sweep(&self.mock).await.unwrap()
    }

    /// How many payments have settled.
    pub fn settlements(&self) -> usize {
        self.mock.settlements().len()
    }

    /// Asserts that these sales are the settlements, one for one.
    #[track_caller]
    pub fn assert_booked(&self, sales: &[Sale]) {
        let mut sold: Vec<_> = sales.iter().map(|sale| sale.transaction.clone().unwrap()).collect();
        let mut paid: Vec<_> = self.mock.settlements().iter().map(|it| it.transaction().to_owned()).collect();
        sold.sort();
        paid.sort();
        assert!(sold == paid, "{} sales for {} settlements", sold.len(), paid.len());
    }

    /// The sales, once the work in the background is done. They must be the settlements, one for one.
    pub async fn sales(&self) -> Vec<Sale> {
        quiet().await;
        let sales = self.ledger.all();
        self.assert_booked(&sales);
        sales
    }

    /// The same, where there must be just one.
    pub async fn only_sale(&self) -> Sale {
        let [sale] = self.sales().await.try_into().unwrap();
        sale
    }
}

/// On a paused clock, returns once every other task is waiting.
pub async fn quiet() {
    tokio::time::sleep(Duration::from_millis(1)).await;
}

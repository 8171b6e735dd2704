//! Buyers who keep buying and retrying while a test breaks things, and the audit afterwards.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use bytes::Bytes;
use e2e::{
    market::Market,
    process::{PATIENCE, eventually},
    seller::Seller,
    wire,
};
use futures_util::future::join_all;
use http::Response;
use tokio::task::JoinHandle;
use x402_idempotency::{Idempotency, ledger::Filter};
use x402_idempotency_sql::SqlLedger;
use x402_idempotency_testkit::{Fault, TestBuyer};

const BUYERS: usize = 8;

/// Two sellers on one store, under load.
pub struct Load {
    market: Market,
    /// A SQL store has its ledger in the same database, so that they fail together.
    ledger: String,
    sellers: Vec<Seller>,
    crowd: Arc<Crowd>,
    buyers: Vec<JoinHandle<()>>,
}

struct Crowd {
    doors: Mutex<Vec<TestBuyer>>,
    identifier: Box<dyn Fn() -> String + Send + Sync>,
    purchases: Mutex<Vec<Arc<Purchase>>>,
    tried: AtomicUsize,
    bought: AtomicUsize,
    is_closing: AtomicBool,
}

/// Each has a payer of its own, by which the settlements are told apart.
struct Purchase {
    identifier: String,
    payer: String,
    receipts: Mutex<Vec<String>>,
}

impl Load {
    pub async fn open(store: &str) -> Self {
        Self::open_with(store, wire::identifier).await
    }

    pub async fn open_with(store: &str, identifier: impl Fn() -> String + Send + Sync + 'static) -> Self {
        let market = Market::served().await.with_store_url(store);
        let crowd = Arc::new(Crowd {
            doors: Mutex::default(),
            identifier: Box::new(identifier),
            purchases: Mutex::default(),
            tried: AtomicUsize::new(0),
            bought: AtomicUsize::new(0),
            is_closing: AtomicBool::new(false),
        });
        let ledger = if store.starts_with("redis") || store.starts_with("valkey") {
            market.sqlite_url()
        } else {
            store.to_owned()
        };
        let mut load = Self { market, ledger, sellers: Vec::new(), crowd, buyers: Vec::new() };
        load.start_sellers().await;
        load.buyers = (0..BUYERS).map(|_| tokio::spawn(load.crowd.clone().shop())).collect();
        load.expect_service().await;
        load
    }

    pub async fn start_sellers(&mut self) {
        let flags = ["--ledger", &self.ledger, "--lease-ms", "1000"];
        self.sellers = join_all([(); 2].map(|()| self.market.seller(&flags))).await;
        *self.crowd.doors.lock().unwrap() = self.sellers.iter().map(Seller::buyer).collect();
    }

    /// Kills the sellers at the worst moment: a payment has settled, and they have not heard.
    pub async fn kill_sellers_mid_settlement(&mut self) {
        self.market.mock.fail_settle(Fault::StallAnswer);
        tokio::time::timeout(PATIENCE, self.market.mock.stalled()).await.expect("nothing was settled");
        self.sellers.iter_mut().for_each(|seller| seller.process.kill());
        self.market.mock.resume();
    }

    /// Waits until forty more purchases in a row have been served.
    pub async fn expect_service(&self) {
        self.crowd.bought.store(0, SeqCst);
        eventually("purchases to be served", async || (self.crowd.bought.load(SeqCst) >= 40).then_some(()))
            .await;
    }

    /// Waits until `count` more purchases have been tried, served or not.
    pub async fn expect_tries(&self, count: usize) {
        let target = self.crowd.tried.load(SeqCst) + count;
        eventually("buyers to try", async || (self.crowd.tried.load(SeqCst) >= target).then_some(())).await;
    }

    /// Retries every purchase with new signatures until it is served, and asserts that each was
    /// charged exactly once.
    pub async fn audit(mut self) {
        self.crowd.is_closing.store(true, SeqCst);
        for buyer in self.buyers.drain(..) {
            buyer.await.unwrap();
        }
        let operator = Idempotency::new(e2e::stores::open(self.market.store_url()).await.unwrap()).operator();
        let purchases = self.crowd.purchases.lock().unwrap().clone();
        join_all(purchases.chunks(purchases.len().div_ceil(BUYERS)).map(async |share| {
            for purchase in share {
                eventually("a purchase to be served", async || {
                    let is_served = self.crowd.attempt(purchase).await;
                    if !is_served {
                        // The sellers have no resolver, so the facilitator is consulted here.
                        _ = operator.sweep(&self.market.mock).await;
                    }
                    is_served.then_some(())
                })
                .await;
            }
        }))
        .await;

        let mut charges: HashMap<String, Vec<String>> = HashMap::new();
        for settlement in self.market.mock.settlements() {
            let payer = settlement.authorization().payer().unwrap().to_lowercase();
            charges.entry(payer).or_default().push(settlement.transaction().to_owned());
        }
        let twice = charges.values().filter(|charges| charges.len() > 1).count();
        assert_eq!(twice, 0, "{twice} of {} purchases were charged twice", purchases.len());
        for purchase in &purchases {
            let charged = &charges[&purchase.payer][0];
            assert!(purchase.receipts.lock().unwrap().iter().all(|receipt| receipt == charged));
        }
        self.audit_books().await;
        println!("{} purchases, {} settlements", purchases.len(), self.market.settlements());
    }

    /// Asserts that the sales are the settlements, one for one.
    async fn audit_books(&self) {
        let books = Idempotency::builder(e2e::stores::open(self.market.store_url()).await.unwrap());
        let operator = books.ledger(SqlLedger::connect(&self.ledger).await.unwrap()).build().operator();
        let is_booked = async || (operator.sweep(&self.market.mock).await.ok()?.unbooked == 0).then_some(());
        eventually("every sale to be booked", is_booked).await;
        let mut sales = Vec::new();
        while let page = operator.sales(&Filter::default(), sales.last()).await.unwrap()
            && !page.is_empty()
        {
            sales.extend(page);
        }
        self.market.assert_booked(&sales);
    }
}

impl Crowd {
    async fn shop(self: Arc<Self>) {
        while !self.is_closing.load(SeqCst) {
            let purchase = Arc::new(Purchase {
                identifier: (self.identifier)(),
                payer: format!("0x{}", hex::encode(rand::random::<[u8; 20]>())),
                receipts: Mutex::default(),
            });
            self.purchases.lock().unwrap().push(purchase.clone());
            // Two at once, as from a buyer who gave up waiting.
            if tokio::join!(self.attempt(&purchase), self.attempt(&purchase)) == (true, true) {
                self.bought.fetch_add(1, SeqCst);
                tokio::time::sleep(Duration::from_millis(20)).await;
            } else {
                self.bought.store(0, SeqCst);
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
            self.tried.fetch_add(1, SeqCst);
        }
    }

    /// Whether the purchase was served, at either seller.
    async fn attempt(&self, purchase: &Purchase) -> bool {
        let door = self.doors.lock().unwrap()[rand::random_range(0..2)].clone();
        let answer = door.with_payer(&purchase.payer).get("/paid", &purchase.identifier).await;
        answer.is_ok_and(|response| purchase.note(&response))
    }
}

impl Purchase {
    fn note(&self, response: &Response<Bytes>) -> bool {
        assert!(matches!(response.status().as_u16(), 200 | 503), "{response:?}");
        if response.status() == 200 {
            self.receipts.lock().unwrap().push(wire::transaction(response));
        }
        response.status() == 200
    }
}

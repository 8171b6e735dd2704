use std::{
    net::{Ipv4Addr, TcpListener},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use axum::{Router, routing::get};
use tokio::runtime::Runtime;
use x402_axum::{X402Middleware, facilitator_client::FacilitatorClient};
use x402_idempotency::{BoxError, Idempotency, store::MemoryStore};
use x402_idempotency_testkit::{MemoryLedger, MockFacilitator, MockServer, TestBuyer, price_tag};
use x402_idempotency_x402rs::Guard;

/// What outlives a seller. The memory store stands in for Redis, and the facilitator for the chain.
pub struct Shop {
    pub facilitator: MockFacilitator,
    server: MockServer,
    pub ledger: MemoryLedger,
    store: MemoryStore,
    runs: Arc<AtomicUsize>,
}

impl Shop {
    pub async fn open() -> Result<Self, BoxError> {
        let facilitator = MockFacilitator::new();
        let server = facilitator.serve().await?;
        let (ledger, store, runs) = Default::default();
        Ok(Self { facilitator, server, ledger, store, runs })
    }

    pub fn handler_runs(&self) -> usize {
        self.runs.load(SeqCst)
    }

    pub fn idempotency(&self) -> Idempotency {
        Idempotency::builder(self.store.clone())
            .ledger(self.ledger.clone())
            .lease(Duration::from_secs(2))
            .build()
    }

    fn app(&self) -> Result<Router, BoxError> {
        let runs = self.runs.clone();
        let weather = get(move || async move {
            let run = runs.fetch_add(1, SeqCst) + 1;
            tokio::time::sleep(Duration::from_millis(50)).await;
            format!("sunny, forecast number {run}")
        });
        let client = Arc::new(FacilitatorClient::try_from(self.server.url())?);
        let unprotected = X402Middleware::from_facilitator(client.clone()).with_price_tag(price_tag(1000));

        let guard = Guard::new(self.idempotency(), client, self.facilitator.clone());
        let paywall = X402Middleware::from_facilitator(guard.facilitator()).with_price_tag(price_tag(1000));
        Ok(Router::new()
            .route("/unprotected", weather.clone().layer(unprotected))
            .route("/weather", weather.layer(guard.protect(paywall))))
    }
}

/// A seller on a runtime of its own. Dropping it is a crash: every task stops where it is.
pub struct Seller {
    url: String,
    runtime: Option<Runtime>,
}

impl Seller {
    pub fn start(shop: &Shop) -> Result<Self, BoxError> {
        let (app, listener) = (shop.app()?, TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?);
        listener.set_nonblocking(true)?;
        let url = format!("http://{}", listener.local_addr()?);
        let runtime = Runtime::new()?;
        runtime.spawn(async { axum::serve(tokio::net::TcpListener::from_std(listener)?, app).await });
        Ok(Self { url, runtime: Some(runtime) })
    }

    /// The buyer after a restart: it has its key and its identifier, and signs anew.
    pub fn buyer(&self) -> Result<TestBuyer, BoxError> {
        Ok(TestBuyer::over_http(&self.url)?.with_payer("0xA12169772DE939471c84cd5790A1D6EF2e06E2d7"))
    }
}

impl Drop for Seller {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

//! Ordinary traffic at `Seller::serve`, on both guards and on each store.

use std::sync::Arc;

use e2e::{
    ordinary::{self, Site},
    paywall::{Layering, Paywall, Wiring},
    servers::{Postgres, Redis},
};
use tokio::net::TcpListener;
use x402_idempotency::Route;
use x402_idempotency_seller::Seller;
use x402_idempotency_testkit::MockFacilitator;

use crate::support::sqlite;

async fn at_a_site(store: &str, paywall: Paywall, check: impl AsyncFnOnce(&Site)) {
    let (mock, (_folder, ledger), runs) = (MockFacilitator::new(), sqlite(), Arc::default());
    let facilitator = mock.serve().await.unwrap();
    let ledger = if store.starts_with("postgres") { store } else { &ledger };
    let seller =
        Seller::builder().store_url(store).ledger_url(ledger).resolver(mock.clone()).open().await.unwrap();
    let wiring = Wiring::new(paywall, facilitator.url(), seller.idempotency(), seller.resolver());
    let app = ordinary::app(&wiring, &Layering::Guarded(Route::new().any_buyer()), &runs);
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let site = Site { url, mock, runs, operator: seller.idempotency().operator() };
    tokio::spawn(async move { seller.serve(listener, app).await });
    check(&site).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn x402_axum_on_sqlite() {
    let (_folder, url) = sqlite();
    at_a_site(&url, Paywall::X402Axum, ordinary::check_all).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn r402_in_memory() {
    at_a_site("memory", Paywall::R402, ordinary::check_all).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn r402_on_postgres() {
    let server = Postgres::start();
    at_a_site(&server.url(), Paywall::R402, ordinary::check_all).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn x402_axum_on_redis() {
    let server = Redis::start();
    at_a_site(&server.url(), Paywall::X402Axum, ordinary::check_all).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs nginx"]
async fn behind_nginx() {
    let (_folder, url) = sqlite();
    at_a_site(&url, Paywall::X402Axum, ordinary::a_download_that_is_lost_behind_nginx_is_handed_over).await;
}

//! Buyers with no identifier, at two replicas on each store.

use std::collections::HashSet;

use e2e::{
    seller::Seller,
    servers::{Postgres, Redis},
    wire::{assert_served, get, transaction},
};
use futures_util::future::join_all;
use x402_idempotency_testkit::{Fault, MockFacilitator};

use crate::support::sqlite;

async fn sells_and_hands_over(store: &str, at_once: usize) {
    let mock = MockFacilitator::new();
    let facilitator = mock.serve().await.unwrap();
    let start = async || Seller::start(facilitator.url(), &["--store", store]).await;
    let sellers = [start().await, start().await];
    let (buyers, request) =
        (sellers.each_ref().map(Seller::buyer), get("/any", &[("x-test-delay-ms", "200")]));
    let mut payments = Vec::new();
    for _ in 0..at_once + 2 {
        payments.push(buyers[0].sign(&request, None).await.unwrap());
    }
    let buy =
        async |index: usize| buyers[index % 2].send(request.clone(), Some(&payments[index])).await.unwrap();

    mock.fail_settle(Fault::LoseRequest);
    assert_eq!(buy(0).await.status(), 503);
    assert_served(&buy(1).await, "HIT");
    assert_eq!(mock.settlements().len(), 1);

    let answers = join_all((2..payments.len()).map(buy)).await;
    answers.iter().for_each(|answer| assert_served(answer, "MISS"));
    assert_eq!(answers.iter().map(transaction).collect::<HashSet<_>>().len(), at_once);
    assert_eq!(mock.settlements().len(), at_once + 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn on_sqlite() {
    let (_folder, url) = sqlite();
    sells_and_hands_over(&url, 20).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn on_postgres() {
    let server = Postgres::start();
    sells_and_hands_over(&server.url(), 20).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn on_redis() {
    let server = Redis::start();
    sells_and_hands_over(&server.url(), 100).await;
}

//! Journals that several machines can share.

use e2e::servers::{DURABLE, Postgres, Redis};
use x402_idempotency_redis::RedisStore;
use x402_idempotency_reqwest::Journal;
use x402_idempotency_sql::SqlStore;

use crate::{
    crashes::assert_four_get_one_response,
    support::{Tapped, assert_ends, buyer, tap::Mishap},
};

/// Loses an answer, has `crash` kill and restart the store, and resumes from the list of open purchases.
async fn assert_purchase_outlives(crash: impl FnOnce(), connect: impl AsyncFn() -> Journal) {
    let shop = Tapped::open().await;
    shop.tap.then(Mishap::LoseAnswer);
    let first = buyer(connect().await).patience(std::time::Duration::ZERO);
    assert_ends(&shop.fetch(first, "/guarded").await, "unresolved");
    crash();

    let buyer = buyer(connect().await).build().unwrap();
    let [Ok(open)] = &buyer.journal().open_purchases().await.unwrap()[..] else {
        panic!("one purchase is open")
    };
    let request = reqwest::Request::new(open.method().parse().unwrap(), open.url().clone());
    assert_ends(&buyer.purchase(open.name(), request).await.unwrap(), "delivered");
    shop.assert_sent_and_settled(1, 1);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn open_purchase_outlives_a_crash_of_redis() {
    let mut redis = Redis::start_with(DURABLE);
    let url = redis.url();
    assert_purchase_outlives(
        || redis.restart(),
        async || Journal::new(RedisStore::connect(&url).await.unwrap()),
    )
    .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn open_purchase_outlives_a_crash_of_postgres() {
    let mut postgres = Postgres::start();
    let url = postgres.url();
    assert_purchase_outlives(
        || postgres.restart(),
        async || Journal::new(SqlStore::connect(&url).await.unwrap()),
    )
    .await;
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn four_processes_on_redis_pay_once() {
    assert_four_get_one_response(&Redis::start_with(DURABLE).url()).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn four_processes_on_postgres_pay_once() {
    assert_four_get_one_response(&Postgres::start().url()).await;
}

//! The crate that opens every part from URLs.

use std::time::Duration;

use axum::Router;
use e2e::{
    handler,
    process::eventually,
    servers::{Postgres, Redis},
    stores::files_under,
    wire::{assert_replays, assert_served, get, identifier},
};
use x402_axum::X402Middleware;
use x402_idempotency_seller::{
    Seller, SellerBuilder, ledger::Filter, operator::OperatorError, store::MemoryStore,
};
use x402_idempotency_testkit::{Fault, MemoryLedger, MockFacilitator, TestBuyer, price_tag};

use crate::support::{UNHURRIED, shown, sqlite, with};

fn buyer_at(seller: &Seller, mock: &MockFacilitator) -> TestBuyer {
    let guard = seller.guard(mock.clone());
    let paywall = X402Middleware::from_facilitator(guard.facilitator()).with_price_tag(price_tag(1000));
    let paid = handler::steered(|| ()).layer(guard.protect(paywall));
    TestBuyer::new(Router::new().route("/paid", paid)).with_payer(e2e::seller::PAYER)
}

/// How many sales are in the books after one purchase and a clean shutdown.
async fn sales_after_one(builder: SellerBuilder) -> Result<usize, OperatorError> {
    let seller = builder.store_timeout(Duration::from_secs(30)).open().await.unwrap();
    assert_served(
        &buyer_at(&seller, &MockFacilitator::new()).get("/paid", &identifier()).await.unwrap(),
        "MISS",
    );
    seller.shutdown().await;
    Ok(seller.idempotency().operator().sales(&Filter::default(), None).await?.len())
}

#[tokio::test]
async fn sqlite_store_brings_its_ledger_and_a_folder_for_long_responses() {
    let ((folder, url), mock, id) = (sqlite(), MockFacilitator::new(), identifier());
    let mut answers = Vec::new();
    for url in [with(&url, UNHURRIED), format!(" {} ", url.replace("sqlite:", "SQLite:"))] {
        let seller = Seller::builder()
            .without_rpc()
            .store_url(url)
            .store_timeout(Duration::from_secs(30))
            .open()
            .await
            .unwrap();
        answers.push(
            buyer_at(&seller, &mock).buy(get("/paid", &[("x-test-bytes", "2000000")]), &id).await.unwrap(),
        );
        seller.shutdown().await;
        assert_eq!(seller.idempotency().operator().sales(&Filter::default(), None).await.unwrap().len(), 1);
    }
    assert_replays(&answers[1], &answers[0]);
    assert_eq!(files_under(&folder.path().join("store.db.bodies")).len(), 1);
    let bodies = std::fs::metadata(folder.path().join("store.db.bodies/x402-bodies")).unwrap();
    assert_eq!(std::os::unix::fs::PermissionsExt::mode(&bodies.permissions()) & 0o777, 0o700);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_seller_starts_while_its_ledger_is_down_and_books_once_that_is_back() {
    let (mut postgres, mock) = (Postgres::start(), MockFacilitator::new());
    let with_ledger = |url| Seller::builder().without_rpc().store_url("memory").ledger_url(url).open();
    let refusal = with_ledger(postgres.url().replace(e2e::servers::PASSWORD, "wrong")).await.unwrap_err();
    assert!(refusal.to_string().contains("authentication failed"), "{refusal}");

    postgres.kill();
    let seller = with_ledger(postgres.url()).await.unwrap();
    assert_eq!(buyer_at(&seller, &mock).get("/paid", &identifier()).await.unwrap().status(), 200);
    postgres.restart();
    let operator = seller.idempotency().operator();
    eventually("the sale", async || operator.sales(&Filter::default(), None).await.ok()?.pop()).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and Redis"]
async fn postgres_brings_its_ledger_and_redis_takes_one() {
    let (postgres, redis) = (Postgres::start(), Redis::start());
    assert_eq!(sales_after_one(Seller::builder().without_rpc().store_url(postgres.url())).await.unwrap(), 1);
    let on_redis = || Seller::builder().without_rpc().store_url(redis.url());
    assert!(matches!(sales_after_one(on_redis()).await, Err(OperatorError::NoLedger)));
    assert_eq!(sales_after_one(on_redis().ledger_url(postgres.url())).await.unwrap(), 2);
}

#[tokio::test(start_paused = true)]
async fn parts_of_your_own_are_swept_and_fulfilled() {
    let (mock, ledger) = (MockFacilitator::new(), MemoryLedger::default());
    let builder =
        Seller::builder().store(MemoryStore::default()).ledger(ledger.clone()).resolver(mock.clone());
    let seller = builder.configure(|it| it.namespace("shop")).fulfil(async |_| Ok(())).open().await.unwrap();
    mock.fail_settle(Fault::LoseAnswer);
    assert_eq!(buyer_at(&seller, &mock).get("/paid", &identifier()).await.unwrap().status(), 503);
    let sale = eventually("a sweep", async || ledger.all().pop().filter(|sale| sale.fulfilled)).await;
    assert_eq!(sale.namespace, "shop");
}

#[tokio::test]
async fn wrong_part_is_named_and_its_url_is_not() {
    let memory = || Seller::builder().without_rpc().store_url("memory");
    let cases = [
        (Seller::builder().without_rpc().store_url("mysql://root:hunter2@127.0.0.1/db"), "the store"),
        (memory().ledger_url("redis://:hunter2@127.0.0.1"), "the ledger"),
        (memory().body_store_url("ftp://me:hunter2@127.0.0.1"), "the body store"),
        (memory().rpc_url("ws://127.0.0.1/hunter2"), "the resolver"),
        (
            Seller::builder().store_url("memory"),
            "`rpc_url` a node of each chain that you take, or call `without_rpc`",
        ),
        (memory().fulfil(async |_| Ok(())), "fulfilment needs one"),
    ];
    for (builder, part) in cases {
        let message = shown(&builder.open().await.unwrap_err());
        assert!(message.contains(part) && !message.contains("hunter2"), "{message}");
    }
}

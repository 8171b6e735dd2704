//! No purchase is charged twice across `kill -9` of the sellers and of the store.

use e2e::servers::{DURABLE, Postgres, Redis};

use crate::{load::Market, support::sqlite};

#[tokio::test(flavor = "multi_thread")]
async fn sqlite_charges_once_across_kills() {
    let (_folder, url) = sqlite();
    let mut market = Market::open(&url).await;
    for _ in 0..3 {
        market.kill_sellers_mid_settlement().await;
        market.start_sellers().await;
        market.expect_service().await;
    }
    market.audit().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn postgres_charges_once_across_kills() {
    // The store must not take the server's word on this.
    let server = Postgres::start_with(&["synchronous_commit=off", "wal_writer_delay=10s"]);
    kill_store_then_both(&server.url(), server, Postgres::kill, Postgres::restart).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn redis_charges_once_across_kills() {
    let server = Redis::start_with(DURABLE);
    kill_store_then_both(&server.url(), server, Redis::kill, Redis::restart).await;
}

async fn kill_store_then_both<S>(url: &str, mut server: S, kill: fn(&mut S), restart: fn(&mut S)) {
    let mut market = Market::open(url).await;
    kill(&mut server);
    market.expect_tries(8).await;
    restart(&mut server);
    // The same sellers, which have reconnected.
    market.expect_service().await;

    market.kill_sellers_mid_settlement().await;
    restart(&mut server);
    market.start_sellers().await;
    market.expect_service().await;
    market.audit().await;
}

//! No purchase is charged twice across `kill -9` of the sellers and of the store.

use e2e::servers::{DURABLE, Postgres, Redis};

use crate::{load::Load, support::sqlite};

#[tokio::test(flavor = "multi_thread")]
async fn sqlite_charges_once_across_kills() {
    let (_folder, url) = sqlite();
    let mut load = Load::open(&url).await;
    for _ in 0..3 {
        load.kill_sellers_mid_settlement().await;
        load.start_sellers().await;
        load.expect_service().await;
    }
    load.audit().await;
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
    let mut load = Load::open(url).await;
    kill(&mut server);
    load.expect_tries(8).await;
    restart(&mut server);
    // The same sellers, which have reconnected.
    load.expect_service().await;

    load.kill_sellers_mid_settlement().await;
    restart(&mut server);
    load.start_sellers().await;
    load.expect_service().await;
    load.audit().await;
}

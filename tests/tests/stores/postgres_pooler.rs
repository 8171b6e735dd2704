//! The SQL store behind a transaction pooler, where no two transactions need share a session.

use std::time::Duration;

use e2e::{
    process::eventually,
    seller::Seller,
    servers::{PgBouncer, Postgres},
    wire,
};
use futures_util::{StreamExt, future::join_all, stream};
use sqlx::{PgPool, postgres::PgConnectOptions, raw_sql};
use x402_idempotency::store::{Fetch, Store};
use x402_idempotency_sql::SqlStore;
use x402_idempotency_testkit::{MockFacilitator, conformance::check};

use crate::{
    load::Load,
    support::{UNHURRIED, fill, record, sql_store, with},
};

fn pooled(settings: &[&str]) -> (PgBouncer, Postgres) {
    let server = Postgres::start_with(settings);
    (PgBouncer::start(&server, "transaction"), server)
}

fn callers_pool(url: &str) -> PgPool {
    PgPool::connect_lazy_with(url.parse::<PgConnectOptions>().unwrap().extra_float_digits(None))
}

/// Runs `sql` on each of the pooler's four server connections, and returns the first value from each.
async fn on_each_session(pooler: &PgBouncer, sql: &'static str) -> Vec<String> {
    let pool = callers_pool(&pooler.url());
    let mut values = Vec::new();
    for transaction in join_all([(); 4].map(|()| pool.begin())).await {
        let mut transaction = transaction.unwrap();
        values.push(sqlx::Row::get(&raw_sql(sql).fetch_one(&mut *transaction).await.unwrap(), 0));
        transaction.commit().await.unwrap();
    }
    values
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn pooled_store_conforms_by_url_and_on_the_callers_pool() {
    let (pooler, _server) = pooled(&[]);
    let by_url = sql_store(&pooler.url()).await;
    let builder = SqlStore::builder().table("other").timeout(Duration::from_secs(30));
    let on_pool = builder.connect_postgres(callers_pool(&pooler.url())).await.unwrap();
    // Together, so that each session sees statements of the same shape for two tables.
    let (by_url, on_pool) = tokio::join!(check(by_url), check(on_pool));
    by_url.unwrap();
    on_pool.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn pooled_purchases_are_all_served_and_all_found_by_the_lookup() {
    const PURCHASES: usize = 100;
    let (pooler, _server) = pooled(&[]);
    let mock = MockFacilitator::new();
    let facilitator = mock.serve().await.unwrap();
    let seller = Seller::start(facilitator.url(), &["--store", &with(&pooler.url(), UNHURRIED)]).await;
    let buyer = seller.buyer();
    let purchase = async |identifier: String| {
        let first = buyer.get("/paid", &identifier).await.unwrap();
        wire::assert_served(&first, "MISS");
        wire::assert_replays(&buyer.get("/paid", &identifier).await.unwrap(), &first);
        let lookup = wire::get("/outcome", &[("payment-identifier", &identifier)]);
        assert_eq!(wire::json(&buyer.send(lookup, None).await.unwrap())["outcome"], "settled");
    };
    stream::repeat_with(wire::identifier).take(PURCHASES).for_each_concurrent(8, purchase).await;
    assert_eq!(mock.settlements().len(), PURCHASES);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn pooled_store_charges_once_across_kills() {
    let (pooler, mut server) = pooled(&[]);
    let mut load = Load::open(&pooler.url()).await;
    load.kill_sellers_mid_settlement().await;
    server.restart();
    // A pooler that tried to log in while the server was down refuses everybody for a second.
    eventually("the pooler", async || SqlStore::connect(&pooler.url()).await.ok()).await;
    load.start_sellers().await;
    load.expect_service().await;
    load.audit().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn pooled_write_survives_a_kill_of_a_server_that_commits_early() {
    let (pooler, mut server) = pooled(&["synchronous_commit=off", "wal_writer_delay=10s"]);
    let builder = SqlStore::builder().timeout(Duration::from_secs(30));
    let store = builder.connect_postgres(callers_pool(&pooler.url())).await.unwrap();
    let keys = fill(&store, 20, || record("settling")).await;
    server.restart();
    let direct = sql_store(&server.url()).await;
    for key in keys {
        assert!(direct.get(&key, Fetch::Record).await.unwrap().is_some());
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn settings_that_another_client_leaves_in_a_session_change_no_answer() {
    let (pooler, server) = pooled(&[]);
    let store = sql_store(&pooler.url()).await;
    let paid = fill(&store, 1, || record("paid")).await[0];
    let twin = "CREATE SCHEMA twin; CREATE TABLE twin.x402_records (LIKE x402_records INCLUDING ALL)";
    raw_sql(twin).execute(&callers_pool(&server.url())).await.unwrap();

    for left_behind in [
        "SELECT set_config('search_path', 'twin', false), set_config('bytea_output', 'escape', false)",
        "SELECT set_config('search_path', '', false)",
    ] {
        on_each_session(&pooler, left_behind).await;
        assert_eq!(store.get(&paid, Fetch::Record).await.unwrap().unwrap().record(), "paid");
        let new = fill(&store, 1, || record("new")).await[0];
        assert!(sql_store(&server.url()).await.get(&new, Fetch::Record).await.unwrap().is_some());
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn store_leaves_nothing_in_a_session_for_another_client() {
    const STATE: &str = "SELECT concat_ws(' ', (SELECT count(*) FROM pg_prepared_statements),
        (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()),
        (SELECT string_agg(name || setting, ' ' ORDER BY name) FROM pg_settings))";
    let (pooler, _server) = pooled(&["synchronous_commit=off", "bytea_output=escape"]);
    let before = on_each_session(&pooler, STATE).await;
    let store = sql_store(&pooler.url()).await;
    fill(&store, 50, || record("paid")).await;
    assert!(on_each_session(&pooler, STATE).await == before, "a session has changed");
}

#[tokio::test]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn what_the_pooler_refuses_is_refused_at_start_up_with_the_fix() {
    let (pooler, server) = pooled(&[]);
    let default_pool = PgPool::connect_lazy(&pooler.url()).unwrap();
    let message = SqlStore::builder().connect_postgres(default_pool).await.unwrap_err().to_string();
    assert!(message.contains("extra_float_digits(None)"), "{message}");

    let with_options = with(&pooler.url(), "options=-csearch_path%3Dshop");
    let message = SqlStore::connect(&with_options).await.unwrap_err().to_string();
    assert!(message.contains("In place of `options`"), "{message}");

    let by_statement = PgBouncer::start(&server, "statement");
    let message = SqlStore::connect(&by_statement.url()).await.unwrap_err().to_string();
    assert!(message.contains("statement pooling mode"), "{message}");
}

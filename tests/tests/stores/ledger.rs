//! The SQL ledger, on real databases.

mod totals;

use std::time::{Duration, SystemTime};

use e2e::{
    process::eventually,
    seller::Seller,
    servers::{PgBouncer, Postgres},
    wire::{assert_served, identifier, transaction},
};
use sqlx::{Connection, Executor, SqliteConnection};
use x402_idempotency::{
    ledger::{Filter, Ledger, Sale},
    store::Key,
};
use x402_idempotency_sql::{ConnectError, SqlLedger, SqlStore};
use x402_idempotency_testkit::{MemoryLedger, MockFacilitator, conformance::check_ledger};

use crate::support::{UNHURRIED, sql_store, sqlite, with};

async fn conforms(url: &str) {
    check_ledger(SqlLedger::connect(&with(url, UNHURRIED)).await.unwrap()).await.unwrap();
    check_ledger(sql_store(&with(url, "table=other")).await.ledger().await.unwrap()).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn memory_and_sqlite_conform() {
    check_ledger(MemoryLedger::default()).await.unwrap();
    let (_folder, url) = sqlite();
    conforms(&url).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn postgres_conforms_with_and_without_a_pooler() {
    let server = Postgres::start();
    conforms(&server.url()).await;
    conforms(&PgBouncer::start(&server, "transaction").url()).await;
}

#[tokio::test]
async fn ledger_that_is_down_fails_every_check() {
    let ledger = MemoryLedger::default();
    ledger.set_down(true);
    assert_eq!(check_ledger(ledger).await.unwrap_err().checks().count(), 10);
}

#[tokio::test]
async fn store_is_no_ledger_and_a_tool_makes_none() {
    let (_folder, url) = sqlite();
    sql_store(&url).await;
    let opened = SqlStore::builder().create(false).connect_ledger(&url).await;
    assert!(matches!(opened, Err(ConnectError::MissingLedger)), "{opened:?}");
}

/// Every later release must open these tables.
#[tokio::test]
async fn layout_1_opens_whole() {
    let (_folder, url) = sqlite();
    let mut file = SqliteConnection::connect(&format!("{url}?mode=rwc")).await.unwrap();
    let layout = "CREATE TABLE x402_sales (
            made_at BIGINT NOT NULL, status BIGINT, due_at BIGINT, is_delivered BOOLEAN, is_recovered BOOLEAN NOT NULL,
            is_orphaned BOOLEAN NOT NULL, is_fulfilled BOOLEAN NOT NULL, id BLOB NOT NULL PRIMARY KEY, key BLOB NOT NULL,
            namespace TEXT NOT NULL, method TEXT, route TEXT, label TEXT, scheme TEXT, network TEXT, asset TEXT,
            amount TEXT, recipient TEXT, payer TEXT, transaction_hash TEXT, refund_hash TEXT, payer_search TEXT,
            transaction_search TEXT);
        CREATE TABLE x402_sales_layout (layout BIGINT NOT NULL PRIMARY KEY);
        INSERT INTO x402_sales_layout VALUES (1);
        INSERT INTO x402_sales VALUES (1500, 200, 0, FALSE, TRUE, FALSE, FALSE, zeroblob(32), zeroblob(32), 'shop', 'GET',
            '/a', 'order', 'exact', 'eip155:1', '0xA', '5', '0xB', '0xC', '0xD', NULL, 'c', 'd')";
    file.execute(layout).await.unwrap();

    let zeros = Key::from_bytes([0; 32]);
    let mut sale = Sale::new(zeros, zeros, SystemTime::UNIX_EPOCH + Duration::from_millis(1500));
    (sale.namespace, sale.status, sale.delivered, sale.recovered) =
        ("shop".into(), Some(200), Some(false), true);
    [sale.method, sale.route, sale.label, sale.scheme, sale.network] =
        ["GET", "/a", "order", "exact", "eip155:1"].map(|text| Some(text.into()));
    [sale.asset, sale.amount, sale.recipient, sale.payer, sale.transaction] =
        ["0xA", "5", "0xB", "0xC", "0xD"].map(|text| Some(text.into()));
    let (ledger, mut filter) = (SqlLedger::connect(&url).await.unwrap(), Filter::default());
    (filter.payer, filter.transaction) = (Some("0xc".into()), Some("D".into()));
    assert_eq!(ledger.sales(&filter, None, 9).await.unwrap(), [sale.clone()]);
    assert_eq!(ledger.due("shop", 9).await.unwrap(), [sale]);
}

#[tokio::test(flavor = "multi_thread")]
async fn sale_is_booked_and_fulfilled_after_a_locked_ledger_and_a_kill() {
    let (mock, (_store_folder, store), (_ledger_folder, books)) =
        (MockFacilitator::new(), sqlite(), sqlite());
    let facilitator = mock.serve().await.unwrap();
    let start = async || Seller::start(facilitator.url(), &["--store", &store, "--ledger", &books]).await;
    let mut first = start().await;
    let mut lock = SqliteConnection::connect(&books).await.unwrap();
    lock.execute("BEGIN IMMEDIATE").await.unwrap();
    let response = first.buyer().get("/paid", &identifier()).await.unwrap();
    assert_served(&response, "MISS");
    first.process.kill();
    lock.execute("ROLLBACK").await.unwrap();

    let ledger = SqlLedger::connect(&books).await.unwrap();
    assert_eq!(ledger.sales(&Filter::default(), None, 9).await.unwrap(), []);
    let fulfilled = start().await.process.line_after("fulfilled ").await;
    let sales = eventually("the sale", async || ledger.sales(&Filter::default(), None, 9).await.ok()).await;
    let [sale] = sales.try_into().unwrap();
    assert_eq!((sale.key.to_string(), sale.transaction), (fulfilled, Some(transaction(&response))));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_finds_a_sale_by_its_index() {
    let server = Postgres::start_with(&[
        "session_preload_libraries=auto_explain",
        "auto_explain.log_min_duration=0",
        "enable_seqscan=off",
    ]);
    let ledger = SqlLedger::connect(&with(&server.url(), UNHURRIED)).await.unwrap();
    let mut filter = Filter::default();
    filter.transaction = Some("0x01".into());
    ledger.sales(&filter, None, 10).await.unwrap();
    // The server's log arrives after its answer.
    let logs = async |plan| eventually(plan, async || server.log().contains(plan).then_some(())).await;
    logs("Index Cond: (transaction_search =").await;
    filter.refund = filter.transaction.take();
    ledger.sales(&filter, None, 10).await.unwrap();
    logs("Index Cond: (replace(lower(refund_hash)").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_upgrade_that_a_long_report_holds_up_gives_way_and_names_its_statement() {
    let server = Postgres::start();
    SqlLedger::connect(&server.url()).await.unwrap();
    let mut report = sqlx::PgConnection::connect(&server.url()).await.unwrap();
    report.execute("ALTER TABLE x402_sales DROP COLUMN is_resent").await.unwrap();
    report.execute("BEGIN; SELECT count(*) FROM x402_sales").await.unwrap();
    let error = SqlLedger::connect(&server.url()).await.unwrap_err().to_string();
    assert!(error.contains("lock timeout") && error.contains("ADD COLUMN is_resent"), "{error}");
    report.execute("COMMIT").await.unwrap();
    SqlLedger::connect(&server.url()).await.unwrap();
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_backlog_counts_what_waits_in_one_namespace_whether_or_not_it_is_due() {
    let (server, (_folder, file)) = (Postgres::start(), sqlite());
    for url in [server.url(), file] {
        let ledger = SqlLedger::connect(&url).await.unwrap();
        let sales = [("", false, false), ("", true, false), ("", true, true), ("other", false, false)];
        for (id, (namespace, is_delivered, is_fulfilled)) in
            (0..).map(|id| Key::from_bytes([id; 32])).zip(sales)
        {
            let mut sale = Sale::new(id, id, SystemTime::UNIX_EPOCH);
            (sale.namespace, sale.delivered, sale.fulfilled) =
                (namespace.into(), Some(is_delivered), is_fulfilled);
            ledger.append(&sale).await.unwrap();
            ledger.postpone(&id, std::time::Duration::from_secs(600)).await.unwrap();
        }
        let backlog = ledger.backlog("").await.unwrap().unwrap();
        assert_eq!((backlog.undelivered, backlog.unfulfilled), (1, 2));
    }
}

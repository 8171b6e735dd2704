//! The totals that the database keeps, and the upgrade that brings them.

use std::{collections::BTreeMap, time::Duration};

use e2e::{
    process::eventually,
    servers::{PgBouncer, Postgres},
};
use futures_util::future::try_join_all;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, SqliteConnection};
use x402_idempotency::ledger::{Amount, Day, Filter, Ledger, Sale};
use x402_idempotency_sql::{ConnectError, SqlLedger};
use x402_idempotency_testkit::MemoryLedger;

use crate::support::{UNHURRIED, new_key, sqlite, with};

/// The tables of release 320a8ce.
const FIRST_TABLES: &str = "CREATE TABLE x402_sales (
        made_at BIGINT NOT NULL, status BIGINT, due_at BIGINT, is_delivered BOOLEAN, is_recovered BOOLEAN NOT NULL,
        is_orphaned BOOLEAN NOT NULL, is_fulfilled BOOLEAN NOT NULL, id BYTEA NOT NULL PRIMARY KEY, key BYTEA NOT NULL,
        namespace TEXT NOT NULL, method TEXT, route TEXT, label TEXT, scheme TEXT, network TEXT, asset TEXT,
        amount TEXT, recipient TEXT, payer TEXT, transaction_hash TEXT, refund_hash TEXT, payer_search TEXT,
        transaction_search TEXT);
    CREATE INDEX x402_sales_time ON x402_sales (made_at);
    CREATE TABLE x402_sales_layout (layout BIGINT NOT NULL PRIMARY KEY);
    INSERT INTO x402_sales_layout VALUES (1);";
/// What they had gained before there were totals.
const LATER_MARKS: &str = "ALTER TABLE x402_sales ADD COLUMN is_resent BOOLEAN NOT NULL DEFAULT FALSE;
    ALTER TABLE x402_sales ADD COLUMN is_unprotected BOOLEAN NOT NULL DEFAULT FALSE;";

async fn run(url: &str, sql: &str) {
    if url.starts_with("sqlite") {
        let mut file = SqliteConnection::connect(&format!("{url}?mode=rwc")).await.unwrap();
        file.execute(AssertSqlSafe(
            sql.replace("BYTEA", "BLOB").replace("decode(", "unhex(").replace(", 'hex'", ""),
        ))
        .await
        .unwrap();
    } else {
        PgConnection::connect(url).await.unwrap().execute(AssertSqlSafe(sql)).await.unwrap();
    }
}

/// An append as the earlier releases make it. The sale is of `number` units.
fn earlier_append(number: u8, day: u64, is_delivered: bool, refund: &str) -> String {
    let (id, time) = (format!("decode('{number:064x}', 'hex')"), day * 86_400_000 + 5);
    format!(
        "INSERT INTO x402_sales AS found (id, key, made_at, is_delivered, is_recovered, is_orphaned, is_fulfilled,
             namespace, network, asset, amount, refund_hash)
         VALUES ({id}, {id}, {time}, {is_delivered}, FALSE, FALSE, FALSE, '', 'eip155:1', '0xA', '{number}', {refund})
         ON CONFLICT (id) DO UPDATE SET
             is_delivered = CASE WHEN excluded.is_delivered THEN TRUE ELSE found.is_delivered END,
             refund_hash = coalesce(found.refund_hash, excluded.refund_hash);"
    )
}

async fn open(url: &str) -> SqlLedger {
    SqlLedger::connect(&with(url, UNHURRIED)).await.unwrap()
}

/// Compares the totals with those of a ledger that adds its sales up one by one. Returns the sales.
async fn assert_totals_fit(ledger: &SqlLedger) -> Vec<Sale> {
    let (sales, model) =
        (ledger.sales(&Filter::default(), None, 10_000).await.unwrap(), MemoryLedger::default());
    try_join_all(sales.iter().map(|sale| model.append(sale))).await.unwrap();
    for days in [None, Some(Day(0)..Day::LAST), Some(Day(3)..Day(8))] {
        let read = async |ledger: &dyn Ledger| {
            let mut sums = BTreeMap::<_, (u64, Amount, Amount)>::new();
            for it in ledger.subtotals(days.clone()).await.unwrap() {
                let sum =
                    sums.entry((days.as_ref().map(|_| it.day), it.network, it.asset, it.marks)).or_default();
                sum.0 += it.sales;
                sum.1 += it.amount;
                sum.2 += it.refunded;
            }
            sums
        };
        assert_eq!(read(ledger).await, read(&model).await, "{days:?}");
    }
    sales
}

/// `direct` reaches the same database as `url`, with no pooler.
async fn upgrades(direct: &str, url: &str, later_marks: &str) {
    let before =
        [(1, 0, true, "NULL"), (2, 3, false, "NULL"), (3, 3, false, "'0xAB'"), (4, 9, false, "NULL")];
    let before =
        before.map(|(number, day, is_delivered, refund)| earlier_append(number, day, is_delivered, refund));
    run(direct, &format!("{FIRST_TABLES}{later_marks}{}", before.concat())).await;
    let (ledger, replica) = tokio::join!(open(url), open(url));

    // An earlier replica goes on, in days that are not counted yet and in one that is.
    let meanwhile = [
        earlier_append(2, 3, true, "NULL"),
        earlier_append(5, 4, true, "NULL"),
        earlier_append(6, 12, false, "NULL"),
    ];
    run(direct, &meanwhile.concat()).await;
    let (sales, _) = tokio::join!(assert_totals_fit(&ledger), assert_totals_fit(&replica));
    let amounts: Vec<_> = sales.iter().filter_map(|sale| sale.amount.as_deref()).collect();
    assert_eq!(amounts, ["1", "2", "3", "5", "4", "6"]);

    let mut retried = sales[4].clone();
    (retried.delivered, retried.resent, retried.retried) = (Some(true), true, true);
    ledger.append(&retried).await.unwrap();
    run(direct, &[earlier_append(4, 9, true, "NULL"), earlier_append(1, 0, true, "'0xab'")].concat()).await;
    assert_eq!(assert_totals_fit(&open(url).await).await[4], retried);
    let mut refunded = Filter::default();
    refunded.refund = Some("AB".into());
    assert_eq!(ledger.sales(&refunded, None, 9).await.unwrap().len(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn each_earlier_sqlite_ledger_opens_whole_and_an_earlier_replica_is_still_counted() {
    for later_marks in ["", LATER_MARKS] {
        let (_folder, url) = sqlite();
        upgrades(&url, &url, later_marks).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn each_earlier_postgres_ledger_opens_whole_and_an_earlier_replica_is_still_counted() {
    let server = Postgres::start();
    let pooler = PgBouncer::start(&server, "transaction");
    for url in [server.url(), pooler.url()] {
        for later_marks in ["", LATER_MARKS] {
            upgrades(&server.url(), &url, later_marks).await;
            run(
                &server.url(),
                "DROP TABLE x402_sales, x402_sales_layout, x402_sales_totals, x402_sales_recount",
            )
            .await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn totals_stay_exact_under_replicas_a_recount_and_sales_that_are_deleted_by_hand() {
    let (server, (_folder, file)) = (Postgres::start(), sqlite());
    for url in [server.url(), file] {
        let earlier: String = (0..10).map(|day| earlier_append(day, day.into(), false, "NULL")).collect();
        run(&url, &format!("{FIRST_TABLES}{earlier}")).await;
        let replicas = [open(&url).await, open(&url).await];
        let sell = async |number: u32| {
            let mut sale = Sale::new(new_key(), new_key(), Day(number % 12).start());
            (sale.amount, sale.delivered) =
                (Some("987654321".repeat(9)[..1 + number as usize % 78].into()), Some(false));
            replicas[0].append(&sale).await?;
            (sale.delivered, sale.retried) = (Some(!number.is_multiple_of(3)), number.is_multiple_of(5));
            replicas[1].append(&sale).await
        };
        let counting = try_join_all(replicas.iter().map(|replica| replica.subtotals(None)));
        tokio::try_join!(try_join_all((0..300).map(sell)), counting).unwrap();
        assert_eq!(assert_totals_fit(&replicas[0]).await.len(), 310);

        run(&url, "DELETE FROM x402_sales WHERE is_retried").await;
        assert_eq!(assert_totals_fit(&replicas[0]).await.len(), 250);

        run(&url, "DELETE FROM x402_sales_totals; DELETE FROM x402_sales WHERE NOT is_delivered").await;
        let error = replicas[0].subtotals(None).await.unwrap_err().to_string();
        run(&url, error.split('`').nth(1).unwrap()).await;
        assert_eq!(assert_totals_fit(&replicas[0]).await.len(), 160);
    }
    run(&server.url(), "TRUNCATE x402_sales").await;
    assert_eq!(open(&server.url()).await.subtotals(None).await.unwrap(), []);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn no_append_waits_for_another_or_needs_a_new_right_and_their_rows_are_merged() {
    let server = Postgres::start();
    let ledger = SqlLedger::connect(&with(&server.url(), "timeout_ms=10000")).await.unwrap();
    let as_earlier_role = "CREATE ROLE app; GRANT SELECT, INSERT, UPDATE ON x402_sales TO app; SET ROLE app;";
    run(&server.url(), &format!("{as_earlier_role}{}", earlier_append(1, 3, true, "NULL"))).await;
    let mut sale = assert_totals_fit(&ledger).await.remove(0);

    let mut frozen = PgConnection::connect(&server.url()).await.unwrap();
    frozen.execute(AssertSqlSafe(format!("BEGIN; {}", earlier_append(2, 3, true, "NULL")))).await.unwrap();
    for _ in 0..5 {
        (sale.id, sale.time) = (new_key(), sale.time + Duration::from_secs(1));
        ledger.append(&sale).await.unwrap();
    }
    frozen.execute("COMMIT").await.unwrap();
    eventually("the rows to be merged", async || {
        let rows =
            sqlx::query_scalar::<_, i64>("SELECT count(*) FROM x402_sales_totals").fetch_one(&mut frozen);
        (rows.await.unwrap() == 2).then_some(())
    })
    .await;
    assert_eq!(assert_totals_fit(&ledger).await.len(), 7);
}

async fn counts_anew_after_a_table_is_dropped(url: &str) {
    open(url).await;
    for (tables, sales) in [(&["", "_layout"][..], 0), (&["_totals"], 2), (&["_recount"], 3)] {
        run(url, &earlier_append(sales + 1, 3, true, "NULL")).await;
        for suffix in tables {
            run(url, &format!("DROP TABLE x402_sales{suffix}")).await;
        }
        let ledger = open(url).await;
        run(url, &earlier_append(9, 4, true, "NULL")).await;
        assert_eq!(assert_totals_fit(&ledger).await.len(), usize::from(sales.max(1)));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn sqlite_ledger_counts_anew_after_a_table_is_dropped() {
    let (_folder, url) = sqlite();
    counts_anew_after_a_table_is_dropped(&url).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn postgres_ledger_counts_anew_after_a_table_is_dropped() {
    let server = Postgres::start();
    counts_anew_after_a_table_is_dropped(&server.url()).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn upgrade_can_be_tried_again_after_a_lock_and_leaves_all_to_the_owner_of_the_sales() {
    let server = Postgres::start();
    let roles = r#"CREATE ROLE "The Seller"; ALTER TABLE x402_sales OWNER TO "The Seller";
                   CREATE ROLE reader; GRANT SELECT ON x402_sales, x402_sales_layout TO reader;"#;
    run(&server.url(), &format!("{FIRST_TABLES}{roles}")).await;
    let refusal = async |url: &str| match SqlLedger::connect(url).await.unwrap_err() {
        error @ ConnectError::NotMigrated { .. } => error,
        other => panic!("{other}"),
    };
    let denied = refusal(&with(&server.url(), "options=-c%20role%3Dreader")).await;
    assert!(!denied.is_temporary(), "{denied}");

    let mut backup = PgConnection::connect(&server.url()).await.unwrap();
    backup.execute("BEGIN; LOCK TABLE x402_sales IN ACCESS SHARE MODE").await.unwrap();
    assert!(refusal(&server.url()).await.is_temporary());
    backup.execute("COMMIT").await.unwrap();

    // An admin does what the message says.
    run(&server.url(), denied.to_string().split('`').nth(1).unwrap()).await;
    let as_seller = r#"SET ROLE "The Seller"; UPDATE x402_sales_recount SET before_day = 0;
                       DELETE FROM x402_sales_totals;"#;
    run(&server.url(), &format!("{as_seller}{}", earlier_append(1, 3, true, "NULL"))).await;
    assert_eq!(assert_totals_fit(&open(&server.url()).await).await.len(), 1);
}

//! Prints what the dashboard's pages take with a million sales, beside what they take with ten thousand.

use std::time::{Duration, Instant, SystemTime};

use e2e::servers::Postgres;
use x402_idempotency::ledger::Ledger;
use x402_idempotency_sql::{
    SqlStore,
    sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, SqliteConnection},
};

use crate::support::dashboard;

const ROUNDS: usize = 101;
const DAYS: u64 = 90;

/// Sales of many amounts over 90 days, a hundred for each payer. Some are retried, owed or refunded.
async fn fill(url: &str, sales: u64) -> String {
    let store = format!("{url}{}table=of_{sales}", if url.contains('?') { '&' } else { '?' });
    let ledger = SqlStore::connect(&store).await.unwrap().ledger().await.unwrap();
    let is_sqlite = url.starts_with("sqlite");
    let padded = |number: &str, width: usize| match is_sqlite {
        true => format!("printf('%0{width}d', {number})"),
        false => format!("lpad(({number})::text, {width}, '0')"),
    };
    let (hash, payer) = (padded("n", 64), padded(&format!("n % {}", sales / 100), 40));
    let id = padded("n + 1000000000", 64);
    let id = if is_sqlite { format!("unhex({id})") } else { format!("decode({id}, 'hex')") };
    let (now, step) = (SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis(), DAYS * 86_400_000 / sales);
    let fill = AssertSqlSafe(format!(
        "WITH RECURSIVE numbers (n) AS (SELECT CAST(0 AS BIGINT) UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < {sales})
         INSERT INTO of_{sales}_sales (made_at, due_at, is_delivered, is_retried, is_recovered, is_orphaned, is_fulfilled, id,
             key, namespace, route, network, asset, amount, payer, payer_search, transaction_hash, transaction_search, refund_hash)
         SELECT {now} - n * {step}, 0, n % 199 > 0, n % 31 = 0, FALSE, FALSE, FALSE, {id}, {id}, '', '/paid', 'eip155:84532',
             '0x036CbD53842c5426634e7929541eC2318f3dCF7e', CAST(1000 + n % 9973 AS TEXT), '0x' || {payer}, {payer},
             '0x' || {hash}, {hash}, CASE WHEN n % 398 = 0 THEN '0xf' || n END FROM numbers;
         ANALYZE"
    ));
    match is_sqlite {
        true => drop(SqliteConnection::connect(url).await.unwrap().execute(fill).await.unwrap()),
        false => drop(PgConnection::connect(url).await.unwrap().execute(fill).await.unwrap()),
    }
    assert_eq!(ledger.subtotals(None).await.unwrap().iter().map(|it| it.sales).sum::<u64>(), sales);
    store
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL, and takes minutes"]
async fn a_million_sales_beside_ten_thousand() {
    let (server, folder, http) = (Postgres::start(), tempfile::tempdir().unwrap(), reqwest::Client::new());
    for (name, url) in
        [("PostgreSQL", server.url()), ("SQLite", format!("sqlite://{}/x.db", folder.path().display()))]
    {
        let stores = [fill(&url, 10_000).await, fill(&url, 1_000_000).await];
        let dashboards = [dashboard(&stores[0]).await, dashboard(&stores[1]).await];
        for (page, query, says) in [
            ("overview", String::new(), "refunds are owed"),
            ("90 days", "?days=90".to_owned(), "refunds are owed"),
            ("refunds owed", "?list=owed".to_owned(), "not delivered"),
            ("a wallet", format!("?q=0x{:040}", 7), "Older sales"),
            ("a transaction", format!("?q=0x{:064}", 7), "Search results"),
            ("no match", format!("?q=0x{}", "e".repeat(64)), "Nothing was found"),
            ("a purchase", format!("?purchase={:064}", 1_000_000_007), "The buyer paid"),
        ] {
            let mut times = [const { Vec::<Duration>::new() }; 2];
            for size in (0..2 * ROUNDS).map(|round| round % 2) {
                let started = Instant::now();
                let answer = http.get(format!("{}/{query}", dashboards[size].1)).send().await.unwrap();
                let text = answer.text().await.unwrap();
                times[size].push(started.elapsed());
                assert!(text.contains(says), "{text}");
            }
            let [few, many] = times.map(|mut times| *times.select_nth_unstable(ROUNDS / 2).1);
            println!("{name:12}{page:15}{few:>10.2?}{many:>10.2?}{:>7.2} times", many.div_duration_f64(few));
        }
    }
}

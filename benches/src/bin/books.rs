//! What a look-up and an export cost with a million sales in the ledger, beside their cost with a thousand.

use std::time::Instant;

use benches::{median, server_url};
use peak_alloc::PeakAlloc;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, SqliteConnection};
use x402_idempotency::{Idempotency, ledger::Filter, operator::Operator, store::MemoryStore};
use x402_idempotency_sql::SqlLedger;

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

const ROUNDS: usize = 2001;
const SALES_PER_PAYER: usize = 5;

struct Books {
    operator: Operator,
    sales: usize,
}

impl Books {
    /// The database makes the rows itself, which takes seconds where appending would take many minutes.
    async fn of(url: &str, sales: usize) -> Self {
        let ledger = SqlLedger::connect(&format!("{url}?table=of_{sales}&timeout_ms=60000")).await.unwrap();
        let is_sqlite = url.starts_with("sqlite");
        let key = if is_sqlite { "randomblob(32)" } else { "sha256(int8send(n))" };
        let word = |number: &str| match is_sqlite {
            true => format!("printf('%064d', {number})"),
            false => format!("lpad(({number})::text, 64, '0')"),
        };
        let (payer, hash) = (word(&format!("n % {}", sales / SALES_PER_PAYER)), word("n"));
        let fill = AssertSqlSafe(format!(
            "WITH RECURSIVE numbers (n) AS (SELECT CAST(0 AS BIGINT) UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < {sales})
             INSERT INTO of_{sales}_sales (made_at, status, is_delivered, is_recovered, is_orphaned, is_fulfilled, id, key,
                 namespace, method, route, scheme, network, amount, payer, transaction_hash, payer_search, transaction_search)
             SELECT 1800000000000 + n * 100, 200, TRUE, FALSE, FALSE, TRUE, {key}, {key}, '', 'GET', '/paid', 'exact',
                 'eip155:8453', '1000', {payer}, {hash}, {payer}, {hash} FROM numbers"
        ));
        if is_sqlite {
            SqliteConnection::connect(url).await.unwrap().execute(sqlx::raw_sql(fill)).await.unwrap();
        } else {
            let mut connection = PgConnection::connect(url).await.unwrap();
            connection.execute(sqlx::raw_sql(fill)).await.unwrap();
            // As autovacuum would within a minute.
            connection.execute("VACUUM ANALYZE").await.unwrap();
        }
        Self {
            operator: Idempotency::builder(MemoryStore::default()).ledger(ledger).build().operator(),
            sales,
        }
    }

    /// Microseconds.
    async fn look_up(&self, by_payer: bool) -> f64 {
        let (mut filter, found) = (Filter::default(), if by_payer { SALES_PER_PAYER } else { 1 });
        let wanted = if by_payer { &mut filter.payer } else { &mut filter.transaction };
        *wanted = Some(format!("0x{:064}", rand::random_range(0..self.sales / found)));
        let start = Instant::now();
        assert_eq!(self.operator.sales(&filter, None).await.unwrap().len(), found);
        start.elapsed().as_secs_f64() * 1e6
    }

    /// The seconds that it takes to read every sale as JSON, and the most KiB of heap in use meanwhile.
    async fn export(&self) -> (f64, usize) {
        let (start, before, mut last, mut exported) = (Instant::now(), HEAP.current_usage(), None, 0);
        HEAP.reset_peak_usage();
        while let mut page = self.operator.sales(&Filter::default(), last.as_ref()).await.unwrap()
            && !page.is_empty()
        {
            serde_json::to_writer(std::io::sink(), &page).unwrap();
            (exported, last) = (exported + page.len(), page.pop());
        }
        assert_eq!(exported, self.sales);
        (start.elapsed().as_secs_f64(), HEAP.peak_usage().saturating_sub(before) / 1024)
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let folder = tempfile::tempdir().unwrap();
    let file = format!("sqlite://{}/books.db", folder.path().display());
    for (name, url) in [("sqlite", file), ("postgres", server_url("POSTGRES_URL"))] {
        let (few, many) = (Books::of(&url, 1000).await, Books::of(&url, 1_000_000).await);
        for (by, by_payer) in [("transaction", false), ("payer", true)] {
            let mut times = (Vec::new(), Vec::new());
            for _ in 0..ROUNDS {
                times.0.push(few.look_up(by_payer).await);
                times.1.push(many.look_up(by_payer).await);
            }
            let (few, many) = (median(times.0), median(times.1));
            println!(
                "{name} ledger, by {by}: {few:.0} µs with a thousand, {many:.0} µs with a million, {:.2} times",
                many / few
            );
        }
        let ((_, few), (seconds, many)) = (few.export().await, many.export().await);
        println!(
            "{name} ledger, export: {few} KiB for a thousand, {many} KiB for a million, in {seconds:.1} s"
        );
    }
}

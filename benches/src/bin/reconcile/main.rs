//! The memory and the calls that `reconcile` takes, as the sales, the blocks and the differences grow.

mod node;

use std::{process::Command, sync::atomic::Ordering::Relaxed, time::SystemTime};

use peak_alloc::PeakAlloc;
use sqlx::{AssertSqlSafe, Connection, Executor, SqliteConnection};
use x402_idempotency::{Idempotency, store::MemoryStore};
use x402_idempotency_reconcile::{Kind, Nodes, Reconciliation, Report};
use x402_idempotency_sql::SqlLedger;

use self::node::Chain;

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

/// The kind of chain, and its payments, blocks and differences.
const CASES: [&str; 9] = [
    "evm 10000 100000 10",
    "evm 10000 1000000 10",
    "evm 10000 100000 100",
    "evm 1000000 100000 10",
    "evm 1000000 100000 500000",
    "solana 10000 100000 10",
    "solana 10000 1000000 10",
    "solana 10000 100000 100",
    "solana 1000000 100000 10",
];
/// With more differences than this, one run leaves some unchecked.
const MOST_DIFFERENCES: u64 = 20_000;
const MOST_RESIDENT_KIB: u64 = 100 * 1024;

/// Half of the differences are payments with no sale, and half are sales with another amount.
async fn ledger(url: &str, chain: &Chain, differences: u64) -> SqlLedger {
    let ledger = SqlLedger::connect(&format!("{url}?timeout_ms=60000")).await.unwrap();
    let (Chain { payments, blocks, first_time, .. }, [network, asset, recipient, payer]) =
        (chain, chain.terms());
    let hash =
        if chain.is_solana { "'z' || replace(printf('%086d', n), '0', 'A')" } else { "printf('%064d', n)" };
    let period = 2 * payments / differences;
    let fill = format!(
        "WITH RECURSIVE numbers (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < {payments})
         INSERT INTO x402_sales (made_at, id, key, namespace, scheme, network, asset, recipient, payer, amount,
             transaction_hash, transaction_search, is_recovered, is_orphaned, is_fulfilled)
         SELECT ({first_time} + 2 * (n * {blocks} / {payments})) * 1000, randomblob(32), randomblob(32), '', 'exact',
             '{network}', '{asset}', '{recipient}', '{payer}', iif(n % {period} = {period} / 2, '999', '1000'),
             {hash}, {hash}, FALSE, FALSE, TRUE
         FROM numbers WHERE n % {period} != 1;
         PRAGMA wal_checkpoint(TRUNCATE)"
    );
    SqliteConnection::connect(url).await.unwrap().execute(sqlx::raw_sql(AssertSqlSafe(fill))).await.unwrap();
    ledger
}

/// The most KiB that the process has had, with the node and SQLite, where Linux tells.
fn peak_resident() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    status.split("VmHWM:").nth(1)?.split_whitespace().next()?.parse().ok()
}

async fn measure(is_solana: bool, [payments, blocks, differences]: [u64; 3]) -> Report {
    let first_time = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() - 2 * blocks;
    let (chain, folder) = (Chain { is_solana, payments, blocks, first_time }, tempfile::tempdir().unwrap());
    let ledger = ledger(&format!("sqlite://{}/books.db", folder.path().display()), &chain, differences).await;
    let operator = Idempotency::builder(MemoryStore::default()).ledger(ledger).build().operator();
    let (url, calls) = chain.serve().await;

    HEAP.reset_peak_usage();
    let running = tokio::spawn(async move {
        let nodes = Nodes::connect([url]).await.unwrap();
        Reconciliation::new(&operator, &nodes).keep_progress_in(folder.path().to_owned()).run().await
    });
    let report = running.await.unwrap().unwrap();
    println!(
        "reconcile on {}, {payments} payments in {blocks} blocks with {differences} differences: \
         {} calls, {:.1} MiB of heap, {} MiB resident at most",
        if is_solana { "solana" } else { "evm" },
        calls.load(Relaxed),
        HEAP.peak_usage_as_mb(),
        peak_resident().map_or("?".to_owned(), |kib| (kib / 1024).to_string()),
    );
    report
}

/// Each case has a process of its own, whose resident memory is then that case's alone.
#[tokio::main(flavor = "current_thread")]
async fn main() {
    let arguments: Vec<_> = std::env::args().collect();
    let [_, kind, payments, blocks, differences] = &arguments[..] else {
        for case in CASES {
            let program = std::env::current_exe().unwrap();
            assert!(Command::new(program).args(case.split(' ')).status().unwrap().success());
        }
        return;
    };
    let case @ [payments, _, differences] = [payments, blocks, differences].map(|it| it.parse().unwrap());
    let report = measure(kind == "solana", case).await;
    assert!(peak_resident().is_none_or(|kib| kib < MOST_RESIDENT_KIB), "it took 100 MiB or more");
    let counts = [Kind::Matched, Kind::LedgerOnly].map(|kind| report.count(kind));
    assert_eq!(counts, [payments - differences, 0]);
    assert_eq!(report.unchecked.is_empty(), differences <= MOST_DIFFERENCES);
    let found = report.differences().count() as u64;
    assert!((differences.min(MOST_DIFFERENCES)..=differences).contains(&found), "{found}");
}

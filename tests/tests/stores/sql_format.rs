//! The SQL tables are a stored format. These statements' result must open for ever: change none.

use std::time::{Duration, SystemTime};

use e2e::servers::Postgres;
use sqlx::{AssertSqlSafe, PgPool, SqlitePool, raw_sql};
use x402_idempotency::store::{Fetch, Key, Store, Version};
use x402_idempotency_sql::{ConnectError, SqlStore};

use crate::support::{record, sql_store, sqlite, with};

/// `BYTES` stands for the database's type for bytes.
const LAYOUT_1: &str = "
    CREATE TABLE x402_records (
        written_at BIGINT NOT NULL, expires_at BIGINT, response_expires_at BIGINT, is_open BOOLEAN NOT NULL,
        key BYTES NOT NULL PRIMARY KEY, version BYTES NOT NULL, record BYTES NOT NULL, response BYTES
    );
    CREATE INDEX x402_records_open ON x402_records (key) WHERE is_open;
    CREATE INDEX x402_records_expiry ON x402_records (expires_at) WHERE expires_at IS NOT NULL;
    CREATE INDEX x402_records_responses ON x402_records (response_expires_at) WHERE response_expires_at IS NOT NULL;
    CREATE TABLE x402_records_layout (layout BIGINT NOT NULL PRIMARY KEY);
    INSERT INTO x402_records_layout VALUES (1);
    INSERT INTO x402_records VALUES
        (1700000000000, NULL, NULL, false, CAST('' AS BYTES),
            CAST('mmmmmmmmmmmmmmmm' AS BYTES), CAST('' AS BYTES), NULL),
        (1700000000000, NULL, 1700000000001, true, CAST('aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa' AS BYTES),
            CAST('vvvvvvvvvvvvvvvv' AS BYTES), CAST('open' AS BYTES), CAST('expired' AS BYTES)),
        (1700000000000, 9000000000000, 9000000000000, false, CAST('bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb' AS BYTES),
            CAST('vvvvvvvvvvvvvvvv' AS BYTES), CAST('paid' AS BYTES), CAST('answer' AS BYTES)),
        (1700000000000, 1700000000001, NULL, false, CAST('cccccccccccccccccccccccccccccccc' AS BYTES),
            CAST('vvvvvvvvvvvvvvvv' AS BYTES), CAST('expired' AS BYTES), NULL),
        (1700000000000, NULL, NULL, false, CAST('dddddddddddddddddddddddddddddddd' AS BYTES),
            CAST('corrupt' AS BYTES), CAST('kept' AS BYTES), NULL)";

async fn assert_layout_1_opens(url: &str, bytes: &str, execute: impl AsyncFn(String)) {
    execute(LAYOUT_1.replace("BYTES", bytes)).await;
    let store = sql_store(url).await;
    let [open, paid, expired, corrupt] = b"abcd".map(|byte| Key::from_bytes([byte; 32]));
    let version = Version::from_bytes([b'v'; 16]);
    let since_then = SystemTime::UNIX_EPOCH.elapsed().unwrap() - Duration::from_secs(1_700_000_000);
    let is_that_old = |age: Duration| age.abs_diff(since_then) < Duration::from_secs(120);

    assert!(is_that_old(store.age().await.unwrap()));
    assert_eq!(store.list_open(None, 10).await.unwrap(), [open]);
    for (key, bytes, response) in [(open, "open", None), (paid, "paid", Some("answer".into()))] {
        let entry = store.get(&key, Fetch::WithResponse).await.unwrap().unwrap();
        assert_eq!(
            (entry.version(), entry.record(), entry.response()),
            (version, &bytes.into(), response.as_ref())
        );
        assert!(is_that_old(entry.age()));
        assert!(store.swap(&key, version, record("next")).await.unwrap());
    }
    assert!(store.insert(&expired, record("new")).await.unwrap().is_none());
    assert!(store.insert(&corrupt, record("new")).await.is_err());
    assert!(store.get(&corrupt, Fetch::Record).await.is_err());

    execute("UPDATE x402_records_layout SET layout = 99".to_owned()).await;
    assert!(matches!(SqlStore::connect(url).await, Err(ConnectError::UnknownLayout { layout: 99, .. })));
}

#[tokio::test]
async fn sqlite_layout_1_opens_and_a_later_one_is_refused() {
    let (_folder, url) = sqlite();
    let pool = SqlitePool::connect(&with(&url, "mode=rwc")).await.unwrap();
    assert_layout_1_opens(&url, "BLOB", async |sql| {
        _ = raw_sql(AssertSqlSafe(sql)).execute(&pool).await.unwrap()
    })
    .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_layout_1_opens_and_a_later_one_is_refused() {
    let server = Postgres::start();
    let pool = PgPool::connect(&server.url()).await.unwrap();
    let execute = async |sql| _ = raw_sql(AssertSqlSafe(sql)).execute(&pool).await.unwrap();
    assert_layout_1_opens(&server.url(), "BYTEA", execute).await;
}

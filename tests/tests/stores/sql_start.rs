//! How the SQL store starts: migrations, permissions, refusals and warnings.

use std::{fs, os::unix::fs::PermissionsExt};

use e2e::servers::{PASSWORD, Postgres, free_port};
use futures_util::future::join_all;
use x402_idempotency::store::Store;
use x402_idempotency_sql::{ConnectError, SqlStore, Warning};

use crate::support::{fill, record, shown, sql_store, sqlite, with};

async fn start_together(url: &str) {
    let replicas = (0..8).map(|_| {
        let url = url.to_owned();
        tokio::spawn(async move {
            let store = sql_store(&url).await;
            fill(&store, 1, || record("open").open()).await;
        })
    });
    join_all(replicas).await.into_iter().for_each(Result::unwrap);
    assert_eq!(sql_store(url).await.list_open(None, 100).await.unwrap().len(), 8);
}

#[tokio::test(flavor = "multi_thread")]
async fn sqlite_replicas_can_start_together() {
    for _ in 0..3 {
        let (_folder, url) = sqlite();
        start_together(&url).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn postgres_replicas_can_start_together() {
    let server = Postgres::start_with(&["max_connections=200"]);
    for round in 0..3 {
        start_together(&with(&server.url(), &format!("table=round_{round}"))).await;
    }
}

#[tokio::test]
async fn sqlite_files_are_readable_by_their_owner_alone() {
    let (folder, url) = sqlite();
    let store = sql_store(&url).await;
    fill(&store, 1, || record("private")).await;
    assert_eq!(store.warnings(), []);
    for name in ["store.db", "store.db-wal", "store.db-shm"] {
        assert_eq!(
            fs::metadata(folder.path().join(name)).unwrap().permissions().mode() & 0o777,
            0o600,
            "{name}"
        );
    }
}

#[tokio::test]
async fn sqlite_pool_that_does_not_sync_opens_only_when_that_is_accepted() {
    let (_folder, url) = sqlite();
    let options: sqlx::sqlite::SqliteConnectOptions = with(&url, "mode=rwc").parse().unwrap();
    let pool = sqlx::SqlitePool::connect_lazy_with(options.pragma("synchronous", "NORMAL"));
    let refusal = SqlStore::builder().connect_sqlite(pool.clone()).await.unwrap_err();
    assert!(refusal.to_string().contains("synchronous = FULL"), "{refusal}");
    let store = SqlStore::builder().accept_data_loss(true).connect_sqlite(pool).await.unwrap();
    assert_eq!(store.warnings(), [Warning::LazySync]);
}

#[tokio::test]
async fn file_that_is_no_database_is_refused_and_left_alone() {
    let (folder, url) = sqlite();
    let (path, text) = (folder.path().join("store.db"), "notes\n".repeat(200));
    fs::write(&path, &text).unwrap();
    assert!(SqlStore::connect(&url).await.unwrap_err().to_string().contains("not a database"));
    assert_eq!(fs::read_to_string(path).unwrap(), text);
}

#[tokio::test]
async fn missing_store_is_not_created_when_that_is_off() {
    let (folder, url) = sqlite();
    let open = async |url: &str| SqlStore::builder().create(false).connect(url).await;
    assert!(matches!(open(&url).await, Err(ConnectError::Missing)));
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
    sql_store(&url).await;
    open(&url).await.unwrap();
    assert!(matches!(open(&with(&url, "table=other")).await, Err(ConnectError::Missing)));
}

#[tokio::test]
async fn bad_url_is_refused_without_showing_its_password() {
    let (_folder, sqlite) = sqlite();
    let host = format!("127.0.0.1:{}", free_port());
    for (url, advice) in [
        (format!("mysql://a:{PASSWORD}@{host}"), "must start with"),
        (format!("postgres://a:{PASSWORD}@{host}/db"), "refused"),
        (format!("postgres://a:{PASSWORD}@{host}x/db"), "URL is"),
        (format!("postgres://{host}/{PASSWORD}@{host}/db"), "percent-encoded"),
        (format!("postgres://{host}/db?pasword={PASSWORD}"), "parameters are"),
        (format!("postgres://{host}/db?sslmode={PASSWORD}"), "invalid value"),
        ("sqlite::memory:".to_owned(), "must name a file"),
        ("sqlite://".to_owned(), "must name a file"),
        (format!("{sqlite}/below/a/file"), "cannot create"),
        (with(&sqlite, "mode=memory"), "parameters are"),
        (with(&sqlite, "table=a%22;b"), "`table` must be"),
        (with(&sqlite, "timeout_ms=soon"), "whole numbers"),
        (with(&sqlite, "max_connections=0"), "from 1"),
    ] {
        let message = shown(&SqlStore::connect(&url).await.unwrap_err());
        assert!(message.contains(advice) && !message.contains(PASSWORD), "{url}: {message}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_settings_are_checked() {
    let mut server = Postgres::start_with(&["fsync=off", "synchronous_commit=off"]);
    let message = shown(&SqlStore::connect(&server.url()).await.unwrap_err());
    assert!(message.contains("`fsync = on`") && message.contains("accept_data_loss=true"), "{message}");
    let store = sql_store(&with(&server.url(), "accept_data_loss=true")).await;
    assert_eq!(store.warnings(), [Warning::NoFsync]);
    assert!(!format!("{store:?}").contains(PASSWORD));

    let pool = sqlx::PgPool::connect(&server.url()).await.unwrap();
    let on_pool = SqlStore::builder().accept_data_loss(true).connect_postgres(pool).await.unwrap();
    assert_eq!(on_pool.warnings(), [Warning::NoFsync]);

    let wrong_password = server.url().replace(PASSWORD, &format!("{PASSWORD}-2"));
    let message = shown(&SqlStore::connect(&wrong_password).await.unwrap_err());
    assert!(message.contains("authentication failed") && !message.contains(PASSWORD), "{message}");
    let limited = SqlStore::connect(&with(&server.url(), "max_bytes=1")).await;
    assert!(matches!(limited, Err(ConnectError::InvalidSettings { .. })));

    server.restart_as_standby();
    assert!(matches!(SqlStore::connect(&server.url()).await, Err(ConnectError::Standby)));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_role_needs_no_right_to_create_once_the_tables_exist() {
    let server = Postgres::start();
    sql_store(&server.url()).await;
    let grant = format!(
        "CREATE ROLE app LOGIN PASSWORD '{PASSWORD}'; REVOKE CREATE ON SCHEMA public FROM PUBLIC;
         GRANT SELECT, INSERT, UPDATE, DELETE ON x402_records TO app; GRANT SELECT ON x402_records_layout TO app"
    );
    let pool = sqlx::PgPool::connect(&server.url()).await.unwrap();
    sqlx::raw_sql(sqlx::AssertSqlSafe(grant)).execute(&pool).await.unwrap();
    fill(&sql_store(&server.url().replace("seller:", "app:")).await, 1, || record("works")).await;
}

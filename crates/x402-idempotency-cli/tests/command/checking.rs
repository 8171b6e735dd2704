use e2e::servers::{DURABLE, PASSWORD, Postgres, Redis, free_port};
use x402_idempotency_sql::sqlx::{AssertSqlSafe, SqlitePool, query_scalar, raw_sql};

use crate::support::{Ran, command, finish, start};

const TABLES: [&str; 2] = ["x402_records", "x402_sales"];

async fn run(arguments: &[&str]) -> Ran {
    finish(start(arguments), "").await
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn check_passes_warns_or_refuses_by_the_servers_settings() {
    let server = Redis::start_with(DURABLE);
    let url = server.url();
    run(&["check", "--store", &url]).await.assert(0, "No setting");

    server.run::<()>("CONFIG SET appendonly no");
    let url = url.split('?').next().unwrap();
    run(&["check", "--store", url]).await.assert(1, "appendonly yes");
    let report = run(&["--json", "--store", &format!("{url}?accept_data_loss=true"), "check"]).await.json(3);
    assert_eq!(report["warnings"].as_array().unwrap().len(), 1);

    server.run::<()>("CONFIG SET maxmemory-policy allkeys-lru");
    run(&["check", "--store", url]).await.assert(1, "Set `maxmemory-policy noeviction`");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn check_creates_postgres_tables_only_when_told() {
    let server = Postgres::start_with(&["fsync=off"]);
    run(&["check", "--store", &server.url()]).await.assert(1, "no store here");
    let accepting = format!("{}?accept_data_loss=true", server.url());
    run(&["check", "--create", "--store", &accepting]).await.assert(3, "fsync = on");
    run(&["check", "--store", &accepting]).await.assert(3, "The ledger takes writes");
    run(&["check", "--store", &server.url()]).await.assert(1, "fsync = on");
    run(&["list", "--store", &server.url()]).await.assert(0, "No unresolved purchases");
}

#[tokio::test]
async fn check_writes_to_each_part_and_leaves_nothing() {
    let (folder, bodies) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let store = format!("sqlite://{}/a.db", folder.path().display());
    let in_folder = |name: &str| format!("file://{}/{name}", bodies.path().display());
    run(&["check", "--create", "--store", &store]).await.assert(0, "The ledger takes writes");
    let database = SqlitePool::connect(&store).await.unwrap();
    let rows = async || {
        let sum = TABLES.map(|table| format!("(SELECT count(*) FROM {table})")).join(" + ");
        query_scalar::<_, i64>(AssertSqlSafe(format!("SELECT {sum}"))).fetch_one(&database).await.unwrap()
    };
    let before = rows().await;
    run(&["check", "--store", &store, "--bodies", &in_folder("absent")])
        .await
        .assert(1, "there is no folder");
    run(&["check", "--store", &store, "--bodies", &in_folder("")])
        .await
        .assert(0, "The body store takes writes");
    assert_eq!(bodies.path().read_dir().unwrap().count(), 0);
    let unreachable =
        format!("s3://a?endpoint=http://127.0.0.1:{}&allow_http=true&skip_signature=true", free_port());
    run(&["check", "--store", &store, "--bodies", &unreachable])
        .await
        .assert(1, "The body store takes no write");

    assert_eq!(rows().await, before);

    for table in TABLES {
        let refuse = format!(
            "CREATE TRIGGER no_{table} BEFORE INSERT ON {table} BEGIN SELECT raise(FAIL, 'denied'); END"
        );
        raw_sql(AssertSqlSafe(refuse)).execute(&database).await.unwrap();
    }
    let denied = run(&["check", "--store", &store]).await;
    denied.assert(1, "The store takes no write");
    denied.assert(1, "The ledger takes no write");
}

#[tokio::test]
async fn mistyped_path_is_an_error_and_not_an_empty_store() {
    let folder = tempfile::tempdir().unwrap();
    run(&["list", "--store", &format!("sqlite://{}/typo.db", folder.path().display())])
        .await
        .assert(1, "no store here");
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    run(&["list"]).await.assert(1, "--store URL");
    run(&["list", "--store", "memory"]).await.assert(1, "inside its seller");
}

#[tokio::test]
async fn password_is_never_printed() {
    for scheme in ["redis", "postgres", "mysql"] {
        let url = format!("{scheme}://user:{PASSWORD}@127.0.0.1:{}", free_port());
        for (arguments, status) in [
            (vec!["check"], 1),
            (vec!["--help"], 0),
            (vec![&url, "check"], 2),
            (vec!["list", &url], 2),
            (vec!["list", &format!("--json={url}")], 2),
        ] {
            let ran =
                finish(command().args(arguments).env("X402_IDEMPOTENCY_STORE", &url).spawn().unwrap(), "")
                    .await;
            assert!(ran.status == status && !ran.everything().contains(PASSWORD), "{ran:?}");
        }
    }
}

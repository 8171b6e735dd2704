use e2e::servers::{DURABLE, PASSWORD, Postgres, Redis, free_port};

use crate::support::{Ran, command, finish, start};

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
    run(&["check", "--store", &url]).await.assert(3, "Set `appendonly yes`");
    let report = run(&["--json", "--store", &url, "check"]).await.json(3);
    assert_eq!(report["warnings"].as_array().unwrap().len(), 1);

    server.run::<()>("CONFIG SET maxmemory-policy allkeys-lru");
    run(&["check", "--store", &url]).await.assert(1, "Set `maxmemory-policy noeviction`");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn check_creates_postgres_tables_only_when_told() {
    let server = Postgres::start_with(&["fsync=off"]);
    run(&["check", "--store", &server.url()]).await.assert(1, "no store here");
    run(&["check", "--create", "--store", &server.url()]).await.assert(3, "fsync = on");
    run(&["list", "--store", &server.url()]).await.assert(0, "No unresolved purchases");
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

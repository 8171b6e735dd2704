//! The PostgreSQL URLs that people paste, with and without TLS.

use std::net::{Ipv4Addr, TcpListener};

use e2e::servers::{PASSWORD, Postgres, Tls, free_port};
use sqlx::{PgPool, raw_sql};
use x402_idempotency::store::{Fetch, Store};
use x402_idempotency_sql::{ConnectError, SqlStore, Warning};
use x402_idempotency_testkit::conformance::check;

use crate::support::{assert_apart, fill, record, shown, sql_store, with};

fn ignored(store: &SqlStore) -> Vec<&str> {
    let names = store.warnings().iter().map(|warning| match warning {
        Warning::IgnoredParameter { name, .. } if warning.to_string().contains(name) => name.as_str(),
        other => panic!("{other}"),
    });
    names.collect()
}

async fn refusal(url: &str) -> String {
    let message = shown(&SqlStore::connect(url).await.unwrap_err());
    assert!(!message.contains(PASSWORD), "{message}");
    message
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn pasted_urls_open_one_store_and_name_what_has_no_effect() {
    let tls = Tls::generate();
    let server = Postgres::start_secured(&tls, "");
    let paid = fill(&sql_store(&server.url()).await, 1, || record("paid")).await[0];
    let authority = tls.file("ca.pem");
    let cases: [(&str, &[&str]); _] = [
        // Neon
        ("sslmode=require&connect_timeout=10&channel_binding=prefer&sslnegotiation=direct", &[]),
        // Supabase
        ("sslmode=require&supa=base-pooler.x", &[]),
        ("pgbouncer=true&connection_limit=1&workaround=supabase-pooler.vercel", &[]),
        // RDS
        (&format!("sslmode=verify-full&sslrootcert={authority}&target_session_attrs=read-write"), &[]),
        (&format!("sslmode=require&sslrootcert={authority}"), &[]),
        (&format!("sslmode=verify-ca&sslrootcert={authority}"), &[]),
        (&format!("sslmode=no-verify&sslrootcert={authority}"), &["sslrootcert"]),
        ("ssl=true", &[]),
        ("sslmode=no-verify", &[]),
        // Prisma
        ("schema=public&connection_limit=5&pool_timeout=20&connect_timeout=0", &["pool_timeout"]),
        ("sslaccept=accept_invalid_certs&statement_cache_size=0&socket_timeout=5", &["socket_timeout"]),
        // libpq
        ("keepalives=1&keepalives_idle=30&gssencmode=disable", &["keepalives", "keepalives_idle"]),
        ("application_name=shop&client_encoding=utf8&options=-c%20work_mem%3D8MB", &[]),
        ("SSLMode=Require&Connect_Timeout=%205&Max_Connections=2&", &[]),
    ];
    for (parameters, expected) in cases {
        let store = sql_store(&with(&server.url(), parameters)).await;
        assert_eq!(ignored(&store), expected, "{parameters}");
        assert!(store.get(&paid, Fetch::Record).await.unwrap().is_some(), "{parameters}");
    }
    let untidy = format!(" {}?timeout_ms=30000\n", server.url().replacen("postgres", "PostgreSQL", 1));
    assert!(SqlStore::connect(&untidy).await.unwrap().get(&paid, Fetch::Record).await.unwrap().is_some());
}

#[tokio::test]
async fn parameter_that_stops_the_store_is_named_and_its_value_is_not() {
    let url = format!("postgres://127.0.0.1:{}/db", free_port());
    for name in [
        "tabel",
        "pasword",
        "sslmode",
        "port",
        "connect_timeout",
        "connection_limit",
        "channel_binding",
        "target_session_attrs",
        "service",
        "sslpassword",
        "sslcrl",
        "require_auth",
    ] {
        let message = refusal(&with(&url, &format!("{name}={PASSWORD}"))).await;
        assert!(message.contains(&format!("cannot use `{name}`")), "{message}");
    }
    for (url, advice) in [
        (with(&url, "target_session_attrs=standby"), "needs the primary"),
        (with(&url, "sslmode=require&channel_binding=require"), "Replace it with `sslmode=verify-full`"),
        (with(&url, "gssencmode=require"), "cannot honour"),
        (with(&url, "host=127.0.0.1,127.0.0.1"), "one host"),
        (url.replace("/db", ",127.0.0.1:1/db"), "one host"),
        (url.replace("//", "//127.0.0.1,"), "one host"),
        // What looks like a name is the end of a password.
        (with(&url, &format!("password=start&{PASSWORD}")), "parameters are"),
        (url.replace("/db", &format!("?{PASSWORD}=end@127.0.0.1/db")), "parameters are"),
    ] {
        let message = refusal(&url).await;
        assert!(message.contains(advice), "{url}: {message}");
    }
}

#[tokio::test(start_paused = true)]
async fn connect_timeout_limits_the_wait_for_a_silent_server() {
    let silent = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    for seconds in [2, 90] {
        let url = format!("postgres://{}/db?connect_timeout={seconds}", silent.local_addr().unwrap());
        let message = refusal(&url).await;
        assert!(message.contains(&format!("within {seconds}s")), "{message}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn schema_keeps_stores_apart_whatever_its_name() {
    let server = Postgres::start();
    let pool = PgPool::connect(&server.url()).await.unwrap();
    raw_sql(r#"CREATE SCHEMA "Shop's ""$1"", \;""#).execute(&pool).await.unwrap();
    let public = sql_store(&server.url()).await;
    let odd = sql_store(&with(&server.url(), "schema=Shop's%20%22$1%22,%20%5C;")).await;
    assert_apart(&odd, &public).await;

    let missing = SqlStore::connect(&with(&server.url(), "schema=absent")).await.unwrap_err();
    assert!(
        matches!(missing, ConnectError::InvalidSettings { parameter: Some(name), .. } if name == "schema")
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn postgres_conforms_with_tls_and_refuses_a_server_that_it_cannot_verify() {
    let tls = Tls::generate();
    let server = Postgres::start_secured(&tls, "clientcert=verify-ca");
    let [authority, certificate, key] = ["ca.pem", "cert.pem", "key.pem"].map(|name| tls.file(name));
    let known_client = with(&server.url(), &format!("sslcert={certificate}&sslkey={key}"));
    let verified = with(&known_client, &format!("sslmode=verify-full&sslrootcert={authority}"));
    check(sql_store(&verified).await).await.unwrap();

    let stranger = Tls::generate();
    let plain = Postgres::start();
    for (url, cause) in [
        (verified.replace(&authority, &stranger.file("ca.pem")), "invalid peer certificate"),
        (with(&verified, "host=localhost&hostaddr=127.0.0.1"), "not valid for name"),
        (with(&verified, "sslmode=verify-ca&host=localhost&hostaddr=127.0.0.1"), "not valid for name"),
        (
            with(&known_client, &format!("sslmode=require&sslrootcert={}", stranger.file("ca.pem"))),
            "invalid peer certificate",
        ),
        (with(&known_client, "sslrootcert=system"), "invalid peer certificate"),
        (with(&known_client, "sslaccept=strict&sslmode=require"), "invalid peer certificate"),
        (with(&server.url(), "sslmode=require"), "client certificate"),
        (with(&server.url(), "sslmode=disable"), "no encryption"),
        (with(&plain.url(), "sslmode=require"), "does not support TLS"),
        (with(&plain.url(), "ssl=true"), "does not support TLS"),
    ] {
        let message = refusal(&url).await;
        assert!(message.contains(cause), "{url}: {message}");
    }
}

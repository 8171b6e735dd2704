//! Flags, variables and the file of settings by path.

use bytes::Bytes;
use e2e::{
    process::{Process, eventually},
    wire::{assert_problem, assert_replays, assert_served, get, identifier, json},
};
use http::Request;

use crate::support::{Proxied, command};

const CONFIG: &str = r#"
[defaults]
scope_header = "x-tenant"
label_header = "x-tenant"

[paths."/strict/{id}"]
identifier = "required"
max_request_bytes = 4

[paths."/outcome"]
outcome_lookup = true
"#;

const VARIABLES: [(&str, &str); 5] = [
    ("X402_IDEMPOTENCY_RPC", "None"),
    ("X402_IDEMPOTENCY_LISTEN", "127.0.0.1:0"),
    ("X402_IDEMPOTENCY_FACILITATOR_LISTEN", "127.0.0.1:0"),
    ("X402_IDEMPOTENCY_UPSTREAM", "http://127.0.0.1:1"),
    ("X402_IDEMPOTENCY_FACILITATOR", "http://127.0.0.1:1"),
];

#[tokio::test]
async fn a_path_has_its_own_settings_and_the_defaults() {
    let (shop, id) = (Proxied::with_config(CONFIG).await, identifier());
    let stock = shop.buyer.send(get("/Strict/7/", &[]), Some(&shop.sign(None).await)).await.unwrap();
    assert_problem(&stock, 400, "identifier_required", "none");
    let two_ways = shop.buyer.send(get("/strict/a%2Fb", &[]), Some(&shop.sign(None).await)).await.unwrap();
    assert_problem(&two_ways, 400, "request_malformed", "unknown");
    let long = Request::post("/strict/7").body(Bytes::from("12345")).unwrap();
    assert_problem(&shop.buyer.buy(long, &id).await.unwrap(), 413, "body_too_large", "none");

    let buy = async |tenant| shop.buyer.buy(get("/strict/7", &[("x-tenant", tenant)]), &id).await.unwrap();
    let first = buy("ann").await;
    assert_served(&buy("bob").await, "MISS");
    assert_replays(&buy("ann").await, &first);
    for (tenant, outcome) in [("ann", "settled"), ("eve", "no_record")] {
        let lookup = get("/outcome", &[("x-tenant", tenant), ("payment-identifier", &id)]);
        assert_eq!(json(&shop.buyer.send(lookup, None).await.unwrap())["outcome"], outcome);
    }
    assert_served(&shop.buy_as(None, &[]).await, "MISS");

    let sales = shop.proxy.sales(|sales| sales.len() == 3).await;
    let mut booked: Vec<_> =
        sales.iter().map(|sale| (sale["route"].as_str(), sale["label"].as_str())).collect();
    booked.sort_unstable();
    let strict = Some("/strict/{id}");
    assert_eq!(booked, [(Some("/paid"), None), (strict, Some("ann")), (strict, Some("bob"))]);
}

#[tokio::test]
async fn variables_alone_start_it_on_a_sqlite_file_with_no_app() {
    let folder = tempfile::tempdir().unwrap();
    let mut proxy = Process::spawn(command(&folder).arg("proxy").envs(VARIABLES));
    assert!(!proxy.line_after("listening http://127.0.0.1:").await.starts_with('0'));
    let store = folder.path().canonicalize().unwrap().join("x402.db");
    assert!(store.exists());
    assert_eq!(proxy.line_after("store ").await, store.to_str().unwrap());
}

#[tokio::test]
async fn a_short_idle_timeout_needs_no_other_flag_and_a_store_with_no_ledger_is_pointed_out() {
    let folder = tempfile::tempdir().unwrap();
    let flags = ["proxy", "--idle-timeout=2m", "--store=memory"];
    let mut proxy = Process::spawn(command(&folder).args(flags).envs(VARIABLES));
    proxy.line_after("listening ").await;
    eventually("a warning", async || proxy.stderr().contains("no sale is booked").then_some(())).await;
}

#[tokio::test]
async fn a_token_that_could_be_guessed_is_refused() {
    let (folder, token) =
        (tempfile::tempdir().unwrap(), ("X402_IDEMPOTENCY_FACILITATOR_TOKEN", "hunter2hunter2!"));
    let mut proxy = Process::spawn(
        command(&folder).args(["proxy", "--facilitator-path=/_x402"]).envs(VARIABLES).envs([token]),
    );
    assert!(!proxy.wait().await.success());
    assert!(
        proxy.stderr().contains("at least 16") && !proxy.stderr().contains("hunter2"),
        "{}",
        proxy.stderr()
    );
}

#[tokio::test]
async fn it_starts_with_no_node_only_when_told_to() {
    let folder = tempfile::tempdir().unwrap();
    let mut proxy = command(&folder);
    proxy.arg("proxy").envs(VARIABLES).env("X402_IDEMPOTENCY_RPC", "");
    let mut proxy = Process::spawn(&mut proxy);
    assert!(!proxy.wait().await.success());
    assert!(proxy.stderr().contains("Give --rpc a node") && proxy.stderr().contains("--rpc none"));
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 0);
}

#[tokio::test]
async fn it_does_not_start_with_itself_as_its_app_or_its_facilitator() {
    let folder = tempfile::tempdir().unwrap();
    for listener in ["--listen", "--facilitator-listen"] {
        for (target, start) in [
            ("upstream", "http://127.0.0.1"),
            ("facilitator", "http://localhost"),
            ("facilitator", "http://127.0.0.1:1 http://127.0.0.1"),
        ] {
            let port = crate::support::free_port();
            let flags = [format!("{listener}=127.0.0.1:{port}"), format!("--{target}={start}:{port}/")];
            let mut proxy = Process::spawn(command(&folder).arg("proxy").envs(VARIABLES).args(flags));
            assert!(!proxy.wait().await.success());
            assert!(
                proxy.stderr().contains(&format!("the {target} URL is this proxy itself")),
                "{}",
                proxy.stderr()
            );
        }
    }
}

#[tokio::test]
async fn a_wrong_setting_is_named_before_anything_is_made_and_no_secret_is_shown() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("wrong.toml"), "[paths.'/a']\nidentifer = 'required'").unwrap();
    let webhook = "--webhook=http://127.0.0.1:1";
    let two = "--facilitator=http://127.0.0.1:1 http://127.0.0.1:2";
    for (flags, named) in [
        (&["--config=wrong.toml"][..], "wrong.toml: line 2, `identifer = 'required'`: unknown field"),
        (&["--config=absent.toml"], "absent.toml: "),
        (&["--upstream=ftp://hunter2@127.0.0.1"], "the upstream URL must be HTTP or HTTPS"),
        (&["--upstream=http://127.0.0.1/hunter2"], "the upstream URL must have only a host and a port"),
        (&["--facilitator=hunter2"], "the facilitator URL"),
        (&["--facilitator= "], "give --facilitator"),
        (&[two, "--facilitator-header=X-Key: hunter2"], "write it as 'URL Name: value'"),
        (&[two, "--coinbase-key-id=a", "--coinbase-key-secret=hunter2"], "write it as 'URL ID'"),
        (&["--facilitator-header=http://127.0.0.1:2/hunter2 X-Key: a"], "Spell it as in --facilitator"),
        (&["--facilitator-header=hunter2"], "--facilitator-header"),
        (&["--facilitator-header=a b: hunter2"], "a facilitator header"),
        (&["--coinbase-key-id=a", "--coinbase-key-secret=hunter2"], "the Coinbase key's secret"),
        (&["--coinbase-key-secret=hunter2"], "--coinbase-key-id"),
        (&[webhook], "--webhook-secret"),
        (&[webhook, "--webhook-secret=hunter2"], "at least 16 bytes"),
        (&[webhook, "--webhook-secret=hunter2 is long, and no base64"], "in base64"),
        (&[webhook, "--webhook-secret=aHVudGVyMmh1bnRlcjJodW50ZXIy", "--store=memory"], "--ledger"),
        (&["--listen=8402"], "--listen"),
        (&["--facilitator-listen=0.0.0.0:0"], "not on loopback"),
        (&["--facilitator-path=/_x402"], "X402_IDEMPOTENCY_FACILITATOR_TOKEN"),
        (&["--admin-listen=9090"], "--admin-listen"),
        (&["--lease=0s"], "--lease"),
        (&["--upstream-timeout=1h"], "the idle timeout must be longer"),
        (&["--max-connections=0"], "the limit on connections"),
    ] {
        let mut proxy = Process::spawn(command(&folder).arg("proxy").envs(VARIABLES).args(flags));
        assert!(!proxy.wait().await.success());
        let complaint = proxy.stderr();
        assert!(complaint.contains(named) && !complaint.contains("hunter2"), "{flags:?}: {complaint}");
    }
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 1);
}

//! What the real facilitator is sent.

use std::{
    process::Command,
    sync::{Arc, Mutex},
};

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use axum::{Json, Router, extract::State, response::IntoResponse};
use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use e2e::{
    chain::node_build,
    seller::serve,
    wire::{assert_served, get, identifier},
};
use http::{HeaderMap, StatusCode, Uri};
use serde_json::{Value, json};

use crate::support::{
    Sidecar,
    app::App,
    facilitator::{BASE, POLYGON, Scripted, buy_on, start_before},
};

/// Each call's path, `Authorization` and `X-Key`.
type Seen = Arc<Mutex<Vec<[String; 3]>>>;

/// A facilitator under `/v2/x402`, whose first settle fails and whose receipts are bare.
async fn facilitator() -> (String, Seen) {
    let answer = async |State(seen): State<Seen>, uri: Uri, headers: HeaderMap| {
        let text = |name| headers.get(name).map_or("", |value| value.to_str().unwrap()).to_owned();
        let mut seen = seen.lock().unwrap();
        seen.push([uri.path().to_owned(), text("authorization"), text("x-key")]);
        let answer = Json(json!({ "isValid": true, "success": true }));
        if seen.len() == 2 { StatusCode::SERVICE_UNAVAILABLE.into_response() } else { answer.into_response() }
    };
    let seen = Seen::default();
    (format!("{}/v2/x402", serve(Router::new().fallback(answer).with_state(seen.clone())).await), seen)
}

/// The calls of a purchase whose settle fails, and of its recovery.
async fn calls_of_a_recovered_purchase(flags: &[&str]) -> Vec<[String; 3]> {
    let ((url, seen), (app, upstream), id) = (facilitator().await, App::start().await, identifier());
    let proxy = Sidecar::start(&upstream, &format!("{url}/?key=hunter2"), flags).await;
    app.point_at(&proxy.inner);
    let buyer = proxy.buyer();
    let buy = async || buyer.buy(get("/paid", &[("authorization", "buyer")]), &id).await.unwrap();
    assert_eq!(buy().await.status(), 503);
    assert_served(&buy().await, "MISS");
    proxy.logs("a facilitator call failed").await;
    assert!(!proxy.process.stderr().contains("hunter2"));
    seen.lock().unwrap().clone()
}

#[tokio::test]
async fn with_no_credentials_the_paywalls_are_passed_on() {
    let settle = ["/v2/x402/settle", "Bearer paywall-settle", ""];
    assert_eq!(
        calls_of_a_recovered_purchase(&[]).await,
        [["/v2/x402/verify", "Bearer paywall-verify", ""], settle, settle]
    );
}

#[tokio::test]
async fn fixed_headers_replace_the_paywalls() {
    let calls = calls_of_a_recovered_purchase(&["--facilitator-header", "X-Key: hunter2"]).await;
    assert_eq!(
        calls,
        ["verify", "settle", "settle"].map(|name| [format!("/v2/x402/{name}"), "".into(), "hunter2".into()])
    );
}

fn coinbase_secret() -> String {
    let key = Ed25519KeyPair::from_seed_unchecked(&[7; 32]).unwrap();
    BASE64_STANDARD.encode([&[7; 32], key.public_key().as_ref()].concat())
}

/// Asserts that each request had a Coinbase token for its own method and URL, and no `X-Key`.
fn assert_only_tokens(facilitator: &Scripted) {
    let (seen, host) = (facilitator.take_seen(), facilitator.origin.strip_prefix("http://").unwrap());
    assert!(!seen.is_empty());
    for request in seen {
        let [_, claims] = shape(&request.headers()["authorization"].to_str().unwrap()["Bearer ".len()..]);
        assert_eq!(claims["uris"], json!([format!("{} {host}{}", request.method(), request.uri().path())]));
        assert!(!request.headers().contains_key("x-key"));
    }
}

/// The `Authorization` and `X-Key` values that it got, each once.
fn credentials_at(facilitator: &Scripted) -> Vec<String> {
    let seen = facilitator.take_seen();
    let values = seen.iter().flat_map(|it| ["authorization", "x-key"].map(|name| it.headers().get(name)));
    let mut values: Vec<_> = values.flatten().map(|value| value.to_str().unwrap().to_owned()).collect();
    values.dedup();
    values
}

#[tokio::test]
async fn each_of_several_facilitators_gets_only_its_own_credentials() {
    let networks = [BASE, POLYGON, "eip155:10"];
    let (coinbase, keyed, open) =
        tokio::join!(Scripted::start(&[BASE]), Scripted::start(&[POLYGON]), Scripted::start(&["eip155:10"]));
    let (id, header) = (format!("{} key/1", coinbase.url), format!("{}/ X-Key: hunter2", keyed.url));
    let secret = coinbase_secret();
    let flags = ["--coinbase-key-id", &id, "--coinbase-key-secret", &secret, "--facilitator-header", &header];
    let (proxy, _) = start_before(&[&coinbase, &keyed, &open], &flags).await;
    for network in networks {
        assert_served(&buy_on(&proxy, network, &identifier()).await, "MISS");
    }
    assert_only_tokens(&coinbase);
    assert_eq!(credentials_at(&keyed), ["hunter2"]);
    assert_eq!(credentials_at(&open), [""; 0]);
    proxy.logs("none gets the paywall's headers").await;
}

#[tokio::test]
async fn a_redirect_takes_credentials_only_within_their_origin() {
    let secret = coinbase_secret();
    let coinbase = ["--coinbase-key-id", "key/1", "--coinbase-key-secret", &secret];
    for flags in [&coinbase[..], &["--facilitator-header", "X-Key: hunter2"], &[]] {
        let (old, new) = tokio::join!(Scripted::start(&[BASE]), Scripted::start(&[BASE]));
        old.redirect("/x402/verify", 307, "/moved/verify");
        old.redirect("/x402/settle", 308, &format!("{}/settle", new.url));
        new.redirect("/x402/settle", 308, "/moved/settle");
        let (proxy, _) = start_before(&[&old], flags).await;
        assert_served(&buy_on(&proxy, BASE, &identifier()).await, "MISS");
        assert_eq!((new.settlements(), credentials_at(&new)), (1, vec![]));
        if flags == coinbase {
            assert_only_tokens(&old);
        }
    }
}

fn sdk(arguments: &[&str]) -> Value {
    let output = Command::new("node").arg(node_build("coinbase-token.js")).args(arguments).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}

/// A token's header and claims, with its times counted from its issue and its nonce by length.
fn shape(token: &str) -> [Value; 2] {
    let part = |index| BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(index).unwrap()).unwrap();
    let [mut header, mut claims] = [0, 1].map(|index| serde_json::from_slice::<Value>(&part(index)).unwrap());
    header["nonce"] = header["nonce"].as_str().unwrap().len().into();
    let issued = claims["iat"].as_i64().unwrap();
    for time in ["iat", "nbf", "exp"] {
        claims[time] = (claims[time].as_i64().unwrap() - issued).into();
    }
    [header, claims]
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn a_coinbase_token_is_what_the_sdk_makes() {
    for secret in sdk(&["keys"]).as_array().unwrap().iter().map(|secret| secret.as_str().unwrap()) {
        let ((url, seen), as_in_json) = (facilitator().await, secret.replace('\n', "\\n"));
        let flags = ["--coinbase-key-id", "organizations/1/apiKeys/2", "--coinbase-key-secret", &as_in_json];
        let proxy = Sidecar::start("http://127.0.0.1:1", &url, &flags).await;
        assert_eq!(proxy.page("supported").await.0, 200);
        let ours = seen.lock().unwrap()[0][1].strip_prefix("Bearer ").unwrap().to_owned();
        let report = sdk(&["compare", flags[1], secret, &format!("{url}/supported"), &ours]);
        assert_eq!(shape(&ours), shape(report["official"].as_str().unwrap()));
        assert_eq!(report["signed"], json!([true, true]));
    }
}

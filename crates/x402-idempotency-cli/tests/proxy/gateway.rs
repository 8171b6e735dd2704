//! The proxy before an app that runs elsewhere.

use std::{collections::HashSet, process::Command};

use e2e::{
    chain::{Fault, Rail, Terms, node_build},
    market::Market,
    process::{PATIENCE, Process, eventually},
    servers::Tls,
    shop::Shop,
    wire::{assert_problem, assert_served, encode, get, header, identifier, json},
};
use futures_util::future::{join_all, try_join_all};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};

use crate::support::{
    Proxied, Sidecar,
    app::App,
    client,
    facilitator::{BASE, Scripted},
    free_port, whole,
};

const TOKEN: &str = "5c1e7a0d9b3f46e28a7c4d10f6b2e935";

async fn start(upstream: &str, facilitator: &str, flags: &[&str], roots: &str) -> Sidecar {
    let own = [
        "--listen=127.0.0.1:0",
        "--facilitator-path=_x402/",
        "--upstream",
        upstream,
        "--facilitator",
        facilitator,
    ];
    let variables =
        [("X402_IDEMPOTENCY_FACILITATOR_TOKEN", TOKEN), ("SSL_CERT_FILE", roots), ("RUST_LOG", "debug")];
    let mut proxy = Sidecar::launch(&[&own, flags].concat(), &variables);
    proxy.url = proxy.process.line_after("listening ").await;
    proxy.inner = format!("{}/_x402", proxy.url);
    proxy
}

/// With the scripted app.
async fn open(flags: &[&str]) -> (Shop<Proxied>, Scripted) {
    let (facilitator, (app, upstream)) = (Scripted::start(&[BASE]).await, App::start().await);
    let proxy = start(&upstream, &facilitator.url, &[&["--rpc=none"], flags].concat(), "").await;
    app.point_at(&proxy.inner);
    app.call_with(TOKEN);
    (Shop::listening_at(&proxy.url.clone(), Market::served().await, Proxied { proxy, app }), facilitator)
}

#[tokio::test]
#[ignore = "needs anvil, Node.js and openssl"]
async fn hono_over_tls_sells_through_the_gateway_and_only_through_it() {
    let (market, tls, port) = (Market::evm().await, Tls::generate(), free_port());
    let (upstream, node) = (format!("https://127.0.0.1:{port}"), ["--rpc", market.chain.url()]);
    let proxy = start(&upstream, market.facilitator.url(), &node, &tls.file("ca.pem")).await;
    let arguments = [proxy.inner.clone(), port.to_string(), tls.file("cert.pem"), tls.file("key.pem")];
    let mut app = Process::spawn(
        Command::new("node").arg(node_build("gateway-seller.js")).args(arguments).env("TOKEN", TOKEN),
    );
    app.line_after("listening ").await;
    let sign = async |wallet: &e2e::chain::Wallet| {
        let mut payment = proxy.buyer().sign(&get("/paid", &[]), None).await.unwrap();
        payment["payload"] = wallet.sign(Terms::new(Rail::Eip3009, 300)).payment()["payload"].take();
        payment
    };
    let buy = async |wallet| proxy.buyer().send(get("/paid", &[]), Some(&sign(wallet).await)).await.unwrap();

    let (busy, unlucky, direct) =
        (market.chain.wallet().await, market.chain.wallet().await, market.chain.wallet().await);
    let (mut processes, mut bought) = (HashSet::new(), 0);
    eventually("sales by both processes", async || {
        for response in join_all([(); 6].map(|()| buy(&busy))).await {
            assert_served(&response, "MISS");
            assert_eq!(format!("http://{}", json(&response)["host"].as_str().unwrap()), proxy.url);
            processes.insert(json(&response)["process"].as_u64());
            bought += 1;
        }
        (processes.len() == 2).then_some(())
    })
    .await;
    assert_eq!(market.transactions(&busy).await.len(), bought);

    market.facilitator.inject(&[Fault::DropAnswer]).await;
    assert_problem(&buy(&unlucky).await, 503, "payment_unresolved", "unknown");
    market.assert_paid_for(&unlucky, &[&buy(&unlucky).await], "a lost answer").await;

    let root = reqwest::Certificate::from_pem(&std::fs::read(tls.file("ca.pem")).unwrap()).unwrap();
    let straight = reqwest::Client::builder().no_proxy().tls_certs_only([root]).build().unwrap();
    let around = whole(
        straight.get(format!("{upstream}/paid")).header("payment-signature", encode(&sign(&direct).await)),
    )
    .await;
    assert_eq!(around.status(), 402);
    market.assert_paid_for(&direct, &[], "straight to the app").await;
    assert_eq!(header(&proxy.buyer().send(get("/old", &[]), None).await.unwrap(), "location"), "/paid");
    assert!(!proxy.process.stderr().contains(TOKEN));

    let other_authority = Tls::generate();
    let distrustful =
        start(&upstream, market.facilitator.url(), &node, &other_authority.file("ca.pem")).await;
    assert_problem(
        &distrustful.buyer().send(get("/paid", &[]), None).await.unwrap(),
        502,
        "upstream_unavailable",
        "none",
    );
    distrustful.logs("certificate").await;
}

#[tokio::test]
async fn the_endpoints_need_the_token_and_the_facilitator_never_sees_it() {
    let (shop, facilitator) = open(&[]).await;
    let (base, payment) = (&shop.proxy.inner, shop.sign(None).await);
    let call = serde_json::json!({ "paymentPayload": payment, "paymentRequirements": payment["accepted"] });
    for wrong in [
        "",
        "Bearer",
        TOKEN,
        &format!("Basic {TOKEN}"),
        &format!("Bearer {}", &TOKEN[1..]),
        &format!("Bearer {TOKEN}0"),
    ] {
        for request in [
            client().post(format!("{base}/settle")).json(&call),
            client().get(format!("{base}/supported")),
            client().get(format!("{base}/metrics")),
            client().get(base),
        ] {
            assert_eq!(whole(request.header("authorization", wrong)).await.status(), 401, "{wrong}");
        }
    }
    assert!(facilitator.take_seen().is_empty());
    assert_eq!(whole(client().get(format!("{base}other"))).await.status(), 402);
    let supported = client()
        .get(format!("{base}/supported"))
        .header("authorization", format!("bearer  {TOKEN}"))
        .header("cf-connecting-ip", "192.0.2.1");
    assert_eq!(whole(supported).await.status(), 200);

    assert_served(&shop.pay(&payment, &[]).await, "MISS");
    let seen = facilitator.take_seen();
    assert!(
        seen.len() == 3
            && seen.iter().all(|request| !["authorization", "cf-connecting-ip"]
                .iter()
                .any(|it| request.headers().contains_key(*it)))
    );
    assert!(facilitator.settlements() == 1 && !shop.proxy.process.stderr().contains(TOKEN));
}

#[tokio::test]
async fn buyers_at_the_limit_do_not_shut_out_the_calls_that_they_wait_for() {
    let (shop, facilitator) = open(&["--max-connections=2"]).await;
    let payments = [shop.sign(None).await, shop.sign(None).await];
    let buyers = payments.map(|payment| shop.start_paying(&payment, &[("x-test-gate", "1")]));
    shop.app.reaches_times("handler", 2).await;
    assert_problem(&shop.send(&[]).await, 503, "overloaded", "unknown");
    buyers.iter().for_each(|_| shop.app.open_gate());
    try_join_all(buyers).await.unwrap().iter().for_each(|response| assert_served(response, "MISS"));
    assert_eq!(facilitator.settlements(), 2);
}

#[tokio::test]
async fn websockets_do_not_fill_the_room_that_is_kept_for_calls() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let upstream = format!("http://{}", listener.local_addr().unwrap());
    let proxy = start(&upstream, "http://127.0.0.1:1", &["--rpc=none", "--max-connections=1"], "").await;
    let upgrade =
        || client().get(&proxy.url).header("connection", "upgrade").header("upgrade", "websocket").send();
    let accept = async {
        let (mut app, _) = listener.accept().await.unwrap();
        assert!(app.read(&mut [0; 1024]).await.unwrap() > 0);
        app.write_all(b"HTTP/1.1 101 \r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\nhello")
            .await
            .unwrap();
        app
    };
    let (first, _app) = tokio::join!(upgrade(), accept);
    let mut tunnel = first.unwrap().upgrade().await.unwrap();
    assert_eq!(tunnel.read_u8().await.unwrap(), b'h');
    assert_eq!(tokio::time::timeout(PATIENCE, upgrade()).await.unwrap().unwrap().status(), 503);
}

#[tokio::test]
async fn sigterm_turns_buyers_away_and_still_takes_the_calls_of_those_under_way() {
    let (mut shop, facilitator) = open(&[]).await;
    let buyer = shop.start_paying(&shop.sign(Some(&identifier())).await, &[("x-test-gate", "1")]);
    shop.app.reaches("handler").await;
    shop.proxy.process.signal("TERM");
    shop.proxy.logs("draining").await;
    eventually("a refusal", async || (shop.send(&[]).await.status() == 503).then_some(())).await;
    shop.app.open_gate();
    assert_served(&buyer.await.unwrap(), "MISS");
    assert!(shop.proxy.process.wait().await.success() && facilitator.settlements() == 1);
}

use std::{sync::Arc, time::Duration};

use axum::routing::get as get_route;
use base64::{Engine, engine::general_purpose::STANDARD};
use e2e::{
    handler::COOKIE,
    process::eventually,
    routed,
    seller::PAYER,
    shop::{ID, Options, Shop, USUAL, all, modes},
    wire::*,
};
use http::{HeaderName, HeaderValue};
use serde_json::Value;
use x402_idempotency::{Purchase, store::ResponseWrite};

#[tokio::test]
async fn retry_with_new_signature_replays() {
    for mode in modes(all) {
        let shop = Shop::open(mode).await;
        let first = shop.buy(&[]).await;
        assert_served(&first, "MISS");
        assert_eq!(transaction(&first), shop.settled_transaction());
        let calls = (shop.mock.verify_calls(), shop.mock.settle_calls());

        assert_replays(&shop.replica().buy(&[]).await, &first);
        assert_eq!((shop.mock.verify_calls(), shop.mock.settle_calls()), calls);
        assert_eq!(shop.counts(), (1, 1));
    }
}

#[tokio::test]
async fn without_the_layer_a_retry_pays_twice() {
    for mode in modes(|mode| mode.guarded) {
        let shop = Shop::open(mode).await;
        for _ in 0..2 {
            let payment = shop.buyer.sign(&get("/bare", &[]), None).await.unwrap();
            let request = get("/bare", &[("payment-identifier", ID)]);
            assert_eq!(shop.buyer.send(request, Some(&payment)).await.unwrap().status(), 200);
        }
        assert_eq!(shop.counts(), (2, 2));
    }
}

#[tokio::test]
async fn the_challenge_declares_the_identifier() {
    for mode in modes(all) {
        let shop = Shop::open(mode).await;
        let challenge = async |path| {
            let response = shop.buyer.send(get(path, &[]), None).await.unwrap();
            assert_eq!(response.status(), 402);
            let challenge: Value =
                serde_json::from_slice(&STANDARD.decode(header(&response, "payment-required")).unwrap())
                    .unwrap();
            assert!(
                response.body().is_empty() || json(&response) == challenge,
                "the body repeats the header"
            );
            challenge
        };
        let bare = challenge("/bare").await;
        for (path, required) in [("/paid", true), ("/optional", false)] {
            let declared = challenge(path).await;
            assert_eq!(declared["extensions"]["payment-identifier"]["info"]["required"], required);
            assert_eq!(
                declared["extensions"]["payment-identifier"]["schema"]["properties"]["id"]["minLength"],
                16
            );
            assert_eq!(declared["accepts"], bare["accepts"]);
        }
    }
}

#[tokio::test]
async fn keyless_requests_are_only_marked_private_and_make_no_store_call() {
    for mode in modes(all) {
        let shop = Shop::open(mode).await;
        let mut names = Vec::new();
        for path in ["/optional", "/bare"] {
            let payment = shop.buyer.sign(&get(path, &[]), None).await.unwrap();
            let response =
                shop.buyer.send(get(path, &[("x-test-cookie", "1")]), Some(&payment)).await.unwrap();
            assert_eq!((response.status().as_u16(), header(&response, "set-cookie")), (200, COOKIE));
            assert!(path == "/bare" || header(&response, "cache-control").contains("private"));
            names.push(
                response
                    .headers()
                    .keys()
                    .filter(|name| !matches!(name.as_str(), "cache-control" | "x-accel-buffering"))
                    .cloned()
                    .collect::<Vec<_>>(),
            );
        }
        assert_eq!(names[0], names[1]);
        assert_eq!(
            shop.buyer.send(get("/paid", &[("payment-identifier", ID)]), None).await.unwrap().status(),
            402
        );
        assert_eq!(shop.counts(), (2, 2));
        assert!(shop.market.store.take_calls().is_empty());
    }
}

#[tokio::test]
async fn store_round_trips_are_few() {
    for mode in modes(all) {
        for (headers, streams) in [(&[][..], false), (&[("x-test-chunks", "1")][..], true)] {
            let shop = Shop::open(mode).await;
            let first = shop.buy(headers).await;
            let expected = match mode.guarded {
                true if streams || mode.settle_first => 5,
                true => 4,
                false => 2 + usize::from(streams),
            };
            // A guard's last write, that the response was delivered, follows its last byte.
            shop.idempotency.shutdown().await;
            assert_eq!(
                shop.market.store.take_calls().len(),
                expected + usize::from(mode.guarded),
                "streams: {streams}"
            );

            let before = shop.inspect().await.unwrap();
            shop.market.store.take_calls();
            assert_replays(&shop.buy(headers).await, &first);
            assert_eq!(
                shop.market.store.take_calls().iter().map(|call| call.name).collect::<Vec<_>>(),
                ["insert"]
            );
            assert_eq!(shop.inspect().await.unwrap().claimed_at(), before.claimed_at());
        }
    }
}

#[tokio::test]
async fn no_cookie_or_credential_is_stored() {
    for mode in modes(all) {
        let shop = Shop::open_with(mode, routed!(drop_header(HeaderName::from_static("x-trace")))).await;
        let shop = shop.with_handler(get_route(async || {
            let mut sensitive = HeaderValue::from_static("secret-marked");
            sensitive.set_sensitive(true);
            let headers = [
                ("set-cookie", "secret-cookie"),
                ("authorization", "secret-echo"),
                ("connection", "X-Hop"),
                ("x-hop", "secret-hop"),
                ("x-trace", "secret-trace"),
                ("x-kept", "kept"),
            ];
            (headers, [("x-marked", sensitive)], "goods")
        }));
        let credentials = [("authorization", "Bearer secret-token"), ("cookie", "secret-jar")];
        let first = shop.buy(&credentials).await;
        assert_eq!(header(&first, "set-cookie"), "secret-cookie");
        let retry = shop.buy(&credentials).await;
        assert_replays(&retry, &first);
        assert_eq!(header(&retry, "x-kept"), "kept");
        assert!(
            !format!("{:?}", retry.headers().values().map(|value| value.to_str()).collect::<Vec<_>>())
                .contains("secret")
        );

        let mut stored = Vec::new();
        for write in shop.market.store.take_calls().into_iter().filter_map(|call| call.write) {
            stored.extend_from_slice(write.record());
            if let ResponseWrite::Put(response, _) = write.response() {
                stored.extend_from_slice(response);
            }
        }
        let stored = String::from_utf8_lossy(&stored);
        assert!(stored.contains("goods") && !stored.contains("secret"));
    }
}

#[tokio::test]
async fn a_route_can_keep_a_header_that_is_dropped_by_default() {
    let shop = Shop::open_with(USUAL, routed!(keep_header(http::header::SET_COOKIE))).await;
    shop.buy(&[("x-test-cookie", "1")]).await;
    assert_eq!(header(&shop.buy(&[]).await, "set-cookie"), COOKIE);
}

#[tokio::test]
async fn a_paid_record_is_small_and_does_not_hold_the_identifier() {
    for mode in modes(all) {
        let shop = Shop::open(mode).await;
        shop.buy(&[("authorization", "Bearer token")]).await;
        let paid = shop.market.store.take_calls().pop().unwrap().write.unwrap();
        assert!(paid.record().len() <= 700, "{} bytes", paid.record().len());
        assert!(!String::from_utf8_lossy(paid.record()).contains(ID));
    }
}

#[tokio::test]
async fn an_unpaid_error_is_not_kept() {
    for mode in modes(|mode| !mode.settle_first) {
        let shop = Shop::open(mode).await;
        for status in ["404", "500"] {
            assert_eq!(shop.buy(&[("x-test-status", status)]).await.status().as_str(), status);
            assert!(shop.inspect().await.is_none());
        }
        assert_served(&shop.buy(&[]).await, "MISS");
        assert_eq!(shop.counts(), (1, 3));
    }
}

#[tokio::test]
async fn a_plain_route_replays_a_paid_error() {
    for mode in modes(|mode| mode.settle_first && !mode.guarded) {
        let shop = Shop::open(mode).await;
        let first = shop.buy(&[("x-test-status", "500")]).await;
        assert_eq!((first.status().as_u16(), transaction(&first)), (500, shop.settled_transaction()));
        assert_replays(&shop.buy(&[]).await, &first);
        assert_eq!(shop.counts(), (1, 1));
    }
}

#[tokio::test]
async fn an_expired_response_leaves_the_receipt() {
    for mode in modes(all) {
        let shop = Shop::open_with(mode, routed!(response_ttl(Duration::from_millis(1)))).await;
        shop.buy(&[]).await;
        shop.idempotency.shutdown().await;
        let gone =
            eventually("expiry", async || Some(shop.buy(&[]).await).filter(|retry| retry.status() != 200))
                .await;
        assert_problem(&gone, 410, "response_unavailable", "settled");
        assert_eq!(transaction(&gone), shop.settled_transaction());
        assert_eq!(shop.outcome().await["receipt"]["transaction"], shop.settled_transaction());
        assert_eq!(shop.counts(), (1, 1));
    }
}

#[tokio::test]
async fn an_expired_record_frees_the_identifier() {
    let options =
        Options { settings: |builder| builder.record_ttl(Duration::from_millis(1)), ..Options::default() };
    let shop = Shop::open_with(USUAL, options).await;
    shop.buy(&[]).await;
    eventually("expiry", async || shop.inspect().await.is_none().then_some(())).await;
    assert_served(&shop.buy(&[]).await, "MISS");
    assert_eq!(shop.counts(), (2, 2));
}

#[tokio::test]
async fn scopes_and_namespaces_keep_identifiers_apart() {
    let tenant =
        |request: &http::request::Parts| Some(request.headers.get("x-tenant")?.to_str().ok()?.to_owned());
    for mode in modes(|mode| !mode.settle_first) {
        let shop = Shop::open_with(mode, routed!(scope(tenant))).await;
        let first = shop.buy(&[("x-tenant", "north"), ("authorization", "Bearer old")]).await;
        assert_replays(&shop.buy(&[("x-tenant", "north"), ("authorization", "Bearer new")]).await, &first);
        let lookup =
            x402_idempotency_testkit::TestBuyer::new(shop.idempotency.outcome_lookup().scope(tenant));
        for (tenant, outcome) in [("north", "settled"), ("west", "no_record")] {
            let request = get("/", &[("x-tenant", tenant), ("payment-identifier", ID)]);
            assert_eq!(json(&lookup.send(request, None).await.unwrap())["outcome"], outcome);
        }
        for other in [&[("x-tenant", "south")][..], &[("x-tenant", "")], &[]] {
            assert_served(&shop.buy(other).await, "MISS");
        }
        let elsewhere = Options { settings: |builder| builder.namespace("other"), ..routed!(scope(tenant)) };
        assert_served(&shop.replica_with(elsewhere).buy(&[("x-tenant", "north")]).await, "MISS");
        assert_eq!(shop.counts(), (5, 5));
    }
}

#[tokio::test]
async fn a_lookup_that_lacks_the_scope_of_a_route_vouches_for_nothing() {
    let scoped = modes(|mode| !mode.settle_first)
        .map(|mode| Shop::open_with(mode, routed!(scope(|_| Some("north".into())))));
    let (scoped, unscoped) = (futures_util::future::join_all(scoped).await, Shop::open(USUAL).await);
    let vouches = |answer: serde_json::Value| (answer["remembers_seconds"] != 0).then_some(());
    for shop in scoped {
        assert_served(&shop.buy(&[]).await, "MISS");
        let explicit =
            x402_idempotency_testkit::TestBuyer::new(shop.idempotency.outcome_lookup().scope(|_| None));
        let ask = async || json(&explicit.send(get("/", &[("payment-identifier", ID)]), None).await.unwrap());
        eventually("the store to be a second old", async || vouches(ask().await)).await;
        assert_eq!(
            shop.outcome().await,
            serde_json::json!({ "outcome": "no_record", "remembers_seconds": 0 })
        );
    }
    eventually("a lookup among routes with no scope", async || vouches(unscoped.outcome().await)).await;
}

#[tokio::test]
async fn the_handler_gets_a_stable_key_and_the_payer() {
    for mode in modes(|mode| !mode.settle_first) {
        let seen = Arc::new(std::sync::Mutex::new(Vec::new()));
        let handler = get_route({
            let seen = seen.clone();
            async move |purchase: Purchase, optional: Option<Purchase>| {
                assert_eq!(optional.map(|same| same.key()), Some(purchase.key()));
                let mut seen = seen.lock().unwrap();
                seen.push((purchase.key(), purchase.payer().map(String::from)));
                if seen.len() == 1 { http::StatusCode::INTERNAL_SERVER_ERROR } else { http::StatusCode::OK }
            }
        });
        let shop = Shop::open(mode).await.with_handler(handler);
        shop.buy(&[]).await;
        assert_served(&shop.buy(&[]).await, "MISS");
        let expected = (shop.inspect().await.unwrap().key(), Some(PAYER.to_owned()));
        assert_eq!(*seen.lock().unwrap(), [expected.clone(), expected]);
    }
}

#[tokio::test]
async fn long_replays_that_are_not_read_have_a_limit() {
    let options = Options { settings: |builder| builder.max_buffered_bytes(250_000), ..Options::default() };
    let shop = Shop::open_with(USUAL, options).await;
    let first = shop.buy(&[("x-test-bytes", "100000")]).await;
    let payment = shop.sign(Some(ID)).await;
    let unread = async || shop.buyer.stream(get("/paid", &[]), Some(&payment)).await.unwrap();
    let held = [unread().await, unread().await];
    assert_problem(&shop.buy(&[]).await, 503, "overloaded", "settled");
    let other = shop.buyer.buy(get("/paid", &[("x-test-bytes", "100000")]), &identifier()).await.unwrap();
    assert_served(&other, "MISS");

    drop(held);
    assert_replays(&shop.buy(&[]).await, &first);
}

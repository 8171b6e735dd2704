//! What the inner listener does with a paywall's requests, and what the paywall hears.

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use e2e::{
    process::eventually,
    wire::{assert_problem, assert_replays, assert_served, get, header, identifier},
};
use http::Response;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use x402_idempotency_testkit::{Fault, TestBuyer};

use crate::support::{
    Sidecar, client,
    facilitator::{BASE, POLYGON, Scripted, buy_on, start_before},
    free_port,
    replica::Framework,
};

fn call(scheme: &str, network: &str, payload: &Value) -> String {
    let terms =
        json!({ "scheme": scheme, "network": network, "asset": "0xA1", "payTo": "0xB2", "amount": "0" });
    let payment = json!({ "x402Version": 2, "accepted": terms, "payload": payload });
    format!("{:#}", json!({ "x402Version": 2, "paymentPayload": payment, "paymentRequirements": terms }))
}

fn claim(network: &str, claims: &str) -> String {
    call("batch-settlement", network, &json!({ "type": "claim", "claims": claims }))
}

async fn post(proxy: &Sidecar, path: &str, body: &str) -> reqwest::Response {
    let request = client().post(format!("{}{path}", proxy.inner)).bearer_auth("paywall");
    request.body(body.to_owned()).send().await.unwrap()
}

/// The status of a request whose path no client has tidied.
async fn status_of(proxy: &Sidecar, line: &str, body: &str) -> u16 {
    let mut stream = TcpStream::connect(&proxy.inner["http://".len()..]).await.unwrap();
    let request = format!("{line} HTTP/1.1\r\nhost: a\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut start = [0; 12];
    stream.read_exact(&mut start).await.unwrap();
    str::from_utf8(&start[9..]).unwrap().parse().unwrap()
}

#[tokio::test]
async fn a_passed_call_needs_no_request_and_is_untouched_both_ways() {
    let facilitator = Scripted::start(&[BASE]).await;
    let ((proxy, _), body) = (start_before(&[&facilitator], &[]).await, claim(BASE, &"0".repeat(7 << 20)));
    for (path, status) in [("/x402/verify", 200), ("/x402/settle", 200), ("/x402/settle", 503)] {
        let answer = json!({ "success": status == 200 });
        facilitator.answer(path, status, &answer);
        let heard = post(&proxy, path, &body).await;
        assert_eq!((heard.status().as_u16(), &heard.headers()["x-trace"]), (status, &"own".parse().unwrap()));
        assert_eq!(heard.text().await.unwrap(), format!("{answer:#}"));
        let [seen] = &facilitator.take_seen()[..] else { panic!("not one call") };
        assert!(seen.uri() == path && *seen.body() == body);
        assert_eq!(seen.headers()["authorization"], "Bearer paywall");
    }
    proxy.reports(r#"proxy_calls_total{operation="settle",outcome="passed"} 2"#).await;
}

#[tokio::test]
async fn sigterm_waits_for_the_answer_to_a_claim() {
    let facilitator = Scripted::start(&[BASE]).await;
    let ((mut proxy, _), body) = (start_before(&[&facilitator], &[]).await, claim(BASE, ""));
    facilitator.mock.fail_settle(Fault::StallAnswer);
    let stopping = async {
        facilitator.mock.stalled().await;
        proxy.process.signal("TERM");
        let address = &proxy.inner["http://".len()..];
        eventually("the listener to close", async || TcpStream::connect(address).await.err()).await;
        facilitator.mock.resume();
    };
    let (heard, ()) = tokio::join!(post(&proxy, "/settle", &body), stopping);
    assert_eq!(heard.json::<Value>().await.unwrap()["success"], true);
    assert!(proxy.process.wait().await.success());
}

#[tokio::test]
async fn no_spelling_takes_a_protected_payment_round_the_guard() {
    let facilitator = Scripted::start(&[BASE]).await;
    let (proxy, _) = start_before(&[&facilitator], &[]).await;
    let payment = call("exact", BASE, &json!({ "signature": "0x12" }));
    // Express reads past a byte order mark, and takes the last of two equal keys.
    let odd = format!("\u{feff}{}", payment.replacen(r#""signature""#, r#""signature":0,"signature""#, 1));
    for (line, status) in [
        ("POST /settle", 409),
        ("POST /x402/settle/", 409),
        ("POST /Settle", 409),
        ("POST //%73ettle?a", 409),
        ("POST /a/../settle", 409),
        ("POST /pay", 409),
        ("POST /settle/.", 404),
        ("POST /settle/a/..", 404),
        ("POST /settle;a", 404),
        ("POST /settle.json", 404),
        ("POST /settle%20", 404),
        ("POST /%2573ettle", 404),
        ("POST /%C5%BFettle", 404),
        ("PUT /settle", 404),
        ("TRACE /a", 404),
        ("GET /../accounts", 404),
        ("GET /x402/%2E%2e/accounts", 404),
    ] {
        let heard = [status_of(&proxy, line, &payment).await, status_of(&proxy, line, &odd).await];
        assert_eq!(heard, [status; 2], "{line}");
    }
    assert_eq!(status_of(&proxy, "POST /settle", &format!("{payment}x")).await, 400);
    assert_eq!((facilitator.settlements(), facilitator.take_seen().len()), (0, 0));
}

#[tokio::test]
async fn other_endpoints_are_relayed_with_or_without_the_facilitators_path() {
    let (first, second) = tokio::join!(Scripted::start(&[BASE]), Scripted::start(&[POLYGON]));
    let (url, other) = (format!("{}?key=1", first.url), format!("{}/v2", second.origin));
    let proxy = Sidecar::start("http://127.0.0.1:1", &url, &["--facilitator", &other]).await;
    let items = json!({ "items": "0".repeat(2 << 20) });
    for (asked, facilitator, path, query) in [
        ("discovery/resources?limit=2&a=%2F", &first, "/x402/discovery/resources", "?key=1&limit=2&a=%2F"),
        ("x402/discovery/resources", &first, "/x402/discovery/resources", "?key=1"),
        ("v2/discovery/search?query=a", &second, "/v2/discovery/search", "?query=a"),
    ] {
        facilitator.answer(path, 200, &items);
        assert!(proxy.page(asked).await == (200, format!("{items:#}")), "{asked}");
        assert_eq!(facilitator.take_seen()[0].uri().to_string(), format!("{path}{query}"));
    }
    first.answer("/x402/register", 201, &items);
    assert_eq!(post(&proxy, "/register", "shop").await.status(), 201);
    assert_eq!(first.take_seen()[0].body(), "shop");
}

#[tokio::test]
async fn supported_lists_what_any_offers_and_is_never_a_part_of_that() {
    let (first, second) = tokio::join!(Scripted::start(&[]), Scripted::start(&[]));
    let (proxy, _) = start_before(&[&first, &second], &[]).await;
    let kind = |network, by| json!({ "x402Version": 2, "scheme": "exact", "network": network, "extra": { "by": by } });
    let listed = json!({ "kinds": [kind(BASE, 1)], "extensions": ["a"], "signers": { "eip155:*": ["0x1"] } });
    first.answer("/x402/supported", 200, &listed);
    assert_eq!(proxy.page("supported").await.0, 502);

    let signers = json!({ "eip155:*": ["0x2"], "solana:*": null });
    let listed =
        json!({ "kinds": [kind(BASE, 2), kind(POLYGON, 2)], "extensions": ["b", "a"], "signers": signers });
    second.answer("/x402/supported", 200, &listed);
    let all = json!({
        "kinds": [kind(BASE, 1), kind(POLYGON, 2)], "extensions": ["a", "b"],
        "signers": { "eip155:*": ["0x1", "0x2"], "solana:*": [] },
    });
    assert_eq!(proxy.page("supported").await, (200, all.to_string()));
    first.answer("/x402/supported", 503, &json!({}));
    assert_eq!(proxy.page("supported").await, (200, all.to_string()));
}

#[tokio::test]
async fn a_call_goes_to_the_first_that_lists_its_version_scheme_and_network() {
    let (first, second) = tokio::join!(Scripted::start(&[]), Scripted::start(&[]));
    let kind = |version, network| json!({ "x402Version": version, "scheme": "escrow", "network": network });
    let other_scheme = json!({ "x402Version": 2, "scheme": "exact", "network": "a:3" });
    let kinds = [kind(2, "a:1"), kind(1, "a:2"), other_scheme, kind(2, "b:*")];
    first.answer("/x402/supported", 200, &json!({ "kinds": kinds }));
    let kinds = ["a:1", "a:2", "a:3", "b:1", "c:*"].map(|network| kind(2, network));
    second.answer("/x402/supported", 200, &json!({ "kinds": kinds }));
    let (proxy, _) = start_before(&[&first, &second], &[]).await;
    for (network, expected) in
        [("a:1", 0), ("a:2", 1), ("a:3", 1), ("b:1", 1), ("b:2", 0), ("c:1", 1), ("unlisted:1", 0)]
    {
        post(&proxy, "/settle", &call("escrow", network, &json!({ "for": network }))).await;
        let calls =
            [&first, &second].map(|it| it.take_seen().iter().filter(|it| it.method() == "POST").count());
        assert_eq!(calls, [1 - expected, expected], "{network}");
    }
}

#[tokio::test]
async fn a_retry_on_the_other_facilitators_network_is_not_charged() {
    let (first, second) = tokio::join!(Scripted::start(&[BASE]), Scripted::start(&[POLYGON]));
    let ((proxy, _), id) = (start_before(&[&first, &second], &[]).await, identifier());
    let bought = buy_on(&proxy, POLYGON, &id).await;
    assert_served(&bought, "MISS");
    assert_problem(&buy_on(&proxy, BASE, &id).await, 409, "identifier_conflict", "settled");
    assert_replays(&buy_on(&proxy, POLYGON, &id).await, &bought);
    assert_eq!([first.settlements(), second.settlements()], [0, 1]);
    assert_served(&buy_on(&proxy, BASE, &identifier()).await, "MISS");
    assert_eq!([first.settlements(), second.settlements()], [1, 1]);
}

#[tokio::test]
async fn a_recovery_after_a_restart_waits_for_its_own_facilitator() {
    let (first, own, spare) =
        tokio::join!(Scripted::start(&[BASE]), Scripted::start(&[POLYGON]), Scripted::start(&[POLYGON]));
    let ((mut proxy, _), id) = (start_before(&[&first, &own, &spare], &[]).await, identifier());
    own.mock.fail_settle(Fault::LoseRequest);
    assert_problem(&buy_on(&proxy, POLYGON, &id).await, 503, "payment_unresolved", "unknown");

    own.answer("/x402/supported", 503, &json!({}));
    proxy.restart().await;
    assert_problem(&buy_on(&proxy, POLYGON, &id).await, 503, "payment_unresolved", "unknown");
    assert_problem(&buy_on(&proxy, POLYGON, &identifier()).await, 503, "facilitator_unavailable", "none");
    assert_served(&buy_on(&proxy, BASE, &identifier()).await, "MISS");

    own.support(&[POLYGON]);
    let retry = async || Some(buy_on(&proxy, POLYGON, &id).await).filter(|it| it.status() != 503);
    assert_served(&eventually("the recovery", retry).await, "MISS");
    assert_eq!([&first, &own, &spare].map(Scripted::settlements), [1, 1, 0]);
    assert_eq!(spare.mock.verify_calls() + spare.mock.settle_calls(), 0);
}

#[tokio::test]
async fn only_a_redirect_that_keeps_the_call_is_followed_and_no_paywall_hears_one() {
    let (old, new) = tokio::join!(Scripted::start(&[]), Scripted::start(&[BASE]));
    let (proxy, app) = start_before(&[&old], &[]).await;
    for (name, status) in [("supported", 301), ("verify", 307), ("settle", 308)] {
        old.redirect(&format!("/x402/{name}"), status, &format!("{}/{name}", new.url));
    }
    assert!(proxy.page("supported").await.1.contains(BASE));
    assert_served(&buy_on(&proxy, BASE, &identifier()).await, "MISS");

    for (status, location, sent) in [(303, format!("{}/settle", new.url), 1), (308, "settle".into(), 21)] {
        old.redirect("/x402/settle", status, &location);
        _ = (old.take_seen(), app.take_events());
        assert_problem(&buy_on(&proxy, BASE, &identifier()).await, 503, "payment_unresolved", "unknown");
        assert_eq!(app.take_events(), ["verify 200", "handler", "settle 502"]);
        assert_eq!(old.take_seen().len(), 1 + sent);
        assert_eq!(post(&proxy, "/settle", &claim(BASE, "")).await.status(), 502);
    }
    assert_eq!((old.settlements(), new.mock.settle_calls()), (0, 1));
}

#[tokio::test]
async fn a_paywall_hears_the_facilitators_own_error_only_for_its_own_call() {
    let facilitator = Scripted::start(&[BASE]).await;
    let (proxy, app) = start_before(&[&facilitator], &[]).await;
    let refusal = json!({ "isValid": false, "success": false, "errorReason": "insufficient_funds" });
    let first = [("x-test-first", "1")];
    for (path, status, answer, headers, heard, buyers) in [
        ("/x402/verify", 403, json!({ "errorType": "kyt_risk_detected" }), &[][..], "verify 403", 402),
        ("/x402/verify", 500, json!({ "isValid": "soon" }), &[], "verify 500", 503),
        ("/x402/verify", 200, json!({ "isValid": "true" }), &[], "verify 502", 503),
        ("/x402/settle", 400, refusal.clone(), &[], "settle 400", 402),
        ("/x402/settle", 500, json!({ "success": true }), &[], "settle 500", 503),
        ("/x402/verify", 400, refusal, &first, "settle 200", 402),
        ("/x402/verify", 500, json!({ "success": true }), &first, "settle 502", 503),
    ] {
        facilitator.answer(path, status, &answer);
        let response = proxy.buyer().buy(get("/paid", headers), &identifier()).await.unwrap();
        assert_eq!((app.take_events().pop().unwrap(), response.status().as_u16()), (heard.into(), buyers));
        facilitator.mend(path);
    }
    assert_eq!(facilitator.settlements(), 0);
}

#[tokio::test]
async fn a_protected_call_gets_the_facilitators_headers_and_its_error_as_it_came() {
    let facilitator = Scripted::start(&[BASE]).await;
    let (proxy, app) = start_before(&[&facilitator], &[]).await;
    let (buyer, request) = (proxy.buyer(), get("/paid", &[("x-test-gate", "1")]));
    let payment = buyer.sign(&request, Some(&identifier())).await.unwrap();
    let body = json!({ "paymentPayload": payment, "paymentRequirements": payment["accepted"] }).to_string();
    let calling = async {
        app.reaches("handler").await;
        facilitator.answer("/x402/verify", 200, &json!({ "isValid": true }));
        assert_eq!(post(&proxy, "/verify", &body).await.headers()["x-trace"], "own");
        let failure = json!({ "errorMessage": "the node is down" });
        facilitator.answer("/x402/settle", 503, &failure);
        let heard = post(&proxy, "/settle", &body).await;
        assert_eq!((heard.status().as_u16(), &heard.headers()["x-trace"]), (503, &"own".parse().unwrap()));
        assert_eq!(heard.text().await.unwrap(), format!("{failure:#}"));
        app.open_gate();
    };
    let (response, ()) = tokio::join!(buyer.send(request, Some(&payment)), calling);
    assert_problem(&response.unwrap(), 503, "payment_unresolved", "unknown");
}

/// A refusal's status, body, failure receipt and reason.
fn shown(response: &Response<Bytes>) -> (u16, Bytes, Value, Value) {
    let [receipt, challenge] = ["payment-response", "payment-required"].map(|name| {
        serde_json::from_slice::<Value>(&BASE64_STANDARD.decode(header(response, name)).unwrap())
            .unwrap_or_default()
    });
    (response.status().as_u16(), response.body().clone(), receipt, challenge["error"].clone())
}

#[tokio::test]
#[ignore = "needs Node.js and Python"]
async fn a_refusal_reaches_the_buyer_as_the_official_paywall_alone_shows_it() {
    let unverified =
        json!({ "isValid": false, "invalidReason": "insufficient_funds", "invalidMessage": "top up" });
    let unsettled =
        json!({ "success": false, "errorReason": "insufficient_funds", "errorMessage": "top up" });
    let named = json!({ "errorType": "kyt_risk_detected", "errorMessage": "not this payer" });
    for framework in [Framework::Express, Framework::FastApi] {
        let (facilitator, ports) = (Scripted::start(&[BASE]).await, [free_port(), free_port()]);
        let [alone, behind] = ports.map(|port| format!("http://127.0.0.1:{port}"));
        let proxy = Sidecar::start(&behind, &facilitator.url, &[]).await;
        let _apps = tokio::join!(
            framework.start(&facilitator.url, ports[0]),
            framework.start(&proxy.inner, ports[1])
        );
        let (alone, proxied) = (TestBuyer::over_http(&alone).unwrap(), proxy.buyer());
        for (route, path, status, refusal) in [
            ("/last", "/x402/verify", 400, &unverified),
            ("/last", "/x402/verify", 403, &named),
            ("/last", "/x402/settle", 400, &unsettled),
            ("/first", "/x402/settle", 400, &unsettled),
        ] {
            let (id, before) = (identifier(), facilitator.settlements());
            facilitator.answer(path, status, refusal);
            let expected = shown(&alone.get(route, &id).await.unwrap());
            assert_eq!(expected.0, 402);
            assert_eq!(
                shown(&proxied.get(route, &id).await.unwrap()),
                expected,
                "{framework:?} {route} {path}"
            );
            facilitator.mend(path);
            assert_served(&proxied.get(route, &id).await.unwrap(), "MISS");
            assert_eq!(facilitator.settlements(), before + 1);
        }
    }
}

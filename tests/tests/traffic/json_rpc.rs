//! JSON-RPC calls behind HTTP 402.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use axum::{
    Json,
    body::Body,
    response::{IntoResponse, Response},
    routing::{MethodRouter, any},
};
use e2e::{
    market::Market,
    shop::{Options, Shop},
    wire::{assert_problem, assert_served, encode, header, identifier, json, whole},
};
use futures_util::{StreamExt, stream};
use http::Request;
use serde_json::{Value, json};
use tower::ServiceExt;
use x402_idempotency::Part;
use x402_idempotency_testkit::Fault;

use crate::support::{assert_differs, assert_gone, post};

fn call(id: impl Into<Value>, city: &str) -> Value {
    let (id, meta) = (id.into(), json!({ "progressToken": identifier() }));
    let params = json!({ "name": "weather", "arguments": { "city": city }, "_meta": meta });
    json!({ "jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params })
}

fn request(message: &Value) -> Request<Body> {
    post("application/json", message.to_string())
}

/// Its first reply is `failure`, if there is one. Its events stay open after the reply.
fn server(in_events: bool, failure: Option<Value>) -> MethodRouter {
    let has_failed = std::sync::Arc::new(AtomicBool::new(false));
    any(async move |Json(call): Json<Value>| -> Response {
        let success = json!({ "result": { "id": "inner", "goods": identifier() } });
        let mut reply = failure.filter(|_| !has_failed.swap(true, Relaxed)).unwrap_or(success);
        reply["id"] = call.get("id").cloned().unwrap_or_default();
        if !in_events {
            return ([("mcp-session-id", "first")], Json(reply)).into_response();
        }
        let events = ["data: {\"id\":1,\"method\":\"ping\"}\n\n".to_owned(), format!("data: {reply}\n\n")];
        let events = stream::iter(events.map(Ok::<_, std::convert::Infallible>)).chain(stream::pending());
        ([("content-type", "text/event-stream")], Body::from_stream(events)).into_response()
    })
}

fn reply(response: &http::Response<bytes::Bytes>) -> Value {
    let text = str::from_utf8(response.body()).unwrap();
    serde_json::from_str(text.rsplit("data: ").next().unwrap()).unwrap()
}

#[tokio::test]
async fn an_undelivered_result_is_made_again_for_another_caller() {
    for (user, cache) in [("alice", "HIT"), ("bob", "MISS")] {
        let shop = Shop::selling(server(false, None), guarded!(.json_rpc().any_buyer()));
        let send = async |id, user: &str| {
            let mut request = request(&call(id, "Oslo")).map(|_| call(id, "Oslo").to_string().into());
            request.headers_mut().insert("api-key", user.parse().unwrap());
            shop.buyer.send(request, Some(&shop.sign(None).await)).await.unwrap()
        };
        shop.mock.fail_settle(Fault::LoseAnswer);
        assert_eq!(send(1, "alice").await.status(), 503);
        assert_served(&send(2, user).await, cache);
        assert_eq!(shop.mock.settlements().len(), 1);
    }
}

#[tokio::test]
async fn retry_gets_the_first_reply_under_its_own_id() {
    for in_events in [false, true] {
        for layering in both!(.json_rpc().leave_out(Part::Body)) {
            let shop = Shop::selling(server(in_events, None), layering);
            let first = shop.order(request(&call(1, "Oslo"))).await;
            let retry = shop.order(request(&call("a longer id", "Oslo"))).await;
            assert_served(&retry, "HIT");
            assert_eq!(reply(&retry), json!({ "id": "a longer id", "result": reply(&first)["result"] }));
            assert_eq!(retry.body().starts_with(b"data: {\"id\":1,"), in_events, "a server's own request");
            assert_differs(&shop.order(request(&call(1, "Bergen"))).await, &["call"]);
            shop.assert_charges_and_runs(1, 1);
        }
    }
}

#[tokio::test]
async fn session_is_replayed_only_with_the_reply_that_opened_it() {
    for (own, replayed) in [(None, "first"), (Some("first"), "")] {
        let shop = Shop::selling(server(false, None), guarded!(.json_rpc()));
        let mut first = request(&call(1, "Oslo"));
        first.headers_mut().extend(
            own.map(|id| ("mcp-session-id".parse::<http::HeaderName>().unwrap(), id.parse().unwrap())),
        );
        assert_eq!(header(&shop.order(first).await, "mcp-session-id"), "first");
        assert_eq!(header(&shop.order(request(&call(2, "Oslo"))).await, "mcp-session-id"), replayed);
    }
}

#[tokio::test]
async fn session_goes_to_the_buyer_and_not_to_whoever_sends_its_payment_again() {
    let shop = Shop::selling(server(false, None), guarded!(.json_rpc().any_buyer()));
    let send = async |payment: &Value| {
        let request = request(&call(1, "Oslo")).map(|_| call(1, "Oslo").to_string().into());
        shop.buyer.send(request, Some(payment)).await.unwrap()
    };
    let public = shop.sign(None).await;
    shop.mock.fail_settle(Fault::LoseAnswer);
    assert_eq!(send(&public).await.status(), 503);
    // The stranger's session is that of its own run.
    assert_served(&send(&public).await, "MISS");
    let buyers = send(&shop.sign(None).await).await;
    assert_served(&buyers, "HIT");
    assert_eq!(header(&buyers, "mcp-session-id"), "first");
}

#[tokio::test]
async fn notifications_batches_and_routes_without_the_setting_compare_whole_bodies() {
    let (mut notification, one, two) = (call(0, "Oslo"), call(1, "Oslo"), call(2, "Oslo"));
    notification.as_object_mut().unwrap().remove("id");
    for (layering, first, other) in [
        (guarded!(.json_rpc()), json!([one]), json!([two])),
        (guarded!(.json_rpc()), notification, one.clone()),
        (guarded!(), one, two),
    ] {
        let shop = Shop::selling(server(false, None), layering);
        assert_served(&shop.order(request(&first)).await, "MISS");
        assert_served(&shop.order(request(&first)).await, "HIT");
        let advice =
            assert_problem(&shop.order(request(&other)).await, 409, "identifier_conflict", "settled");
        assert!(advice.contains("set up for JSON-RPC") && !advice.contains("leave_out"), "{advice}");
    }
}

#[tokio::test(start_paused = true)]
async fn failed_reply_is_no_delivery() {
    for failure in [
        json!({ "result": { "isError": true } }),
        json!({ "error": { "code": -32603 } }),
        json!({ "result": { "resultType": "input_required" } }),
    ] {
        // The paywall settles for a stream before the reply is in it.
        for (in_events, charges) in [(false, 0), (true, 1)] {
            let shop = Shop::selling(server(in_events, Some(failure.clone())), guarded!(.json_rpc()));
            let failed = shop.order(request(&call(1, "Oslo"))).await;
            assert_eq!((failed.status().as_u16(), &reply(&failed)["result"]), (200, &failure["result"]));
            shop.assert_charges_and_runs(charges, 1);
            let mut again = call(2, "Oslo");
            (again["params"]["inputResponses"], again["params"]["requestState"]) =
                (json!({}), json!("asked"));
            assert!(reply(&shop.order(request(&again)).await)["result"]["goods"].is_string());
            shop.assert_charges_and_runs(1, 2);
        }
        let [plain, _] = both!(.json_rpc());
        let shop = Shop::selling(server(false, Some(failure)), plain);
        shop.order(request(&call(1, "Oslo"))).await;
        assert_gone(&shop.order(request(&call(2, "Oslo"))).await);
    }
}

#[tokio::test]
async fn mcp_client_is_refused_in_a_result() {
    let shop = Shop::selling(server(false, None), guarded!(.json_rpc().max_request_bytes(1000)));
    let from_mcp = |message: &Value| {
        let mut request = request(message);
        request.headers_mut().insert("mcp-protocol-version", "2026-07-28".parse().unwrap());
        request
    };
    shop.mock.fail_settle(Fault::LoseAnswer);
    for (id, city, code, payment) in [
        (1, "Oslo", "payment_unresolved", "unknown"),
        (2, "Bergen", "identifier_conflict", "settled"),
        (3, &*"x".repeat(1000), "body_too_large", "settled"),
    ] {
        let refusal = shop.order(from_mcp(&call(id, city))).await;
        let (reply, problem) =
            (json(&refusal), json(&refusal)["result"]["_meta"]["x402-idempotency/problem"].take());
        assert_eq!(
            (refusal.status().as_u16(), &reply["id"], &reply["result"]["isError"]),
            (200, &json!(id), &json!(true))
        );
        assert_eq!((&problem["code"], &problem["payment"]), (&json!(code), &json!(payment)));
        assert_eq!(problem["retryAfter"].is_number(), id == 1);
    }
    let endless = shop.order(from_mcp(&call(4, &"x".repeat(16 << 20)))).await;
    assert_problem(&endless, 413, "body_too_large", "unknown");
    assert_eq!(reply(&shop.order(from_mcp(&call(5, "Oslo"))).await)["id"], 5);
    shop.assert_charges_and_runs(1, 1);
}

#[tokio::test(start_paused = true)]
async fn stock_buyer_is_booked_under_the_tool_and_handed_only_its_own_call() {
    for (layering, is_protected) in
        [(guarded!(.json_rpc().any_buyer()), true), (guarded!(.json_rpc().optional()), false)]
    {
        let market = Market::keeping_books();
        let shop = market.shop_from(layering, Options { handler: server(true, None), ..Options::default() });
        let open = async |id: u32, city| {
            let mut request = request(&call(id, city));
            request
                .headers_mut()
                .insert("payment-signature", encode(&shop.sign(None).await).parse().unwrap());
            shop.app.clone().oneshot(request).await.unwrap()
        };
        drop(open(1, "Oslo").await);
        if is_protected {
            assert_served(&whole(open(2, "Bergen").await).await, "MISS");
            let handed_over = whole(open(3, "Oslo").await).await;
            assert_eq!(
                (header(&handed_over, "x-payment-identifier-cache"), &reply(&handed_over)["id"]),
                ("HIT", &json!(3))
            );
        }
        let routes: Vec<_> = market.sales().await.into_iter().map(|sale| sale.route.unwrap()).collect();
        assert_eq!(routes, vec!["weather"; 1 + usize::from(is_protected)]);
    }
}

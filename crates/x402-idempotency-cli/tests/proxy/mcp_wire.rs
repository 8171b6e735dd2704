//! What real MCP servers and clients do only now and then, with a scripted server.

use std::sync::{Arc, OnceLock};

use axum::{
    Json, Router,
    body::Body,
    response::{IntoResponse, Response},
    routing::post,
};
use e2e::{
    chain::{CHAIN_ID, Rail, Terms, Wallet},
    market::{Market, Network},
    seller::serve,
    shop::Shop,
    wire::identifier,
};
use futures_util::{StreamExt, stream};
use http::{HeaderMap, StatusCode};
use serde_json::{Value, json};
use x402_idempotency_testkit::Fault;

use crate::support::{Sidecar, client};

const LONG_BYTES: usize = 60 << 20;

/// Its events have ids, and it settles after its first. The tool's name steers it.
async fn app(facilitator: String, headers: HeaderMap, call: Value) -> Response {
    let (tool, payment) = (call["params"]["name"].clone(), call["params"]["_meta"]["x402/payment"].clone());
    if tool == "expired" || headers.get("api-key").is_some_and(|key| key == "revoked") {
        return (StatusCode::NOT_FOUND, "no such session").into_response();
    }
    if payment.is_null() {
        return Json(json!({ "jsonrpc": "2.0", "id": call["id"], "result": call["params"] })).into_response();
    }
    assert!(!headers.contains_key("payment-signature"));
    let reply = async move {
        let body = json!({ "x402Version": 2, "paymentPayload": payment, "paymentRequirements": payment["accepted"] });
        let settled = client().post(format!("{facilitator}/settle")).json(&body).send().await.unwrap();
        let receipt: Value = settled.json().await.unwrap();
        let result = match tool.as_str() {
            Some("mute") => return String::new(),
            Some("impatient") => {
                json!({ "isError": true, "structuredContent": { "x402Version": 2, "accepts": [1] } })
            }
            _ if receipt["success"] != true => json!({ "isError": true }),
            _ => {
                json!({ "content": [{ "text": identifier() }], "_meta": { "x402/payment-response": receipt } })
            }
        };
        let reply = json!({ "result": result, "jsonrpc": "2.0", "id": call["id"] });
        if tool == "long" {
            let padding = "x".repeat(LONG_BYTES);
            return format!("data: {{\"padding\":\"{padding}\",{}\n\n", &reply.to_string()[1..]);
        }
        format!("id: 2\r\ndata: {}\r\n\r\n", format!("{reply:#}").replace('\n', "\r\ndata: "))
    };
    let first = "id: 0\ndata:\n\nid: 1\ndata: {\"id\":7,\"method\":\"ping\"}\n\n".to_owned();
    let events = stream::iter([first]).chain(stream::once(reply)).map(Ok::<_, std::convert::Infallible>);
    ([("content-type", "text/event-stream")], Body::from_stream(events)).into_response()
}

/// A proxy before [`app`], and the wallet that calls it.
struct Tools {
    proxy: Sidecar,
    wallet: Wallet,
}

impl Tools {
    async fn start() -> Shop<Self> {
        let (market, inner) = (Market::served().await, Arc::new(OnceLock::<String>::new()));
        let url = inner.clone();
        let answer = async move |headers, Json(call)| app(url.wait().clone(), headers, call).await;
        let app = Router::new()
            .route("/mcp", post(answer))
            .route("/messages/", post(StatusCode::ACCEPTED))
            .layer(axum::extract::DefaultBodyLimit::disable());
        let proxy = Sidecar::start(&serve(app).await, market.facilitator_url(), &[]).await;
        inner.set(proxy.inner.clone()).unwrap();
        Shop::listening_at(&proxy.url.clone(), market, Self { proxy, wallet: Wallet::random(CHAIN_ID) })
    }

    fn call(&self, id: u32, tool: &str) -> Value {
        let payment = self.wallet.sign(Terms::new(Rail::Eip3009, 300)).payment();
        let params = json!({ "name": tool, "_meta": { "x402/payment": payment } });
        json!({ "jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params })
    }

    async fn post(&self, session: &str, message: impl ToString) -> reqwest::Response {
        self.post_as("anybody", session, message).await
    }

    async fn post_as(&self, user: &str, session: &str, message: impl ToString) -> reqwest::Response {
        let request = client()
            .post(format!("{}/mcp", self.proxy.url))
            .header("mcp-session-id", session)
            .header("api-key", user);
        request.header("content-type", "application/json").body(message.to_string()).send().await.unwrap()
    }
}

/// The last message of a response with status 200.
async fn reply(response: reqwest::Response) -> Value {
    assert_eq!(response.status(), 200);
    let text = response.text().await.unwrap();
    assert!(!text.lines().any(|line| line.starts_with("id:")), "{text}");
    let last = text.rsplit("event: message\n").next().unwrap();
    serde_json::from_str(&last.replace("data: ", "")).unwrap()
}

fn refusal(reply: &Value) -> Value {
    let problem = &reply["result"]["_meta"]["x402-idempotency/problem"];
    assert!(reply["result"]["isError"] == true && !reply.to_string().contains("accepts"), "{reply}");
    json!([reply["id"], problem["code"], problem["payment"]])
}

#[tokio::test]
async fn a_call_that_is_cancelled_in_its_own_session_is_handed_over() {
    let shop = Tools::start().await;
    let cancel =
        json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": { "requestId": 1 } });
    for (canceller, sales) in [("another", 1), ("own", 2)] {
        shop.mock.fail_settle(Fault::StallAnswer);
        let waiting = shop.post("own", shop.call(1, "quote")).await;
        shop.mock.stalled().await;
        shop.post(canceller, &cancel).await;
        let served = if canceller == "own" {
            assert_eq!(
                waiting.text().await.unwrap(),
                "event: message\ndata: {\"id\":7,\"method\":\"ping\"}\n\n"
            );
            shop.mock.resume();
            shop.post("own", shop.call(2, "quote")).await
        } else {
            shop.mock.resume();
            waiting
        };
        let (served, settlements) = (reply(served).await, shop.mock.settlements());
        assert_eq!((served["id"].as_u64(), settlements.len()), (Some(sales as u64), sales));
        let receipt = &served["result"]["_meta"]["x402/payment-response"];
        assert_eq!(receipt["transaction"], settlements[sales - 1].transaction());
    }
}

#[tokio::test]
async fn cancelling_with_no_session_shows_goods_no_more_often_than_a_broken_response() {
    let shop = Tools::start().await;
    let post = async |user: &str, message: Value| {
        let request = client().post(format!("{}/mcp", shop.proxy.url)).bearer_auth(user);
        request.json(&message).send().await.unwrap()
    };
    let cancel =
        json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": { "requestId": 1 } });
    let mut seen = Vec::new();
    for canceller in ["stranger", "own", "own", "own", "own"] {
        // Only the first two get as far as settle.
        match seen.len() {
            0 | 1 => shop.mock.fail_settle(Fault::StallAnswer),
            _ => shop.mock.fail_verify(Fault::StallAnswer),
        }
        let waiting = post("own", shop.call(1, "quote")).await;
        shop.mock.stalled().await;
        post(canceller, cancel.clone()).await;
        // So that the line learns of it before the response is made.
        tokio::time::sleep(std::time::Duration::from_millis(600)).await;
        shop.mock.resume();
        let result = reply(waiting).await["result"].take();
        seen.push((result["isError"] != true, shop.mock.settlements().len()));
    }
    assert_eq!(seen, [(true, 1), (true, 2), (true, 2), (true, 2), (false, 2)]);
}

#[tokio::test]
async fn a_payment_over_sse_settles_only_for_its_own_call_and_buys_nothing_else() {
    let shop = Tools::start().await;
    // JavaScript writes a lone surrogate where text was cut within an emoji.
    let post = async |url: String, json: Value| {
        let request = client().post(url).header("content-type", "application/json");
        request.body(json.to_string().replace("<cut>", r"\ud83d")).send().await.unwrap().status()
    };
    let accept =
        async |call: &Value| post(format!("{}/messages/?session_id=1", shop.proxy.url), call.clone()).await;
    let ask = async |operation: &str, call: &Value| {
        let payment = &call["params"]["_meta"]["x402/payment"];
        let body = json!({ "x402Version": 2, "paymentPayload": payment, "paymentRequirements": payment["accepted"] });
        post(format!("{}/{operation}", shop.proxy.inner), body).await
    };
    let [mut sold, verified, mut junk] = [1, 2, 3].map(|id| shop.call(id, "quote"));
    sold["params"]["_meta"]["x402/payment"]["resource"] = json!({ "description": "<cut>" });
    assert_eq!(ask("settle", &sold).await, 409);
    assert_eq!(accept(&sold).await, 202);
    assert_eq!(ask("verify", &sold).await, 200);
    shop.mock.fail_settle(Fault::LoseRequest);
    assert_eq!(ask("settle", &sold).await, 502);
    assert_eq!(ask("settle", &sold).await, 200);
    assert_eq!(ask("settle", &sold).await, 409);

    // The refusal ends its call, and leaves it unspent.
    assert_eq!(accept(&verified).await, 202);
    assert_eq!(ask("verify", &verified).await, 200);
    shop.mock.fail_verify(Fault::Refuse("insufficient_funds"));
    ask("verify", &verified).await;
    assert_eq!(
        refusal(&reply(shop.post("own", &verified).await).await),
        json!([2, "authorization_reused", "unknown"])
    );

    // Nor can it be sent again this way, to this replica or another.
    assert_eq!(accept(&verified).await, 202);
    assert_eq!(ask("verify", &verified).await, 409);

    // A payment that only claims to pass keeps its turn, so its calls are taken for no other request's.
    let mut mislabelled = shop.call(4, "quote");
    let honest = mislabelled.clone();
    mislabelled["params"]["_meta"]["x402/payment"]["accepted"]["extra"]["paymentFlow"] = "other".into();
    assert_eq!(accept(&mislabelled).await, 202);
    let (_, asked) = tokio::join!(accept(&honest), async {
        tokio::time::sleep(std::time::Duration::from_millis(300)).await;
        ask("verify", &honest).await
    });
    assert_eq!(asked, 409);

    junk["params"]["_meta"]["x402/payment"] = json!([1]);
    assert_eq!(accept(&junk).await, 400);
    assert_eq!((shop.mock.settle_calls(), shop.mock.settlements().len()), (2, 1));
}

#[tokio::test]
async fn a_buyer_that_has_paid_sees_neither_a_challenge_nor_a_stream_with_no_reply() {
    let shop = Tools::start().await;
    for (tool, code) in [("impatient", "in_progress"), ("mute", "upstream_unavailable")] {
        for id in [1, 2] {
            assert_eq!(
                refusal(&reply(shop.post("own", shop.call(id, tool)).await).await),
                json!([id, code, "settled"])
            );
        }
    }
    assert_eq!(shop.mock.settlements().len(), 2);
}

#[tokio::test]
async fn what_is_unpaid_or_cannot_be_read_is_never_charged() {
    let shop = Tools::start().await;
    assert_eq!(shop.post("own", shop.call(1, "expired")).await.status(), 404);

    let params =
        json!({ "name": "free", "arguments": "x".repeat(3 << 20), "_meta": { "x402/payment": null } });
    let free = json!({ "jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": params });
    assert!(reply(shop.post("own", free).await).await["result"] == params);

    let twice = shop.call(3, "quote").to_string().replace(r#""name":"quote""#, r#""name":"a","name":"b""#);
    assert_eq!(
        refusal(&reply(shop.post("own", twice).await).await),
        json!([3, "payment_malformed", "unknown"])
    );
    let mut junk = shop.call(4, "quote");
    junk["params"]["_meta"]["x402/payment"] = json!([1]);
    assert_eq!(refusal(&reply(shop.post("own", junk).await).await), json!([4, "payment_malformed", "none"]));

    let (call, mut no_id) = (shop.call(5, "quote").to_string(), shop.call(5, "quote"));
    no_id["id"].take();
    let escaped = format!("[{}]", call.replace("x402/payment", r"x402\u002fpayment"));
    let overridden = call.replace(r#""name":"quote"}"#, r#""name":"quote"},"params":{}"#);
    for hidden in [format!("\u{feff}[{call}]"), format!("[{call}]"), escaped, overridden, no_id.to_string()] {
        assert_eq!(shop.post("own", &hidden).await.status(), 400, "{hidden}");
    }
    // Express would read this key as `x402/payment`.
    let in_utf_7 = call.replace("x402/payment", "+AHg-402/payment");
    for (name, value, status) in [
        ("content-type", "application/json; Charset=UTF-7", 400),
        ("content-type", "application/json; charset=utf-8; charset=utf-7", 400),
        ("content-encoding", "deflate", 400),
        ("content-type", "application/json;charset=\"UTF-8\"", 200),
    ] {
        let request = client().post(format!("{}/mcp", shop.proxy.url)).header(name, value);
        let request = request.header("mcp-session-id", "own").body(in_utf_7.replace("quote", "free"));
        assert_eq!(request.send().await.unwrap().status(), status, "{value}");
    }
    assert_eq!((shop.mock.verify_calls(), shop.mock.settle_calls()), (0, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_result_is_replayed_in_a_new_session_and_never_to_another_or_a_revoked_caller() {
    let (shop, id) = (Tools::start().await, identifier());
    let call = || {
        let mut call = shop.call(1, "quote");
        call["params"]["_meta"]["x402/payment"]["extensions"] =
            json!({ "payment-identifier": { "info": { "id": id } } });
        call
    };
    let first = reply(shop.post_as("alice", "one", call()).await).await;
    assert_eq!(reply(shop.post_as("alice", "two", call()).await).await, first);
    let bobs = reply(shop.post_as("bob", "three", call()).await).await;
    assert_eq!(bobs["result"]["_meta"]["x402-idempotency/problem"]["code"], "identifier_conflict");
    assert_eq!(
        bobs["result"]["_meta"]["x402/payment-response"],
        first["result"]["_meta"]["x402/payment-response"]
    );
    assert_eq!(shop.post_as("revoked", "two", call()).await.status(), 404);
    assert_eq!(shop.mock.settlements().len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "slow without optimisation, and reads the memory from Linux"]
async fn twenty_answers_of_60_mib_are_all_served_within_400_mib() {
    let shop = Tools::start().await;
    let serve = async |id: u32| {
        let mut call = shop.call(id, "long");
        call["params"]["arguments"] = json!({ "id": id });
        let (mut response, mut length) = (shop.post("own", call).await, 0);
        while let Some(chunk) = response.chunk().await.unwrap() {
            length += chunk.len();
        }
        assert!(length > LONG_BYTES, "{length}");
    };
    futures_util::future::join_all((0..20).map(serve)).await;
    let status = std::fs::read_to_string(format!("/proc/{}/status", shop.proxy.process.id())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB")).unwrap();
    let mebibytes = peak.trim().parse::<usize>().unwrap() / 1024;
    println!("the proxy's peak was {mebibytes} MiB");
    assert!(mebibytes < 400 && shop.mock.settlements().len() == 20);
}

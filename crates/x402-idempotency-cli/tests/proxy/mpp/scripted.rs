//! What the official programs cannot be made to do: other methods, junk, and a challenge after a payment.

use std::{
    collections::HashSet,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use axum::{
    Router,
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use bytes::Bytes;
use e2e::{
    chain::{SELLER, TOKEN},
    market::{Market, Network},
    process::eventually,
    seller::serve,
    shop::{Headers, Shop},
    wire::{assert_problem, header, identifier, json},
};
use http::{HeaderMap, HeaderValue, StatusCode};
use serde_json::{Value, json};

use crate::support::{Sidecar, client, whole};

const CHALLENGE: (&str, &str) = ("www-authenticate", r#"Payment id="a", method="evm""#);

struct Seller {
    proxy: Sidecar,
    requests: Arc<AtomicUsize>,
}

fn encode(json: &Value) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(json.to_string())
}

fn credential(method: &str, intent: &str, amount: &str, payload: &Value) -> String {
    let request = match method {
        "stripe" => json!({ "amount": amount, "currency": "usd", "methodDetails": { "networkId": "a" } }),
        _ => {
            json!({ "amount": amount, "currency": TOKEN, "recipient": SELLER, "methodDetails": { "chainId": 84532 } })
        }
    };
    let challenge =
        json!({ "id": identifier(), "method": method, "intent": intent, "request": encode(&request) });
    format!("Payment {}", encode(&json!({ "challenge": challenge, "payload": payload })))
}

/// It makes the calls that `x-test-call` holds, and answers with the receipt in `x-test-receipt`.
async fn answer(headers: HeaderMap, facilitator: String) -> Response {
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap().to_owned());
    let challenge = |status| (status, [CHALLENGE]).into_response();
    if !headers.values().any(|value| value.to_str().unwrap().contains("Payment ")) {
        return challenge(StatusCode::PAYMENT_REQUIRED);
    }
    for (name, verdict) in
        [("verify", "isValid"), ("settle", "success")].into_iter().filter(|_| text("x-test-call").is_some())
    {
        let call = client().post(format!("{facilitator}/{name}")).body(text("x-test-call").unwrap());
        if json(&whole(call).await)[verdict] != true {
            return challenge(StatusCode::PAYMENT_REQUIRED);
        }
    }
    if headers.contains_key("x-test-fails") {
        return challenge(StatusCode::INTERNAL_SERVER_ERROR);
    }
    let body = json!({ "goods": identifier(), "authorization": text("authorization") }).to_string();
    let status = text("x-test-status").map_or(StatusCode::OK, |status| status.parse().unwrap());
    (status, text("x-test-receipt").map(|receipt| [("payment-receipt", receipt)]), body).into_response()
}

async fn open() -> Shop<Seller> {
    let (market, inner, requests) =
        (Market::served().await, Arc::new(Mutex::new(String::new())), Arc::new(AtomicUsize::new(0)));
    let (facilitator, counted) = (inner.clone(), requests.clone());
    let app = Router::new().fallback(move |headers| {
        counted.fetch_add(1, Relaxed);
        answer(headers, facilitator.lock().unwrap().clone())
    });
    let proxy = Sidecar::start(&serve(app).await, market.facilitator_url(), &[]).await;
    inner.lock().unwrap().clone_from(&proxy.inner);
    Shop::listening_at(&proxy.url.clone(), market, Seller { proxy, requests })
}

/// A credential with a new authorization of one payer, and the call that stands for it.
fn sign() -> (String, String) {
    let signature = format!(
        "0x{:0130x}",
        identifier().bytes().fold(0u128, |sum, it| sum.wrapping_mul(131) ^ u128::from(it))
    );
    let authorization = json!({
        "from": format!("0x{}", "ab".repeat(20)), "to": SELLER, "value": "1000", "validAfter": "0",
        "validBefore": (std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() + 300).to_string(),
        "nonce": format!("0x{}", &signature[68..]),
    });
    let terms = json!({ "scheme": "exact", "network": "eip155:84532", "asset": TOKEN, "payTo": SELLER, "amount": "1000", "maxTimeoutSeconds": 300 });
    let payment = json!({ "x402Version": 2, "accepted": terms, "payload": { "signature": signature, "authorization": authorization } });
    let mut flat = authorization;
    (flat["signature"], flat["type"]) = (signature.into(), "authorization".into());
    let call = json!({ "x402Version": 2, "paymentPayload": payment, "paymentRequirements": terms });
    (credential("evm", "charge", "1000", &flat), call.to_string())
}

/// `name` is the credential's header, and `before` is what that holds before it.
async fn buy(
    shop: &Shop<Seller>,
    (name, before): (&str, &str),
    others: Headers<'_>,
) -> http::Response<Bytes> {
    let (credential, call) = sign();
    shop.send(&[&[(name, &*format!("{before}{credential}")), ("x-test-call", &call)], others].concat()).await
}

#[tokio::test]
async fn a_credential_is_no_part_of_the_caller_and_the_rest_of_its_header_is() {
    let shop = open().await;
    let key = |name| ("idempotency-key", name);
    let first = buy(&shop, ("payment-authorization", ""), &[key("a"), ("authorization", "Bearer ann")]).await;
    assert_eq!(json(&first)["authorization"], "Bearer ann");
    assert_eq!(buy(&shop, ("authorization", "Bearer ann, "), &[key("a")]).await.body(), first.body());
    for other in ["", "Bearer eve, "] {
        assert_problem(
            &buy(&shop, ("authorization", other), &[key("a")]).await,
            409,
            "identifier_conflict",
            "settled",
        );
    }
    assert_eq!(shop.settlements(), 1);

    let joined = buy(&shop, ("authorization", "Bearer ann, "), &[key("b")]).await;
    assert!(json(&joined)["authorization"].as_str().unwrap().starts_with("Bearer ann, Payment ey"));
}

#[tokio::test]
async fn a_challenge_under_status_500_is_not_shown_once_money_has_moved() {
    let shop = open().await;
    for _ in ["the sale", "a free run"] {
        let failed = buy(&shop, ("authorization", ""), &[("x-test-fails", "1")]).await;
        assert_eq!((failed.status().as_u16(), &json(&failed)["payment"]), (503, &"settled".into()));
        assert!(!failed.headers().contains_key("www-authenticate"));
    }
    assert_eq!(shop.settlements(), 1);
}

#[tokio::test]
async fn failures_with_no_receipt_use_up_no_free_run_and_a_relayed_receipt_is_not_the_buyers() {
    let shop = open().await;
    for _try in 0..5 {
        // The proxy's own 503 asks for a pause.
        let failing = async || {
            Some(buy(&shop, ("authorization", ""), &[("x-test-status", "504")]).await)
                .filter(|it| it.status() != 503)
        };
        assert_eq!(eventually("the handler", failing).await.status(), 504);
    }
    assert_eq!(shop.settlements(), 1);

    let (shop, relayed) =
        (open().await, encode(&json!({ "status": "success", "method": "evm", "reference": "0xother" })));
    let served = buy(&shop, ("authorization", ""), &[("x-test-receipt", &relayed)]).await;
    let receipt: Value =
        serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(header(&served, "payment-receipt")).unwrap())
            .unwrap();
    assert_eq!(receipt["reference"], shop.settled_transaction());
}

#[tokio::test]
async fn a_credential_that_cannot_be_read_never_reaches_the_app() {
    let (shop, (good, call)) = (open().await, sign());
    let twice = format!("Payment {}", BASE64_URL_SAFE_NO_PAD.encode(r#"{"payload":{},"payload":{}}"#));
    for (headers, cause) in [
        (vec![("authorization", "Payment ?")], "not base64url"),
        (vec![("authorization", "payment   e30")], "lacks its `payload`"),
        (vec![("authorization", &twice)], "duplicate key"),
        (vec![("authorization", &format!("Payment {}", "A".repeat(70_000)))], "over 64 KiB"),
        (
            vec![("authorization", &credential("evm", "charge", "1", &json!({ "type": "authorization" })))],
            "lacks a field",
        ),
        (vec![("authorization", &good), ("payment-authorization", &sign().0)], "more than one"),
        (vec![("authorization", &good), ("payment-signature", "e30=")], "two protocols"),
    ] {
        let refusal = shop.send(&[&headers[..], &[("x-test-call", &call)]].concat()).await;
        assert!(assert_problem(&refusal, 400, "payment_malformed", "none").contains(cause), "{cause}");
    }
    // A server in JavaScript takes this byte for a space, and would read the first of these.
    let hidden = HeaderValue::from_bytes(&[b"Payment\xa0e30, ", good.as_bytes()].concat()).unwrap();
    let refusal = whole(client().get(&shop.proxy.url).header("authorization", hidden)).await;
    assert_problem(&refusal, 400, "payment_malformed", "none");
    assert_eq!((shop.requests.load(Relaxed), shop.settlements()), (0, 0));
}

#[tokio::test]
async fn other_methods_pass_and_are_booked_where_a_receipt_shows_a_charge() {
    let shop = open().await;
    let (paid, spent) = (
        |reference: &str| json!({ "reference": reference }),
        |total: &str| json!({ "reference": "channel", "spent": total }),
    );
    let subscribed = |reference: &str| json!({ "reference": reference, "subscriptionId": "s" });
    let action = |action: &str| json!({ "action": action });
    for (method, intent, amount, payload, fields) in [
        ("tempo", "charge", "0", json!({ "type": "proof" }), paid("free")),
        ("tempo", "charge", "7", json!({}), json!({ "status": "failed", "reference": "0xbad" })),
        ("tempo", "session", "7", action("open"), spent("0")),
        ("tempo", "session", "7", action("topUp"), spent("7")),
        ("tempo", "authorize", "7", json!({}), paid("hold")),
        // A seller that does not read the credential repeats a subscriber's receipt.
        ("made-up", "charge", "999", json!({}), json!({ "reference": "0xd", "method": "tempo" })),
        ("tempo", "charge", "999", json!({}), subscribed("0xe")),
        ("tempo", "session", "7", action("voucher"), spent("14")),
        ("tempo", "subscription", "500", json!({}), subscribed("0xa")),
        ("tempo", "subscription", "500", json!({}), subscribed("0xa")),
        ("evm", "charge", "8", json!({ "type": "hash" }), paid("0xb")),
        ("tempo", "charge", "9", json!({ "type": "transaction" }), paid("0xc")),
        ("stripe", "charge", "150", json!({ "spt": "spt_1" }), paid("pi_1")),
    ] {
        let mut receipt = json!({ "status": "success", "method": method });
        receipt.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        let (credential, receipt) = (credential(method, intent, amount, &payload), encode(&receipt));
        let passed = shop.send(&[("authorization", &credential), ("x-test-receipt", &receipt)]).await;
        assert_eq!(
            (&json(&passed)["authorization"], header(&passed, "payment-receipt")),
            (&credential.into(), &*receipt)
        );
        assert!(
            !["payment-response", "x-payment-identifier-cache"]
                .iter()
                .any(|it| passed.headers().contains_key(*it))
        );
    }
    let sales = shop.proxy.sales(|sales| sales.len() >= 5).await;
    let line = |sale: &Value| {
        json!([sale["scheme"], sale["amount"], sale["transaction"], sale["unprotected"]]).to_string()
    };
    let expected = [
        r#"["tempo/session",null,null,true]"#,
        r#"["tempo/subscription",null,"0xa",true]"#,
        r#"["evm/charge","8","0xb",true]"#,
        r#"["tempo/charge","9","0xc",true]"#,
        r#"["stripe/charge","150","pi_1",true]"#,
    ];
    assert_eq!(
        (sales.len(), sales.iter().map(line).collect::<HashSet<_>>()),
        (5, expected.map(String::from).into())
    );
    assert!(!shop.proxy.process.stderr().contains("ERROR"));
}

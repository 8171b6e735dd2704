//! Stored format version 2, and the kinds that came with it. `fixtures/stored-v2.json` must open whole in every
//! later release, so it is never edited. It was made from the requests below, so their keys are pinned too.

#[expect(dead_code, reason = "every paywall here is guarded")]
mod common;

use std::{
    collections::BTreeMap,
    convert::Infallible,
    time::{Duration, SystemTime},
};

use axum::{
    Router,
    body::Body,
    extract::Request,
    middleware::{Next, from_fn},
    response::Response,
    routing::get,
};
use base64::{Engine, engine::general_purpose::STANDARD};
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tower::ServiceExt;
use x402_idempotency::{
    BoxError, ByHand, Idempotency, IdempotencyBuilder, Route, async_trait,
    guard::{Facilitator, Guard},
    store::{BodyStore, MemoryStore, ResponseWrite, Store, Version, Write},
};

const NOW: Duration = Duration::from_secs(1_798_176_000);
const HOUR: Duration = Duration::from_secs(3600);
const LONG: &str = "goods that are too long for the store";

/// The number of each purchase's payment. The first two have no identifier.
const ABANDONED: usize = 1;
const KEYED: usize = 2;
const IN_BODY_STORE: usize = 3;
const REFUNDED: usize = 4;
const ERASED: usize = 5;

fn request(number: usize, nonce: usize) -> Request {
    let payment = common::payment(number).replace("0xda64fe37", &format!("0x{nonce:08}"));
    let mut payment: Value = serde_json::from_str(&payment).unwrap();
    if number <= KEYED {
        payment["extensions"] = json!({});
    }
    let mut request = common::paid_request(&payment.to_string());
    for (name, value) in [("host", "shop.example:8443"), ("cookie", "b=2; a=1")] {
        request.headers_mut().insert(name, value.parse().unwrap());
    }
    if number == KEYED {
        request.headers_mut().insert("idempotency-key", "order-1".parse().unwrap());
    }
    request
}

/// Takes every payment, or else verifies every one and must settle none.
struct Agreeable {
    settles: bool,
}

#[async_trait]
impl Facilitator for Agreeable {
    async fn verify(&self, _: &str) -> Result<Value, BoxError> {
        Ok(json!({ "isValid": true }))
    }

    async fn settle(&self, _: &str) -> Result<Value, BoxError> {
        assert!(self.settles, "a purchase was charged again");
        Ok(serde_json::from_str(common::RECEIPT)?)
    }

    fn finish_response(&self, _: &mut http::HeaderMap) {}
}

/// Has [`LONG`] under every name.
struct OneBody;

#[async_trait]
impl BodyStore for OneBody {
    async fn put(&self, _: &str, body: Body) -> Result<(), BoxError> {
        body.collect().await.map(drop).map_err(BoxError::from)
    }

    async fn get(&self, name: &str) -> Result<Option<(u64, Body)>, BoxError> {
        Ok(name.starts_with("17981").then(|| (LONG.len() as u64, LONG.into())))
    }

    async fn delete(&self, _: &str) -> Result<(), BoxError> {
        Ok(())
    }

    async fn delete_expired(&self, _: u64) -> Result<(), BoxError> {
        Ok(())
    }
}

fn settings(store: impl Store) -> IdempotencyBuilder {
    Idempotency::builder(store).namespace("shop").clock(|| SystemTime::UNIX_EPOCH + NOW).body_store(OneBody)
}

async fn buy(idempotency: &Idempotency, settles: bool, goods: &'static str, request: Request) -> Response {
    let guard = Guard::new(idempotency.clone(), Agreeable { settles }, ByHand);
    let hooks = guard.clone();
    let paywall = from_fn(move |request: Request, next: Next| {
        let (guard, header) = (hooks.clone(), STANDARD.decode(&request.headers()["payment-signature"]));
        let payment: Value = serde_json::from_slice(&header.unwrap()).unwrap();
        let call =
            json!({ "paymentPayload": payment, "paymentRequirements": payment["accepted"] }).to_string();
        async move {
            guard.verify(&call).await.unwrap();
            let response = next.run(request).await;
            guard.settle(&call).await.unwrap();
            response
        }
    });
    let route = Route::new().any_buyer().max_response_bytes(10).label(|_| Some("label".into()));
    let app =
        Router::new().route("/weather", get(async move || goods).layer(guard.protect_with(paywall, route)));
    let answer: Result<_, Infallible> = app.oneshot(request).await;
    answer.unwrap()
}

async fn filled(fixture: &str) -> MemoryStore {
    let store = MemoryStore::default();
    let fixture: BTreeMap<String, (String, Option<String>)> = serde_json::from_str(fixture).unwrap();
    for (key, (record, response)) in fixture {
        let put = |response| ResponseWrite::Put(hex::decode(response).unwrap().into(), Duration::MAX);
        let write = Write::new(Version::random(), hex::decode(record).unwrap().into());
        store
            .insert(&key.parse().unwrap(), write.with_response(response.map_or(ResponseWrite::Keep, put)))
            .await
            .unwrap();
    }
    store
}

#[tokio::test(start_paused = true)]
async fn version_2_opens_whole() {
    let idempotency = settings(filled(include_str!("fixtures/stored-v2.json")).await).build();

    let retries = [
        (ABANDONED, 200, "goods"),
        (KEYED, 200, "goods"),
        (IN_BODY_STORE, 200, LONG),
        (REFUNDED, 410, "refunded"),
        (ERASED, 410, "no longer"),
    ];
    for (number, status, text) in retries {
        let (head, body) =
            buy(&idempotency, false, "run again", request(number, 100 + number)).await.into_parts();
        let body = String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap();
        assert!(head.status == status && body.contains(text), "{number}: {head:?} {body}");
    }

    let operator = idempotency.operator();
    let inspect = async |number: usize| {
        operator.inspect(operator.key(&format!("pay_{number:032}"), None).unwrap()).await.unwrap().unwrap()
    };
    let expected = json!({
        "id": "3fb9ee2f0bbc7d5a8f4c7d79ea6644f88cc26c4e33448a3cfcff5264c88af4dd", "key": inspect(IN_BODY_STORE).await.key().to_string(),
        "namespace": "shop", "time": NOW.as_secs(), "method": "GET", "route": "/weather", "label": "label",
        "scheme": "exact", "network": "eip155:84532", "asset": "0x036CbD53842c5426634e7929541eC2318f3dCF7e",
        "amount": "1000", "recipient": "0x209693Bc6afc0C5328bA36FaF03C514EF312287C",
        "payer": "0xA12169772DE939471c84cd5790A1D6EF2e06E2d7",
        "transaction": "0xc4d0b33b784b8ff0b0f021eafc126ad2bcf3ec6f0b68ae4c645c204232d8c443",
        "status": 200, "delivered": true, "resent": false, "retried": false, "unprotected": false, "recovered": false, "orphaned": false, "fulfilled": false, "refund": null,
    });
    assert_eq!(json!(inspect(IN_BODY_STORE).await.as_sale()), expected);
    assert!(!inspect(IN_BODY_STORE).await.awaits_ledger());
    assert_eq!(inspect(ERASED).await.as_sale().label, None);

    // The note of its writer's short `record_ttl` limits what the lookup vouches for.
    tokio::time::sleep(HOUR * 2).await;
    let lookup = Request::get("/").header("payment-identifier", "pay_0123456789abcdef").body(Body::empty());
    let answer = idempotency.outcome_lookup().oneshot(lookup.unwrap()).await.unwrap().into_body();
    let answer: Value = serde_json::from_slice(&answer.collect().await.unwrap().to_bytes()).unwrap();
    assert_eq!(answer["remembers_seconds"], HOUR.as_secs());
}

/// The same request as it is stored since: a record of version 4, in a line of version 2 under another key.
#[tokio::test(start_paused = true)]
async fn an_abandoned_purchase_of_version_4_opens_whole() {
    let idempotency = settings(filled(include_str!("fixtures/stored-v4-abandoned.json")).await).build();
    let response = buy(&idempotency, false, "run again", request(ABANDONED, 100)).await;
    assert_eq!(response.into_body().collect().await.unwrap().to_bytes(), "goods");
}

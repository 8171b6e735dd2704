//! Solana payments in a fleet of old and new replicas. The release that took them as opaque wrote
//! `fixtures/stored-solana-v1.json` from the purchases below, so it is never edited.

#[path = "common/listed.rs"]
mod listed;

use std::{
    collections::BTreeMap,
    convert::Infallible,
    sync::Arc,
    time::{Duration, SystemTime},
};

use axum::{body::Body, extract::Request, response::Response};
use base64::{Engine, engine::general_purpose::STANDARD};
use http_body_util::BodyExt;
use listed::Listed;
use serde_json::{Value, json};
use tower::{Layer, Service, ServiceExt, layer::layer_fn, service_fn, util::BoxCloneSyncService};
use x402_idempotency::{
    BoxError, ByHand, Idempotency, Route, async_trait,
    guard::{Checkpoint, Facilitator, Guard},
    store::{Fetch, MemoryStore, ResponseWrite, Store, Version, Write},
};

/// One purchase for each state, by the number in its identifier and of its transaction.
const PAID: usize = 0;
const SETTLING: usize = 1;
const SETTLING_PLAIN: usize = 2;
const PAID_PLAIN: usize = 3;
const NEW: usize = 4;

/// Each key's record and response, in hex.
type Stored = BTreeMap<String, (String, Option<String>)>;
type Seller = BoxCloneSyncService<Request, Response, Infallible>;

fn fixture() -> Stored {
    serde_json::from_str(include_str!("fixtures/stored-solana-v1.json")).unwrap()
}

/// As `@x402/svm` 2.27 made them, with throwaway keys.
fn signed(pointer: &str) -> Value {
    let all: Value = serde_json::from_str(include_str!("fixtures/solana-payments.json")).unwrap();
    all.pointer(pointer).unwrap().clone()
}

fn transaction(number: usize) -> Value {
    signed(&format!("/transactions/{number}"))
}

fn with_junk(transaction: Value) -> Value {
    let mut bytes = STANDARD.decode(transaction.as_str().unwrap()).unwrap();
    bytes[1..65].fill(7);
    STANDARD.encode(bytes).into()
}

fn receipt(success: bool) -> Value {
    json!({ "success": success, "transaction": "5ig", "network": signed("/terms/network") })
}

struct Scripted(bool);

#[async_trait]
impl Facilitator for Scripted {
    async fn verify(&self, _: &str) -> Result<Value, BoxError> {
        Ok(json!({ "isValid": true, "payer": signed("/payer") }))
    }

    async fn settle(&self, _: &str) -> Result<Value, BoxError> {
        Ok(receipt(self.0))
    }

    fn finish_response(&self, _: &mut http::HeaderMap) {}
}

fn guarded(idempotency: &Idempotency, settles: bool) -> Seller {
    let guard = Guard::new(idempotency.clone(), Scripted(settles), ByHand);
    let paywall = layer_fn(|handler: Checkpoint<Seller>| {
        let guard = guard.clone();
        service_fn(move |request: Request| {
            let (guard, mut handler) = (guard.clone(), handler.clone());
            async move {
                let payment = STANDARD.decode(&request.headers()["payment-signature"]).unwrap();
                let (payment, terms) = (String::from_utf8(payment).unwrap(), signed("/terms"));
                let call =
                    format!(r#"{{"paymentPayload":{payment},"paymentRequirements":{}}}"#, sorted(&terms));
                _ = guard.verify(&call).await;
                let response = handler.call(request).await;
                _ = guard.settle(&call).await;
                response
            }
        })
    });
    let handler = Seller::new(service_fn(async |_| Ok(Response::new("goods".into()))));
    Seller::new(guard.protect(paywall).layer(handler))
}

fn plain(idempotency: &Idempotency, route: Route<x402_idempotency::Plain>, settles: bool) -> Seller {
    let paywall = service_fn(move |_| async move {
        let receipt = STANDARD.encode(sorted(&receipt(settles)));
        Ok(Response::builder().header("payment-response", receipt).body(Body::from("goods")).unwrap())
    });
    Seller::new(idempotency.layer_with(route).layer(paywall))
}

fn sorted(json: &Value) -> String {
    let mut json = json.clone();
    json.sort_all_objects();
    json.to_string()
}

/// The status, and `HIT`, `MISS` or the problem's code.
async fn buy(seller: Seller, number: usize, transaction: Value) -> (u16, String) {
    let payload = json!({ "transaction": transaction });
    let payment = json!({ "x402Version": 2, "accepted": signed("/terms"), "payload": payload });
    let request = Request::get("/weather")
        .header("payment-identifier", format!("pay_{number:032}"))
        .header("payment-signature", STANDARD.encode(sorted(&payment)));
    let (head, body) = seller.oneshot(request.body(Body::empty()).unwrap()).await.unwrap().into_parts();
    let body = body.collect().await.unwrap().to_bytes();
    let problem: Value = serde_json::from_slice(&body).unwrap_or_default();
    let mark = head.headers.get("x-payment-identifier-cache").map(|mark| mark.to_str().unwrap());
    tokio::time::sleep(Duration::from_secs(1)).await;
    (head.status.as_u16(), mark.or(problem["code"].as_str()).unwrap().to_owned())
}

fn on(store: impl Store) -> Idempotency {
    Idempotency::builder(store).clock(|| SystemTime::UNIX_EPOCH + Duration::from_secs(1_798_176_000)).build()
}

async fn written(spell: fn(Value) -> Value) -> Stored {
    let store = Arc::new(Listed::default());
    let idempotency = on(store.clone());
    let sellers = [
        guarded(&idempotency, true),
        guarded(&idempotency, false),
        plain(&idempotency, Route::new(), false),
        plain(&idempotency, Route::new(), true),
    ];
    for (number, seller) in (PAID..).zip(sellers) {
        buy(seller, number, spell(transaction(number))).await;
    }
    let (mut written, keys) = (Stored::new(), store.keys.lock().unwrap().clone());
    for key in keys {
        let entry = store.get(&key, Fetch::WithResponse).await.unwrap().unwrap();
        written.insert(key.to_string(), (hex::encode(entry.record()), entry.response().map(hex::encode)));
    }
    written
}

fn is_binding((record, _): &(String, Option<String>)) -> bool {
    record.starts_with(&hex::encode("B"))
}

/// So an old replica finds each purchase, although it cannot read it. An altered copy has the original's binding.
#[tokio::test(start_paused = true)]
async fn this_release_writes_each_purchase_where_the_old_one_did_and_one_binding_for_each_message() {
    for spell in [|transaction| transaction, with_junk] {
        let mut written = written(spell).await;
        let (old_bindings, purchases): (Stored, Stored) =
            fixture().into_iter().partition(|(_, it)| is_binding(it));
        for key in purchases.keys() {
            assert!(written.remove(key).unwrap().0.starts_with("5004"), "{key}");
        }
        assert!(written.values().all(|binding| old_bindings.values().any(|old| old == binding)));
        assert_eq!(
            written.keys().collect::<Vec<_>>(),
            [
                "7456eda466f89f96ad3f7ba42f0865c3678a9478b6a996cfcee76ca51f9f10b8",
                "9b5024620e6c0b076137c08bc2eab4dedd6098967e45cafa0f3f3f8e0ed62605"
            ],
            "these are part of the stored format too"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn what_the_old_release_wrote_keeps_working() {
    let store = MemoryStore::default();
    for (key, (record, response)) in fixture() {
        let put = |response| ResponseWrite::Put(hex::decode(response).unwrap().into(), Duration::MAX);
        let write = Write::new(Version::random(), hex::decode(record).unwrap().into());
        let write = write.with_response(response.map_or(ResponseWrite::Keep, put));
        assert!(store.insert(&key.parse().unwrap(), write).await.unwrap().is_none());
    }
    let idempotency = on(store);
    let (guarded, strict) =
        (guarded(&idempotency, true), plain(&idempotency, Route::new().replay_same_payload(), true));
    for (seller, number, transaction, status, outcome) in [
        (&guarded, PAID, transaction(NEW), 200, "HIT"),
        // It names no payer, so nothing can show a guard whose guessable identifier this is.
        (&guarded, PAID_PLAIN, transaction(NEW), 403, "replay_denied"),
        (&plain(&idempotency, Route::new(), true), PAID_PLAIN, transaction(NEW), 200, "HIT"),
        (&strict, PAID, transaction(PAID), 200, "HIT"),
        (&strict, PAID_PLAIN, transaction(PAID_PLAIN), 200, "HIT"),
        (&strict, PAID, transaction(NEW), 403, "replay_denied"),
        (&guarded, PAID, signed("/stranger"), 409, "identifier_conflict"),
        (&guarded, NEW, transaction(PAID), 409, "authorization_reused"),
        (&guarded, NEW, with_junk(transaction(PAID)), 409, "authorization_reused"),
        (&guarded, NEW, with_junk(transaction(SETTLING)), 409, "authorization_reused"),
        (&guarded, SETTLING_PLAIN, transaction(NEW), 503, "payment_unresolved"),
        // It is on a known rail now, so it is presented again.
        (&guarded, SETTLING, transaction(NEW), 200, "HIT"),
    ] {
        assert_eq!(buy(seller.clone(), number, transaction).await, (status, outcome.into()), "{number}");
    }
}

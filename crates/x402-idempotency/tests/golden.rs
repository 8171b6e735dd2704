//! Stored format versions 1 and 4, of the same purchases. `fixtures/stored-v1.json` and `stored-v4.json` must open
//! whole in every later release, so they are never edited: a new format gets a fixture of its own.
//!
//! The fixture's keys and fingerprints were made from the requests below, so they are pinned too.

mod common;
#[path = "common/listed.rs"]
mod listed;

use std::{
    collections::BTreeMap,
    convert::Infallible,
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use axum::{body::Body, extract::Request, response::Response};
use http::{HeaderMap, HeaderName, Method};
use http_body_util::{BodyExt, Full};
use listed::Listed;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tower::{Layer, Service, ServiceExt, layer::layer_fn, service_fn, util::BoxCloneSyncService};
use x402_idempotency::{
    BoxError, ByHand, Idempotency, Receipt, Route, async_trait,
    guard::{Facilitator, Guard},
    operator::Standing,
    store::{Fetch, MemoryStore, ResponseWrite, Store, Version, Write},
};

/// Shortly before the fixture's payment expires.
const NOW: Duration = Duration::from_secs(1_798_176_000);

/// One purchase for each state, by the number in its identifier.
const RUNNING: usize = 1;
const SETTLING: usize = 2;
const SETTLING_PLAIN: usize = 3;
const PAID: usize = 4;
const OWED: usize = 5;
const NOT_KEPT: usize = 6;
const UNPROVEN: usize = 7;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Stored {
    record: String,
    response: Option<String>,
}

fn fixture(text: &str) -> BTreeMap<String, Stored> {
    serde_json::from_str(text).unwrap()
}

fn payment(number: usize) -> String {
    common::payment(number).replace("0xda64fe37", &format!("0x{number:08}"))
}

/// A request with every part that a fingerprint can list, and one of each kind of body.
fn request(number: usize, payment: &str) -> Request {
    let mut request = common::paid_request(payment);
    *request.method_mut() = Method::POST;
    *request.uri_mut() = "/v1/caf%C3%A9?z=1&a=x+y&a=%2B&flag".parse().unwrap();
    let (media_type, body) = match number {
        SETTLING => ("application/x-www-form-urlencoded", "b=2&a=%31"),
        OWED => (
            "multipart/form-data; boundary=b",
            "--b\r\ncontent-disposition: form-data; name=a\r\n\r\n1\r\n--b--\r\n",
        ),
        NOT_KEPT => ("text/plain; charset=utf-16", "ab"),
        _ => ("application/json", r#"{"b":[1.50,null,true],"a":"\u00e9"}"#),
    };
    for (name, value) in
        [("content-type", media_type), ("range", "bytes=0-"), ("authorization", "Bearer t"), ("x-model", "m")]
    {
        request.headers_mut().insert(name, value.parse().unwrap());
    }
    request.headers_mut().insert("x-case", number.into());
    *request.body_mut() = body.into();
    request
}

fn case(headers: &HeaderMap) -> usize {
    headers["x-case"].to_str().unwrap().parse().unwrap()
}

fn route<Mode>() -> Route<Mode> {
    Route::new()
        .scope(|request| (case(&request.headers) == OWED).then(|| "tenant".into()))
        .fingerprint_header(HeaderName::from_static("x-model"))
        .operation_id(|_| Some("order-1".into()))
        .max_response_bytes(100)
        .wait(Duration::from_millis(1))
}

fn goods(text: &'static str) -> Response {
    let trailers = HeaderMap::from_iter([(HeaderName::from_static("x-sum"), 7.into())]);
    let body = Full::from(text).with_trailers(async { Some(Ok::<_, Infallible>(trailers)) });
    Response::builder().status(201).header("x-note", "a").header("x-note", "b").body(Body::new(body)).unwrap()
}

/// Keeps the settle requests that it gets, and answers them with `settle`.
struct Scripted {
    settle: Value,
    requests: Arc<Mutex<Vec<String>>>,
}

#[async_trait]
impl Facilitator for Scripted {
    async fn verify(&self, _: &str) -> Result<Value, BoxError> {
        Ok(json!({ "isValid": true }))
    }

    async fn settle(&self, request: &str) -> Result<Value, BoxError> {
        self.requests.lock().unwrap().push(request.to_owned());
        Ok(self.settle.clone())
    }

    fn finish_response(&self, _: &mut http::HeaderMap) {}
}

fn settle_request(number: usize) -> String {
    let terms =
        r#"{"amount":"1000","asset":"0x036CbD53842c5426634e7929541eC2318f3dCF7e","maxTimeoutSeconds":300}"#;
    format!(r#"{{"x402Version":2,"paymentPayload":{},"paymentRequirements":{terms}}}"#, payment(number))
}

type Seller = BoxCloneSyncService<Request, Response, Infallible>;

/// A guarded seller whose paywall presents the payment of purchase `number`.
fn guarded(idempotency: &Idempotency, facilitator: Scripted, number: usize, handler: Seller) -> Seller {
    let guard = Guard::new(idempotency.clone(), facilitator, ByHand);
    let paywall = layer_fn(|handler: x402_idempotency::guard::Checkpoint<Seller>| {
        let guard = guard.clone();
        service_fn(move |request| {
            let (guard, mut handler) = (guard.clone(), handler.clone());
            async move {
                if number == OWED {
                    _ = guard.settle(&settle_request(number)).await;
                }
                _ = guard.verify(&settle_request(number)).await;
                let response = handler.call(request).await;
                _ = guard.settle(&settle_request(number)).await;
                response
            }
        })
    });
    Seller::new(guard.protect_with(paywall, route()).layer(handler))
}

fn plain(idempotency: &Idempotency, paywall: Seller) -> Seller {
    Seller::new(idempotency.layer_with(route()).layer(paywall))
}

fn answering(response: fn() -> Response) -> Seller {
    Seller::new(service_fn(move |_| async move { Ok(response()) }))
}

fn on(store: impl Store) -> Idempotency {
    Idempotency::builder(store).namespace("shop").clock(|| SystemTime::UNIX_EPOCH + NOW).build()
}

fn succeeding(requests: &Arc<Mutex<Vec<String>>>) -> Scripted {
    Scripted { settle: serde_json::from_str(common::RECEIPT).unwrap(), requests: requests.clone() }
}

#[tokio::test(start_paused = true)]
async fn version_1_opens_whole() {
    opens_whole(include_str!("fixtures/stored-v1.json")).await;
}

#[tokio::test(start_paused = true)]
async fn version_4_opens_whole() {
    opens_whole(include_str!("fixtures/stored-v4.json")).await;
}

async fn opens_whole(text: &str) {
    let store = MemoryStore::default();
    for (key, stored) in fixture(text) {
        let mut write = Write::new(Version::random(), hex::decode(stored.record).unwrap().into());
        if let Some(response) = stored.response {
            write =
                write.with_response(ResponseWrite::Put(hex::decode(response).unwrap().into(), Duration::MAX));
        }
        assert!(store.insert(&key.parse().unwrap(), write).await.unwrap().is_none());
    }
    let (idempotency, presented) = (on(store), Arc::default());
    let operator = idempotency.operator();
    let inspect = async |number: usize| {
        let key = operator.key(&format!("pay_{number:032}"), (number == OWED).then_some("tenant")).unwrap();
        operator.inspect(key).await.unwrap().unwrap()
    };
    let standings = [
        Standing::InProgress,
        Standing::Unresolved,
        Standing::Unresolved,
        Standing::Settled,
        Standing::Settled,
        Standing::Settled,
        Standing::Unproven,
    ];
    for (number, standing) in (RUNNING..).zip(standings) {
        let purchase = inspect(number).await;
        assert_eq!((purchase.standing(), purchase.claimed_at()), (standing, SystemTime::UNIX_EPOCH + NOW));
        assert_eq!(purchase.receipt().is_some(), standing == Standing::Settled);
    }
    let pinned = inspect(SETTLING).await;
    assert_eq!(
        (pinned.presentations(), pinned.authorization().unwrap().transaction()),
        (Some(1), Some("0xabc"))
    );
    assert_eq!(inspect(SETTLING_PLAIN).await.authorization().unwrap().amount(), Some("1000"));

    let retry = async |number, payment: &str| {
        let seller = guarded(&idempotency, succeeding(&presented), number, answering(|| goods("run again")));
        seller.oneshot(request(number, payment)).await.unwrap()
    };
    for (number, status) in [(RUNNING, 503), (SETTLING_PLAIN, 503), (NOT_KEPT, 410)] {
        assert_eq!(retry(number, &payment(number)).await.status(), status);
    }
    for (number, text) in [(SETTLING, "goods"), (PAID, "goods"), (OWED, "run again"), (UNPROVEN, "goods")] {
        let (head, body) = retry(number, &payment(number)).await.into_parts();
        let body = body.collect().await.unwrap();
        assert_eq!((head.status.as_u16(), &body.trailers().unwrap()["x-sum"]), (201, &7.into()));
        assert_eq!(head.headers.get_all("x-note").iter().collect::<Vec<_>>(), ["a", "b"]);
        assert_eq!(body.to_bytes(), text);
        let receipt = Receipt::from_headers(&head.headers).map(|receipt| receipt.as_json().clone());
        assert_eq!(receipt, (number != UNPROVEN).then(|| succeeding(&presented).settle));
    }
    let mut pinned: Value = serde_json::from_str(&settle_request(SETTLING)).unwrap();
    pinned["paymentPayload"].as_object_mut().unwrap().remove("extensions");
    let sent: Vec<Value> =
        presented.lock().unwrap().iter().map(|it| serde_json::from_str(it).unwrap()).collect();
    assert_eq!(sent, [pinned]);

    let strict =
        idempotency.layer_with(route().replay_same_payload()).layer(answering(|| goods("charged again")));
    assert_eq!(
        strict.oneshot(request(PAID, &payment(PAID))).await.unwrap().status(),
        201,
        "the payment's digest"
    );
    let reused = payment(PAID).replace("pay_0", "pay_9");
    assert_eq!(retry(PAID, &reused).await.status(), 409, "the binding");
}

#[tokio::test(start_paused = true)]
async fn this_release_writes_version_4() {
    let store = Arc::new(Listed::default());
    let (idempotency, presented) = (on(store.clone()), Arc::default());
    let pending =
        Scripted { settle: json!({ "success": false, "transaction": "0xabc" }), requests: Arc::default() };
    let never = Seller::new(service_fn(|_| std::future::pending()));
    let sellers = [
        guarded(&idempotency, succeeding(&presented), RUNNING, never),
        guarded(&idempotency, pending, SETTLING, answering(|| goods("goods"))),
        plain(&idempotency, answering(|| Response::builder().status(502).body(Body::empty()).unwrap())),
        guarded(&idempotency, succeeding(&presented), PAID, answering(|| goods("goods"))),
        guarded(&idempotency, succeeding(&presented), OWED, answering(|| panic!("the response is owed"))),
        plain(&idempotency, answering(|| common::paid_response(vec![0; 101]))),
        plain(&idempotency, answering(|| goods("goods"))),
    ];
    for (number, seller) in (RUNNING..).zip(sellers) {
        tokio::spawn(async move {
            seller.oneshot(request(number, &payment(number))).await.unwrap().into_body().collect().await
        });
    }
    tokio::time::sleep(Duration::from_secs(1)).await;

    let mut written = BTreeMap::new();
    let keys = store.keys.lock().unwrap().clone();
    for key in keys {
        let entry = store.get(&key, Fetch::WithResponse).await.unwrap().unwrap();
        written.insert(
            key.to_string(),
            Stored { record: hex::encode(entry.record()), response: entry.response().map(hex::encode) },
        );
    }
    assert!(
        written == fixture(include_str!("fixtures/stored-v4.json")),
        "the stored format changed to:\n{}",
        serde_json::to_string_pretty(&written).unwrap()
    );
}

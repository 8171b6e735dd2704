//! The plain layer, over a paywall that takes every payment and a store of one record.

use std::{
    convert::Infallible,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::body::Body;
use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use http::{HeaderMap, Request, Response, StatusCode, request};
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};
use tower::{Layer, ServiceExt, service_fn};
use x402_idempotency::{
    Idempotency, Plain, Route, async_trait, headers,
    store::{Entry, Fetch, Key, ResponseWrite, Store, StoreError, Version, Write},
};

pub const IDENTIFIER: &str = "order_0123456789abcdef";

/// A v2 payment with no identifier of its own.
pub fn payment() -> Value {
    json!({
        "x402Version": 2,
        "accepted": {
            "scheme": "exact", "network": "eip155:84532", "asset": "0xa55e7", "amount": "1000",
            "payTo": "0x5e11e2", "maxTimeoutSeconds": 300, "extra": { "name": "USDC" },
        },
        "payload": {
            "signature": "0xabcdef",
            "authorization": {
                "from": "0xbe11a", "to": "0x5e11e2", "value": "1000", "validBefore": "1900000000", "nonce": "0xc0ffee",
            },
        },
    })
}

/// A `POST` that carries the identifier and `payment`.
pub fn paying(payment: impl AsRef<[u8]>) -> request::Builder {
    with_header(STANDARD.encode(payment))
}

pub fn with_header(header: impl AsRef<[u8]>) -> request::Builder {
    Request::post("/")
        .header(headers::PAYMENT_IDENTIFIER, IDENTIFIER)
        .header(headers::PAYMENT_SIGNATURE, header.as_ref())
}

pub fn paid(mut response: Response<Body>) -> Response<Body> {
    let receipt = STANDARD.encode(r#"{"success":true,"transaction":"0x7a","network":"eip155:84532"}"#);
    response.headers_mut().insert(headers::PAYMENT_RESPONSE, receipt.parse().unwrap());
    response
}

#[derive(Debug, PartialEq)]
pub struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub trailers: Option<HeaderMap>,
}

impl Answer {
    /// `MISS`, `HIT`, or the problem's code.
    pub fn outcome(&self) -> String {
        match self.headers.get(headers::CACHE) {
            Some(mark) => mark.to_str().unwrap().to_owned(),
            None => self.problem()["code"].as_str().unwrap().to_owned(),
        }
    }

    pub fn problem(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }
}

pub struct PlainLayer {
    pub idempotency: Idempotency,
    route: Route<Plain>,
    pub shelf: Arc<Shelf>,
    /// The requests that reached the paywall.
    pub reached: Arc<Mutex<Vec<request::Parts>>>,
}

impl PlainLayer {
    /// Runs `case` on a new layer, on virtual time, and waits for its tasks to end.
    pub fn run(case: impl AsyncFnOnce(&Self)) {
        Self::run_with(Route::new(), case);
    }

    pub fn run_with(route: Route<Plain>, case: impl AsyncFnOnce(&Self)) {
        thread_local! {
            static RUNTIME: Runtime =
                Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        }
        let shelf = Arc::new(Shelf::default());
        let layer =
            Self { idempotency: Idempotency::new(shelf.clone()), route, shelf, reached: Arc::default() };
        RUNTIME.with(|runtime| {
            runtime.block_on(async {
                case(&layer).await;
                layer.idempotency.shutdown().await;
            });
        });
    }

    pub async fn send(&self, request: Request<Body>) -> Answer {
        self.send_for(request, paid(Response::new("goods".into()))).await
    }

    /// `response` is what the paywall answers, if it is reached.
    pub async fn send_for(&self, request: Request<Body>, response: Response<Body>) -> Answer {
        let (reached, response) = (self.reached.clone(), Arc::new(Mutex::new(Some(response))));
        let paywall = service_fn(move |request: Request<Body>| {
            reached.lock().unwrap().push(request.into_parts().0);
            std::future::ready(Ok::<_, Infallible>(response.lock().unwrap().take().unwrap()))
        });
        let layer = self.idempotency.layer_with(self.route.clone().wait(Duration::from_millis(1)));
        let Ok(response) = layer.layer(paywall).oneshot(request).await;
        let (head, body) = response.into_parts();
        let body = body.collect().await.unwrap();
        let trailers = body.trailers().cloned();
        Answer { status: head.status, headers: head.headers, body: body.to_bytes(), trailers }
    }

    pub fn paywall_calls(&self) -> usize {
        self.reached.lock().unwrap().len()
    }
}

/// One record, under any key, that a check can read and replace.
#[derive(Default)]
pub struct Shelf(pub Mutex<Option<Entry>>);

impl Shelf {
    pub fn entry(&self) -> Option<Entry> {
        self.0.lock().unwrap().clone()
    }

    fn put(&self, write: &Write) {
        let response = match write.response() {
            ResponseWrite::Keep => self.entry().and_then(|entry| entry.response().cloned()),
            ResponseWrite::Clear => None,
            ResponseWrite::Put(bytes, _) => Some(bytes.clone()),
        };
        let entry = Entry::new(write.version(), write.record().clone(), response, Duration::ZERO);
        *self.0.lock().unwrap() = Some(entry);
    }
}

#[async_trait]
impl Store for Shelf {
    async fn insert(&self, _: &Key, write: Write) -> Result<Option<Entry>, StoreError> {
        let found = self.entry();
        if found.is_none() {
            self.put(&write);
        }
        Ok(found)
    }

    async fn get(&self, _: &Key, _: Fetch) -> Result<Option<Entry>, StoreError> {
        Ok(self.entry())
    }

    async fn swap(&self, _: &Key, expected: Version, write: Write) -> Result<bool, StoreError> {
        let is_current = self.entry().is_some_and(|entry| entry.version() == expected);
        if is_current {
            self.put(&write);
        }
        Ok(is_current)
    }

    async fn remove(&self, _: &Key, expected: Version) -> Result<bool, StoreError> {
        Ok(self.0.lock().unwrap().take_if(|entry| entry.version() == expected).is_some())
    }

    async fn list_open(&self, _: Option<&Key>, _: usize) -> Result<Vec<Key>, StoreError> {
        Ok(Vec::new())
    }

    async fn age(&self) -> Result<Duration, StoreError> {
        Ok(Duration::ZERO)
    }
}

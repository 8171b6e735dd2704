//! The workload that all benchmarks share: real payments, and routes that do nothing but answer.

pub mod process;

use std::time::{Duration, Instant};

use axum::{
    Router,
    body::Body,
    extract::Request,
    middleware::{Next, from_fn},
    response::Response,
    routing::{MethodRouter, post},
};
use base64::{Engine, engine::general_purpose::STANDARD};

use http::{HeaderValue, StatusCode};
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tower::Service;
use x402_idempotency::{
    BoxError, ByHand, Guarded, Idempotency, Route, async_trait,
    guard::{Facilitator, Guard},
    headers,
    store::MemoryStore,
};

/// As `@x402/fetch` sent it: 1,428 bytes in base64.
const PAYMENT: &str = include_str!("../../crates/x402-idempotency/tests/fixtures/payment.json");

const PAYER: &str = "0xA12169772DE939471c84cd5790A1D6EF2e06E2d7";

/// One purchase's name.
#[derive(Clone, Copy, Debug)]
pub struct Id(u128);

impl Id {
    /// One never used before.
    pub fn random() -> Self {
        Self(rand::random())
    }

    /// A request for the purchase, with a new nonce and signature. It also has the header by which
    /// other middleware knows a retry.
    pub fn request(self) -> Request {
        self.request_for("/paid")
    }

    /// The same, for another target.
    pub fn request_for(self, target: &'static str) -> Request {
        let (id, unique) = (format!("pay_{:032x}", self.0), format!("0x{:032x}", rand::random::<u128>()));
        let payment = PAYMENT
            .trim_end()
            .replacen("pay_07baf59c3c544885b9df549b5e4ebe99", &id, 1)
            .replacen("0xda64fe373e5539aeeb10546bdd404114", &unique, 1)
            .replacen("0x58725678dcd4e9b3c1c3f04854a7c897", &unique, 1);
        let request = Request::post(target).header("host", "localhost").header("idempotency-key", id);
        request.header(headers::PAYMENT_SIGNATURE, STANDARD.encode(payment)).body(Body::empty()).unwrap()
    }
}

/// A stock client's request: a new nonce and signature, and nothing that names a purchase.
pub fn stock_request() -> Request {
    stock_request_from(PAYER)
}

/// The same, from a wallet that has not bought before.
pub fn new_buyers_request() -> Request {
    stock_request_from(&format!("0x{:040x}", rand::random::<u128>()))
}

fn stock_request_from(payer: &str) -> Request {
    let mut request = Id::random().request();
    let all = request.headers_mut();
    let mut payment: Value =
        serde_json::from_slice(&STANDARD.decode(&all[headers::PAYMENT_SIGNATURE]).unwrap()).unwrap();
    payment["extensions"] = json!({});
    payment["payload"]["authorization"]["from"] = payer.into();
    all.insert(headers::PAYMENT_SIGNATURE, STANDARD.encode(payment.to_string()).parse().unwrap());
    all.remove("idempotency-key");
    request
}

/// A request with no payment.
pub fn unpaid_request() -> Request {
    Request::post("/paid").header("host", "localhost").header("accept", "*/*").body(Body::empty()).unwrap()
}

fn receipt() -> Value {
    json!({
        "network": "eip155:84532",
        "payer": PAYER,
        "success": true,
        "transaction": "0xc4d0b33b784b8ff0b0f021eafc126ad2bcf3ec6f0b68ae4c645c204232d8c443",
    })
}

/// A handler that makes `bytes` and answers them with a receipt, as it would look from outside a paywall.
pub fn handler(bytes: usize) -> MethodRouter {
    let receipt = HeaderValue::try_from(STANDARD.encode(receipt().to_string())).unwrap();
    post(move || async move { ([(headers::PAYMENT_RESPONSE, receipt)], vec![b'x'; bytes]) })
}

/// Mounts a route at `/paid`, ready to serve.
pub fn app(route: MethodRouter) -> Router {
    Router::new().route("/paid", route).with_state(())
}

/// A memory store that no benchmark fills.
pub fn roomy_memory() -> MemoryStore {
    MemoryStore::with_budget(8 << 30)
}

/// The plain layer round [`handler`].
pub fn plain(idempotency: &Idempotency, bytes: usize) -> Router {
    app(handler(bytes).layer(idempotency.layer()))
}

/// A guard round [`handler`].
pub fn guarded(idempotency: &Idempotency, bytes: usize) -> Router {
    guard_round(idempotency, handler(bytes), Route::new())
}

/// A guard with the least paywall there can be, and a facilitator that answers at once.
pub fn guard_round(idempotency: &Idempotency, handler: MethodRouter, route: Route<Guarded>) -> Router {
    let guard = Guard::new(idempotency.clone(), Agreeable, ByHand);
    let hooks = guard.clone();
    let paywall = from_fn(move |request: Request, next: Next| pay(hooks.clone(), request, next));
    app(handler.layer(guard.protect_with(paywall, route)))
}

async fn pay(guard: Guard, request: Request, next: Next) -> Response {
    let Some(header) = request.headers().get(headers::PAYMENT_SIGNATURE) else {
        return next.run(request).await;
    };
    let payment = String::from_utf8(STANDARD.decode(header).unwrap()).unwrap();
    // The timeout is long enough for the fixed expiry of the payment, whatever today's date.
    let terms = r#"{"amount":"1000","maxTimeoutSeconds":4000000000}"#;
    let call = format!(r#"{{"x402Version":2,"paymentPayload":{payment},"paymentRequirements":{terms}}}"#);
    guard.verify(&call).await.unwrap();
    let response = next.run(request).await;
    guard.settle(&call).await.unwrap();
    response
}

struct Agreeable;

#[async_trait]
impl Facilitator for Agreeable {
    async fn verify(&self, _: &str) -> Result<Value, BoxError> {
        Ok(json!({ "isValid": true }))
    }

    async fn settle(&self, _: &str) -> Result<Value, BoxError> {
        Ok(receipt())
    }

    fn finish_response(&self, _: &mut http::HeaderMap) {}
}

/// What every response of a timed run must be, so that no shortcut is timed.
#[derive(Clone, Copy, Debug)]
pub struct Expected {
    /// Its status.
    pub status: StatusCode,
    /// A header that it has, and its value.
    pub header: Option<(&'static str, &'static str)>,
}

impl Expected {
    /// Any 200.
    pub const OK: Self = Self { status: StatusCode::OK, header: None };
    /// A first request through the layer.
    pub const MISS: Self = Self { header: Some(("x-payment-identifier-cache", "MISS")), ..Self::OK };
    /// A replay by the layer.
    pub const HIT: Self = Self { header: Some(("x-payment-identifier-cache", "HIT")), ..Self::OK };
}

/// Sends the requests one after another and reads each body. Making them is not timed.
pub async fn time<S>(app: &mut S, requests: Vec<Request>, expected: Expected) -> Duration
where
    S: Service<Request, Response = Response, Error = std::convert::Infallible>,
{
    let mut heads = None;
    let start = Instant::now();
    for request in requests {
        let Ok(response) = app.call(request).await;
        let (head, body) = response.into_parts();
        assert_eq!(head.status, expected.status);
        std::hint::black_box(body.collect().await.unwrap());
        heads = Some(head);
    }
    let elapsed = start.elapsed();
    // Of the last response only, since looking up a header takes a part of what is measured.
    if let (Some(head), Some((name, value))) = (heads, expected.header) {
        assert_eq!(head.headers[name], value);
    }
    elapsed
}

/// The middle value.
pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The URL of a server that `benches/run` started.
pub fn server_url(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set; run this through benches/run"))
}

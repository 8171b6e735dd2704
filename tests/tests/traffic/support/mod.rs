//! An `x402-axum` seller in this process, on the mock facilitator.

pub mod books;
pub mod feed;
pub mod meddler;
pub mod stock;
pub mod store;

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use axum::{Router, body::Body, routing::MethodRouter};
use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use e2e::{handler, paywall::Layering, wire};
use http::{Request, Response};
use http_body_util::BodyExt;
use serde_json::Value;
use tower::{ServiceExt, util::MapRequestLayer};
use x402_axum::{X402Middleware, paygate::PaygateProtocol};
use x402_idempotency::{
    BoxError, Guarded, Idempotency, IdempotencyBuilder, Route, headers, store::MemoryStore,
};
use x402_idempotency_testkit::{MockFacilitator, TestBuyer, price_tag};
use x402_idempotency_x402rs::Guard;
use x402_types::facilitator::Facilitator;

/// The plain layer and the guard, each with these calls made on its `Route`.
macro_rules! both {
    ($($settings:tt)*) => {
        [e2e::paywall::Layering::Plain(x402_idempotency::Route::new() $($settings)*), guarded!($($settings)*)]
    };
}

macro_rules! guarded {
    ($($settings:tt)*) => {
        e2e::paywall::Layering::Guarded(x402_idempotency::Route::new() $($settings)*)
    };
}

pub const ID: &str = "order_7f3a9c41d08e5b62a4c97e10f8d3b526";
pub const KIB: usize = 1024;
pub const MIB: usize = 1024 * KIB;

pub fn settings() -> IdempotencyBuilder {
    Idempotency::builder(MemoryStore::default())
}

pub fn steered() -> MethodRouter {
    handler::steered(|| {})
}

/// Sells every path.
#[derive(Clone)]
pub struct Shop {
    pub mock: MockFacilitator,
    pub idempotency: Idempotency,
    pub app: Router,
    pub buyer: TestBuyer,
    pub is_guarded: bool,
    runs: Arc<AtomicUsize>,
}

impl Shop {
    pub fn new(layering: Layering) -> Self {
        Self::selling(steered(), layering)
    }

    pub fn selling(handler: MethodRouter, layering: Layering) -> Self {
        Self::with(settings(), handler, layering)
    }

    pub fn with(settings: IdempotencyBuilder, handler: MethodRouter, layering: Layering) -> Self {
        Self::priced(price_tag(1000), settings.build(), handler, layering)
    }

    pub fn priced(
        price: impl PaygateProtocol,
        idempotency: Idempotency,
        handler: MethodRouter,
        layering: Layering,
    ) -> Self {
        Self::wired(price, idempotency, handler, layering, MockFacilitator::new(), |mock| mock)
    }

    /// Guarded, with a paywall that settles before the handler.
    pub fn settling_first(settings: IdempotencyBuilder, route: Route<Guarded>) -> Self {
        let mut shop = Self::with(settings, steered(), guarded!());
        let guard = Guard::new(shop.idempotency.clone(), shop.mock.clone(), shop.mock.clone());
        let paywall = X402Middleware::from_facilitator(guard.facilitator()).settle_before_execution();
        let runs = shop.runs.clone();
        let handler = handler::steered(move || _ = runs.fetch_add(1, Relaxed));
        let paid = handler.layer(guard.protect_with(paywall.with_price_tag(price_tag(1000)), route));
        shop.app = Router::new().route("/{*path}", paid);
        shop.buyer = TestBuyer::new(shop.app.clone());
        shop
    }

    /// `facilitator` stands in front of the mock.
    pub fn wired<F: Facilitator<Error = BoxError> + Clone + Send + Sync + 'static>(
        price: impl PaygateProtocol,
        idempotency: Idempotency,
        handler: MethodRouter,
        layering: Layering,
        mock: MockFacilitator,
        facilitator: impl FnOnce(MockFacilitator) -> F,
    ) -> Self {
        let (facilitator, runs) = (facilitator(mock.clone()), Arc::<AtomicUsize>::default());
        let counted = runs.clone();
        let handler: MethodRouter = handler.layer(MapRequestLayer::new(move |request: Request<Body>| {
            counted.fetch_add(1, Relaxed);
            request
        }));
        let is_guarded = matches!(layering, Layering::Guarded(_));
        let paid = match layering {
            Layering::Bare => unreachable!("every test here is of the layer"),
            Layering::Plain(route) => {
                let paid: MethodRouter =
                    handler.layer(X402Middleware::from_facilitator(facilitator).with_price_tag(price));
                paid.layer(idempotency.layer_with(route))
            }
            Layering::Guarded(route) => {
                let guard = Guard::new(idempotency.clone(), facilitator, mock.clone());
                let paywall = X402Middleware::from_facilitator(guard.facilitator()).with_price_tag(price);
                handler.layer(guard.protect_with(paywall, route))
            }
        };
        let app = Router::new().route("/{*path}", paid);
        Self { mock, idempotency, buyer: TestBuyer::new(app.clone()), app, is_guarded, runs }
    }

    /// A new authorization.
    pub async fn sign(&self, identifier: Option<&str>) -> Value {
        self.buyer.sign(&get(&[]), identifier).await.unwrap()
    }

    /// Makes or retries the purchase [`ID`], with a new authorization.
    pub async fn buy(&self, request: Request<impl Into<Body>>) -> Response<Bytes> {
        self.buy_as(ID, request).await
    }

    pub async fn buy_as(&self, identifier: &str, request: Request<impl Into<Body>>) -> Response<Bytes> {
        whole(self.open_as(identifier, request).await).await
    }

    /// The same, leaving the body unread.
    pub async fn open_as(&self, identifier: &str, request: Request<impl Into<Body>>) -> Response<Body> {
        let mut request = request.map(Into::into);
        let payment = encode(&self.sign(Some(identifier)).await);
        request.headers_mut().insert(headers::PAYMENT_SIGNATURE, payment.parse().unwrap());
        self.app.clone().oneshot(request).await.unwrap()
    }

    pub async fn open(&self) -> Body {
        self.open_as(ID, get(&[])).await.into_body()
    }

    pub async fn pay(&self, payment: &Value) -> Response<Bytes> {
        self.buyer.send(get(&[]), Some(payment)).await.unwrap()
    }

    /// A request with just these headers.
    pub async fn send(&self, headers: &[(&str, &str)]) -> Response<Bytes> {
        self.buyer.send(get(headers), None).await.unwrap()
    }

    pub fn runs(&self) -> usize {
        self.runs.load(Relaxed)
    }

    #[track_caller]
    pub fn assert_charges_and_runs(&self, settlements: usize, runs: usize) {
        assert_eq!(
            (self.mock.settlements().len(), self.runs()),
            (settlements, runs),
            "guarded: {}",
            self.is_guarded
        );
    }

    /// Asserts that nothing got as far as the facilitator or the handler.
    #[track_caller]
    pub fn assert_untouched(&self) {
        assert_eq!((self.mock.verify_calls(), self.mock.settle_calls(), self.runs()), (0, 0, 0));
    }
}

pub fn get(headers: &[(&str, &str)]) -> Request<Bytes> {
    wire::get("/paid", headers)
}

pub fn post(media_type: &str, body: impl Into<Body>) -> Request<Body> {
    Request::post("/paid").header("content-type", media_type).body(body.into()).unwrap()
}

pub fn encode(payment: &Value) -> String {
    STANDARD.encode(payment.to_string())
}

pub async fn whole(response: Response<Body>) -> Response<Bytes> {
    let (head, body) = response.into_parts();
    Response::from_parts(head, body.collect().await.unwrap().to_bytes())
}

/// Asserts a 409 for a paid purchase that names just these parts. Another wallet is not told that it is paid.
#[track_caller]
pub fn assert_differs(response: &Response<Bytes>, parts: &[&str]) {
    wire::assert_problem(
        response,
        409,
        "identifier_conflict",
        if parts.contains(&"payer") { "unknown" } else { "settled" },
    );
    assert_eq!(wire::json(response)["differs"], serde_json::json!(parts));
}

/// Asserts a 410 that carries the receipt.
#[track_caller]
pub fn assert_gone(response: &Response<Bytes>) {
    wire::assert_problem(response, 410, "response_unavailable", "settled");
    wire::transaction(response);
}

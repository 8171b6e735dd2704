//! A paywall that is no tower layer, inside an app that may answer first.

use std::sync::Arc;

use axum::{Router, extract::Request, response::IntoResponse, routing::any};
use e2e::handler::steered;
use http::HeaderMap;
use serde_json::Value;
use tower::ServiceExt;
use x402_axum::X402Middleware;
use x402_idempotency::{
    BoxError, Idempotency, Route, async_trait,
    guard::{self, FreeRun, Guard, GuardError, Outcome, Paywall, has_payment},
    store::MemoryStore,
};
use x402_idempotency_testkit::MockFacilitator;
use x402_idempotency_testkit::price_tag;
use x402_types::{facilitator::Facilitator, proto};

struct Upstream(MockFacilitator);

#[async_trait]
impl guard::Facilitator for Upstream {
    async fn verify(&self, request: &str) -> Result<Value, BoxError> {
        Ok(Facilitator::verify(&self.0, &serde_json::from_str(request)?).await?.0)
    }

    async fn settle(&self, request: &str) -> Result<Value, BoxError> {
        Ok(Facilitator::settle(&self.0, &serde_json::from_str(request)?).await?.0)
    }

    fn finish_response(&self, _: &mut HeaderMap) {}
}

#[derive(Clone)]
struct Guarded(Guard, MockFacilitator);

impl Facilitator for Guarded {
    type Error = GuardError;

    async fn verify(&self, request: &proto::VerifyRequest) -> Result<proto::VerifyResponse, GuardError> {
        self.0.verify(request.as_str()).await.map(proto::VerifyResponse)
    }

    async fn settle(&self, request: &proto::SettleRequest) -> Result<proto::SettleResponse, GuardError> {
        self.0.settle(request.as_str()).await.map(proto::SettleResponse)
    }

    async fn supported(&self) -> Result<proto::SupportedResponse, GuardError> {
        Facilitator::supported(&self.1).await.map_err(|error| GuardError::Facilitator(error))
    }
}

struct App(Router);

#[async_trait]
impl Paywall for App {
    async fn sell(&self, request: Request) -> Outcome {
        Outcome::of(self.0.clone().oneshot(request).await.unwrap())
    }

    async fn run_free(&self, request: Request) -> FreeRun {
        FreeRun::Ran(Outcome::of(steered(|| ()).oneshot(request).await.unwrap()))
    }

    fn is_inside_app(&self) -> bool {
        true
    }
}

pub fn app_first(mock: &MockFacilitator) -> Router {
    let guard = Guard::new(Idempotency::new(MemoryStore::default()), Upstream(mock.clone()), mock.clone());
    let paywall = X402Middleware::from_facilitator(Guarded(guard.clone(), mock.clone()))
        .with_price_tag(price_tag(1000));
    let (route, app) = (
        guard.route(Route::new()),
        Arc::new(App(Router::new().route("/paid", steered(|| ()).layer(paywall)))),
    );
    Router::new().fallback(any(async move |request: Request| match has_payment(request.headers()) {
        true => route.serve(request, None, app).await.into_response(),
        false => route.pass(app.sell(request).await).await.into_response(),
    }))
}

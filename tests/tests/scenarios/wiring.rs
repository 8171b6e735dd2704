//! A guard that is set up wrongly, and paywalls that do not behave as the stock ones do.

use std::convert::Infallible;

use axum::{
    Router,
    extract::Request,
    middleware::{Next, from_fn, map_response},
    response::Response,
    routing::{MethodRouter, get as get_route},
};
use e2e::wire::*;
use http::StatusCode;
use tower::{Layer, ServiceBuilder};
use x402_axum::X402Middleware;
use x402_idempotency::{Idempotency, Route, Verdict, operator::Standing, store::MemoryStore};
use x402_idempotency_testkit::{MockFacilitator, TestBuyer, price_tag};
use x402_idempotency_x402rs::Guard;

fn buyer(route: MethodRouter) -> TestBuyer {
    TestBuyer::new(Router::new().route("/", route).with_state(()))
}

fn goods() -> MethodRouter {
    get_route(async || identifier())
}

fn setup() -> (MockFacilitator, Idempotency) {
    (MockFacilitator::new(), Idempotency::new(MemoryStore::default()))
}

#[tokio::test]
async fn a_guard_refuses_calls_outside_its_own_protect() {
    let (mock, idempotency) = setup();
    let [guard, other] = [(); 2].map(|()| Guard::new(idempotency.clone(), mock.clone(), mock.clone()));
    let x402 = X402Middleware::from_facilitator(guard.facilitator());
    let paywall = x402.settle_before_execution().with_price_tag(price_tag(1000));

    for route in [goods().layer(paywall.clone()), goods().layer(other.protect(paywall))] {
        let response = buyer(route).get("/", &identifier()).await.unwrap();
        assert!(String::from_utf8_lossy(response.body()).contains("guard.protect(paywall)"), "{response:?}");
    }
    assert_eq!((mock.verify_calls(), mock.settle_calls()), (0, 0));
}

#[tokio::test]
async fn a_paywall_that_settles_past_the_guard_is_still_recorded() {
    let (mock, idempotency) = setup();
    let guard = x402_idempotency::guard::Guard::new(idempotency, mock.clone(), mock.clone());
    let unguarded = X402Middleware::from_facilitator(mock.clone()).with_price_tag(price_tag(1000));
    let (buyer, id) = (buyer(goods().layer(guard.protect(unguarded))), identifier());
    let first = buyer.get("/", &id).await.unwrap();
    assert_replays(&buyer.get("/", &id).await.unwrap(), &first);
    assert_eq!(mock.settlements().len(), 1);
}

/// A guarded paywall whose paid responses pass through `spoil`.
fn spoiled(mock: &MockFacilitator, settle_first: bool, spoil: fn(&mut Response)) -> TestBuyer {
    let guard = x402_idempotency::guard::Guard::new(setup().1, mock.clone(), mock.clone());
    let x402 = X402Middleware::from_facilitator(OwnPaywall(guard.clone(), mock.clone()));
    let x402 = if settle_first { x402.settle_before_execution() } else { x402 };
    let spoiling = map_response(move |mut response: Response| async move {
        if response.headers_mut().remove("payment-response").is_some() {
            spoil(&mut response);
        }
        response
    });
    let paywall = ServiceBuilder::new().layer(spoiling).layer(x402.with_price_tag(price_tag(1000)));
    buyer(goods().layer(guard.protect(paywall)))
}

/// Calls the guard's public hooks, as a paywall of a seller's own would.
#[derive(Clone)]
struct OwnPaywall(x402_idempotency::guard::Guard, MockFacilitator);

impl x402_types::facilitator::Facilitator for OwnPaywall {
    type Error = x402_idempotency::BoxError;

    async fn verify(
        &self,
        request: &x402_types::proto::VerifyRequest,
    ) -> Result<x402_types::proto::VerifyResponse, Self::Error> {
        Ok(x402_types::proto::VerifyResponse(self.0.verify(request.as_str()).await?))
    }

    async fn settle(
        &self,
        request: &x402_types::proto::SettleRequest,
    ) -> Result<x402_types::proto::SettleResponse, Self::Error> {
        let answer = self.0.settle(request.as_str()).await?;
        assert!(self.0.settle(request.as_str()).await.is_err(), "a second settle is refused");
        assert!(self.0.verify(request.as_str()).await.is_err(), "so is a verify after it");
        Ok(x402_types::proto::SettleResponse(answer))
    }

    async fn supported(&self) -> Result<x402_types::proto::SupportedResponse, Self::Error> {
        self.1.supported().await
    }
}

#[tokio::test]
async fn a_paywall_that_fails_after_the_money_moved_never_answers_402() {
    let to_402: fn(&mut Response) = |response| *response.status_mut() = StatusCode::PAYMENT_REQUIRED;
    for (settle_first, spoil, status) in [(false, to_402, 200), (true, to_402, 503), (true, |_| {}, 200)] {
        let (mock, id) = (MockFacilitator::new(), identifier());
        let buyer = spoiled(&mock, settle_first, spoil);
        assert_eq!(buyer.get("/", &id).await.unwrap().status(), status);
        let retry = buyer.get("/", &id).await.unwrap();
        assert_eq!(
            (retry.status().as_u16(), &*transaction(&retry)),
            (200, mock.settlements()[0].transaction())
        );
        assert_eq!(mock.settle_calls(), 1);
    }
}

/// The plain layer round a paywall that sends no receipts.
fn without_receipts(
    mock: &MockFacilitator,
    idempotency: &Idempotency,
    route: Route<x402_idempotency::Plain>,
) -> TestBuyer {
    let paywall = X402Middleware::from_facilitator(mock.clone()).with_price_tag(price_tag(1000));
    let hiding = from_fn(async |request: Request, next: Next| {
        let mut response = next.run(request).await;
        response.headers_mut().remove("payment-response");
        Ok::<_, Infallible>(response)
    });
    let paid: MethodRouter = goods().layer(paywall);
    TestBuyer::new(idempotency.layer_with(route).layer(Router::new().route("/", paid.layer(hiding))))
}

#[tokio::test(start_paused = true)]
async fn a_response_with_no_receipt_is_replayed_but_stays_unresolved() {
    let ((mock, idempotency), id) = (setup(), identifier());
    let buyer = without_receipts(&mock, &idempotency, Route::new());
    let first = buyer.get("/", &id).await.unwrap();
    assert_replays(&buyer.get("/", &id).await.unwrap(), &first);

    let lookup = TestBuyer::new(idempotency.outcome_lookup())
        .send(get("/", &[("payment-identifier", &id)]), None)
        .await;
    assert_eq!(json(&lookup.unwrap())["outcome"], "unresolved");
    let operator = idempotency.operator();
    let purchase = operator.inspect(operator.key(&id, None).unwrap()).await.unwrap().unwrap();
    assert_eq!(purchase.standing(), Standing::Unproven);

    tokio::time::advance(std::time::Duration::from_secs(25 * 60 * 60)).await;
    assert_problem(&buyer.get("/", &id).await.unwrap(), 503, "payment_unresolved", "unknown");
    assert_eq!(mock.settlements().len(), 1);
}

#[tokio::test]
async fn a_seller_can_supply_the_judge() {
    let ((mock, idempotency), id) = (setup(), identifier());
    let route = Route::new().judge(|head, _| head.status.is_success().then_some(Verdict::Paid));
    let buyer = without_receipts(&mock, &idempotency, route);
    let first = buyer.get("/", &id).await.unwrap();
    let retry = buyer.get("/", &id).await.unwrap();
    assert_served(&retry, "HIT");
    assert_eq!((retry.body(), mock.settlements().len()), (first.body(), 1));
}

#[tokio::test]
async fn a_declaration_that_is_there_is_left_alone() {
    use base64::{Engine, engine::general_purpose::STANDARD};
    let challenge =
        STANDARD.encode(r#"{"accepts":[],"extensions":{"payment-identifier":{"info":{"required":false}}}}"#);
    for value in [challenge, "not base64".to_owned()] {
        let sent = value.clone();
        let paywall = get_route(async move || (StatusCode::PAYMENT_REQUIRED, [("payment-required", sent)]));
        let response = buyer(paywall.layer(setup().1.layer())).send(get("/", &[]), None).await.unwrap();
        assert_eq!(header(&response, "payment-required"), value);
    }
}

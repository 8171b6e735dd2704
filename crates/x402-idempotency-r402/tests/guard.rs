//! What is particular to `r402-http`. The scenarios that every paywall must pass are in the workspace's tests.

use std::sync::{Arc, Mutex};

use axum::{Router, body::Bytes, routing::get};
use http::{Request, Response, StatusCode};
use r402_evm::{Eip155AuthCapture, Eip155Exact};
use r402_facilitator::Facilitator;
use r402_http::server::{GateHooks, ProtectedRequestOutcome};
use r402_protocol::{
    error::{FacilitatorError, VerificationError},
    network::ChainIdPattern,
    payment::{PriceTag, SettleRequest, SettleResponse, SupportedResponse, VerifyRequest, VerifyResponse},
};
use r402_server::{ResourceServerHooks, SettleResultContext};
use serde_json::{Value, json};
use x402_idempotency::{Idempotency, Receipt, Route, guard::Facilitator as _, store::MemoryStore};
use x402_idempotency_r402::{Guard, Paywall};
use x402_idempotency_testkit::{Fault, MockFacilitator, TestBuyer};

const ID: &str = "pay_0123456789abcdef";

/// The mock as a facilitator in the seller's own process, which refuses with errors and leaves private notes.
struct Local(MockFacilitator);

impl Facilitator for Local {
    async fn verify(&self, request: VerifyRequest) -> Result<VerifyResponse, FacilitatorError> {
        let answer = self.0.verify(&request.into_json().to_string()).await;
        Ok(serde_json::from_value(answer.map_err(FacilitatorError::Internal)?).unwrap())
    }

    async fn settle(&self, request: SettleRequest) -> Result<SettleResponse, FacilitatorError> {
        let mut answer =
            self.0.settle(&request.into_json().to_string()).await.map_err(FacilitatorError::Internal)?;
        if answer["errorReason"] == "settlement_pending" && answer["transaction"] == "" {
            answer["transaction"] = json!("0x01");
        }
        if let Some(reason) = answer["errorReason"].as_str().filter(|_| answer["transaction"] == "") {
            return Err(VerificationError::from_wire(reason).into());
        }
        let mut answer: SettleResponse = serde_json::from_value(answer).unwrap();
        answer.set_extension_responses(serde_json::from_value(json!({ "private": { "note": 1 } })).unwrap());
        Ok(answer)
    }

    async fn supported(&self) -> Result<SupportedResponse, FacilitatorError> {
        let kinds = ["exact", "auth-capture"]
            .map(|it| json!({ "x402Version": 2, "scheme": it, "network": "eip155:84532" }));
        Ok(serde_json::from_value(json!({ "kinds": kinds, "extensions": [], "signers": {} })).unwrap())
    }
}

fn price(amount: &str, flow: &str) -> PriceTag {
    let address = "0x209693Bc6afc0C5328bA36FaF03C514EF312287C";
    let terms = json!({
        "scheme": "exact", "network": "eip155:84532", "asset": address, "amount": amount, "payTo": address,
        "maxTimeoutSeconds": 300, "extra": { "name": "USDC", "version": "2", "paymentFlow": flow },
    });
    PriceTag::new(serde_json::from_value(terms).unwrap())
}

fn paywall(mock: &MockFacilitator) -> Paywall {
    let guard = Guard::new(Idempotency::new(MemoryStore::default()), Local(mock.clone()), mock.clone());
    guard
        .paywall("http://127.0.0.1".parse().unwrap())
        .with_scheme(ChainIdPattern::wildcard("eip155"), Eip155Exact)
}

/// A buyer of a handler that sets headers which the paywall would change.
fn buyer(paywall: &Paywall, flow: &str) -> TestBuyer {
    let handler = async || {
        ([("settlement-overrides", r#"{"amount":"1000"}"#), ("cache-control", "max-age=5")], "goods")
    };
    let layer = paywall.with_price_tag(price("1000", flow)).unwrap();
    TestBuyer::new(Router::new().route("/", get(handler).layer(layer)))
}

fn json(response: &Response<Bytes>) -> Value {
    serde_json::from_slice(response.body()).unwrap()
}

#[tokio::test]
async fn recovered_response_has_the_headers_that_the_paywall_would_have_left() {
    // The first is recovered from the staged copy, and the second by a free run.
    for flow in ["authorization", "upfront"] {
        let mock = MockFacilitator::new();
        let buyer = buyer(&paywall(&mock), flow);
        let direct = buyer.get("/", "pay_fedcba9876543210").await.unwrap();
        mock.fail_settle(Fault::LoseAnswer);
        assert_eq!(buyer.get("/", ID).await.unwrap().status(), 503);

        for _recovery_then_replay in 0..2 {
            let response = buyer.get("/", ID).await.unwrap();
            assert_eq!((response.status(), &response.body()[..]), (StatusCode::OK, &b"goods"[..]));
            assert_eq!(response.headers().get("settlement-overrides"), None, "{flow}");
            assert_eq!(response.headers()["cache-control"], "max-age=5, private", "{flow}");
            let exposed =
                |response: &Response<Bytes>| response.headers()["access-control-expose-headers"].clone();
            assert_eq!(exposed(&response), exposed(&direct), "{flow}");

            // r402's own buyer refuses a receipt with a field missing or to spare.
            let receipt =
                r402_protocol::payment::Base64Bytes::from(response.headers()["payment-response"].as_bytes());
            assert!(
                serde_json::from_slice::<SettleResponse>(&receipt.decode().unwrap()).unwrap().is_success()
            );
        }
        assert_eq!(mock.settlements().len(), 2);
    }
}

#[tokio::test]
async fn refusal_of_the_silent_retry_after_pending_does_not_release() {
    let mock = MockFacilitator::new();
    let buyer = buyer(&paywall(&mock), "authorization");
    mock.fail_settle(Fault::Pending);
    mock.fail_settle(Fault::Refuse("insufficient_funds"));
    let response = buyer.get("/", ID).await.unwrap();
    assert_eq!((response.status().as_u16(), mock.settle_calls()), (503, 2));
    assert_eq!(json(&response)["code"], "payment_unresolved");

    mock.mine();
    assert_eq!(buyer.get("/", ID).await.unwrap().status(), 200);
    assert_eq!((mock.settlements().len(), mock.settle_calls()), (1, 2));
}

#[tokio::test]
async fn silent_retry_that_succeeds_serves_the_buyer_at_once() {
    let mock = MockFacilitator::new();
    let buyer = buyer(&paywall(&mock), "authorization");
    mock.fail_settle(Fault::Refuse("settlement_pending"));
    assert_eq!(buyer.get("/", ID).await.unwrap().status(), 200);
    assert_eq!((mock.settlements().len(), mock.settle_calls()), (1, 2));
}

#[tokio::test]
async fn refusal_raised_as_an_error_releases_only_if_its_code_is_definite() {
    for (reason, status) in [("insufficient_funds", 402), ("nonce_already_used", 503)] {
        let mock = MockFacilitator::new();
        mock.fail_settle(Fault::Refuse(reason));
        let response = buyer(&paywall(&mock), "authorization").get("/", ID).await.unwrap();
        assert_eq!(response.status(), status, "{reason}");
        assert!(mock.settlements().is_empty());
    }
}

#[tokio::test]
async fn private_notes_of_the_facilitator_reach_hooks_and_no_receipt() {
    struct Listener(Arc<Mutex<Value>>);
    impl ResourceServerHooks for Listener {
        async fn after_settle<'a>(&'a self, context: &'a SettleResultContext) {
            *self.0.lock().unwrap() = json!(context.result.extension_responses());
        }
    }
    let (mock, heard) = (MockFacilitator::new(), Arc::default());
    let paywall = paywall(&mock).with_hook(Listener(Arc::clone(&heard)));
    let response = buyer(&paywall, "authorization").get("/", ID).await.unwrap();

    assert_eq!(*heard.lock().unwrap(), json!({ "private": { "note": 1 } }));
    let receipt =
        r402_protocol::payment::Base64Bytes::from(response.headers()["payment-response"].as_bytes());
    assert!(!String::from_utf8(receipt.decode().unwrap()).unwrap().contains("private"));
}

#[tokio::test]
async fn settings_of_a_route_reach_the_paywall_and_the_layer() {
    struct FreeForMembers;
    impl GateHooks for FreeForMembers {
        fn on_protected_request<'a>(
            &'a self,
            request: &'a axum::extract::Request,
        ) -> impl Future<Output = ProtectedRequestOutcome> + Send + 'a {
            std::future::ready(match request.uri().query() {
                Some("member") => ProtectedRequestOutcome::GrantAccess,
                _ => ProtectedRequestOutcome::Continue,
            })
        }
    }
    let mock = MockFacilitator::new();
    let layer = paywall(&mock)
        .with_dynamic_price(|_, uri, _| std::future::ready(vec![price(&uri.path()[1..], "authorization")]))
        .unwrap()
        .with_description("Weather")
        .with_mime_type("text/plain")
        .with_resource("https://weather.example/".parse().unwrap())
        .with_hooks(FreeForMembers)
        .with_route(Route::new().optional());
    let buyer = TestBuyer::new(Router::new().route("/{price}", get(async || "goods").layer(layer)));
    let request = |target| Request::get(target).body(Bytes::new()).unwrap();

    let payment = buyer.sign(&request("/25"), None).await.unwrap();
    let resource =
        json!({ "url": "https://weather.example/", "description": "Weather", "mimeType": "text/plain" });
    assert_eq!((&payment["resource"], &payment["accepted"]["amount"]), (&resource, &json!("25")));
    let paid = buyer.send(request("/25"), Some(&payment)).await.unwrap();
    assert!(Receipt::from_headers(paid.headers()).unwrap().is_success());
    assert_eq!(buyer.send(request("/25?member"), None).await.unwrap().status(), 200);
    assert_eq!(mock.settlements().len(), 1);
}

#[tokio::test]
async fn a_scheme_that_cannot_be_protected_sells_as_it_does_alone() {
    let mock = MockFacilitator::new();
    let mut tag = price("1000", "authorization");
    tag.requirements.scheme = "auth-capture".into();
    let paywall = paywall(&mock).with_scheme(ChainIdPattern::wildcard("eip155"), Eip155AuthCapture);
    let app = Router::new().route("/", get(async || "goods").layer(paywall.with_price_tag(tag).unwrap()));
    let sold = TestBuyer::new(app).get("/", ID).await.unwrap();
    assert_eq!((sold.status(), &sold.body()[..]), (StatusCode::OK, &b"goods"[..]));
    assert!(!sold.headers().contains_key("x-payment-identifier-cache"));
    assert_eq!(mock.settlements().len(), 1);
}

//! `x402-idempotency-testkit`.

use std::{error::Error, fmt::Debug, io};

use axum::{Router, body::Body};
use bytes::Bytes;
use http::{Request, Response};
use serde_json::Value;
use x402_idempotency::{Authorization, BoxError, Resolver, guard::Facilitator};
use x402_idempotency_testkit::{
    Fault, MockFacilitator, MockServer, Settlement, TestBuyer,
    conformance::{self, Failures},
    price_tag,
};

use crate::{any, spawnable, store::OwnStore};

has!(TestBuyer, Settlement: Clone + Debug);
has!(MockServer: Debug);
has!(Fault: Clone + Debug + Eq);
has!(Failures: Error);
has!(MockFacilitator: Clone + Debug + Default + Facilitator + Resolver);
has!(MockFacilitator: x402_types::facilitator::Facilitator<Error = BoxError>);

fn buying(seller: Router, payment: Value) {
    let _: fn(&str) -> Result<TestBuyer, BoxError> = TestBuyer::over_http;
    let buyer: TestBuyer = TestBuyer::new(seller).with_payer("").with_payer(String::new());
    let _: &str = buyer.payer();
    spawnable(async move {
        let request = any::<Request<Bytes>>;
        let _: Result<Response<Bytes>, BoxError> = buyer.get("", "").await;
        let _: Result<Response<Bytes>, BoxError> = buyer.buy(request(), "").await;
        let _: Result<Value, BoxError> = buyer.sign(&request(), Some("")).await;
        let _: Result<Response<Bytes>, BoxError> = buyer.send(request(), Some(&payment)).await;
        let _: Result<Response<Body>, BoxError> = buyer.stream(request(), Some(&payment)).await;
    });
}

fn mocking(server: &MockServer, settlement: &Settlement) {
    use {Fault::*, MockFacilitator as Mock};
    let _ = [LoseRequest, LoseAnswer, Refuse(""), Pending, StallRequest, StallAnswer];
    let _: [fn(&Mock, Fault); 2] = [Mock::fail_verify, Mock::fail_settle];
    let _: [fn(&Mock); 3] = [Mock::resume, Mock::mine, Mock::expire];
    let _: [fn(&Mock) -> usize; 2] = [Mock::verify_calls, Mock::settle_calls];
    let _: fn(&Mock) -> Vec<Settlement> = Mock::settlements;
    let _: fn(u64) -> x402_types::proto::v2::PriceTag = price_tag;
    let _: (&str, &Authorization, &str) =
        (server.url(), settlement.authorization(), settlement.transaction());
    spawnable(async {
        let mock: Mock = Mock::new();
        let () = mock.stalled().await;
        let _: io::Result<MockServer> = mock.serve().await;
    });
}

async fn conforming(failures: Failures) {
    let _: Result<(), Failures> = conformance::check(OwnStore).await;
    let _: Result<(), Failures> = conformance::check_full(OwnStore).await;
    let _: Vec<&str> = failures.checks().collect();
}

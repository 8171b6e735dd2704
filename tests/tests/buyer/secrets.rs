//! The identifier and the signed payment reach no log, no `Debug` and no message.

use std::{io::Read, sync::Arc};

use async_trait::async_trait;
use base64::{Engine, engine::general_purpose::STANDARD};
use e2e::process::Process;
use serde_json::json;
use tracing::instrument::WithSubscriber;
use x402_idempotency::{Authorization, BoxError, Resolution, Resolver};

use crate::support::{
    NAME, Tapped, assert_ends, journal_file,
    tap::{Mishap, Paid, answer},
    test_buyer,
};

#[track_caller]
fn assert_keeps_secrets(text: &str, paid: &Paid) {
    let signature = paid.json()["payload"]["signature"].as_str().unwrap().to_owned();
    for secret in [&paid.identifier()[4..], &signature[2..], &paid.payment[..200]] {
        assert!(!text.contains(secret), "{text}");
    }
}

struct Quoting;

#[async_trait]
impl Resolver for Quoting {
    async fn resolve(&self, authorization: &Authorization) -> Result<Resolution, BoxError> {
        Err(format!("cannot look up {}", authorization.payload()).into())
    }
}

#[tokio::test]
async fn seller_and_resolver_that_quote_the_payment_leak_nothing() {
    let shop = Tapped::open().await;
    shop.tap.then(answer(502, &[]));
    assert_ends(&shop.fetch(shop.hasty(), "/guarded").await, "unresolved");
    let paid = shop.tap.paid().remove(0);
    let identifier = paid.identifier();

    let log = tempfile::NamedTempFile::new().unwrap();
    let writer = Arc::new(log.reopen().unwrap());
    let subscriber = tracing::Dispatch::new(
        tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).with_writer(writer).finish(),
    );
    // While there is only one, another test's thread can mark a log line as never wanted.
    let _second = tracing::Dispatch::new(tracing::subscriber::NoSubscriber::new());
    let mut shown = String::new();
    for (status, success) in [(402, false), (400, false), (200, true)] {
        let receipt = json!({ "success": success, "transaction": identifier, "errorReason": identifier });
        let receipt = STANDARD.encode(receipt.to_string());
        shop.tap.then(answer(status, &[("payment-response", &receipt), ("x-echo", &identifier)]));
        let buyer = shop.hasty().resolver(Quoting).build().unwrap();
        let outcome =
            buyer.purchase(NAME, shop.get("/guarded")).with_subscriber(subscriber.clone()).await.unwrap();
        let purchase = outcome.purchase();
        shown += &format!(
            "{buyer:?} {outcome} {outcome:#?} {purchase} {purchase:#?} {:?}",
            purchase.authorization()
        );
    }
    log.as_file().read_to_string(&mut shown).unwrap();
    assert!(shown.contains("cannot look up"));
    assert_keeps_secrets(&shown, &paid);
}

#[tokio::test]
async fn whole_process_at_trace_level_leaks_nothing() {
    // The identifier is in the payment on one route, and in a header on the other.
    for path in ["/guarded", "/v1/guarded"] {
        let (shop, (_folder, journal)) = (Tapped::open().await, journal_file());
        shop.tap.then(Mishap::LoseAnswer);
        let mut buyer = Process::spawn(test_buyer(&shop.url(path), &journal).env("RUST_LOG", "trace"));
        assert!(buyer.wait().await.success());
        assert_eq!(buyer.stdout().last().unwrap(), "delivered");
        assert!(buyer.stderr().contains("no answer came"));
        assert_keeps_secrets(&(buyer.stdout().join("\n") + &buyer.stderr()), &shop.tap.paid()[0]);
    }
}

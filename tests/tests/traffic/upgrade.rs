//! What the release 320a8ce stored, in its own bytes.

use std::time::Duration;

use bytes::Bytes;
use e2e::{
    market::Market,
    shop::{Options, Shop, USUAL},
    wire::{self, assert_problem, assert_served},
};
use http::Response;
use serde_json::Value;
use x402_idempotency::store::{ResponseWrite, Store, Version, Write};
use x402_idempotency_testkit::Fault;

const HOUR: Duration = Duration::from_secs(3600);

struct Upgraded {
    market: Market,
    shop: Shop,
    requests: Value,
}

impl Upgraded {
    async fn new() -> Self {
        let mut fixture: Value = serde_json::from_str(include_str!("fixtures/stored-320a8ce.json")).unwrap();
        let (market, bytes) =
            (Market::default(), |text: &Value| Some(Bytes::from(hex::decode(text.as_str()?).unwrap())));
        for entry in fixture["entries"].as_array().unwrap() {
            let response =
                bytes(&entry["response"]).map_or(ResponseWrite::Clear, |it| ResponseWrite::Put(it, HOUR));
            let write =
                Write::new(Version::random(), bytes(&entry["record"]).unwrap()).with_response(response);
            let write = if entry["open"] == true { write.open() } else { write.with_ttl(HOUR / 4) };
            market.store.insert(&entry["key"].as_str().unwrap().parse().unwrap(), write).await.unwrap();
        }
        Self { shop: market.stock_shop(), market, requests: fixture["requests"].take() }
    }

    /// Repeats a request with a new payment, and with one header changed.
    async fn retry(&self, name: &str, change: Option<(&str, &str)>) -> Response<Bytes> {
        let request = &self.requests[name];
        let sent = request["headers"]
            .as_object()
            .unwrap()
            .iter()
            .map(|(name, value)| (&**name, value.as_str().unwrap()));
        let kept = sent.filter(|(name, _)| change.is_none_or(|(changed, _)| changed != *name));
        let headers: Vec<_> = kept.chain(change).chain([("host", "127.0.0.1")]).collect();
        let request = wire::get(request["target"].as_str().unwrap(), &headers);
        self.shop.buyer.send(request, Some(&self.shop.sign(None).await)).await.unwrap()
    }
}

#[tokio::test]
async fn named_purchases_replay_for_the_credentials_that_they_list() {
    let it = Upgraded::new().await;
    for name in ["identified", "guessable", "keyed"] {
        let replay = it.retry(name, None).await;
        assert_served(&replay, "HIT");
        assert_eq!(replay.body(), it.requests[name]["body"].as_str().unwrap());
    }
    for (name, change) in
        [("identified", ("authorization", "Bearer bob")), ("keyed", ("cookie", "session=bob"))]
    {
        let conflict = it.retry(name, Some(change)).await;
        assert_problem(&conflict, 409, "identifier_conflict", "settled");
        wire::transaction(&conflict);
    }
    it.shop.assert_charges_and_runs(0, 0);
}

#[tokio::test]
async fn an_abandoned_purchase_is_handed_over_once() {
    let it = Upgraded::new().await;
    it.market.mock.fail_verify(Fault::Refuse("insufficient_funds"));
    assert_problem(&it.retry("abandoned", None).await, 403, "replay_denied", "unknown");
    assert_served(&it.retry("abandoned", None).await, "HIT");
    it.shop.assert_charges_and_runs(0, 0);
    assert_served(&it.retry("abandoned", None).await, "MISS");
    it.shop.assert_charges_and_runs(1, 1);
}

#[tokio::test(start_paused = true)]
async fn an_unresolved_purchase_is_not_charged_again() {
    let mut it = Upgraded::new().await;
    // The mock would call its authorization expired.
    it.shop = it.market.shop_in(USUAL, Options { by_hand: true, ..Options::for_any_buyer() });
    let operator = it.shop.idempotency.operator();
    for _ in 0..2 {
        it.market.mock.fail_settle(Fault::LoseRequest);
        assert_problem(&it.retry("unresolved", None).await, 503, "payment_unresolved", "unknown");
        tokio::time::sleep(HOUR).await;
    }
    operator.mark_settled(&operator.unresolved(None).await.unwrap().purchases()[0], "0x1").await.unwrap();
    assert_eq!(wire::transaction(&it.retry("unresolved", None).await), "0x1");
    assert_eq!(it.market.settlements(), 0);
}

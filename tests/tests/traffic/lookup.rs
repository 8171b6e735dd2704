//! How much the outcome lookup's `no_record` vouches for.

use std::time::{Duration, SystemTime};

use e2e::{
    shop::{ID, Shop, get},
    wire::{assert_served, json, whole},
};
use serde_json::Value;
use tokio::time::{Instant, advance};
use tower::ServiceExt;
use x402_idempotency::{Idempotency, OutcomeLookup, store::MemoryStore};

use crate::support::steered;

const HOUR: Duration = Duration::from_secs(3600);

async fn ask(lookup: OutcomeLookup) -> Value {
    json(&whole(lookup.oneshot(get(&[("payment-identifier", ID)])).await.unwrap()).await)
}

#[tokio::test]
async fn scoped_lookup_finds_a_purchase_on_a_route_with_no_scope() {
    let shop = Shop::new(guarded!());
    assert_served(&shop.buy(&[]).await, "MISS");
    assert_eq!(
        ask(shop.idempotency.outcome_lookup().scope(|_| Some("tenant".into()))).await["outcome"],
        "settled"
    );
}

#[tokio::test(start_paused = true)]
async fn raising_the_record_ttl_does_not_vouch_for_records_that_have_expired() {
    let (store, born, now) = (MemoryStore::default(), Instant::now(), SystemTime::now());
    let replica =
        |ttl| Idempotency::builder(store.clone()).record_ttl(ttl).clock(move || now + born.elapsed());
    advance(HOUR * 1000).await;
    let before = Shop::with(replica(HOUR), steered(), both!()[0].clone());
    assert_served(&before.buy(&[]).await, "MISS");
    advance(HOUR * 5).await;

    let after = replica(HOUR * 100).build();
    let answer = ask(after.outcome_lookup()).await;
    assert_eq!((&answer["outcome"], &answer["remembers_seconds"]), (&"no_record".into(), &(3 * 3600).into()));
    advance(HOUR * 200).await;
    assert_eq!(ask(after.outcome_lookup()).await["remembers_seconds"], 100 * 3600);
}

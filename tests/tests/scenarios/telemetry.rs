use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use e2e::{
    process::eventually,
    shop::{ID, Options, Shop, USUAL},
};
use metrics::{
    Counter, CounterFn, Gauge, GaugeFn, Histogram, HistogramFn, Key, KeyName, Metadata, Recorder,
    SharedString, Unit,
};
use x402_idempotency::{Authorization, BoxError, ByHand, Resolution, Resolver};
use x402_idempotency_testkit::Fault;

/// Each metric's value, or for a histogram its count, by name and label values.
#[derive(Clone, Default)]
struct Readings(Arc<Mutex<BTreeMap<String, f64>>>);

struct Metric(Readings, String);

impl Readings {
    fn metric(&self, key: &Key) -> Arc<Metric> {
        let name = key.name().trim_start_matches("x402_idempotency_").to_owned();
        Arc::new(Metric(
            self.clone(),
            key.labels().fold(name, |name, label| format!("{name}:{}", label.value())),
        ))
    }

    fn get(&self, name: &str) -> f64 {
        self.0.lock().unwrap().get(name).copied().unwrap_or(-1.0)
    }
}

impl GaugeFn for Metric {
    fn increment(&self, value: f64) {
        *self.0.0.lock().unwrap().entry(self.1.clone()).or_default() += value;
    }

    fn decrement(&self, value: f64) {
        GaugeFn::increment(self, -value);
    }

    fn set(&self, value: f64) {
        self.0.0.lock().unwrap().insert(self.1.clone(), value);
    }
}

impl CounterFn for Metric {
    fn increment(&self, value: u64) {
        GaugeFn::increment(self, value as f64);
    }

    fn absolute(&self, value: u64) {
        self.set(value as f64);
    }
}

impl HistogramFn for Metric {
    fn record(&self, _: f64) {
        GaugeFn::increment(self, 1.0);
    }
}

impl Recorder for Readings {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(self.metric(key))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(self.metric(key))
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::from_arc(self.metric(key))
    }
}

#[tokio::test]
async fn metrics_count_hand_overs() {
    let readings = Readings::default();
    let _recorder = metrics::set_default_local_recorder(&readings);
    let shop = Shop::open_with(USUAL, Options::for_any_buyer()).await;
    shop.mock.fail_settle(Fault::LoseAnswer);
    for _ in 0..3 {
        shop.buy_stock(&[]).await;
    }
    for name in [
        "events_total:handed_over",
        "events_total:recovered",
        "requests_total:replayed",
        "requests_total:paid",
    ] {
        assert_eq!(readings.get(name), 1.0, "{name}");
    }
}

#[tokio::test]
async fn metrics_report_outcomes_waiters_and_unresolved_purchases() {
    let readings = Readings::default();
    let _recorder = metrics::set_default_local_recorder(&readings);
    let shop = Shop::open_with(USUAL, Options { by_hand: true, ..Options::default() }).await;

    shop.mock.fail_settle(Fault::StallAnswer);
    let buying = [shop.start_buying(&[]), shop.start_buying(&[])];
    shop.mock.stalled().await;
    eventually("a waiter", async || (readings.get("waiters") == 1.0).then_some(())).await;
    shop.mock.resume();
    futures_util::future::join_all(buying).await;
    shop.buyer.get("/a/paid", ID).await.unwrap();
    shop.mock.fail_settle(Fault::LoseAnswer);
    shop.buyer.get("/paid", &e2e::wire::identifier()).await.unwrap();
    shop.idempotency.operator().sweep(&ByHand).await.unwrap();

    for name in [
        "requests_total:paid",
        "requests_total:replayed",
        "requests_total:identifier_conflict",
        "requests_total:payment_unresolved",
        "events_total:settled",
        "events_total:unresolved",
        "unresolved",
    ] {
        assert_eq!(readings.get(name), 1.0, "{name}");
    }
    assert_eq!((readings.get("waiters"), readings.get("unreadable")), (0.0, 0.0));
    for name in [
        "store_seconds:insert",
        "store_seconds:swap",
        "unresolved_oldest_seconds",
        "memory_store_bytes:records",
        "memory_store_bytes:responses",
    ] {
        assert!(readings.get(name) > 0.0, "{name}");
    }
}

struct Stuck;

#[async_trait::async_trait]
impl Resolver for Stuck {
    async fn resolve(&self, _: &Authorization) -> Result<Resolution, BoxError> {
        std::future::pending().await
    }
}

#[tokio::test]
async fn the_gauges_do_not_wait_for_a_node() {
    let readings = Readings::default();
    let _recorder = metrics::set_default_local_recorder(&readings);
    let shop = Shop::open_with(USUAL, Options::for_any_buyer()).await;
    tokio::spawn(shop.idempotency.operator().sweep_every(Duration::from_millis(20), Stuck));
    for count in [1.0, 2.0] {
        shop.mock.fail_settle(Fault::LoseAnswer);
        shop.buy_stock(&[("idempotency-key", &count.to_string())]).await;
        eventually("the gauge", async || (readings.get("unresolved") == count).then_some(())).await;
    }
}

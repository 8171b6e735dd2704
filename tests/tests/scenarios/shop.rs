//! A seller in this process, with a real paywall and the mock facilitator over HTTP.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use axum::{Router, routing::MethodRouter};
use bytes::Bytes;
use e2e::{
    handler,
    paywall::{Layering, Paywall, Wiring},
    process::eventually,
    seller::PAYER,
    wire::{get, identifier, json},
};
use http::Response;
use serde_json::Value;
use tokio::task::JoinHandle;
use x402_idempotency::{
    ByHand, Event, Guarded, Idempotency, IdempotencyBuilder, Plain, Route, operator::Inspection,
};
use x402_idempotency_testkit::{MockFacilitator, MockServer, TestBuyer};

use crate::spy::SpyStore;

#[derive(Clone, Copy, Debug)]
pub struct Mode {
    pub paywall: Paywall,
    pub guarded: bool,
    pub settle_first: bool,
}

/// x402-axum, guarded, settling after the handler.
pub const USUAL: Mode = Mode { paywall: Paywall::X402Axum, guarded: true, settle_first: false };

/// Every combination. Each is printed as it is reached, so that a failure shows its mode.
pub fn modes(wanted: impl Fn(&Mode) -> bool) -> impl Iterator<Item = Mode> {
    let both = [false, true];
    [Paywall::X402Axum, Paywall::R402]
        .into_iter()
        .flat_map(move |paywall| {
            both.map(|guarded| both.map(|settle_first| Mode { paywall, guarded, settle_first }))
        })
        .flatten()
        .filter(wanted)
        .inspect(|mode| println!("{mode:?}"))
}

pub fn all(_: &Mode) -> bool {
    true
}

pub fn guarded(mode: &Mode) -> bool {
    mode.guarded
}

pub fn plain(mode: &Mode) -> bool {
    !mode.guarded
}

/// What differs from the defaults.
#[derive(Clone)]
pub struct Options {
    pub settings: fn(IdempotencyBuilder) -> IdempotencyBuilder,
    pub plain: Route<Plain>,
    pub guarded: Route<Guarded>,
    pub by_hand: bool,
    pub price: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            settings: |builder| builder,
            plain: Route::new(),
            guarded: Route::new(),
            by_hand: false,
            price: 1000,
        }
    }
}

impl Options {
    pub fn for_any_buyer() -> Self {
        Self { guarded: Route::new().any_buyer(), ..Self::default() }
    }
}

/// Options with one route setting, whichever the mode.
macro_rules! routed {
    ($($setting:tt)+) => {
        $crate::shop::Options {
            plain: x402_idempotency::Route::new().$($setting)+,
            guarded: x402_idempotency::Route::new().$($setting)+,
            ..Default::default()
        }
    };
}
pub(crate) use routed;

/// Its purchase is named by `id`, unless a test sends another.
#[derive(Clone)]
pub struct Shop {
    pub mode: Mode,
    pub id: String,
    pub mock: MockFacilitator,
    pub store: SpyStore,
    pub wiring: Wiring,
    pub buyer: TestBuyer,
    options: Options,
    runs: Arc<AtomicUsize>,
    events: Arc<Mutex<Vec<Event>>>,
    server: Arc<MockServer>,
}

impl Shop {
    pub async fn open(mode: Mode) -> Self {
        Self::open_with(mode, Options::default()).await
    }

    pub async fn open_with(mode: Mode, options: Options) -> Self {
        let mock = MockFacilitator::new();
        let server = Arc::new(mock.serve().await.unwrap());
        let store = SpyStore::default();
        let wiring = Wiring {
            paywall: mode.paywall,
            facilitator: server.url().to_owned(),
            idempotency: Idempotency::new(store.clone()),
            resolver: Arc::new(ByHand),
            settle_first: mode.settle_first,
            price: options.price,
            recipient: None,
            upto: false,
        };
        let (buyer, runs, events) = (TestBuyer::new(Router::new()), Arc::default(), Arc::default());
        Self {
            mode,
            id: identifier(),
            mock,
            store,
            wiring,
            buyer,
            options: options.clone(),
            runs,
            events,
            server,
        }
        .replica_with(options)
    }

    /// Another seller on the same store and facilitator. Runs and events are counted over both.
    pub fn replica(&self) -> Self {
        self.replica_with(self.options.clone())
    }

    pub fn replica_with(&self, options: Options) -> Self {
        let mut shop = Self { store: self.store.sharing(), options: options.clone(), ..self.clone() };
        let events = shop.events.clone();
        let builder = Idempotency::builder(shop.store.clone())
            .on_event(move |event| events.lock().unwrap().push(event));
        shop.wiring.idempotency = (options.settings)(builder).build();
        shop.wiring.resolver = if options.by_hand { Arc::new(ByHand) } else { Arc::new(shop.mock.clone()) };
        shop.wiring.price = options.price;
        shop.wiring.facilitator = shop.server.url().to_owned();

        let (plain, guarded) = (options.plain.optional(), options.guarded.optional());
        let optional = if shop.mode.guarded { Layering::Guarded(guarded) } else { Layering::Plain(plain) };
        let app = Router::new()
            .route("/paid", shop.sell(shop.handler()))
            .nest("/a", Router::new().route("/paid", shop.sell(shop.handler())))
            .nest("/b", Router::new().route("/paid", shop.sell(shop.handler())))
            .route("/optional", shop.wiring.wrap(shop.handler(), optional).unwrap())
            .route("/bare", shop.wiring.wrap(shop.handler(), Layering::Bare).unwrap())
            .route_service("/outcome", shop.wiring.idempotency.outcome_lookup());
        shop.buyer = TestBuyer::new(app.with_state(())).with_payer(PAYER);
        shop
    }

    /// The same seller, with another handler at `/paid`.
    pub fn selling(mut self, handler: MethodRouter) -> Self {
        self.buyer =
            TestBuyer::new(Router::new().route("/paid", self.sell(handler)).with_state(())).with_payer(PAYER);
        self
    }

    fn sell(&self, handler: MethodRouter) -> MethodRouter {
        let Options { plain, guarded, .. } = self.options.clone();
        let layering = if self.mode.guarded { Layering::Guarded(guarded) } else { Layering::Plain(plain) };
        self.wiring.wrap(handler, layering).unwrap()
    }

    fn handler(&self) -> MethodRouter {
        let runs = self.runs.clone();
        handler::steered(move || _ = runs.fetch_add(1, SeqCst))
    }

    /// Makes or retries the purchase with a new authorization, steering the handler by `headers`.
    pub async fn buy(&self, headers: &[(&str, &str)]) -> Response<Bytes> {
        self.buyer.buy(get("/paid", headers), &self.id).await.unwrap()
    }

    pub fn start_buying(&self, headers: &'static [(&str, &str)]) -> JoinHandle<Response<Bytes>> {
        let shop = self.clone();
        tokio::spawn(async move { shop.buy(headers).await })
    }

    /// As a stock client does: a new authorization, and no identifier.
    pub async fn buy_stock(&self, headers: &[(&str, &str)]) -> Response<Bytes> {
        self.pay(&self.sign_stock().await, headers).await
    }

    pub async fn sign_stock(&self) -> Value {
        self.buyer.sign(&get("/paid", &[]), None).await.unwrap()
    }

    pub async fn sign(&self) -> Value {
        self.buyer.sign(&get("/paid", &[]), Some(&self.id)).await.unwrap()
    }

    pub async fn pay(&self, payment: &Value, headers: &[(&str, &str)]) -> Response<Bytes> {
        self.buyer.send(get("/paid", headers), Some(payment)).await.unwrap()
    }

    /// Sends `payment` again, for a new purchase.
    pub async fn pay_under_new_identifier(
        &self,
        payment: &Value,
        headers: &[(&str, &str)],
    ) -> Response<Bytes> {
        let mut payment = payment.clone();
        payment["extensions"]["payment-identifier"]["info"]["id"] = identifier().into();
        self.pay(&payment, headers).await
    }

    pub async fn outcome(&self) -> Value {
        json(&self.buyer.send(get("/outcome", &[("payment-identifier", &self.id)]), None).await.unwrap())
    }

    pub async fn inspect(&self) -> Option<Inspection> {
        let operator = self.wiring.idempotency.operator();
        operator.inspect(operator.key(&self.id, None).unwrap()).await.unwrap()
    }

    /// Settlements at the facilitator, and runs of the handler.
    pub fn counts(&self) -> (usize, usize) {
        (self.mock.settlements().len(), self.runs.load(SeqCst))
    }

    pub async fn handler_started(&self) {
        eventually("the handler", async || (self.counts().1 > 0).then_some(())).await;
    }

    pub fn settled_transaction(&self) -> String {
        self.mock.settlements()[0].transaction().to_owned()
    }

    pub fn events(&self) -> Vec<Event> {
        self.events.lock().unwrap().clone()
    }
}

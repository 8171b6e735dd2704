use std::{
    sync::{Arc, Mutex, atomic::AtomicBool},
    time::{Duration, SystemTime},
};

use tokio::time::Instant;

use super::{
    lookup::OutcomeLookup,
    route::{Plain, Route},
    service::IdempotencyLayer,
};
use crate::{
    base::{Background, BoxError, Clock, bounded},
    books::{Books, Fulfil, Hook, Ledger},
    engine::{Constants, Context, Endpoint, Event, Limits, Lines, Settings, Streams, Waiters},
    operator::Operator,
    purchase::{Sale, USUAL_TTL},
    store::{BodyStore, Store, StoreClient},
};

/// One store, and all that the routes on it share. Clones are cheap, and share everything.
///
/// ```
/// use axum::{Router, routing::get};
/// use x402_idempotency::{Idempotency, store::MemoryStore};
/// # let paywall = tower::layer::util::Identity::new();
///
/// let idempotency = Idempotency::new(MemoryStore::default());
/// let weather = get(|| async { "sunny" }).layer(paywall).layer(idempotency.layer());
/// let app: Router = Router::new().route("/weather", weather);
/// ```
#[derive(Clone, derive_more::Debug)]
#[debug("Idempotency {{ .. }}")]
pub struct Idempotency(pub(crate) Arc<Context>);

impl Idempotency {
    /// With the default settings.
    pub fn new(store: impl Store) -> Self {
        Self::builder(store).build()
    }

    /// With settings of your own.
    pub fn builder(store: impl Store) -> IdempotencyBuilder {
        IdempotencyBuilder {
            store: StoreClient::new(store),
            settings: Settings {
                namespace: String::new(),
                lease: Duration::from_secs(15),
                record_ttl: USUAL_TTL,
                facilitator_timeout: Duration::from_secs(90),
                bodies: None,
                on_event: None,
                constants: Constants::USUAL,
                clock: Clock(Arc::new(SystemTime::now)),
            },
            ledger: None,
            fulfil: None,
            fulfil_timeout: Duration::from_secs(30),
            buffer_bytes: 128 * 1024 * 1024,
        }
    }

    /// The plain layer, with the default [`Route`]. It goes directly outside a paywall that settles
    /// in line with the request.
    ///
    /// It charges once and replays. To also recover a purchase whose answer was lost, use a
    /// [`Guard`](crate::guard::Guard) in its place.
    pub fn layer(&self) -> IdempotencyLayer {
        self.layer_with(Route::new())
    }

    /// The plain layer, with a route's own settings.
    pub fn layer_with(&self, route: Route<Plain>) -> IdempotencyLayer {
        IdempotencyLayer(Endpoint::new(self.0.clone(), route.0, None))
    }

    /// A service that tells a buyer whether a purchase was paid.
    pub fn outcome_lookup(&self) -> OutcomeLookup {
        OutcomeLookup::new(self.0.clone())
    }

    /// Lists, inspects, sweeps and resolves purchases.
    pub fn operator(&self) -> Operator {
        Operator::new(self.0.clone())
    }

    /// Stops sweepers, and waits for every attempt to end. Call it once the server has stopped.
    ///
    /// An attempt goes on when its buyer hangs up, so a server's own graceful shutdown does not
    /// wait for it. One that is cut short is recovered as after a crash.
    pub async fn shutdown(&self) {
        self.0.background.shutdown().await;
    }
}

/// The settings that all routes on a store share. Those of one route are in [`Route`].
#[derive(derive_more::Debug)]
#[debug("IdempotencyBuilder {{ .. }}")]
#[must_use]
pub struct IdempotencyBuilder {
    store: StoreClient,
    settings: Settings,
    ledger: Option<Arc<dyn Ledger>>,
    fulfil: Option<Box<Fulfil>>,
    fulfil_timeout: Duration,
    buffer_bytes: usize,
}

impl IdempotencyBuilder {
    /// Keeps this seller's identifiers apart from those of others on the store. Empty by default.
    ///
    /// It is part of every key: after a change, a retry of an earlier purchase is charged again.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.settings.namespace = namespace.into();
        self
    }

    /// How long a silent owner keeps a purchase; 15 seconds by default. An owner renews it three
    /// times as often.
    ///
    /// A shorter lease recovers sooner from a crash, and gives up sooner on a stalled process or a
    /// handler that blocks its thread. No value can cause a second charge.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.settings.lease = bounded(lease);
        self
    }

    /// How long a paid purchase is remembered; 7 days by default. A later retry is charged again.
    ///
    /// The outcome lookup vouches for this period. After you raise it, the lookup's period grows
    /// from the old value to the new one as time passes.
    pub fn record_ttl(mut self, ttl: Duration) -> Self {
        self.settings.record_ttl = bounded(ttl);
        self
    }

    /// Where to keep response bodies over [`Route::max_response_bytes`], which are otherwise sent and
    /// not stored. Give every replica the same one, and run a
    /// [sweeper](crate::operator::Operator::sweep_every), which deletes those that have expired.
    pub fn body_store(mut self, bodies: impl BodyStore) -> Self {
        self.settings.bodies = Some(Arc::new(bodies));
        self
    }

    /// How long a guard waits for one verify or settle call; 90 seconds by default. A settle call
    /// that takes longer leaves its purchase unresolved. For a payment with no identifier, the paywall
    /// answers as it does when its facilitator fails.
    pub fn facilitator_timeout(mut self, timeout: Duration) -> Self {
        self.settings.facilitator_timeout = bounded(timeout);
        self
    }

    /// The size of each of five buffers; 128 MiB by default.
    ///
    /// | Buffer | Past it |
    /// |---|---|
    /// | request bodies | the request gets 503 |
    /// | responses being stored | the response is sent without being stored |
    /// | replays of responses over 64 KiB | the replay gets 503 |
    /// | bodies on their way to the body store, at up to 8 MiB each | the response is sent without being stored |
    /// | bodies on their way from it, at up to 4 MiB each | the replay gets 503 |
    pub fn max_buffered_bytes(mut self, bytes: usize) -> Self {
        self.buffer_bytes = bytes;
        self
    }

    /// Keeps a [`Sale`] for each settlement. No buyer waits for the ledger, and each call has the
    /// [store's timeout](Store::timeout).
    ///
    /// Give every replica the same one, and run a [sweeper](crate::operator::Operator::sweep_every). A record
    /// does not expire until its sale is in the ledger, and it is the sweeper that makes up for a crash or an outage.
    pub fn ledger(mut self, ledger: impl Ledger) -> Self {
        self.ledger = Some(Arc::new(ledger));
        self
    }

    /// Calls `hook` for each sale in the [ledger](Self::ledger), after its payment, until it succeeds. This is the
    /// place for a side effect that must follow money, since the handler may run for a payment that then fails.
    ///
    /// A crash can repeat a call that succeeded, so make the effect happen once for each [`Sale::id`]. The first
    /// call comes as soon as the payment is known, which is before the handler if the paywall settles first. Later
    /// ones come from the sweeper. A new hook is also called for the sales that were booked before it.
    pub fn fulfil<F>(mut self, hook: impl Fn(Sale) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        self.fulfil = Some(Box::new(move |sale| Box::pin(hook(sale))));
        self
    }

    /// How long one call of the [fulfilment hook](Self::fulfil) may take; 30 seconds by default. Past it the call is
    /// dropped, and counts as failed. A replica that dies in the hook holds its sale up for about as long.
    pub fn fulfil_timeout(mut self, timeout: Duration) -> Self {
        self.fulfil_timeout = bounded(timeout);
        self
    }

    /// Calls `listener` with each [`Event`]. It runs on the request's task, so it must not block. Work that it
    /// hands on is lost in a crash, so use it for logs and alerts, and a [ledger](Self::ledger) for books.
    pub fn on_event(mut self, listener: impl Fn(Event) + Send + Sync + 'static) -> Self {
        self.settings.on_event = Some(Box::new(listener));
        self
    }

    /// Replaces the wall clock, for tests on virtual time. It dates records and judges how long an
    /// authorization stays valid. Leases and expiry run on the store's clock.
    pub fn clock(mut self, now: impl Fn() -> SystemTime + Send + Sync + 'static) -> Self {
        self.settings.clock = Clock(Arc::new(now));
        self
    }

    #[cfg(feature = "simulation")]
    #[doc(hidden)]
    pub fn constants(mut self, change: impl FnOnce(&mut Constants)) -> Self {
        change(&mut self.settings.constants);
        self
    }

    /// Finishes the set-up.
    pub fn build(self) -> Idempotency {
        if self.fulfil.is_some() && self.ledger.is_none() {
            tracing::error!(
                "the fulfilment hook is never called, because there is no ledger; set `ledger` too"
            );
        }
        let Self { store, settings, ledger, fulfil, fulfil_timeout, buffer_bytes } = self;
        let (background, constants) = (Background::new(settings.lease), settings.constants);
        let books = ledger.map(|ledger| {
            let hook = fulfil.map(|call| Hook { call, timeout: fulfil_timeout });
            let (namespace, clock) = (settings.namespace.clone(), settings.clock.clone());
            Books::new(ledger, hook, namespace, store.timeout, clock, background.clone())
        });
        Idempotency(Arc::new(Context {
            store,
            settings,
            books,
            background,
            waiters: Waiters::new(constants.waiters_per_purchase, constants.waiters),
            streams: Streams::default(),
            lines: Lines::default(),
            limits: Limits::new(buffer_bytes, constants.abandoned_attempts),
            started: Instant::now(),
            ttls_noted_at: Mutex::default(),
            has_scoped_route: AtomicBool::new(false),
            unprotected_kinds: Default::default(),
        }))
    }
}

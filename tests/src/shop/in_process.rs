//! A seller in this process, with a real paywall.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use axum::{Router, body::Body, routing::MethodRouter};
use bytes::Bytes;
use http::{Request, Response};
use serde_json::Value;
use tower::{ServiceExt, util::MapRequestLayer};
use x402_idempotency::{ByHand, Idempotency, Resolver, headers, operator::Inspection};
use x402_idempotency_testkit::TestBuyer;

use super::{ID, Mode, Options, Shop};
use crate::{
    market::Market,
    meddler::Meddler,
    paywall::{Facilitator, Layering, Wiring},
    process::eventually,
    wire::{self, encode, whole},
};

/// Sells the paths of [`Options::pattern`], and has these routes besides.
///
/// | Path | |
/// |---|---|
/// | `/a/paid`, `/b/paid` | sold by nested routers |
/// | `/optional` | the identifier is optional |
/// | `/bare` | the paywall alone |
/// | `/outcome` | the outcome lookup |
#[derive(Clone)]
pub struct InProcess {
    /// The mode that it was opened in, which its replicas take.
    pub mode: Mode,
    /// Its store and settings.
    pub idempotency: Idempotency,
    /// Its routes.
    pub app: Router,
    /// What [`Shop::with_handler`] builds the routes from.
    pub wiring: Wiring,
    options: Options,
    runs: Arc<AtomicUsize>,
}

impl InProcess {
    fn new(market: &Market, mode: Mode, options: Options, runs: Arc<AtomicUsize>) -> Self {
        let idempotency =
            options.idempotency.clone().unwrap_or_else(|| (options.settings)(market.settings()).build());
        let facilitator = options.facilitator.clone().unwrap_or_else(|| match market.served_at() {
            Some(url) => url.into(),
            None => Facilitator::Direct(Meddler::idle(market.mock.clone())),
        });
        let resolver: Arc<dyn Resolver> =
            if options.by_hand { Arc::new(ByHand) } else { Arc::new(market.mock.clone()) };
        let wiring = Wiring {
            settle_first: mode.settle_first,
            price: options.price,
            offers: options.offers.clone(),
            ..Wiring::new(mode.paywall, facilitator, idempotency.clone(), resolver)
        };
        let mut seller = Self { mode, idempotency, app: Router::new(), wiring, options, runs };
        seller.app = seller.routes(seller.options.handler.clone());
        seller
    }

    fn routes(&self, handler: MethodRouter) -> Router {
        let runs = self.runs.clone();
        let handler: MethodRouter = handler.layer(MapRequestLayer::new(move |request: Request<Body>| {
            runs.fetch_add(1, SeqCst);
            request
        }));
        let sell = |layering| self.wiring.wrap(handler.clone(), layering).unwrap();
        let usual = || sell(self.options.layering(self.mode));
        let optional = match self.options.layering(self.mode) {
            Layering::Plain(route) => Layering::Plain(route.optional()),
            Layering::Guarded(route) => Layering::Guarded(route.optional()),
            Layering::Bare => Layering::Bare,
        };
        Router::new()
            .route(self.options.pattern, usual())
            .nest("/a", Router::new().route("/paid", usual()))
            .nest("/b", Router::new().route("/paid", usual()))
            .route("/optional", sell(optional))
            .route("/bare", sell(Layering::Bare))
            .route_service("/outcome", self.idempotency.outcome_lookup())
            .with_state(())
    }
}

impl Market {
    /// Opens a shop in this process.
    pub fn shop_in(&self, mode: Mode, options: Options) -> Shop {
        Shop::in_process(self.clone(), InProcess::new(self, mode, options, Arc::default()))
    }
}

impl Shop {
    fn in_process(market: Market, seller: InProcess) -> Self {
        Self::reached_by(TestBuyer::new(seller.app.clone()), market, seller)
    }

    /// Another seller in the same market, with its own connection to the store. Runs are counted over both.
    pub fn replica(&self) -> Self {
        self.replica_with(self.options.clone())
    }

    /// The same, with other options.
    pub fn replica_with(&self, options: Options) -> Self {
        let market = self.market.with_new_connection();
        let seller = InProcess::new(&market, self.mode, options, self.runs.clone());
        Self::in_process(market, seller)
    }

    /// The same seller, with another handler. Its replicas do not get that handler.
    pub fn with_handler(mut self, handler: MethodRouter) -> Self {
        self.app = self.routes(handler);
        Self::in_process(self.market, self.seller)
    }

    /// Makes or retries the purchase [`ID`] with any request, whose body may be a stream.
    pub async fn order(&self, request: Request<impl Into<Body>>) -> Response<Bytes> {
        self.order_as(ID, request).await
    }

    /// The same, under another identifier.
    pub async fn order_as(&self, identifier: &str, request: Request<impl Into<Body>>) -> Response<Bytes> {
        whole(self.open_as(identifier, request).await).await
    }

    /// The same, leaving the response's body unread.
    pub async fn open_as(&self, identifier: &str, request: Request<impl Into<Body>>) -> Response<Body> {
        let mut request = request.map(Into::into);
        let payment = encode(&self.sign(Some(identifier)).await);
        request.headers_mut().insert(headers::PAYMENT_SIGNATURE, payment.parse().unwrap());
        self.app.clone().oneshot(request).await.unwrap()
    }

    /// The unread body of the purchase [`ID`].
    pub async fn open_body(&self) -> Body {
        self.open_as(ID, super::get(&[])).await.into_body()
    }

    /// What the outcome lookup says of the purchase [`ID`].
    pub async fn outcome(&self) -> Value {
        let lookup = wire::get("/outcome", &[("payment-identifier", ID)]);
        wire::json(&self.buyer.send(lookup, None).await.unwrap())
    }

    /// What the operator sees of it.
    pub async fn inspect(&self) -> Option<Inspection> {
        let operator = self.idempotency.operator();
        operator.inspect(operator.key(ID, None).unwrap()).await.unwrap()
    }

    /// How often the handler has started.
    pub fn runs(&self) -> usize {
        self.runs.load(SeqCst)
    }

    /// Waits for its first start.
    pub async fn handler_started(&self) {
        eventually("the handler", async || (self.runs() > 0).then_some(())).await;
    }

    /// Settlements at the facilitator, and runs of the handler.
    pub fn counts(&self) -> (usize, usize) {
        (self.settlements(), self.runs())
    }

    /// Asserts those counts, and names the mode if they differ.
    #[track_caller]
    pub fn assert_charges_and_runs(&self, settlements: usize, runs: usize) {
        assert_eq!(self.counts(), (settlements, runs), "{:?}", self.mode);
    }

    /// Asserts that nothing got as far as the facilitator or the handler.
    #[track_caller]
    pub fn assert_untouched(&self) {
        assert_eq!((self.mock.verify_calls(), self.mock.settle_calls(), self.runs()), (0, 0, 0));
    }
}

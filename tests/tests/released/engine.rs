//! `x402-idempotency`, apart from its `store` module.

use std::{
    convert::Infallible,
    error::Error,
    fmt::Debug,
    sync::Arc,
    time::{Duration, SystemTime},
};

use axum::{
    Router,
    extract::{FromRequestParts, OptionalFromRequestParts, Request},
    response::{IntoResponse, Response},
    routing::get,
};
use http::{Extensions, HeaderMap, HeaderName, request, response};
use serde_json::Value;
use tower::{Layer, Service, layer::util::Identity};
use x402_idempotency::{
    Authorization, BoxError, ByHand, Event, Guarded, Idempotency, IdempotencyBuilder, IdempotencyLayer,
    IdempotencyService, InvalidPayment, MissingPurchase, OutcomeLookup, Part, Plain, Purchase, Receipt,
    Refusal, Resolution, Resolver, ResponseFuture, Route, Verdict, async_trait,
    guard::{Checkpoint, Facilitator, Guard, GuardError, GuardLayer},
    headers,
    operator::{Inspection, Operator, OperatorError, Page, Standing, Sweep},
    store::{Key, MemoryStore, StoreError},
};

use crate::{any, spawnable, store::OwnStore};

has!(Idempotency, IdempotencyLayer, OutcomeLookup, Event, Authorization, Purchase: Clone + Debug);
has!(Guard, GuardLayer<Identity>, Operator, Inspection, Page: Clone + Debug);
has!(IdempotencyBuilder, Plain, Guarded: Debug);
has!(Route<Plain>, Route<Guarded>: Clone + Debug + Default);
has!(Part, Verdict, Refusal, Standing, InvalidPayment: Copy + Debug + Eq);
has!(Receipt, Resolution: Clone + Debug + Eq);
has!(Sweep: Clone + Debug + Default + Eq);
has!(ByHand: Copy + Debug + Default + Resolver);
has!(InvalidPayment, MissingPurchase, GuardError: Error);
has!(OperatorError: Error + From<StoreError>);
has!(MissingPurchase: IntoResponse);
has!(Purchase: FromRequestParts<(), Rejection = MissingPurchase>);
has!(Purchase: OptionalFromRequestParts<(), Rejection = Infallible>);
has!(Arc<OwnResolver>, Arc<dyn Resolver>, Box<dyn Resolver>: Resolver);
has!(Arc<OwnFacilitator>, Arc<dyn Facilitator>, Box<dyn Facilitator>: Facilitator);
has!(IdempotencyLayer: Layer<Router, Service = IdempotencyService<Router>>);
has!(GuardLayer<Identity>: Layer<Router, Service = IdempotencyService<Checkpoint<Router>>>);
has!(IdempotencyService<Router>, Checkpoint<Router>, OutcomeLookup:
    Clone + Debug + Service<Request, Response = Response, Error = Infallible, Future: Send>);
has!(OutcomeLookup: Service<http::Request<String>, Response = Response>);

pub struct OwnResolver;

#[async_trait]
impl Resolver for OwnResolver {
    async fn resolve(&self, _: &Authorization) -> Result<Resolution, BoxError> {
        any()
    }
}

struct OwnFacilitator;

#[async_trait]
impl Facilitator for OwnFacilitator {
    async fn verify(&self, _: &str) -> Result<Value, BoxError> {
        any()
    }
    async fn settle(&self, _: &str) -> Result<Value, BoxError> {
        any()
    }
    fn prepare_request(&self, _: &mut Extensions, _: Option<&Receipt>) {}
    fn finish_response(&self, _: &mut HeaderMap) {}
}

/// Has only the methods with no default.
struct LeastFacilitator;

#[async_trait]
impl Facilitator for LeastFacilitator {
    async fn verify(&self, _: &str) -> Result<Value, BoxError> {
        any()
    }
    async fn settle(&self, _: &str) -> Result<Value, BoxError> {
        any()
    }
    fn finish_response(&self, _: &mut HeaderMap) {}
}

fn set_up(time: Duration, count: usize) {
    let builder: IdempotencyBuilder = Idempotency::builder(OwnStore)
        .namespace("borrowed")
        .namespace(String::new())
        .lease(time)
        .record_ttl(time)
        .store_timeout(time)
        .facilitator_timeout(time)
        .max_waiters(count)
        .max_waiters_per_purchase(count)
        .max_buffered_bytes(count)
        .on_event(|_: Event| ())
        .clock(SystemTime::now);
    let [idempotency, _]: [Idempotency; 2] = [builder.build(), Idempotency::new(MemoryStore::default())];
    let _: fn(&Idempotency) -> IdempotencyLayer = Idempotency::layer;
    let _: fn(&Idempotency, Route<Plain>) -> IdempotencyLayer = Idempotency::layer_with;
    let _: fn(&Idempotency) -> Operator = Idempotency::operator;
    let lookup: OutcomeLookup = idempotency.outcome_lookup().scope(|_: &request::Parts| None::<String>);
    let handler = get(async |_: Purchase, _: Option<Purchase>| "");
    let _: Router = Router::new().route("/", handler).layer(idempotency.layer()).route_service("/a", lookup);
    spawnable(async move { idempotency.shutdown().await });
}

fn serving(mut service: IdempotencyService<Router>) {
    let future: ResponseFuture<<Router as Service<Request>>::Future> = service.call(any::<Request>());
    let _: &dyn Debug = &future;
    spawnable(async move {
        let _: Result<Response, Infallible> = future.await;
    });
}

fn any_route<Mode>(name: HeaderName, time: Duration, bytes: usize) -> Route<Mode> {
    Route::<Mode>::new()
        .optional()
        .scope(|_: &request::Parts| None::<String>)
        .fingerprint_header(name.clone())
        .operation_id(|_: &request::Parts| None::<String>)
        .leave_out(Part::Body)
        .replay_same_payload()
        .replay_if(|_: &request::Parts, _: &Purchase| true)
        .keep_header(name.clone())
        .drop_header(name)
        .response_ttl(time)
        .wait(time)
        .deadline(time)
        .body_timeout(time)
        .max_request_bytes(bytes)
        .max_response_bytes(bytes)
}

fn routes(plain: Route<Plain>, guarded: Route<Guarded>) {
    let _: Route<Plain> = plain.judge(|_: &response::Parts, _: &[u8]| None::<Verdict>);
    let _: Route<Guarded> = guarded.replay_fresh_proof().rerun_when_gone().bind_unidentified();
    let _: (fn(Plain) -> !, fn(Guarded) -> !) = (|mode| match mode {}, |mode| match mode {});
}

fn guarding(idempotency: Idempotency, route: Route<Guarded>) {
    let guard: Guard = Guard::new(idempotency, OwnFacilitator, OwnResolver);
    let _: [GuardLayer<Identity>; 2] =
        [guard.protect(Identity::new()), guard.protect_with(Identity::new(), route)];
    spawnable(async move {
        let _: [Result<Value, GuardError>; 2] = [guard.verify("").await, guard.settle("").await];
    });
    use GuardError::*;
    let _ = [Unprotected, Refused, Timeout, Facilitator(any::<BoxError>())];
}

fn operating(operator: Operator, key: Key, purchase: Inspection, resolver: &dyn Resolver) {
    let _: fn(&Operator, &str, Option<&str>) -> Result<Key, OperatorError> = Operator::key;
    spawnable(async move {
        let _: Result<Option<Inspection>, OperatorError> = operator.inspect(key).await;
        let _: Result<Page, OperatorError> = operator.unresolved(Some(key)).await;
        let _: Result<Resolution, OperatorError> = operator.resolve(&purchase, resolver).await;
        let _: Result<(), OperatorError> = operator.mark_settled(&purchase, "").await;
        let _: Result<(), OperatorError> = operator.release(&purchase).await;
        let _: Result<(), OperatorError> = operator.force_release(&purchase).await;
        let _: Result<Sweep, OperatorError> = operator.sweep(resolver).await;
        let () = operator.sweep_every(Duration::ZERO, OwnResolver).await;
    });
    use OperatorError::*;
    let _ = [Store(any::<StoreError>()), Resolver(any::<BoxError>()), Unreadable(any::<BoxError>())];
    let _ = [InvalidIdentifier, NotUnresolved, Changed, CanStillSettle];
}

fn inspecting(purchase: &Inspection, page: &Page, sweep: &Sweep) {
    let _: (Key, &str, Standing, SystemTime) =
        (purchase.key(), purchase.namespace(), purchase.standing(), purchase.claimed_at());
    let _: (Option<Authorization>, Option<u32>, Option<Receipt>) =
        (purchase.authorization(), purchase.presentations(), purchase.receipt());
    let _: (&[Inspection], &[Key], Option<Key>) = (page.purchases(), page.unreadable(), page.next());
    let _: [usize; 4] = [sweep.settled(), sweep.released(), sweep.unresolved(), sweep.unreadable()];
    let _: Option<Duration> = sweep.oldest();
    let _ = [Standing::InProgress, Standing::Unresolved, Standing::Unproven, Standing::Settled];
}

fn payments(signed: Authorization, receipt: &Receipt, purchase: &Purchase) {
    let _: fn(Value, Value) -> Result<Authorization, InvalidPayment> = Authorization::new;
    let signed = signed.with_charge("").with_charge(String::new()).with_pinned_at(SystemTime::now());
    let signed: Authorization = signed.with_transaction("").with_transaction(String::new());
    let _: (&str, &str, &Value) = (signed.scheme(), signed.network(), signed.payload());
    let _: [Option<&str>; 3] = [signed.asset(), signed.amount(), signed.charge()];
    let _: [Option<&str>; 3] = [signed.recipient(), signed.payer(), signed.transaction()];
    let _: [Option<SystemTime>; 2] = [signed.expires_at(), signed.pinned_at()];
    let _: fn(&HeaderMap) -> Option<Receipt> = Receipt::from_headers;
    let _: (bool, &Value, Key) = (receipt.is_success(), receipt.as_json(), purchase.key());
    let _: [Option<&str>; 3] = [receipt.transaction(), receipt.payer(), purchase.payer()];
}

fn variants(event: Event, resolution: Resolution) {
    match event {
        Event::Settled { key, receipt, authorization, recovered, .. } => {
            let _: (Key, Receipt, Option<Box<Authorization>>, bool) =
                (key, receipt, authorization, recovered);
        }
        Event::Unresolved { key, .. } => _ = Key::as_bytes(&key),
        Event::Orphaned { key, receipt, .. } => drop::<(Key, Receipt)>((key, receipt)),
        _ => {}
    }
    if let Resolution::Settled { transaction, .. } = resolution {
        let _ = [Resolution::settled(""), Resolution::Never, Resolution::Open];
        let transaction: String = transaction;
        let _: Resolution = Resolution::settled(transaction);
    }
    use {Part::*, Refusal::*, Verdict::*};
    let _: [Part; 7] = [Body, Credentials, Scheme, Network, Asset, Amount, Recipient];
    let _: [Verdict; 4] = [Paid, Unproven, Unpaid, Unresolved];
    let _ = [IdentifierRequired, IdentifierInvalid, PaymentMalformed, PaymentUnsupported, ReplayDenied];
    let _ = [BodyIncomplete, IdentifierConflict, AuthorizationReused, ResponseUnavailable, BodyTooLarge];
    let _ = [InProgress, PaymentUnresolved, StoreUnavailable, StoreFull, Overloaded];
    let _: fn(Refusal) -> &'static str = Refusal::code;
    let _: Box<dyn Error + Send + Sync> = any::<BoxError>();
}

#[test]
fn headers_keep_their_names() {
    let names: [(HeaderName, &str); 7] = [
        (headers::PAYMENT_IDENTIFIER, "payment-identifier"),
        (headers::CACHE, "x-payment-identifier-cache"),
        (headers::PAYMENT_REQUIRED, "payment-required"),
        (headers::PAYMENT_SIGNATURE, "payment-signature"),
        (headers::PAYMENT_RESPONSE, "payment-response"),
        (headers::X_PAYMENT, "x-payment"),
        (headers::X_PAYMENT_RESPONSE, "x-payment-response"),
    ];
    let (allowed, exposed): (Vec<HeaderName>, Vec<HeaderName>) =
        (headers::cors_allowed(), headers::cors_exposed());
    for (header, name) in names {
        assert_eq!(header, name);
        assert!(allowed.contains(&header) || exposed.contains(&header), "{name}");
    }
}

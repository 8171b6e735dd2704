//! Finds the purchase for a payment that has no identifier.
//!
//! The paywall runs as far as verify, which proves the payer, and is held there. The payment then makes a
//! purchase of its own, or is a retry of an earlier one, and the paywall is dropped.

use std::{panic::AssertUnwindSafe, sync::Arc};

use axum::{body::Body, extract::Request, response::Response};
use futures_util::FutureExt;
use http::{Method, request::Parts};
use tokio::time::timeout;
use tracing::Instrument;

use super::{
    claim::Claimed,
    paid_request::{PaidRequest, Role},
    request_body,
};
use crate::{
    attempt::{
        Attempt, Checkout, Endpoint, Mode, Paywall, Protection, Verified, Verifying, free_run, guarded,
        report_unguarded, run_for_stranger, track, unguarded,
    },
    base::{BufferedBody, Key, Signals, telemetry},
    engine::{Lease, Problem, Refusal, SafeRetry, Seat, bound_to},
    fingerprint::{Subject, Unnamed},
    protocol::{CACHE, Payment, ReceiptHeader, Spend, Term, idempotency_key},
    record::{Charged, Guest, Record, Turn, Wish},
    store::Fetch,
    wire::Purchase,
};

type Answer = Result<Response, Problem>;

pub(super) async fn serve(
    endpoint: &Arc<Endpoint>,
    signals: &Signals,
    payment: &Payment<'_>,
    (head, mut body): (Parts, Body),
    paywall: Paywall,
) -> Answer {
    let Endpoint { context, route, mode, .. } = &**endpoint;
    let Mode::Guarded(protection) = mode else { return Err(Problem::identifier_required()) };
    let key = idempotency_key(&head.headers)?;
    let mut retry = match key {
        Some(_) => SafeRetry::Key(context.settings.record_ttl),
        None => SafeRetry::Request(route.line.window),
    };
    // Both the paywall and a free run may need it.
    let read = request_body::read(endpoint, signals, payment, &head.headers, &mut body, true).await;
    let read = read.map_err(|problem| problem.for_stock_buyer(retry))?.unwrap_or_default();

    let scope = route.scope.as_ref().and_then(|scope| scope(&head));
    let subject = Subject {
        settings: &route.fingerprint,
        salt: "",
        scoped: scope.is_some(),
        payment,
        head: &head,
        content: &read.content,
    };
    let names = Unnamed::new(&subject, &context.settings.namespace, scope.as_deref(), key.as_deref());
    let subject = Subject { settings: &names.settings, salt: &names.salt, ..subject };
    let buyer = StockBuyer { endpoint, protection, signals, subject, names: &names, body: &read.whole };
    buyer.answer(paywall, &mut retry).await.map_err(|problem| problem.for_stock_buyer(retry))
}

/// What a payer's earlier purchases have for a request.
enum Bequest {
    None { has_place: bool },
    Of(Key, Claimed),
}

struct StockBuyer<'a> {
    endpoint: &'a Arc<Endpoint>,
    protection: &'a Protection,
    signals: &'a Signals,
    subject: Subject<'a>,
    names: &'a Unnamed,
    body: &'a BufferedBody,
}

impl<'a> StockBuyer<'a> {
    async fn answer(&self, paywall: Paywall, retry: &mut SafeRetry) -> Answer {
        let (mut request, payer) = (self.request(), self.subject.payment.term(Term::Payer).map(String::from));
        if payer.is_some() || !self.names.has_key {
            // For a paywall that passes the request on before it verifies, as a proxy does.
            let key = self.own_key(payer.as_deref());
            request.extensions_mut().insert(Purchase { key, payer, signals: self.signals.clone() });
        }
        let checkout = Checkout::new(self.endpoint, &self.protection.guard, paywall, request);
        let (refusal, spend, is_verified) = match checkout.verify().await {
            Verifying::Valid(checkout, verified) => match self.buy(checkout, &verified, retry).await {
                Err(problem) if problem.refusal == Refusal::AuthorizationReused => {
                    (Err(problem), Some(verified.spend), true)
                }
                answer => return answer,
            },
            Verifying::Unguarded(response) => {
                *retry = SafeRetry::Payment;
                return self.record_unguarded(response).await;
            }
            Verifying::Answered(Ok(response), _) if response.status().as_u16() < 400 => return Ok(response),
            // Until the payer is proven, nothing is said of the purchase that a key names.
            Verifying::Answered(Err(problem), spend)
                if self.names.has_key && problem.refusal == Refusal::FacilitatorUnavailable =>
            {
                (Err(problem.charged(Charged::Unknown)), spend, false)
            }
            Verifying::Answered(refusal, spend) => {
                (refusal, spend.or(self.subject.payment.spend().ok()), false)
            }
        };
        // The payment may have been refused because it has been used, and then its buyer must not pay again.
        let Some(spend) = spend else { return refusal };
        let Some(key) = self.purchase_of(spend).await? else { return refusal };
        let claimed =
            self.paid_request(key, Role::Resent { is_verified }).claim().instrument(span(key)).await?;
        self.serve(key, claimed).await?.map_or(refusal, Ok)
    }

    async fn buy(&self, checkout: Checkout, verified: &Verified, retry: &mut SafeRetry) -> Answer {
        let key = self.own_key(verified.payer.as_deref());
        let is_keyed = self.names.has_key && verified.payer.is_some();
        let role = if is_keyed { Role::Keyed(verified.spend) } else { Role::Unnamed };
        let lease = match self.paid_request(key, role).claim().instrument(span(key)).await? {
            Claimed::First(lease) => lease,
            claimed => return self.serve(key, claimed).await?.ok_or(Problem::in_progress(Charged::Unknown)),
        };
        let payer = match &verified.payer {
            _ if is_keyed => return self.pay(checkout, lease, false).await,
            Some(payer) => payer,
            None => {
                *retry = SafeRetry::Payment;
                return self.pay(checkout, lease, true).await;
            }
        };
        let mut guest =
            Guest { own: key, price: verified.price, passed_over: Vec::new(), wish: Wish::Ask(None) };
        // Its own claim is kept meanwhile, so that a copy of this payment waits and is not settled.
        let found = lease.working(|| self.find_purchase(&mut guest, payer, verified.spend)).await;
        let answer = match found.unwrap_or_else(|_| Err(Problem::in_progress(Charged::Unknown))) {
            Ok((seat, Bequest::None { has_place })) => {
                if !has_place {
                    *retry = SafeRetry::Payment;
                }
                self.sit_through(seat, self.pay(checkout, lease, true).await, true)
            }
            Ok((seat, Bequest::Of(purchase, claimed))) => {
                lease.release_later();
                let answer =
                    self.serve(purchase, claimed).await?.ok_or(Problem::in_progress(Charged::Unknown));
                if answer.as_ref().is_ok_and(|response| response.headers().contains_key(CACHE)) {
                    telemetry::event("handed_over");
                }
                self.sit_through(seat, answer, false)
            }
            Err(problem) => {
                lease.release_later();
                Err(problem)
            }
        };
        answer.map_err(|problem| match problem.refusal {
            // A purchase that was passed over may have bound this payment. A new one can be served.
            Refusal::AuthorizationReused if !guest.passed_over.is_empty() => {
                Problem::in_progress(Charged::Unknown)
            }
            _ => problem,
        })
    }

    /// Nothing proved the payer, so only its authorization names the purchase.
    async fn record_unguarded(&self, response: Response) -> Answer {
        let key = self.own_key(None);
        if let Ok(Claimed::First(lease)) = self.paid_request(key, Role::Unnamed).claim().await {
            return unguarded(self.attempt(lease), response).instrument(span(key)).await;
        }
        report_unguarded();
        let is_paid = ReceiptHeader::find(response.headers()).is_some_and(|receipt| receipt.is_success());
        if is_paid { Ok(response) } else { Err(Problem::unresolved()) }
    }

    /// Goes through the payer's abandoned purchases, oldest first, until one has something to give.
    async fn find_purchase(
        &self,
        guest: &mut Guest,
        payer: &str,
        spend: Spend,
    ) -> Result<(Seat, Bequest), Problem> {
        loop {
            let (seat, purchase, pays_more) = match self.line_up(payer, guest.clone()).await? {
                (seat, Turn::Own { has_place }) => return Ok((seat, Bequest::None { has_place })),
                (seat, Turn::Heir { purchase, pays_more }) => (seat, purchase, pays_more),
            };
            let heir = self.paid_request(purchase, Role::Heir { spend, pays_more });
            match heir.claim().instrument(span(purchase)).await? {
                // It may only have needed a free run, which a request at its own price can have.
                Claimed::Nothing if pays_more => {}
                Claimed::Nothing => seat.strike_off(),
                claimed => return Ok((seat, Bequest::Of(purchase, claimed))),
            }
            guest.passed_over.push(purchase);
        }
    }

    async fn line_up(&self, payer: &str, guest: Guest) -> Result<(Seat, Turn), Problem> {
        let Endpoint { context, route, .. } = &**self.endpoint;
        let asking = Seat::take(context, self.names.line(payer), route.line, guest, self.signals);
        // However short a route's wait is, the store must get to answer.
        let asked =
            timeout(route.wait.max(context.store.timeout * 2), self.signals.unless_hung_up(asking, || true));
        asked.await.ok().flatten().unwrap_or_else(|| Err(Problem::in_progress(Charged::Unknown)))
    }

    /// Keeps the seat for as long as a connection is taking the goods.
    fn sit_through(&self, mut seat: Seat, answer: Answer, is_own: bool) -> Answer {
        let is_unpaid = match answer {
            Ok(response) if response.headers().contains_key(CACHE) => {
                return Ok(track(response, self.signals, move |showing| seat.note(showing)));
            }
            Ok(ref response) => {
                !ReceiptHeader::find(response.headers()).is_some_and(|receipt| receipt.is_success())
            }
            Err(ref problem) => problem.payment == Charged::None,
        };
        if is_own && is_unpaid {
            seat.strike_off();
        }
        answer
    }

    async fn pay(&self, checkout: Checkout, lease: Lease, needs_buyer: bool) -> Answer {
        let span = span(lease.key);
        guarded(self.attempt(lease), checkout, None, needs_buyer).instrument(span).await
    }

    /// `None` if the purchase has nothing for this request.
    async fn serve(&self, key: Key, claimed: Claimed) -> Result<Option<Response>, Problem> {
        let answer = match claimed {
            Claimed::Answered(response) => Ok(response),
            Claimed::Owed(lease) => {
                free_run(self.attempt(lease), self.protection, self.request()).instrument(span(key)).await
            }
            Claimed::Once(record) => {
                self.signals.set_must_finish(false);
                let running =
                    run_for_stranger(self.protection, key, &record, self.request()).instrument(span(key));
                let ended =
                    timeout(self.endpoint.route.deadline, AssertUnwindSafe(running).catch_unwind()).await;
                ended.ok().and_then(Result::ok).unwrap_or_else(|| Err(Problem::in_progress(Charged::Settled)))
            }
            Claimed::First(_) | Claimed::Nothing => return Ok(None),
        };
        answer.map(Some)
    }

    /// The purchase that an authorization was used for. A record outlasts the binding.
    async fn purchase_of(&self, spend: Spend) -> Result<Option<Key>, Problem> {
        let (context, payment) = (&self.endpoint.context, self.subject.payment);
        if let Some(key) = bound_to(context, spend).await? {
            return Ok(Some(key));
        }
        let key = self.own_key(payment.term(Term::Payer).as_deref());
        let Some(entry) = context.store.get(&key, Fetch::Record).await? else { return Ok(None) };
        Ok((Record::decode(entry.record())?.payment() == Some(payment.digest())).then_some(key))
    }

    fn own_key(&self, payer: Option<&str>) -> Key {
        match payer {
            Some(payer) if self.names.has_key => self.names.keyed_purchase(payer),
            _ => Unnamed::own_purchase(&self.endpoint.context.settings.namespace, self.subject.payment),
        }
    }

    fn paid_request(&self, key: Key, role: Role<'a>) -> PaidRequest<'a> {
        PaidRequest { endpoint: self.endpoint, signals: self.signals, subject: self.subject, key, role }
    }

    fn attempt(&self, lease: Lease) -> Attempt<'a> {
        let Self { endpoint, signals, subject: Subject { payment, head, .. }, .. } = *self;
        Attempt { endpoint, lease, payment, signals, is_unnamed: true, is_head: head.method == Method::HEAD }
    }

    fn request(&self) -> Request {
        Request::from_parts(self.subject.head.clone(), self.body.clone().into_body())
    }
}

fn span(key: Key) -> tracing::Span {
    tracing::info_span!("purchase", %key)
}

//! Finds the purchase for a payment that has no identifier.
//!
//! The paywall runs as far as verify, which proves the payer, and is held there. The payment then makes a
//! purchase of its own, or is a retry of an earlier one, and the paywall is dropped.

use std::sync::Arc;

use axum::{body::Body, extract::Request, response::Response};
use http::request::Parts;
use tokio::time::timeout;
use tracing::Instrument;

use super::{
    claim::Claimed,
    paid_request::{PaidRequest, Role},
    request_body, unverified,
};
use crate::{
    attempt::{
        Checkout, Endpoint, Mode, NotReached, Paywall, Protection, Verified, Verifying, guarded, track,
    },
    base::{BufferedBody, Key, Signals, telemetry},
    engine::{Lease, Problem, Refusal, SafeRetry, Seat, bound_to},
    fingerprint::{Caller, Subject, Unnamed},
    protocol::{CACHE, Payment, ReceiptHeader, Spend, Term, idempotency_key},
    record::{Charged, Departure, Guest, LineRules, Record, Turn, Wish},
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
    let subject = Subject { salt: &names.salt, ..subject };
    let caller = &Caller::of(&subject, key.is_none());
    let buyer =
        StockBuyer { endpoint, protection, signals, subject, caller, names: &names, body: &read.whole };
    buyer.answer(paywall, &mut retry).await.map_err(|problem| problem.for_stock_buyer(retry))
}

/// What a payer's earlier purchases have for a request.
enum Bequest {
    None {
        has_place: bool,
    },
    /// What came of asking for this one.
    Of(Key, Result<Claimed, Problem>),
}

struct StockBuyer<'a> {
    endpoint: &'a Arc<Endpoint>,
    protection: &'a Protection,
    signals: &'a Signals,
    subject: Subject<'a>,
    caller: &'a Caller,
    names: &'a Unnamed,
    body: &'a BufferedBody,
}

impl<'a> StockBuyer<'a> {
    async fn answer(&self, paywall: Paywall, retry: &mut SafeRetry) -> Answer {
        let (mut request, payer) = (self.request(), self.subject.payment.term(Term::Payer).map(String::from));
        if payer.is_some() || !self.names.has_key() {
            // For a paywall that passes the request on before it verifies, as a proxy does.
            let key = self.own_key(payer.as_deref());
            request.extensions_mut().insert(Purchase { key, payer, signals: self.signals.clone() });
        }
        let checkout = Checkout::new(self.endpoint, &self.protection.guard, paywall, request);
        let (mut was_refused, verifying) = (false, checkout.verify().await);
        let (refusal, spend, is_verified) = match verifying {
            Verifying::Valid(checkout, verified) => match self.buy(checkout, &verified, retry).await {
                Err(problem) if problem.refusal == Refusal::AuthorizationReused => {
                    (Err(problem), Some(verified.spend), true)
                }
                answer => return answer,
            },
            Verifying::Unguarded(response) => {
                *retry = SafeRetry::Payment;
                // Nothing proved the payer, so only its authorization names the purchase.
                let key = self.own_key(None);
                return self
                    .paid_request(key, Role::Unnamed)
                    .record_unguarded(response)
                    .instrument(span(key))
                    .await;
            }
            Verifying::NotReached(response) => return self.pass(response).await,
            Verifying::Answered(Ok(response), _) if response.status().as_u16() < 400 => return Ok(response),
            // Until the payer is proven, nothing is said of the purchase that a key names.
            Verifying::Answered(Err(problem), spend)
                if self.names.has_key() && problem.refusal == Refusal::FacilitatorUnavailable =>
            {
                (Err(problem.charged(Charged::Unknown)), spend, false)
            }
            Verifying::Answered(refusal, spend) => {
                was_refused = refusal.is_ok() && spend.is_some();
                (refusal, spend.or(self.subject.payment.spend().ok()), false)
            }
        };
        // The payment may have been refused because it has been used, and then its buyer must not pay again.
        let Some(spend) = spend else { return refusal };
        if let Some(key) = self.purchase_of(spend).await? {
            let resent = self.paid_request(key, Role::Resent { is_verified });
            match resent.claim().instrument(span(key)).await? {
                Claimed::Nothing => {}
                claimed => return self.serve(resent, claimed).await,
            }
        }
        // Or because an earlier one has emptied the wallet.
        match self.subject.payment.term(Term::Payer).filter(|_| was_refused) {
            Some(payer) if unverified::may_be_owed(self.endpoint, self.names, &payer).await? => {
                Err(Problem::unverified_retry())
            }
            _ => refusal,
        }
    }

    /// The app's own answer. If it has none, a payment that was used before must not be called uncharged.
    async fn pass(&self, response: Response) -> Answer {
        if response.extensions().get() == Some(&NotReached::AppFailed)
            && let Ok(spend) = self.subject.payment.spend()
            && let Some(key) = self.purchase_of(spend).await?
            && let charged @ (Charged::Unknown | Charged::Settled) = self.endpoint.context.charged(&key).await
        {
            return Err(Problem { is_resent: true, ..Problem::in_progress(charged) });
        }
        Ok(response)
    }

    async fn buy(&self, checkout: Checkout, verified: &Verified, retry: &mut SafeRetry) -> Answer {
        let key = self.own_key(verified.payer.as_deref());
        let is_keyed = self.names.has_key() && verified.payer.is_some();
        let role = if is_keyed { Role::Keyed(verified.spend) } else { Role::Unnamed };
        let own = self.paid_request(key, role);
        let lease = match own.claim().instrument(span(key)).await? {
            Claimed::First(lease) => lease,
            claimed => return self.serve(own, claimed).await,
        };
        let payer = match &verified.payer {
            _ if is_keyed => return self.pay(checkout, lease, false).await,
            Some(payer) => payer,
            None => {
                *retry = SafeRetry::Payment;
                return self.pay(checkout, lease, true).await;
            }
        };
        let mut guest = Guest {
            own: key,
            price: verified.price,
            caller: self.caller.credentials(),
            passed_over: Vec::new(),
            wish: Wish::Ask(None),
        };
        // Its own claim is kept meanwhile, so that a copy of this payment waits and is not settled.
        let found = lease.working(|| self.find_purchase(&mut guest, payer, verified.spend)).await;
        let answer = match found.unwrap_or_else(|_| Err(Problem::in_progress(Charged::Unknown))) {
            Ok((seat, Bequest::None { has_place })) => {
                if !has_place {
                    *retry = SafeRetry::Payment;
                }
                lease.with_record(|record| record.note_line(self.names.line(payer))).await;
                self.sit_through(seat, self.pay(checkout, lease, true).await, true)
            }
            Ok((seat, Bequest::Of(purchase, claimed))) => {
                lease.release_later();
                let answer = match claimed {
                    Ok(claimed) => self.serve(self.paid_request(purchase, Role::Unnamed), claimed).await,
                    Err(problem) => Err(problem),
                };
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

    /// Goes through the payer's abandoned purchases until one has something to give.
    async fn find_purchase(
        &self,
        guest: &mut Guest,
        payer: &str,
        spend: Spend,
    ) -> Result<(Seat, Bequest), Problem> {
        let Endpoint { context, route, .. } = &**self.endpoint;
        // A line that an earlier release has left is emptied, and never added to.
        if let Some(former) = self.names.former_line(payer)
            && context.store.get(&former, Fetch::Record).await?.is_some()
            && let found @ (_, Bequest::Of(..)) =
                self.go_through(former, LineRules { max_places: 0, ..route.line }, guest, spend).await?
        {
            return Ok(found);
        }
        self.go_through(self.names.line(payer), route.line, guest, spend).await
    }

    async fn go_through(
        &self,
        line: Key,
        rules: LineRules,
        guest: &mut Guest,
        spend: Spend,
    ) -> Result<(Seat, Bequest), Problem> {
        loop {
            let (seat, offer) = match self.line_up(line, rules, guest.clone()).await? {
                (seat, Turn::Own { has_place }) => return Ok((seat, Bequest::None { has_place })),
                (seat, Turn::Heir(offer)) => (seat, offer),
            };
            let heir = self.paid_request(offer.purchase, Role::Heir { spend, price: guest.price, offer });
            match heir.claim().instrument(span(offer.purchase)).await {
                Ok(Claimed::Nothing) => seat.leave(Departure::Void(offer)),
                claimed => return Ok((seat, Bequest::Of(offer.purchase, claimed))),
            }
            guest.passed_over.push(offer.purchase);
        }
    }

    async fn line_up(&self, line: Key, rules: LineRules, guest: Guest) -> Result<(Seat, Turn), Problem> {
        let Endpoint { context, route, .. } = &**self.endpoint;
        let asking = Seat::take(context, line, rules, guest, self.signals);
        // However short a route's wait is, the store must get to answer.
        let asked =
            timeout(route.wait.max(context.store.timeout * 2), self.signals.unless_hung_up(asking, || true));
        asked.await.ok().flatten().unwrap_or_else(|| Err(Problem::in_progress(Charged::Unknown)))
    }

    /// Keeps the seat for as long as a connection is taking the goods.
    fn sit_through(&self, mut seat: Seat, answer: Answer, is_own: bool) -> Answer {
        match answer {
            Ok(response) if response.headers().contains_key(CACHE) => {
                return Ok(track(response, self.signals, move |showing| {
                    seat.note(showing);
                    true
                }));
            }
            Ok(ref response)
                if is_own && !ReceiptHeader::find(response.headers()).is_some_and(|it| it.is_success()) =>
            {
                seat.leave(Departure::Done);
            }
            Err(ref problem) if is_own && problem.payment == Charged::None => seat.leave(Departure::Done),
            Err(problem) if !is_own && problem.refusal == Refusal::ResponseUnavailable => {
                // A buyer that has left has not been told.
                if !self.signals.has_hung_up() {
                    seat.leave(Departure::TurnedAway);
                }
                return Err(problem.receipt.clone().map_or(problem, Problem::turned_away));
            }
            _ => {}
        }
        answer
    }

    async fn pay(&self, checkout: Checkout, lease: Lease, needs_buyer: bool) -> Answer {
        let (span, request) = (span(lease.key), self.paid_request(lease.key, Role::Unnamed));
        guarded(request.attempt(lease), checkout, None, needs_buyer).instrument(span).await
    }

    async fn serve(&self, request: PaidRequest<'_>, claimed: Claimed) -> Answer {
        request.serve(self.protection, claimed, || self.request()).instrument(span(request.key)).await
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
            Some(payer) if self.names.has_key() => self.names.keyed_purchase(payer),
            _ => Unnamed::own_purchase(&self.endpoint.context.settings.namespace, self.subject.payment),
        }
    }

    fn paid_request(&self, key: Key, role: Role<'a>) -> PaidRequest<'a> {
        let Self { endpoint, signals, subject, caller, names, .. } = *self;
        PaidRequest {
            endpoint,
            signals,
            subject,
            former_salt: names.former_salt.as_deref(),
            caller,
            key,
            role,
        }
    }

    fn request(&self) -> Request {
        Request::from_parts(self.subject.head.clone(), self.body.clone().into_body())
    }
}

fn span(key: Key) -> tracing::Span {
    tracing::info_span!("purchase", %key)
}

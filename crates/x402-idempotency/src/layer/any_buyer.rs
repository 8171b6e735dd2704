//! Finds the purchase for a payment that has no identifier.
//!
//! The paywall runs as far as verify, which proves the payer, and is held there. The payment then makes a
//! purchase of its own, or is a retry of an earlier one, and the paywall is dropped.

use std::sync::Arc;

use axum::{extract::Request, response::Response};
use http::Method;
use tokio::time::timeout;
use tracing::Instrument;

use super::{
    claim::Claimed,
    paid_request::{PaidRequest, Role},
    request_body,
};
use crate::{
    attempt::{
        Attempt, Checkout, Endpoint, Mode, Paywall, Protection, Verified, Verifying, free_run, guarded, track,
    },
    base::{BufferedBody, Key, Signals, telemetry},
    engine::{Lease, Problem, Recipient, Refusal, SafeRetry, Seat, bound_to},
    fingerprint::{Subject, Unnamed},
    protocol::{CACHE, Payment, ReceiptHeader, Spend, Term, idempotency_key},
    record::{Asker, Charged, Guest, Record, Turn, Wish},
    store::Fetch,
};

type Answer = Result<Response, Problem>;

pub(super) async fn serve(
    endpoint: &Arc<Endpoint>,
    signals: &Signals,
    payment: &Payment<'_>,
    request: Request,
    paywall: impl Paywall,
) -> Answer {
    let Endpoint { context, route, mode, .. } = &**endpoint;
    let Mode::Guarded(protection) = mode else { return Err(Problem::identifier_required()) };
    let (head, mut body) = request.into_parts();
    let key = idempotency_key(&head.headers)?;
    let mut retry = match key {
        Some(_) => SafeRetry::SameKey(context.settings.record_ttl),
        None => SafeRetry::SameRequest(route.line.window),
    };
    // Both the paywall and a free run may need it.
    let read = request_body::read(endpoint, payment, &head.headers, &mut body, true).await;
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

struct StockBuyer<'a> {
    endpoint: &'a Arc<Endpoint>,
    protection: &'a Protection,
    signals: &'a Signals,
    subject: Subject<'a>,
    names: &'a Unnamed,
    body: &'a BufferedBody,
}

impl<'a> StockBuyer<'a> {
    async fn answer(&self, paywall: impl Paywall, retry: &mut SafeRetry) -> Answer {
        let checkout = Checkout::new(self.endpoint, &self.protection.guard, paywall, self.request());
        let (refusal, spend, is_verified) = match checkout.verify().await {
            Verifying::Valid(checkout, verified) => match self.buy(checkout, &verified, retry).await {
                Err(problem) if problem.refusal == Refusal::AuthorizationReused => {
                    (Err(problem), Some(verified.spend), true)
                }
                answer => return answer,
            },
            Verifying::Answered(Ok(response), _) if response.status().as_u16() < 400 => return Ok(response),
            Verifying::Answered(refusal, spend) => {
                (refusal, spend.or(self.subject.payment.spend().ok()), false)
            }
        };
        // The payment may have been refused because it has been used, and then its buyer must not pay again.
        let Some(spend) = spend else { return refusal };
        let Some(key) = self.purchase_of(spend).await? else { return refusal };
        self.retry(key, Role::Resent { is_verified }).await?.map_or(refusal, Ok)
    }

    async fn buy(&self, checkout: Checkout<'_>, verified: &Verified, retry: &mut SafeRetry) -> Answer {
        let key = self.own_key(verified.payer.as_deref(), verified.spend);
        let is_keyed = self.names.has_key && verified.payer.is_some();
        let role = if is_keyed { Role::Keyed(verified.spend) } else { Role::Unnamed };
        let mut passed_over = Vec::new();
        loop {
            let lease = match self.paid_request(key, role).claim().instrument(span(key)).await? {
                Claimed::First(lease) => lease,
                claimed => return self.serve(claimed).await?.ok_or(Problem::in_progress(Charged::Unknown)),
            };
            let Some(payer) = verified.payer.as_ref().filter(|_| !is_keyed) else {
                if !is_keyed {
                    *retry = SafeRetry::SamePayment(self.endpoint.context.settings.record_ttl);
                }
                return self.pay(checkout, lease, !is_keyed).await;
            };
            let guest = Guest {
                own: key,
                price: verified.price,
                passed_over: passed_over.clone(),
                wish: Wish::Ask(None),
            };
            let (seat, turn) =
                self.line_up(&lease, payer, guest).await.inspect_err(|_| lease.release_later())?;
            let (purchase, pays_more) = match turn {
                Turn::Heir { purchase, pays_more } => (purchase, pays_more),
                Turn::Own { has_place } => {
                    if !has_place {
                        *retry = SafeRetry::SamePayment(self.endpoint.context.settings.record_ttl);
                    }
                    return self.sit_through(seat, self.pay(checkout, lease, true).await, true);
                }
            };
            lease.release_unpaid().await?;
            if let Some(answer) =
                self.retry(purchase, Role::Heir { spend: verified.spend, pays_more }).await.transpose()
            {
                if answer.as_ref().is_ok_and(|response| response.headers().contains_key(CACHE)) {
                    telemetry::event("handed_over");
                }
                return self.sit_through(seat, answer, false);
            }
            passed_over.push(purchase);
            // It may only have needed a free run, which a request at its own price can have.
            if !pays_more {
                seat.strike_off();
            }
        }
    }

    async fn line_up(&self, lease: &Lease, payer: &str, guest: Guest) -> Result<(Seat, Turn), Problem> {
        let Endpoint { context, route, .. } = &**self.endpoint;
        let asking = Seat::take(context, self.names.line(payer), route.line, guest, self.signals);
        // However short a route's wait is, the store must get to answer.
        let asking =
            timeout(route.wait.max(context.store.timeout * 2), self.signals.unless_hung_up(asking, || true));
        match lease.working(asking).await {
            Ok(Ok(Some(answer))) => answer,
            _ => Err(Problem::in_progress(Charged::Unknown)),
        }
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

    async fn pay(&self, checkout: Checkout<'_>, lease: Lease, needs_buyer: bool) -> Answer {
        let span = span(lease.key);
        guarded(self.attempt(lease, Asker::Buyer), checkout, None, needs_buyer).instrument(span).await
    }

    /// `None` if the purchase has nothing for this request.
    async fn retry(&self, key: Key, role: Role<'a>) -> Result<Option<Response>, Problem> {
        self.serve(self.paid_request(key, role).claim().instrument(span(key)).await?).await
    }

    async fn serve(&self, claimed: Claimed) -> Result<Option<Response>, Problem> {
        match claimed {
            Claimed::Answered(response) => Ok(Some(response)),
            Claimed::Owed(lease, asker) => {
                let span = span(lease.key);
                free_run(self.attempt(lease, asker), self.protection, self.request())
                    .instrument(span)
                    .await
                    .map(Some)
            }
            Claimed::First(_) | Claimed::Nothing => Ok(None),
        }
    }

    /// The purchase that an authorization was used for. A record outlasts the binding.
    async fn purchase_of(&self, spend: Spend) -> Result<Option<Key>, Problem> {
        let (context, payment) = (&self.endpoint.context, self.subject.payment);
        if let Some(key) = bound_to(context, spend).await? {
            return Ok(Some(key));
        }
        let key = self.own_key(payment.term(Term::Payer).as_deref(), spend);
        let Some(entry) = context.store.get(&key, Fetch::Record).await? else { return Ok(None) };
        Ok((Record::decode(entry.record())?.payment() == Some(payment.digest())).then_some(key))
    }

    fn own_key(&self, payer: Option<&str>, spend: Spend) -> Key {
        match payer {
            Some(payer) if self.names.has_key => self.names.keyed_purchase(payer),
            _ => Unnamed::own_purchase(&self.endpoint.context.settings.namespace, spend),
        }
    }

    fn paid_request(&self, key: Key, role: Role<'a>) -> PaidRequest<'a> {
        PaidRequest { endpoint: self.endpoint, signals: self.signals, subject: self.subject, key, role }
    }

    fn attempt(&self, lease: Lease, asker: Asker) -> Attempt<'a> {
        let Self { endpoint, signals, subject: Subject { payment, head, .. }, .. } = *self;
        let recipient = Some(if asker == Asker::Stranger { Recipient::Stranger } else { Recipient::Buyer });
        Attempt { endpoint, lease, payment, signals, recipient, is_head: head.method == Method::HEAD }
    }

    fn request(&self) -> Request {
        Request::from_parts(self.subject.head.clone(), self.body.clone().into_body())
    }
}

fn span(key: Key) -> tracing::Span {
    tracing::info_span!("purchase", %key)
}

//! A new payment with no name takes over its payer's abandoned purchase of the same thing, if there is one.

use tokio::time::timeout;
use tracing::Instrument;

use crate::{
    base::{Key, telemetry},
    engine::{
        attempt::{PaywallRun, Verified},
        claim::{Decision, FoundBy, PaidRequest},
        deliver::track,
        endpoint::Endpoint,
        incoming::Incoming,
        lease::Lease,
        line::Ticket,
        paywall::{Answer, Served},
    },
    payment::Spend,
    purchase::{
        Assignment, Caller, Charged, Departure, Intent, LineRequest, LineRules, Problem, Refusal, SafeRetry,
        Subject, Unnamed,
    },
    store::Fetch,
};

/// A request with no identifier, and the names that it gives to purchases.
pub(super) struct StockBuyer<'a> {
    pub(super) incoming: Incoming<'a>,
    pub(super) subject: Subject<'a>,
    pub(super) caller: &'a Caller,
    pub(super) names: &'a Unnamed,
}

/// What a payer's earlier purchases have for a request.
enum Earlier {
    Nothing {
        has_place: bool,
    },
    /// What came of asking for this one.
    Purchase(Key, Result<Decision, Problem>),
}

impl<'a> StockBuyer<'a> {
    /// `lease` is of the request's own purchase. It is kept meanwhile, so that a copy of this payment waits and is not settled.
    pub(super) async fn buy_or_take_over(
        &self,
        lease: Lease,
        run: PaywallRun,
        (payer, verified): (&str, &Verified),
        retry: &mut SafeRetry,
    ) -> Answer {
        let mut asking = LineRequest {
            own: lease.key,
            price: verified.price,
            caller: self.caller.credentials(),
            passed_over: Vec::new(),
            intent: Intent::Ask(None),
        };
        let found = lease.working(|| self.find_earlier(&mut asking, payer, verified.spend)).await;
        let answer = match found.unwrap_or_else(|_| Err(Problem::in_progress(Charged::Unknown))) {
            Ok((ticket, Earlier::Nothing { has_place })) => {
                if !has_place {
                    *retry = SafeRetry::Payment;
                }
                lease.with_record(|record| record.note_line(self.names.line(payer))).await;
                self.hold_place(ticket, self.serve(asking.own, Ok(Decision::Buy(lease)), run).await, true)
            }
            Ok((ticket, Earlier::Purchase(purchase, decision))) => {
                lease.release_later();
                let answer = self.serve(purchase, decision, run).await;
                if answer.as_ref().is_ok_and(Served::is_paid_for) {
                    telemetry::event("handed_over");
                }
                self.hold_place(ticket, answer, false)
            }
            Err(problem) => {
                lease.release_later();
                Err(problem)
            }
        };
        answer.map_err(|problem| match problem.refusal {
            // A purchase that was passed over may have bound this payment. A new one can be served.
            Refusal::AuthorizationReused if !asking.passed_over.is_empty() => {
                Problem::in_progress(Charged::Unknown)
            }
            _ => problem,
        })
    }

    pub(super) fn paid_request(&self, key: Key, found_by: FoundBy<'a>) -> PaidRequest<'a> {
        let Self { incoming, subject, caller, names } = *self;
        PaidRequest { incoming, subject, former_salt: names.former_salt.as_deref(), caller, key, found_by }
    }

    async fn serve(&self, key: Key, decision: Result<Decision, Problem>, run: PaywallRun) -> Answer {
        self.paid_request(key, FoundBy::Authorization).serve(decision?, Some(run)).instrument(span(key)).await
    }

    /// Goes through the payer's abandoned purchases until one has something to give.
    async fn find_earlier(
        &self,
        asking: &mut LineRequest,
        payer: &str,
        spend: Spend,
    ) -> Result<(Ticket, Earlier), Problem> {
        let Endpoint { context, route, .. } = &**self.incoming.endpoint;
        // A line that an earlier release has left is emptied, and never added to.
        if let Some(former) = self.names.former_line(payer)
            && context.store.get(&former, Fetch::Record).await?.is_some()
            && let found @ (_, Earlier::Purchase(..)) =
                self.go_through(former, LineRules { max_places: 0, ..route.line }, asking, spend).await?
        {
            return Ok(found);
        }
        self.go_through(self.names.line(payer), route.line, asking, spend).await
    }

    async fn go_through(
        &self,
        line: Key,
        rules: LineRules,
        asking: &mut LineRequest,
        spend: Spend,
    ) -> Result<(Ticket, Earlier), Problem> {
        loop {
            let (ticket, offer) = match self.ask_line(line, rules, asking.clone()).await? {
                (ticket, Assignment::Own { has_place }) => {
                    return Ok((ticket, Earlier::Nothing { has_place }));
                }
                (ticket, Assignment::HandOver(offer)) => (ticket, offer),
            };
            let request =
                self.paid_request(offer.purchase, FoundBy::HandOver { spend, price: asking.price, offer });
            match request.claim().instrument(span(offer.purchase)).await {
                Ok(Decision::Nothing) => ticket.leave(Departure::Void(offer)),
                decision => return Ok((ticket, Earlier::Purchase(offer.purchase, decision))),
            }
            if self.incoming.signals.may_have_left() {
                // Its own retry may have had that purchase, and then it must not make another.
                return Err(Problem::in_progress(Charged::Unknown));
            }
            asking.passed_over.push(offer.purchase);
        }
    }

    async fn ask_line(
        &self,
        line: Key,
        rules: LineRules,
        asking: LineRequest,
    ) -> Result<(Ticket, Assignment), Problem> {
        let (Endpoint { context, route, .. }, signals) = (&**self.incoming.endpoint, self.incoming.signals);
        let taking = signals.unless_hung_up(Ticket::take(context, line, rules, asking, signals), || true);
        // However short a route's wait is, the store must get to answer.
        let taken = timeout(route.wait.max(context.store.timeout * 2), taking).await;
        taken.ok().flatten().unwrap_or_else(|| Err(Problem::in_progress(Charged::Unknown)))
    }

    /// Keeps the request's place for as long as a connection is taking the goods.
    fn hold_place(&self, mut ticket: Ticket, answer: Answer, is_own: bool) -> Answer {
        let signals = self.incoming.signals;
        match answer {
            Ok(served) if served.is_paid_for() => {
                return Ok(served.source.of(track(served.response, signals, move |showing| {
                    ticket.note(showing);
                    true
                })));
            }
            Ok(ref served) if is_own && served.paid_receipt().is_none() => {
                ticket.leave(Departure::Done);
            }
            Err(ref problem) if is_own && problem.payment == Charged::None => ticket.leave(Departure::Done),
            Err(problem) if !is_own && problem.refusal == Refusal::ResponseUnavailable => {
                // A buyer that has left has not been told.
                if !signals.has_hung_up() {
                    ticket.leave(Departure::TurnedAway);
                }
                return Err(problem.receipt.clone().map_or(problem, Problem::turned_away));
            }
            _ => {}
        }
        answer
    }
}

pub(super) fn span(key: Key) -> tracing::Span {
    tracing::info_span!("purchase", %key)
}

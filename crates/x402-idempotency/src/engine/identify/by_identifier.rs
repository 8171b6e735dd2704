//! Serves a payment whose identifier names its purchase.

use std::sync::Arc;

use tracing::Instrument;

use crate::{
    engine::{
        attempt::{PaywallRun, Reaching, ask_for_the_whole},
        claim::{FoundBy, PaidRequest},
        endpoint::Endpoint,
        guard::GuardCore,
        incoming::Incoming,
        paywall::{Answer, Outcome, Source},
    },
    payment::Identifier,
    purchase::{Caller, Charged, Problem, Record},
    store::Fetch,
};

pub(super) async fn serve_by_identifier(incoming: Incoming<'_>, identifier: &Identifier) -> Answer {
    let Endpoint { context, guard, .. } = &**incoming.endpoint;
    let scope = incoming.endpoint.scope(incoming.head);
    let key = identifier.key(&context.settings.namespace, scope.as_deref());
    let subject = incoming.subject(identifier.expose(), scope.is_some());
    let (caller, found_by) = (&Caller::of(&subject, false), FoundBy::Identifier(identifier));
    let request = PaidRequest { incoming, subject, former_salt: None, caller, key, found_by };
    let serving = async {
        // If this fails, the next request tries again. It must not keep a full store from replaying.
        _ = context.note_short_ttl().await;
        match guard {
            Some(guard) if incoming.paywall.is_inside_app() => Box::pin(ask_app_first(request, guard)).await,
            _ => claim_first(request).await,
        }
    };
    serving.instrument(tracing::info_span!("purchase", %key)).await
}

async fn claim_first(request: PaidRequest<'_>) -> Answer {
    let PaidRequest { incoming, key, .. } = request;
    match (request.claim().await, &incoming.endpoint.guard) {
        // A client that follows a paid redirect sends its payment again, and the paywall may ask nothing there.
        (Err(conflict), Some(guard)) if is_elsewhere(&conflict) => {
            incoming.signals.set_must_finish(false);
            match PaywallRun::new(incoming, guard, incoming.request_for(key)).reach().await {
                Reaching::NotReached(Outcome::Goods(response)) => Ok(Source::Passed.of(response)),
                Reaching::Unguarded(outcome) => request.record_unguarded(outcome).await,
                _ => Err(conflict),
            }
        }
        (decision, _) => request.serve(decision?, None).await,
    }
}

fn is_elsewhere(problem: &Problem) -> bool {
    problem.differs.iter().any(|part| matches!(&**part, "method" | "path" | "query"))
}

async fn ask_app_first(request: PaidRequest<'_>, guard: &Arc<GuardCore>) -> Answer {
    let (PaidRequest { incoming, key, .. }, context) = (request, &guard.context);
    let entry = context.store.get(&key, Fetch::Record).await;
    let known = entry.ok().and_then(|entry| entry.map(|it| Record::decode(it.record())).transpose().ok());
    // A paywall that has once gone round the guard with this purchase would charge for its retry.
    let Some(record) = known.filter(|record| !record.as_ref().is_some_and(Record::is_unguarded)) else {
        return claim_first(request).await;
    };
    let mut for_app = incoming.request_for(key);
    // Then this visit can become the free run, and the app sees the request once.
    if let Some(owed) = record.filter(Record::is_owed) {
        ask_for_the_whole(&mut for_app, &owed);
    }
    match PaywallRun::new(incoming, guard, for_app).reach().await {
        Reaching::Paywall(run) => request.serve(request.claim().await?, Some(run)).await,
        Reaching::Unguarded(outcome) => request.record_unguarded(outcome).await,
        Reaching::NotReached(Outcome::NoAnswer(cause)) => {
            Err(match context.charged_to(&key, incoming.payment.payer.as_deref()).await {
                Charged::None => Problem::no_answer(cause, Charged::None),
                charged => Problem::in_progress(charged).caused_by(cause),
            })
        }
        Reaching::NotReached(outcome) => outcome.pass(Charged::None),
    }
}

//! Serves a payment whose identifier names its purchase.

use std::sync::Arc;

use axum::{body::Body, extract::Request, response::Response};
use http::{Method, request::Parts};
use tracing::Instrument;

use super::{
    claim::Claimed,
    paid_request::{PaidRequest, Role},
    request_body,
};
use crate::{
    attempt::{Attempt, Checkout, Endpoint, Mode, Paywall, free_run, guarded, plain},
    base::{Key, Signals},
    engine::Problem,
    fingerprint::Subject,
    protocol::{Identifier, Payment, Term},
    record::Charged,
    wire::Purchase,
};

pub(super) async fn serve(
    endpoint: &Arc<Endpoint>,
    signals: &Signals,
    payment: &Payment<'_>,
    identifier: Identifier,
    (mut head, mut body): (Parts, Body),
    paywall: Paywall,
) -> Result<Response, Problem> {
    let (key, scoped) = key_of(endpoint, &identifier, &head);
    let purchasing = async {
        let read = match request_body::read(endpoint, signals, payment, &head.headers, &mut body, false).await
        {
            Ok(read) => read,
            Err(problem) => return Err(problem.charged(endpoint.context.charged(&key).await)),
        };
        let body = read.as_ref().map_or(body, |read| read.whole.clone().into_body());
        let (read, settings) = (read.unwrap_or_default(), &endpoint.route.fingerprint);
        let subject = Subject {
            settings,
            salt: identifier.expose(),
            scoped,
            payment,
            head: &head,
            content: &read.content,
        };
        // If this fails, the next request tries again. It must not keep a full store from replaying.
        _ = endpoint.context.note_short_ttl().await;
        let request = PaidRequest { endpoint, signals, subject, key, role: Role::Identified(&identifier) };
        let (lease, is_first) = match request.claim().await? {
            Claimed::Answered(response) => return Ok(response),
            Claimed::First(lease) => (lease, true),
            Claimed::Owed(lease) => (lease, false),
            Claimed::Once(..) | Claimed::Nothing => return Err(Problem::in_progress(Charged::Unknown)),
        };
        let is_head = head.method == Method::HEAD;
        let attempt = Attempt { endpoint, lease, payment, signals, is_unnamed: false, is_head };
        let payer = payment.term(Term::Payer).map(String::from);
        head.extensions.insert(Purchase { key, payer, signals: signals.clone() });
        let request = Request::from_parts(head, body);
        match &endpoint.mode {
            Mode::Plain => plain(attempt, paywall, request).await,
            Mode::Guarded(it) if is_first => {
                guarded(
                    attempt,
                    Checkout::new(endpoint, &it.guard, paywall, request),
                    Some(identifier),
                    false,
                )
                .await
            }
            Mode::Guarded(protection) => free_run(attempt, protection, request).await,
        }
    };
    purchasing.instrument(tracing::info_span!("purchase", %key)).await
}

/// The purchase's key, and whether it is in a scope.
pub(super) fn key_of(endpoint: &Endpoint, identifier: &Identifier, head: &Parts) -> (Key, bool) {
    let scope = endpoint.route.scope.as_ref().and_then(|scope| scope(head));
    (identifier.key(&endpoint.context.settings.namespace, scope.as_deref()), scope.is_some())
}

use std::{convert::Infallible, sync::Arc};

use axum::{
    extract::Request,
    response::{IntoResponse, Response},
};
use http::{Method, request::Parts};
use tower::Service;
use tracing::Instrument;

use super::{
    Endpoint,
    future::Commitment,
    intake,
    turn::{Incoming, Turn},
};
use crate::{
    Purchase,
    attempt::{self, Attempt},
    fingerprint::Subject,
    guard,
    problem::Problem,
    protocol::{Identifier, Payment, PaymentHeader, Term, challenge},
    store::Key,
};

/// Answers a request that has a payment header.
pub(super) async fn serve<S>(
    endpoint: Arc<Endpoint>,
    mut paywall: S,
    request: Request,
    commitment: Commitment,
) -> Response
where
    S: Service<Request, Response = Response, Error = Infallible>,
{
    let (mut head, body) = request.into_parts();
    let header = match PaymentHeader::read(&head.headers) {
        Ok(header) => header,
        Err(cause) => return Problem::from(cause).into_response(),
    };
    let payment = match Payment::parse(header.json()) {
        Ok(payment) => payment,
        Err(cause) => return Problem::from(cause).into_response(),
    };
    let response = match identify(&endpoint, &payment, &head) {
        Err(problem) => Err(problem),
        Ok(None) => {
            Box::pin(guard::pass_unidentified(&endpoint, move || {
                paywall.call(Request::from_parts(head, body))
            }))
            .await
        }
        Ok(Some((identifier, key, scoped))) => {
            header.normalize(&mut head.headers);
            let purchase = async {
                let intake = match intake::read(&endpoint, &payment, &head.headers, body).await {
                    Ok(intake) => intake,
                    Err(problem) => {
                        return Err(problem.charged(Box::pin(endpoint.shared.charged(&key)).await));
                    }
                };
                let subject = Subject {
                    settings: &endpoint.rules.fingerprint,
                    identifier: &identifier,
                    scoped,
                    payment: &payment,
                    head: &head,
                    content: &intake.content,
                };
                let incoming = Incoming { endpoint: &endpoint, key, subject, commitment: &commitment };
                let (lease, is_first) = match incoming.turn().await? {
                    Turn::Answered(response) => return Ok(response),
                    Turn::First(lease) => (lease, true),
                    Turn::Owed(lease) => (lease, false),
                };
                let attempt = Attempt {
                    endpoint: &endpoint,
                    lease,
                    payment: &payment,
                    is_head: head.method == Method::HEAD,
                };
                head.extensions.insert(Purchase { key, payer: payment.term(Term::Payer).map(String::from) });
                let request = Request::from_parts(head, intake.body);
                match &endpoint.protection {
                    None => Box::pin(attempt::plain(attempt, paywall, request)).await,
                    Some(protection) if is_first => {
                        Box::pin(attempt::guarded(attempt, protection, &identifier, paywall, request)).await
                    }
                    Some(protection) => Box::pin(attempt::free_run(attempt, protection, request)).await,
                }
            };
            purchase.instrument(tracing::info_span!("purchase", %key)).await
        }
    };
    match response {
        Ok(response) if challenge::has_header(response.status(), response.headers()) => {
            Box::pin(challenge::declare(response, endpoint.rules.required)).await
        }
        Ok(response) => response,
        Err(problem) => problem.into_response(),
    }
}

/// The identifier, the purchase's key, and whether that is in a scope.
fn identify(
    endpoint: &Endpoint,
    payment: &Payment<'_>,
    head: &Parts,
) -> Result<Option<(Identifier, Key, bool)>, Problem> {
    let Some(identifier) = Identifier::find(Some(payment), &head.headers)? else {
        return if endpoint.rules.required { Err(Problem::identifier_required()) } else { Ok(None) };
    };
    let scope = endpoint.rules.scope.as_ref().and_then(|scope| scope(head));
    let key = identifier.key(&endpoint.shared.settings.namespace, scope.as_deref());
    Ok(Some((identifier, key, scope.is_some())))
}

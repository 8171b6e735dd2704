use std::{convert::Infallible, pin::pin, sync::Arc};

use axum::{
    body::Body,
    extract::Request,
    response::{IntoResponse, Response},
};
use futures_util::stream;
use http::{Method, request::Parts};
use tower::Service;
use tracing::Instrument;

use super::{
    claim::{Claimed, PaidRequest},
    future::MustFinish,
    request_body,
};
use crate::{
    attempt::{Attempt, Endpoint, free_run, guarded, pass_unidentified, plain},
    base::Key,
    engine::{Charged, Problem},
    fingerprint::Subject,
    protocol::{CACHE, Identifier, Payment, Term},
    wire::{PaymentHeader, Purchase, challenge},
};

/// Answers a request that has a payment header.
pub(super) async fn serve<S>(
    endpoint: Arc<Endpoint>,
    mut paywall: S,
    request: Request,
    must_finish: MustFinish,
) -> Response
where
    S: Service<Request, Response = Response, Error = Infallible>,
{
    let (mut head, body) = request.into_parts();
    let is_head = head.method == Method::HEAD;
    let header = match PaymentHeader::read(&head.headers) {
        Ok(header) => header,
        Err(cause) => return Box::pin(refuse(&endpoint, cause.into(), None, &head)).await,
    };
    let payment = match header.payment() {
        Ok(payment) => payment,
        Err(cause) => return Box::pin(refuse(&endpoint, cause.into(), None, &head)).await,
    };
    let answer = match Identifier::find(Some(&payment), &head.headers) {
        Err(cause) => return Box::pin(refuse(&endpoint, cause.into(), Some(&payment), &head)).await,
        Ok(None) if endpoint.route.required => Err(Problem::identifier_required()),
        Ok(None) => {
            let pass = move || paywall.call(Request::from_parts(head, body));
            Box::pin(pass_unidentified(&endpoint, pass)).await
        }
        Ok(Some(identifier)) => {
            header.normalize(&mut head.headers);
            let (key, scoped) = key_of(&endpoint, &identifier, &head);
            let named = Named {
                endpoint: &endpoint,
                must_finish: &must_finish,
                payment: &payment,
                identifier,
                key,
                scoped,
            };
            pin!(named.purchase(paywall, head, body)).instrument(tracing::info_span!("purchase", %key)).await
        }
    };
    match answer {
        Err(problem) => problem.into_response(),
        Ok(response) if challenge::has_header(response.status(), response.headers()) => {
            Box::pin(challenge::declare(response, endpoint.route.required)).await
        }
        // The body was dropped, and from an empty one a router would make up a length of 0.
        Ok(response) if is_head && response.headers().contains_key(CACHE) => {
            response.map(|_| Body::from_stream(stream::empty::<Result<Vec<u8>, Infallible>>()))
        }
        Ok(response) => response,
    }
}

/// A request whose payment names a purchase.
struct Named<'a> {
    endpoint: &'a Arc<Endpoint>,
    must_finish: &'a MustFinish,
    payment: &'a Payment<'a>,
    identifier: Identifier,
    key: Key,
    scoped: bool,
}

impl Named<'_> {
    async fn purchase<S>(&self, paywall: S, mut head: Parts, body: Body) -> Result<Response, Problem>
    where
        S: Service<Request, Response = Response, Error = Infallible>,
    {
        let &Self { endpoint, must_finish, payment, ref identifier, key, scoped } = self;
        let intake = match request_body::read(endpoint, payment, &head.headers, body).await {
            Ok(intake) => intake,
            Err(problem) => return Err(problem.charged(Box::pin(endpoint.context.charged(&key)).await)),
        };
        let settings = &endpoint.route.fingerprint;
        let subject =
            Subject { settings, identifier, scoped, payment, head: &head, content: &intake.content };
        let (lease, is_first) = match (PaidRequest { endpoint, key, subject, must_finish }).turn().await? {
            Claimed::Answered(response) => return Ok(response),
            Claimed::First(lease) => (lease, true),
            Claimed::Owed(lease) => (lease, false),
        };

        let attempt = Attempt { endpoint, lease, payment, is_head: head.method == Method::HEAD };
        head.extensions.insert(Purchase { key, payer: payment.term(Term::Payer).map(String::from) });
        let request = Request::from_parts(head, intake.body);
        match &endpoint.protection {
            None => plain(attempt, paywall, request).await,
            Some(protection) if is_first => {
                Box::pin(guarded(attempt, protection, identifier, paywall, request)).await
            }
            Some(protection) => Box::pin(free_run(attempt, protection, request)).await,
        }
    }
}

/// The purchase's key, and whether it is in a scope.
fn key_of(endpoint: &Endpoint, identifier: &Identifier, head: &Parts) -> (Key, bool) {
    let scope = endpoint.route.scope.as_ref().and_then(|scope| scope(head));
    (identifier.key(&endpoint.context.settings.namespace, scope.as_deref()), scope.is_some())
}

/// Refuses a request that cannot be read. It may still be a retry, so the answer says where any
/// purchase that it names stands.
async fn refuse(
    endpoint: &Endpoint,
    problem: Problem,
    payment: Option<&Payment<'_>>,
    head: &Parts,
) -> Response {
    let named: Vec<_> = Identifier::all(payment, &head.headers).flatten().take(2).collect();
    let mut charged = Charged::None;
    for identifier in named {
        charged = charged.max(endpoint.context.charged(&key_of(endpoint, &identifier, head).0).await);
    }
    problem.charged(charged).into_response()
}

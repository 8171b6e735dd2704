//! Serves a payment whose identifier names its purchase.

use std::sync::Arc;

use axum::{body::Body, extract::Request, response::Response};
use bytes::Bytes;
use futures_util::stream;
use http::request::Parts;
use http_body::Body as _;
use tracing::Instrument;

use super::{
    claim::Claimed,
    paid_request::{PaidRequest, Role},
    request_body,
};
use crate::{
    attempt::{
        AppFirst, Checkout, Endpoint, Mode, NotReached, Paywall, Protection, Reaching, ask_for_the_whole,
        guarded, plain,
    },
    base::{BufferedBody, Key, Signals},
    engine::{Problem, Refusal},
    fingerprint::{Caller, Subject},
    protocol::{Identifier, Payment, Term},
    record::{Charged, Record},
    store::Fetch,
    wire::Purchase,
};

type Answer = Result<Response, Problem>;

pub(super) async fn serve(
    endpoint: &Arc<Endpoint>,
    signals: &Signals,
    payment: &Payment<'_>,
    identifier: Identifier,
    (mut head, mut body): (Parts, Body),
    paywall: Paywall,
) -> Answer {
    let (key, scoped) = key_of(endpoint, &identifier, &head);
    let payer = payment.term(Term::Payer);
    let purchasing = async {
        let read = match request_body::read(endpoint, signals, payment, &head.headers, &mut body, false).await
        {
            Ok(read) => read,
            Err(problem) => {
                return Err(problem.charged(endpoint.context.charged_to(&key, payer.as_deref()).await));
            }
        };
        let body = match &read {
            Some(read) => Content::Held(read.whole.clone()),
            None if body.is_end_stream() => Content::Held(BufferedBody::default()),
            None => Content::Unread(Some(body)),
        };
        head.extensions.insert(Purchase {
            key,
            payer: payer.as_deref().map(String::from),
            signals: signals.clone(),
        });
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
        let (caller, role) = (&Caller::of(&subject, false), Role::Identified(&identifier));
        let request = PaidRequest { endpoint, signals, subject, former_salt: None, caller, key, role };
        match &endpoint.mode {
            Mode::Plain => serve_plain(request, body, paywall).await,
            Mode::Guarded(it) if head.extensions.get::<AppFirst>().is_some() => {
                ask_app_first(request, it, body, paywall).await
            }
            Mode::Guarded(it) => claim_first(request, it, body, paywall).await,
        }
    };
    purchasing.instrument(tracing::info_span!("purchase", %key)).await
}

/// A request's body. One that the fingerprint leaves out is not held, and can be passed on once.
enum Content {
    Held(BufferedBody),
    Unread(Option<Body>),
}

impl Content {
    fn request(&mut self, head: &Parts) -> Request {
        let spent = || Body::from_stream(stream::iter([Err::<Bytes, _>("the body was passed on already")]));
        let body = match self {
            Self::Held(whole) => whole.clone().into_body(),
            Self::Unread(body) => body.take().unwrap_or_else(spent),
        };
        Request::from_parts(head.clone(), body)
    }
}

async fn serve_plain(request: PaidRequest<'_>, mut body: Content, paywall: Paywall) -> Answer {
    match request.claim().await? {
        Claimed::Answered(response) => Ok(response),
        Claimed::First(lease) => plain(request.attempt(lease), paywall, body.request(request.head())).await,
        Claimed::Owed { .. } | Claimed::Once(_) | Claimed::Nothing => {
            Err(Problem::in_progress(Charged::Unknown))
        }
    }
}

async fn claim_first(
    request: PaidRequest<'_>,
    protection: &Protection,
    mut body: Content,
    paywall: Paywall,
) -> Answer {
    let checkout = |body: &mut Content| {
        Checkout::new(request.endpoint, &protection.guard, paywall, body.request(request.head()))
    };
    match request.claim().await {
        Ok(Claimed::First(lease)) => {
            guarded(request.attempt(lease), checkout(&mut body), request.identifier().cloned(), false).await
        }
        Ok(claimed) => request.serve(protection, claimed, || body.request(request.head())).await,
        // A client that follows a paid redirect sends its payment again, and the paywall may ask nothing there.
        Err(conflict) if conflict.refusal == Refusal::IdentifierConflict && is_elsewhere(&conflict) => {
            request.signals.set_must_finish(false);
            match checkout(&mut body).reach().await {
                Reaching::Answered(response) if response.status().as_u16() < 400 => Ok(response),
                Reaching::Unguarded(response) => request.record_unguarded(response).await,
                _ => Err(conflict),
            }
        }
        Err(problem) => Err(problem),
    }
}

fn is_elsewhere(conflict: &Problem) -> bool {
    conflict.differs.iter().any(|part| matches!(&**part, "method" | "path" | "query"))
}

async fn ask_app_first(
    request: PaidRequest<'_>,
    protection: &Protection,
    mut body: Content,
    paywall: Paywall,
) -> Answer {
    let entry = request.endpoint.context.store.get(&request.key, Fetch::Record).await;
    let known = entry.ok().and_then(|entry| entry.map(|it| Record::decode(it.record())).transpose().ok());
    // A paywall that has once gone round the guard with this purchase would charge for its retry.
    let Some(record) = known.filter(|record| !record.as_ref().is_some_and(Record::is_unguarded)) else {
        return claim_first(request, protection, body, paywall).await;
    };
    let mut for_app = body.request(request.head());
    // Then this visit can become the free run, and the app sees the request once.
    if let Some(owed) = record.filter(Record::is_owed) {
        ask_for_the_whole(&mut for_app, &owed);
    }
    let checkout = Checkout::new(request.endpoint, &protection.guard, paywall, for_app);
    let checkout = match checkout.reach().await {
        Reaching::Paywall(checkout) => checkout,
        Reaching::Unguarded(response) => return request.record_unguarded(response).await,
        Reaching::Answered(response) if response.extensions().get() == Some(&NotReached::AppFailed) => {
            let payer = request.payment().term(Term::Payer);
            return match request.endpoint.context.charged_to(&request.key, payer.as_deref()).await {
                Charged::None => Ok(response),
                charged => Err(Problem::in_progress(charged)),
            };
        }
        Reaching::Answered(response) => return Ok(response),
    };
    match request.claim().await? {
        Claimed::First(lease) => {
            guarded(request.attempt(lease), checkout, request.identifier().cloned(), false).await
        }
        claimed => {
            drop(checkout);
            request.serve(protection, claimed, || body.request(request.head())).await
        }
    }
}

/// The purchase's key, and whether it is in a scope.
pub(super) fn key_of(endpoint: &Endpoint, identifier: &Identifier, head: &Parts) -> (Key, bool) {
    let scope = endpoint.route.scope.as_ref().and_then(|scope| scope(head));
    (identifier.key(&endpoint.context.settings.namespace, scope.as_deref()), scope.is_some())
}

use std::{convert::Infallible, sync::Arc};

use axum::{
    body::Body,
    extract::Request,
    response::{IntoResponse, Response},
};
use futures_util::stream;
use http::{HeaderValue, Method, StatusCode, header::CACHE_CONTROL, request::Parts};
use tracing::Instrument;

use super::{
    any_buyer,
    claim::Claimed,
    paid_request::{PaidRequest, Role},
    request_body,
};
use crate::{
    attempt::{Attempt, Checkout, Endpoint, Mode, Paywall, free_run, guarded, pass_unidentified, plain},
    base::{Key, Signals},
    engine::Problem,
    fingerprint::Subject,
    protocol::{CACHE, Identifier, Payment, ReceiptHeader, Term},
    record::Charged,
    rpc::{readdress, restore_status},
    wire::{PaymentHeader, Purchase, challenge, tool_error},
};

/// Answers a request that has a payment header.
pub(super) async fn serve(
    endpoint: Arc<Endpoint>,
    paywall: impl Paywall,
    mut request: Request,
    signals: Signals,
) -> Response {
    let is_head = request.method() == Method::HEAD;
    let caller = match request_body::mcp_caller(&endpoint, &mut request).await {
        Ok(caller) => caller,
        Err(problem) => return problem.into_response(),
    };
    let refuse = |problem: Problem| match &caller {
        Some(id) => tool_error(id, problem.to_json(), problem.into_response()),
        None => problem.into_response(),
    };
    let mut response = match answer(&endpoint, paywall, request, &signals).await {
        Ok(response) => response,
        Err(problem) => return refuse(problem),
    };
    restore_status(&mut response);
    let is_ours = response.headers().contains_key(CACHE);
    if !is_ours {
        match ReceiptHeader::find(response.headers()).filter(ReceiptHeader::is_success) {
            // A payment with no identifier has no record, so nothing more can be done for it.
            Some(receipt) if response.status() == StatusCode::PAYMENT_REQUIRED => {
                return refuse(Problem::gone(receipt));
            }
            Some(_) => {}
            None => return challenge::declare(response, endpoint.route.required).await,
        }
    }
    // A shared cache would give it to those who have not paid.
    response.headers_mut().entry(CACHE_CONTROL).or_insert(HeaderValue::from_static("private"));
    if let Some(id) = signals.call_id()
        && response.headers().get(CACHE).is_some_and(|mark| mark == "HIT")
    {
        response = readdress(response, id.clone());
    }
    if is_head && is_ours {
        // The body was dropped, and from an empty one a router would make up a length of 0.
        return response.map(|_| Body::from_stream(stream::empty::<Result<Vec<u8>, Infallible>>()));
    }
    response
}

async fn answer(
    endpoint: &Arc<Endpoint>,
    paywall: impl Paywall,
    request: Request,
    signals: &Signals,
) -> Result<Response, Problem> {
    let (mut head, mut body) = request.into_parts();
    let header = PaymentHeader::read(&head.headers);
    let (header, payment) =
        match header.as_ref().map_err(|cause| *cause).and_then(|it| Ok((it, it.payment()?))) {
            Ok(read) => read,
            Err(cause) => return Err(refuse(endpoint, cause.into(), None, &head).await),
        };
    let identifier = match Identifier::find(Some(&payment), &head.headers) {
        Ok(Some(identifier)) => identifier,
        Ok(None) if endpoint.route.required => return Err(Problem::identifier_required()),
        Ok(None) if endpoint.route.any_buyer => {
            header.normalize(&mut head.headers);
            // Boxed, or every request that waits would hold room for this much larger future.
            return Box::pin(any_buyer::serve(
                endpoint,
                signals,
                &payment,
                Request::from_parts(head, body),
                paywall,
            ))
            .await;
        }
        Ok(None) => {
            let call = request_body::peek_call(endpoint, &head.headers, &mut body).await?;
            return pass_unidentified(endpoint, paywall, &payment, (head, body), call.as_ref()).await;
        }
        Err(cause) => return Err(refuse(endpoint, cause.into(), Some(&payment), &head).await),
    };
    header.normalize(&mut head.headers);
    let (key, scoped) = key_of(endpoint, &identifier, &head);
    let purchasing = async {
        let read =
            match request_body::read(endpoint, signals, &payment, &head.headers, &mut body, false).await {
                Ok(read) => read,
                Err(problem) => return Err(problem.charged(endpoint.context.charged(&key).await)),
            };
        let body = read.as_ref().map_or(body, |read| read.whole.clone().into_body());
        let (read, settings) = (read.unwrap_or_default(), &endpoint.route.fingerprint);
        let subject = Subject {
            settings,
            salt: identifier.expose(),
            scoped,
            payment: &payment,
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
        let attempt = Attempt { endpoint, lease, payment: &payment, signals, is_unnamed: false, is_head };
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
) -> Problem {
    let named: Vec<_> = Identifier::all(payment, &head.headers).flatten().take(2).collect();
    let mut charged = Charged::None;
    for identifier in named {
        charged = charged.max(endpoint.context.charged(&key_of(endpoint, &identifier, head).0).await);
    }
    problem.charged(charged)
}

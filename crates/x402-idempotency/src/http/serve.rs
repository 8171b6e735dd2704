//! Reads a paid request for the engine, and finishes the engine's answer.

use std::{convert::Infallible, sync::Arc};

use axum::{body::Body, extract::Request};
use futures_util::stream;
use http::{HeaderValue, Method, header::CACHE_CONTROL, request::Parts};

use super::{
    credential::{CredentialPaywall, with_own_receipt},
    detach::Detachable,
    idempotency_key::idempotency_key,
    request_body::read_body,
};
use crate::{
    base::{Signals, telemetry},
    engine::{
        Answer, Endpoint, Incoming, Outcome, Paywall, Served, Source, Unidentified, pass_unidentified,
        pass_unprotected, passes, refuse_named, serve_named,
    },
    mcp::{Cancellation, ReplyWatch, SESSION, WatchedPaywall, readdress},
    mpp::Credential,
    payment::{InvalidPayment, Name, Payment, Protocol},
    purchase::{Charged, NoAnswer, Problem},
    x402::{Declaration, Payload, PaymentHeader, declare, find_identifier, has_payment, identifiers},
};

/// `in_call` is the payment in an MCP call. This is not generic, so the engine is compiled once, in this crate.
pub(super) fn serve_paid(
    endpoint: Arc<Endpoint>,
    paywall: Arc<dyn Paywall>,
    request: Request,
    in_call: Option<String>,
) -> Detachable {
    let Cancellation(signals) = request.extensions().get().cloned().unwrap_or_default();
    let context = endpoint.context.clone();
    Detachable::new(
        context,
        signals.clone(),
        Box::pin(async move {
            let answer = serve_by_protocol(&endpoint, paywall, request, in_call.as_deref(), &signals).await;
            answer.inspect_err(|problem| telemetry::outcome(problem.refusal.code()))
        }),
    )
}

/// The answer to a request with no payment.
pub(super) async fn serve_unpaid(endpoint: &Endpoint, outcome: Outcome) -> Answer {
    // It may be paid for in a protocol that is not read here.
    let is_unsent = matches!(outcome, Outcome::NoAnswer(NoAnswer::Down));
    let served = if is_unsent { outcome.pass(Charged::None) } else { outcome.pass_unprotected() };
    Ok(declared(endpoint, served?).await)
}

async fn declared(endpoint: &Endpoint, served: Served) -> Served {
    match served.source {
        Source::Challenge => {
            let declaration = Declaration {
                required: endpoint.unidentified() == Unidentified::Refused,
                is_guarded: endpoint.guard.is_some(),
            };
            Source::Challenge.of(declare(served.response, declaration).await)
        }
        _ => served,
    }
}

async fn serve_by_protocol(
    endpoint: &Arc<Endpoint>,
    mut paywall: Arc<dyn Paywall>,
    request: Request,
    in_call: Option<&str>,
    signals: &Signals,
) -> Answer {
    let (mut head, body) = request.into_parts();
    let credential = Credential::read(&head.headers).and_then(|credential| match credential {
        Some(_) if in_call.is_some() || has_payment(&head.headers) => {
            Err(InvalidPayment("the request has a payment in each of two protocols"))
        }
        credential => Ok(credential),
    });
    let (payment, name) = match credential {
        Ok(None) => read_payment(endpoint, &mut head, in_call).await?,
        Ok(Some(credential)) => {
            let own = Arc::new(CredentialPaywall::new(paywall, credential, &mut head.headers));
            let (payment, name) = read_payment(endpoint, &mut head, Some(&own.credential.payment)).await?;
            paywall = own;
            (Payment { protocol: Protocol::Mpp, may_lack_receipt: true, ..payment }, name)
        }
        Err(cause) => return Err(refuse(endpoint, Problem::malformed_credential(cause), None, &head).await),
    };
    let answer = serve(endpoint, paywall, (head, body), (&payment, name), signals).await;
    if payment.protocol == Protocol::Mpp { with_own_receipt(answer) } else { answer }
}

async fn serve(
    endpoint: &Arc<Endpoint>,
    paywall: Arc<dyn Paywall>,
    (head, body): (Parts, Body),
    (payment, name): (&Payment, Option<Name>),
    signals: &Signals,
) -> Answer {
    if let Some(guard) = &endpoint.guard
        && passes(endpoint, &*paywall, &head, payment, name.as_ref()).await?
    {
        let (body, _) = read_body(endpoint, None, &head.headers, body).await?;
        let incoming = Incoming { endpoint, paywall: &paywall, signals, payment, head: &head, body: &body };
        return Ok(declared(endpoint, pass_unprotected(incoming, guard).await?).await);
    }
    let (body, call_id) = match (read_body(endpoint, name.as_ref(), &head.headers, body).await, &name) {
        (Err(problem), Some(name)) => {
            return Err(refuse_named(endpoint, name, &head, payment, problem).await);
        }
        (read, _) => read?,
    };
    let watch = ReplyWatch { signals: signals.clone(), has_session: head.headers.contains_key(SESSION) };
    let paywall = &if call_id.is_some() { Arc::new(WatchedPaywall(paywall, watch)) } else { paywall };
    let incoming = Incoming { endpoint, paywall, signals, payment, head: &head, body: &body };
    let mut served = match &name {
        Some(name) => serve_named(incoming, name).await?,
        None => pass_unidentified(incoming).await?,
    };
    if !served.is_paid_for() {
        match served.paid_receipt() {
            // A payment with no identifier has no record, so nothing more can be done for it.
            Some(receipt) if served.source == Source::Challenge => return Err(Problem::gone(receipt)),
            Some(_) => {}
            None => return Ok(declared(endpoint, served).await),
        }
    }
    let headers = served.response.headers_mut();
    // A shared cache would give it to those who have not paid.
    headers.entry(CACHE_CONTROL).or_insert(HeaderValue::from_static("private"));
    // Or nginx would take the whole response at once, and it would count as delivered.
    headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
    if let Some(id) = call_id.filter(|_| served.source == Source::Replayed) {
        served.response = readdress(served.response, id);
    }
    if head.method == Method::HEAD && served.is_paid_for() {
        // The body was dropped, and from an empty one a router would make up a length of 0.
        *served.response.body_mut() = Body::from_stream(stream::empty::<Result<Vec<u8>, Infallible>>());
    }
    Ok(served)
}

/// The payment, and the name of its purchase unless the route lets it through with none. `in_call` is one that is in no x402 header.
async fn read_payment(
    endpoint: &Endpoint,
    head: &mut Parts,
    in_call: Option<&str>,
) -> Result<(Payment, Option<Name>), Problem> {
    let header = PaymentHeader::read(&head.headers, in_call);
    let (header, payload) =
        match header.as_ref().map_err(|cause| *cause).and_then(|it| Ok((it, it.payload()?))) {
            Ok(read) => read,
            Err(cause) => return Err(refuse(endpoint, cause.into(), None, head).await),
        };
    let payment = if endpoint.guard.is_some() { payload.payment() } else { payload.plain_payment() };
    let name = match find_identifier(Some(&payload), &head.headers) {
        Ok(Some(identifier)) => Some(Name::Identifier(identifier)),
        // No name would protect it.
        _ if payment.is_passed && endpoint.guard.is_some() => None,
        Ok(None) => match endpoint.unidentified() {
            Unidentified::Refused => return Err(Problem::identifier_required()),
            Unidentified::Protected => {
                Some(idempotency_key(&head.headers)?.map_or(Name::Authorization, Name::Key))
            }
            Unidentified::Unprotected => return Ok((payment, None)),
        },
        Err(cause) => return Err(refuse(endpoint, cause.into(), Some(&payload), head).await),
    };
    header.normalize(&mut head.headers);
    Ok((payment, name))
}

/// Refuses a request that cannot be read. It may still be a retry, so the answer says where any
/// purchase that it names stands.
async fn refuse(
    endpoint: &Endpoint,
    problem: Problem,
    payload: Option<&Payload<'_>>,
    head: &Parts,
) -> Problem {
    let named: Vec<_> = identifiers(payload, &head.headers).flatten().take(2).collect();
    let (mut charged, payment) = (Charged::None, payload.map(Payload::payment));
    for identifier in named {
        charged = charged.max(endpoint.charged(&identifier, head, payment.as_ref()).await);
    }
    problem.charged(charged)
}

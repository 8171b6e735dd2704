use std::{convert::Infallible, sync::Arc};

use axum::{
    body::Body,
    extract::Request,
    response::{IntoResponse, Response},
};
use futures_util::{future::BoxFuture, stream};
use http::{HeaderValue, Method, StatusCode, header::CACHE_CONTROL, request::Parts};

use super::{any_buyer, identified, request_body};
use crate::{
    attempt::{Endpoint, Paywall, pass_unidentified},
    base::Signals,
    engine::Problem,
    protocol::{CACHE, Identifier, Payment, ReceiptHeader, Term},
    record::Charged,
    rpc::{readdress, restore_status},
    wire::{PaymentHeader, challenge, tool_error},
};

/// Answers a request that has a payment header. It is not generic, so the engine is compiled once, in this crate.
pub(super) fn serve(
    endpoint: Arc<Endpoint>,
    paywall: Paywall,
    request: Request,
    signals: Signals,
) -> BoxFuture<'static, Response> {
    Box::pin(respond(endpoint, paywall, request, signals))
}

async fn respond(
    endpoint: Arc<Endpoint>,
    paywall: Paywall,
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
    // Or nginx would take the whole response at once, and it would count as delivered.
    response.headers_mut().insert("x-accel-buffering", HeaderValue::from_static("no"));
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
    paywall: Paywall,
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
    match Identifier::find(Some(&payment), &head.headers) {
        Ok(Some(identifier)) => {
            header.normalize(&mut head.headers);
            identified::serve(endpoint, signals, &payment, identifier, (head, body), paywall).await
        }
        Ok(None) if endpoint.route.required => Err(Problem::identifier_required()),
        Ok(None) if endpoint.route.any_buyer => {
            header.normalize(&mut head.headers);
            any_buyer::serve(endpoint, signals, &payment, (head, body), paywall).await
        }
        Ok(None) => {
            let call = request_body::peek_call(endpoint, &head.headers, &mut body).await?;
            pass_unidentified(endpoint, paywall, &payment, (head, body), call.as_ref()).await
        }
        Err(cause) => Err(refuse(endpoint, cause.into(), Some(&payment), &head).await),
    }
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
    let (mut charged, payer) = (Charged::None, payment.and_then(|payment| payment.term(Term::Payer)));
    for identifier in named {
        charged = charged.max(
            endpoint
                .context
                .charged_to(&identified::key_of(endpoint, &identifier, head).0, payer.as_deref())
                .await,
        );
    }
    problem.charged(charged)
}

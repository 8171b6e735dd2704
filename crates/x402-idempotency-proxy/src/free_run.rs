//! What the guard takes for a handler. It is called only for a purchase that is paid and has no response.
//!
//! The app's handler lies behind its paywall. So the retry goes on to it, and the paywall is told that its
//! payment is valid and has settled, once each. Nothing reaches the facilitator.

use axum::{
    extract::Request,
    response::{IntoResponse, Response},
};
use http::StatusCode;
use serde_json::json;
use x402_idempotency::{Purchase, Receipt, Refusal, guard::NotReached, headers::PAYMENT_REQUIRED};

use crate::{
    calls::Reply,
    exchange::{Event, Exchange, Held, Upstream},
    facilitator::Operation,
    failure::{Charged, Failure},
    trial::Trial,
};

pub(crate) async fn free_run(upstream: &Upstream, request: Request) -> Response {
    let extensions = request.extensions();
    let (Some(exchange), Some(purchase), Some(receipt)) =
        (Exchange::of(&request), extensions.get::<Purchase>().cloned(), extensions.get::<Receipt>().cloned())
    else {
        tracing::warn!("a purchase is owed, and has no receipt to show to the app's paywall");
        return refusal(Refusal::ResponseUnavailable);
    };
    let ended = run(upstream, &exchange, request, &purchase, &receipt).await;
    ended.unwrap_or_else(|failure| {
        exchange.note(Err(failure));
        failure.response(Charged::Settled)
    })
}

async fn run(
    upstream: &Upstream,
    exchange: &Exchange,
    request: Request,
    purchase: &Purchase,
    receipt: &Receipt,
) -> Result<Response, Failure> {
    let mut validity = Some(match purchase.payer().or(receipt.payer()) {
        Some(payer) => json!({ "isValid": true, "payer": payer }),
        None => json!({ "isValid": true }),
    });
    let mut settlement = Some(receipt.as_json().clone());
    receipt.transaction().inspect(|transaction| upstream.wiring.remember(transaction));
    let (trial, request) = Trial::of(upstream, exchange, request).await?;
    // The request is with the app already, and goes on there unless the app must see it otherwise.
    let (mut forwarded, mut call) = match exchange.take_held().filter(|held| held.forwarded.is_of(&request)) {
        Some(Held { forwarded, operation, reply }) => (forwarded, Some((operation, reply))),
        None => {
            // A first visit was tried already.
            if !exchange.has_visited()
                && let Some(mut response) = trial.run_if_in_doubt().await?
            {
                response.extensions_mut().insert(NotReached::AppAnswered);
                return Ok(response);
            }
            (exchange.forward(upstream, request, trial.payment.clone()).await?, None)
        }
    };
    let mut response = loop {
        if let Some((operation, reply)) = call {
            let answer = if operation == Operation::Verify { validity.take() } else { settlement.take() };
            if let Some(answer) = answer {
                _ = reply.send(Reply { answer: Ok(answer), extension_responses: None });
            }
        }
        call = match forwarded.next().await {
            Event::Call(call) => Some((call.operation, call.reply)),
            Event::Ended(ended) => break ended?,
        };
    };
    exchange.note(Ok(&response));
    if validity.is_none() && settlement.is_none() && Receipt::from_headers(response.headers()).is_none() {
        tracing::warn!(
            "a free run's receipt is not in its response, so another request may have had the goods"
        );
        return Ok(refusal(Refusal::AuthorizationReused));
    }
    if settlement.is_none() {
        return Ok(response);
    }
    trial.check(&forwarded, Receipt::from_headers(response.headers())).await;
    let is_challenge = response.status() == StatusCode::PAYMENT_REQUIRED
        || response.headers().contains_key(PAYMENT_REQUIRED);
    if forwarded.has_other_terms || (is_challenge && validity.is_some()) {
        tracing::warn!("the app's paywall challenged a free run, as it does when a price has changed");
        return Ok(refusal(Refusal::ResponseUnavailable));
    }
    // The paywall did not settle, so this is not what was bought.
    if validity.is_some() {
        response.extensions_mut().insert(NotReached::AppAnswered);
    } else {
        purchase.mark_failed();
    }
    Ok(response)
}

/// Tells the guard why there is no response. It answers the buyer itself, and leaves the sale undelivered.
fn refusal(refusal: Refusal) -> Response {
    let mut response = StatusCode::SERVICE_UNAVAILABLE.into_response();
    response.extensions_mut().insert(refusal);
    response
}

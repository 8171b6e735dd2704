//! What the guard takes for a paywall: the app, whose verify and settle calls are made through the guard.

use std::sync::Arc;

use axum::{extract::Request, response::Response};
use x402_idempotency::{
    Receipt,
    guard::{Guard, NotReached},
    headers::{IDEMPOTENCY_KEY, PAYMENT_RESPONSE, X_PAYMENT_RESPONSE},
};

use crate::{
    calls::{Call, Reply},
    exchange::{Event, Exchange, Forwarded, Held, Upstream},
    facilitator::{Operation, on_behalf_of},
    failure::{Charged, Failure},
    trial::Trial,
};

pub(crate) struct Paywall {
    pub(crate) guard: Guard,
    pub(crate) upstream: Arc<Upstream>,
}

impl Paywall {
    pub(crate) async fn answer(&self, request: Request) -> Response {
        match Exchange::of(&request) {
            // Boxed, so that an unpaid request does not carry a purchase's state.
            Some(exchange) => Box::pin(self.sell(&exchange, request)).await,
            None => {
                let passed = self.upstream.app.pass(request).await;
                passed.unwrap_or_else(|failure| failure.response(Charged::None))
            }
        }
    }

    async fn sell(&self, exchange: &Exchange, request: Request) -> Response {
        let has_key = request.headers().contains_key(IDEMPOTENCY_KEY);
        let mut seen = Vec::new();
        let selling = async {
            let (trial, request) = Trial::of(&self.upstream, exchange, request).await?;
            if let Some(response) = trial.run_if_in_doubt().await? {
                return Ok(response);
            }
            let forwarded = exchange.forward(&self.upstream, request, trial.payment.clone()).await?;
            self.relay_calls(exchange, &trial, forwarded, &mut seen).await
        };
        let ended = selling.await;
        exchange.note(ended.as_ref().map_err(|failure| *failure));
        let failure = match ended {
            Ok(response) => return response,
            Err(failure) => failure,
        };
        // The guard passes this on only if it presented nothing. Before verify it has not looked up the
        // purchase that a key names, and it sees nothing of another request.
        let is_unseen = has_key || failure == Failure::Busy;
        let mut response =
            failure.response(if seen.is_empty() && is_unseen { Charged::Unknown } else { Charged::None });
        response.extensions_mut().insert(NotReached::AppFailed);
        response
    }

    async fn relay_calls(
        &self,
        exchange: &Exchange,
        trial: &Trial<'_>,
        mut forwarded: Forwarded,
        seen: &mut Vec<Operation>,
    ) -> Result<Response, Failure> {
        loop {
            let Call { operation, body, headers, reply, .. } = match forwarded.next().await {
                Event::Call(call) => *call,
                Event::Ended(Ok(mut response)) if forwarded.has_other_terms => {
                    // That is the paywall's account of the refused call, and no sign that it went round the proxy.
                    if Receipt::from_headers(response.headers()).is_some_and(|receipt| !receipt.is_success())
                    {
                        response.headers_mut().remove(PAYMENT_RESPONSE);
                        response.headers_mut().remove(X_PAYMENT_RESPONSE);
                    }
                    return Ok(response);
                }
                Event::Ended(Ok(response)) if !seen.contains(&Operation::Settle) => {
                    trial.check(&forwarded, Receipt::from_headers(response.headers())).await;
                    return Ok(response);
                }
                Event::Ended(ended) => return ended,
            };
            if !seen.contains(&operation) {
                seen.push(operation);
            }
            // The guard drops this future here if the request is a retry.
            exchange.hold(Held { forwarded, operation, reply });
            let (answer, extension_responses) = match operation {
                Operation::Verify => on_behalf_of(headers, self.guard.verify(&body)).await,
                Operation::Settle => on_behalf_of(headers, self.guard.settle(&body)).await,
            };
            if let Some(transaction) = answer.as_ref().ok().and_then(|it| it["transaction"].as_str()) {
                self.upstream.wiring.remember(transaction);
            }
            let held = exchange.take_held().ok_or(Failure::Broken)?;
            _ = held.reply.send(Reply { answer, extension_responses });
            forwarded = held.forwarded;
        }
    }
}

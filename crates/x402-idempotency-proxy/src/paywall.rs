//! What the guard takes for a paywall: the app, whose verify and settle calls are made through the guard.
//!
//! The app's handler lies behind its paywall. So for a free run the retry goes on to it, and the paywall is told that its
//! payment is valid and has settled, once each. Nothing reaches the facilitator.

use axum::{extract::Request, response::Response};
use http::HeaderMap;
use serde_json::json;
use x402_idempotency::{
    Purchase, Receipt, async_trait,
    guard::{FreeRun, MayLackReceipt, NoAnswer, Outcome, Paywall},
    headers::{PAYMENT_RESPONSE, X_PAYMENT_RESPONSE},
};

use crate::{
    calls::{Call, Reply},
    exchange::{Event, Exchange, Held},
    facilitator::{Operation, on_behalf_of},
    trial::{Trial, receipt_of, with_other_receipt},
};

#[async_trait]
impl Paywall for Exchange {
    async fn sell(&self, request: Request) -> Outcome {
        let relayed = match self.is_over_sse {
            true => self.relay_late_calls(request).await,
            false => self.relay_calls(request).await,
        };
        let outcome = relayed.unwrap_or_else(Outcome::NoAnswer);
        self.note_cors(&outcome);
        outcome
    }

    async fn pass(&self, request: Request) -> Outcome {
        self.pass_untouched(request).await.unwrap_or_else(Outcome::NoAnswer)
    }

    async fn run_free(&self, request: Request) -> FreeRun {
        self.answer_calls(request).await.unwrap_or_else(|cause| FreeRun::Ran(Outcome::NoAnswer(cause)))
    }

    fn is_inside_app(&self) -> bool {
        true
    }

    fn delivers_elsewhere(&self) -> bool {
        self.is_over_sse
    }
}

impl Exchange {
    async fn relay_calls(&self, request: Request) -> Result<Outcome, NoAnswer> {
        let (trial, request) = Trial::of(self, request).await?;
        if let Some(response) = trial.run_if_in_doubt().await? {
            return Ok(Outcome::of(response));
        }
        let (mut forwarded, mut has_settled) = (self.forward(request, trial.payment.clone()).await?, false);
        loop {
            let Call { operation, body, headers, reply, .. } = match forwarded.next().await {
                Event::Call(call) => *call,
                Event::Ended(outcome) if forwarded.has_other_terms => {
                    return Ok(outcome.map(without_failure_receipt));
                }
                Event::Ended(outcome) => {
                    let is_other =
                        trial.check(&forwarded, receipt_of(&outcome).filter(|_| !has_settled)).await;
                    return Ok(if is_other { outcome.map(with_other_receipt) } else { outcome });
                }
            };
            has_settled |= operation == Operation::Settle;
            // The guard drops this future here if the request is a retry.
            self.hold(Held { forwarded, operation, reply });
            let replied = self.ask_guard(operation, headers, &body).await;
            let held = self.take_held().ok_or(NoAnswer::Broken)?;
            _ = held.reply.send(replied);
            forwarded = held.forwarded;
        }
    }

    pub(crate) async fn ask_guard(&self, operation: Operation, headers: HeaderMap, body: &str) -> Reply {
        let (answer, heard) = match operation {
            Operation::Verify => on_behalf_of(headers, self.upstream.guard.verify(body)).await,
            Operation::Settle => on_behalf_of(headers, self.upstream.guard.settle(body)).await,
        };
        if let Some(transaction) = answer.as_ref().ok().and_then(|it| it["transaction"].as_str()) {
            self.upstream.wiring.remember(transaction);
        }
        Reply { answer, heard }
    }

    async fn answer_calls(&self, request: Request) -> Result<FreeRun, NoAnswer> {
        let extensions = request.extensions();
        let (Some(purchase), Some(receipt)) =
            (extensions.get::<Purchase>().cloned(), extensions.get::<Receipt>().cloned())
        else {
            tracing::warn!("a purchase is owed, and has no receipt to show to the app's paywall");
            return Ok(FreeRun::Refused);
        };
        let may_lack_receipt = extensions.get::<MayLackReceipt>().is_some();
        let mut validity = Some(match purchase.payer().or(receipt.payer()) {
            Some(payer) => json!({ "isValid": true, "payer": payer }),
            None => json!({ "isValid": true }),
        });
        let mut settlement = Some(receipt.as_json().clone());
        receipt.transaction().inspect(|transaction| self.upstream.wiring.remember(transaction));
        let (trial, request) = Trial::of(self, request).await?;
        // The request is with the app already, and goes on there unless the app must see it otherwise.
        let (mut forwarded, mut call) = match self.take_held().filter(|held| held.forwarded.is_of(&request)) {
            Some(Held { forwarded, operation, reply }) => (forwarded, Some((operation, reply))),
            None => {
                // A first visit was tried already.
                if !self.has_visited()
                    && let Some(response) = trial.run_if_in_doubt().await?
                {
                    return Ok(FreeRun::AppAnswered(response));
                }
                (self.forward(request, trial.payment.clone()).await?, None)
            }
        };
        let mut has_refused_call = false;
        let outcome = loop {
            if let Some((operation, reply)) = call {
                match if operation == Operation::Verify { validity.take() } else { settlement.take() } {
                    Some(answer) => _ = reply.send(Reply { answer: Ok(answer), heard: None }),
                    None => has_refused_call = true,
                }
            }
            call = match forwarded.next().await {
                Event::Call(call) => Some((call.operation, call.reply)),
                Event::Ended(Outcome::NoAnswer(cause)) => return Err(cause),
                Event::Ended(outcome) => break outcome,
            };
        };
        self.note_cors(&outcome);
        let (has_verified, has_settled) = (validity.is_none(), settlement.is_none());
        // With no receipt, another request may have made the calls. Then this one was refused, or was stopped before the
        // paywall, which a buyer can bring about with a status under 500.
        let is_handlers = match &outcome {
            Outcome::Goods(_) => true,
            Outcome::Failure(failure) => {
                let is_suspect = has_refused_call || failure.status().is_client_error();
                !is_suspect && (may_lack_receipt || !has_verified)
            }
            Outcome::Challenge(_) | Outcome::NoAnswer(_) => false,
        };
        if has_settled && !is_handlers && receipt_of(&outcome).is_none() {
            tracing::warn!(
                "a free run's receipt is not in its response, so another request may have had the goods"
            );
            return Ok(FreeRun::Misdelivered);
        }
        if has_settled {
            return Ok(FreeRun::Ran(outcome));
        }
        trial.check(&forwarded, receipt_of(&outcome)).await;
        // The paywall did not settle, so this is not what was bought.
        Ok(match outcome {
            _ if has_verified && !forwarded.has_other_terms => {
                purchase.mark_failed();
                FreeRun::Ran(outcome)
            }
            Outcome::Goods(response) | Outcome::Failure(response) if !forwarded.has_other_terms => {
                FreeRun::AppAnswered(response)
            }
            _ => {
                tracing::warn!(
                    "the app's paywall challenged a free run, as it does when a price has changed"
                );
                FreeRun::Refused
            }
        })
    }
}

/// That is the paywall's account of a call that was refused, and no sign that it went round the proxy.
fn without_failure_receipt(mut response: Response) -> Response {
    if Receipt::from_headers(response.headers()).is_some_and(|receipt| !receipt.is_success()) {
        response.headers_mut().remove(PAYMENT_RESPONSE);
        response.headers_mut().remove(X_PAYMENT_RESPONSE);
    }
    response
}

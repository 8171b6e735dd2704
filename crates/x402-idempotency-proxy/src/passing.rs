//! A request whose payment cannot be protected.

use std::time::Duration;

use axum::extract::Request;
use http::header::{ACCEPT_ENCODING, HOST};
use x402_idempotency::guard::{NoAnswer, Outcome};

use crate::{
    app::RequestCopy,
    exchange::{Event, Exchange},
    mcp::Relay,
    trial::{payment_of, receipt_of, with_other_receipt},
};

/// The request does not see its calls, so the app has this much longer. The official paywalls wait as long for their
/// facilitator.
const PASSED_CALL_TIME: Duration = Duration::from_secs(90);

impl Exchange {
    /// It takes its turn, since a protected call of its could pass for another request's.
    pub(crate) async fn pass_untouched(&self, request: Request) -> Result<Outcome, NoAnswer> {
        let (upstream, (mut head, body)) = (&self.upstream, request.into_parts());
        head.headers.remove(ACCEPT_ENCODING);
        head.headers.extend(self.encodings.iter().map(|value| (ACCEPT_ENCODING, value.clone())));
        head.headers.extend(self.host.clone().map(|host| (HOST, host)));
        if self.is_over_sse {
            return self.relay_late_calls(Request::from_parts(head, body)).await;
        }
        let payment = payment_of(&head.headers, &head.extensions);
        // A tool's challenge is in its reply, and the replies to unpaid calls are not read. A subscriber is not challenged.
        let hides_paywall = head.extensions.get::<Relay>().is_some()
            || payment.as_ref().is_some_and(|payment| payment.scheme().ends_with("/subscription"));
        let (copy, request) = RequestCopy::of(Request::from_parts(head, body));
        let mut forwarded = self.forward(request, payment.clone()).await?;
        forwarded.silence.extend(PASSED_CALL_TIME);
        let outcome = loop {
            match forwarded.next().await {
                // The guard refuses it, and tells the buyer why.
                Event::Call(call) => drop(upstream.guard.verify(&call.body).await),
                Event::Ended(outcome) => break outcome,
            }
        };
        let Some((payment, receipt)) = payment.zip(receipt_of(&outcome).filter(|it| it.is_success())) else {
            return Ok(outcome);
        };
        if upstream.wiring.is_of_another(&payment, &receipt) {
            return Ok(outcome.map(with_other_receipt));
        }
        if !hides_paywall && !upstream.paid_urls.has_paywall(copy, &upstream.app).await {
            tracing::warn!(transaction = ?receipt.transaction(), "a receipt is not booked, since its URL asks for no payment");
            return Ok(outcome.map(with_other_receipt));
        }
        Ok(outcome)
    }
}

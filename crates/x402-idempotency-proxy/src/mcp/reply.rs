//! Waits for the reply in the app's answer to a paid call.

use std::sync::Arc;

use axum::{body::Body, response::Response};
use bytes::Bytes;
use futures_util::StreamExt;
use http::{HeaderMap, StatusCode, header::CONTENT_LENGTH};
use http_body_util::{BodyExt, Limited};
use serde_json::Value;
use sse_stream::SseStream;
use tokio::sync::mpsc;
use x402_idempotency::guard::{NoAnswer, Outcome, ToolCall};

use super::{
    answers::{AnswerBudget, MAX_ANSWER_BYTES, Share},
    cancellations::Cancellable,
    events::{Interim, event, is_events},
    sse::Acceptance,
};
use crate::{
    app::{SilenceTimer, logged},
    trial::receipt_of,
};

/// In the extensions of a paid call.
#[derive(Clone)]
pub(crate) struct Relay {
    buyer: mpsc::Sender<Interim>,
    pub(crate) call: ToolCall,
    pub(crate) cancellable: Arc<Cancellable>,
    pub(super) acceptance: Option<Acceptance>,
    budget: AnswerBudget,
    /// The JSON of the `id` that the app is sent, and of the buyer's, where they differ.
    ids: Option<(String, String)>,
}

impl Relay {
    pub(super) fn new(
        call: ToolCall,
        cancellable: Arc<Cancellable>,
        budget: AnswerBudget,
    ) -> (Self, mpsc::Receiver<Interim>) {
        let (buyer, interim) = mpsc::channel(16);
        (Self { buyer, call, cancellable, acceptance: None, budget, ids: None }, interim)
    }

    pub(crate) fn is_over_sse(&self) -> bool {
        self.acceptance.is_some()
    }

    /// Gives a copy of a call an `id` of its own. In a session, a server would send one's reply to the other.
    pub(crate) fn rename(&mut self, id: &mut Value) {
        let buyers = std::mem::replace(id, format!("trial-{:032x}", rand::random::<u128>()).into());
        self.ids = Some((id.to_string(), buyers.to_string()));
    }

    /// Waits for the reply. What comes before it goes to the buyer at once, and is not stored.
    pub(crate) async fn reply(self, answer: Response, silence: SilenceTimer) -> Result<Outcome, NoAnswer> {
        if let Some(acceptance) = self.acceptance.clone().filter(|_| answer.status() == StatusCode::ACCEPTED)
        {
            return Ok(silence.suspended_for(acceptance.hold(answer)).await);
        }
        if answer.status() != StatusCode::OK {
            return Ok(Outcome::of(answer));
        }
        let (mut head, body) = answer.into_parts();
        let (body, share) =
            self.budget.admit(silence.watch(Body::new(Limited::new(body, MAX_ANSWER_BYTES))), silence);
        head.headers.remove(CONTENT_LENGTH);
        if !is_events(&head.headers) {
            let reply = body
                .collect()
                .await
                .map_err(|error| logged(NoAnswer::Broken, &error.to_string()))?
                .to_bytes();
            let outcome = ToolCall::outcome(
                str::from_utf8(&reply).unwrap_or_default(),
                Response::from_parts(head, Body::empty()),
            );
            return self.whole(outcome, reply, &share);
        }
        let body = body.map_frame(|frame| {
            // The parser drops comments, and they keep a quiet stream open.
            if frame.data_ref().is_some_and(|data| data.starts_with(b":")) {
                _ = self.buyer.try_send(interim(&head.headers, Bytes::from_static(b":\n\n")));
            }
            frame
        });
        let reply = self.pass_until_reply(SseStream::new(body), &head.headers, &share).await?;
        self.whole(
            ToolCall::outcome(&reply, Response::from_parts(head, Body::empty())),
            event(&reply),
            &share,
        )
    }

    fn whole(&self, outcome: Outcome, mut body: Bytes, share: &Share) -> Result<Outcome, NoAnswer> {
        if let Some((sent, buyers)) = &self.ids {
            body = String::from_utf8_lossy(&body).replacen(sent, buyers, 1).into();
        }
        let receipt = receipt_of(&outcome);
        let is_paid = receipt.is_some_and(|receipt| receipt.is_success());
        let kept = self.budget.keep(share, body.into(), is_paid);
        let body =
            kept.ok_or_else(|| logged(NoAnswer::Overloaded, "too many long unpaid answers are being read"))?;
        Ok(outcome.map(|response| response.map(|_| body.into())))
    }

    /// Events lose their ids. With one, a client would fetch the reply from the app, where the guard cannot see it.
    async fn pass_until_reply(
        &self,
        events: impl futures_util::Stream<Item = Result<sse_stream::Sse, sse_stream::Error>>,
        headers: &HeaderMap,
        share: &Share,
    ) -> Result<String, NoAnswer> {
        let mut events = std::pin::pin!(events);
        while let Some(next) = events.next().await {
            let data =
                next.map_err(|error| logged(NoAnswer::Broken, &error.to_string()))?.data.unwrap_or_default();
            if ToolCall::is_reply(&data) {
                return Ok(data);
            }
            if !data.is_empty() {
                _ = self.buyer.send(interim(headers, event(&data))).await;
            }
            share.clear();
        }
        Err(logged(NoAnswer::Broken, "its events ended with no reply"))
    }
}

fn interim(headers: &HeaderMap, event: Bytes) -> Interim {
    Interim { headers: headers.clone(), event }
}

//! Makes the app's answer to a paid call into what a paywall of HTTP would have answered.

use std::collections::BTreeMap;

use axum::{body::Body, extract::Request, response::Response};
use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use futures_util::StreamExt;
use http::{HeaderMap, HeaderValue, StatusCode, header::CONTENT_LENGTH, response::Parts};
use http_body_util::{BodyExt, Limited};
use serde_json::{Value, value::RawValue};
use sse_stream::SseStream;
use tokio::sync::mpsc;
use x402_idempotency::{
    Receipt,
    guard::ToolCall,
    headers::{PAYMENT_RESPONSE, PAYMENT_SIGNATURE},
};

use super::{
    answers::{AnswerRoom, MAX_ANSWER_BYTES, Share},
    events::{Interim, event, is_events},
};
use crate::{app::Patience, failure::Failure};

/// In the extensions of a paid call.
#[derive(Clone)]
pub(crate) struct Relay {
    buyer: mpsc::Sender<Interim>,
    /// Whether the buyer itself sent the payment's header.
    had_header: bool,
    room: AnswerRoom,
    /// The JSON of the `id` that the app is sent, and of the buyer's, where they differ.
    ids: Option<(String, String)>,
}

/// Marks a challenge that the app gave with status 200.
#[derive(Clone)]
struct InReply;

impl Relay {
    pub(super) fn new(had_header: bool, room: AnswerRoom) -> (Self, mpsc::Receiver<Interim>) {
        let (buyer, interim) = mpsc::channel(16);
        (Self { buyer, had_header, room, ids: None }, interim)
    }

    pub(crate) fn had_header(&self) -> bool {
        self.had_header
    }

    /// Gives a copy of a call an `id` of its own. In a session, a server would send one's reply to the other.
    pub(crate) fn rename(&mut self, id: &mut Value) {
        let buyers = std::mem::replace(id, format!("trial-{:032x}", rand::random::<u128>()).into());
        self.ids = Some((id.to_string(), buyers.to_string()));
    }

    /// Gives the app the request as its buyer sent it.
    pub(crate) fn take(request: &mut Request) -> Option<Self> {
        let relay: Self = request.extensions_mut().remove()?;
        if !relay.had_header {
            request.headers_mut().remove(PAYMENT_SIGNATURE);
        }
        Some(relay)
    }

    /// Waits for the reply. What comes before it goes to the buyer at once, and is not stored.
    pub(crate) async fn reply(self, answer: Response, patience: Patience) -> Result<Response, Failure> {
        if answer.status() != StatusCode::OK {
            return Ok(answer);
        }
        let (mut head, body) = answer.into_parts();
        let (body, share) =
            self.room.admit(patience.watch(Body::new(Limited::new(body, MAX_ANSWER_BYTES))), patience);
        head.headers.remove(CONTENT_LENGTH);
        if !is_events(&head.headers) {
            let reply =
                body.collect().await.map_err(|error| Failure::Broken.logged(&error.to_string()))?.to_bytes();
            translate(str::from_utf8(&reply).unwrap_or_default(), &mut head);
            return self.whole(head, reply, &share);
        }
        let body = body.map_frame(|frame| {
            // The parser drops comments, and they keep a quiet stream open.
            if frame.data_ref().is_some_and(|data| data.starts_with(b":")) {
                _ = self.buyer.try_send(interim(&head.headers, Bytes::from_static(b":\n\n")));
            }
            frame
        });
        let reply = self.pass_until_reply(SseStream::new(body), &head.headers, &share).await?;
        translate(&reply, &mut head);
        self.whole(head, event(&reply), &share)
    }

    fn whole(&self, head: Parts, mut body: Bytes, share: &Share) -> Result<Response, Failure> {
        if let Some((sent, buyers)) = &self.ids {
            body = String::from_utf8_lossy(&body).replacen(sent, buyers, 1).into();
        }
        let is_paid = Receipt::from_headers(&head.headers).is_some_and(|receipt| receipt.is_success());
        let kept = self.room.keep(share, body.into(), is_paid);
        let body =
            kept.ok_or_else(|| Failure::Overloaded.logged("too many long unpaid answers are being read"))?;
        Ok(Response::from_parts(head, body.into()))
    }

    /// Events lose their ids. With one, a client would fetch the reply from the app, where the guard cannot see it.
    async fn pass_until_reply(
        &self,
        events: impl futures_util::Stream<Item = Result<sse_stream::Sse, sse_stream::Error>>,
        headers: &HeaderMap,
        share: &Share,
    ) -> Result<String, Failure> {
        let mut events = std::pin::pin!(events);
        while let Some(next) = events.next().await {
            let data =
                next.map_err(|error| Failure::Broken.logged(&error.to_string()))?.data.unwrap_or_default();
            if ["result", "error"].iter().any(|key| member(&data, key).is_some()) {
                return Ok(data);
            }
            if !data.is_empty() {
                _ = self.buyer.send(interim(headers, event(&data))).await;
            }
            share.clear();
        }
        Err(Failure::Broken.logged("its events ended with no reply"))
    }
}

fn interim(headers: &HeaderMap, event: Bytes) -> Interim {
    Interim { headers: headers.clone(), event }
}

/// Shows a reply's receipt in a header, and its challenge in the status.
fn translate(reply: &str, head: &mut Parts) {
    let result = member(reply, "result").unwrap_or_default();
    let is_error = result.is_empty() || member(result, "isError") == Some("true");
    let receipt_in = |key| member(member(result, key)?, ToolCall::RECEIPT);
    // Python's paywall puts a failed settlement's receipt in its challenge. Anything else there is the tool's own.
    let failure =
        receipt_in("structuredContent").filter(|it| is_error && member(it, "success") == Some("false"));
    let receipt = receipt_in("_meta").or(failure);
    if let Some(Ok(receipt)) = receipt.map(|receipt| HeaderValue::try_from(STANDARD.encode(receipt)))
        && Receipt::from_headers(&head.headers).is_none()
    {
        head.headers.insert(PAYMENT_RESPONSE, receipt);
    }
    // Clients find terms in a result, in its text and in an error, so any error that has these words counts.
    if is_error
        && reply.contains("accepts")
        && ["x402Version", "x402_version"].iter().any(|it| reply.contains(it))
    {
        head.status = StatusCode::PAYMENT_REQUIRED;
        head.extensions.insert(InReply);
    }
}

/// Undoes [`translate`], for a challenge that the guard has let through.
pub(super) fn restore_status(mut response: Response) -> Response {
    if response.extensions_mut().remove::<InReply>().is_some() {
        *response.status_mut() = StatusCode::OK;
    }
    response
}

/// The JSON of one member of an object, unless that is `null`.
pub(crate) fn member<'a>(object: &'a str, key: &str) -> Option<&'a str> {
    let members: BTreeMap<String, &RawValue> = serde_json::from_str(object).ok()?;
    members.get(key).map(|value| value.get()).filter(|value| *value != "null")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_tools_own_output_is_no_receipt() {
        let receipt = |success| json!({ ToolCall::RECEIPT: { "success": success } });
        for (result, expected) in [
            (json!({ "_meta": receipt(true) }), Some(true)),
            (json!({ "isError": true, "structuredContent": receipt(false) }), Some(false)),
            (json!({ "isError": true, "structuredContent": receipt(true) }), None),
            (json!({ "structuredContent": receipt(true) }), None),
            (json!({ "structuredContent": receipt(false) }), None),
        ] {
            let (mut head, ()) = Response::new(()).into_parts();
            translate(&json!({ "result": result }).to_string(), &mut head);
            assert_eq!(Receipt::from_headers(&head.headers).map(|it| it.is_success()), expected, "{result}");
        }
    }

    #[test]
    fn every_form_of_challenge_is_one_to_the_guard() {
        let terms = json!({ "x402Version": 2, "accepts": [{}] });
        let text = json!([{ "type": "text", "text": format!("Error executing tool: {terms}") }]);
        for (reply, status) in [
            (json!({ "result": { "isError": true, "structuredContent": terms } }), 402),
            (json!({ "result": { "isError": true, "content": text } }), 402),
            (json!({ "error": { "code": 402, "data": terms } }), 402),
            (json!({ "error": { "code": -32042, "data": { "x402": terms } } }), 402),
            (json!({ "result": { "structuredContent": terms } }), 200),
            (json!({ "result": { "isError": true, "content": [] } }), 200),
            (json!({ "error": { "code": -32042, "data": { "elicitations": [] } } }), 200),
        ] {
            let (mut head, ()) = Response::new(()).into_parts();
            translate(&reply.to_string(), &mut head);
            assert_eq!(head.status, status, "{reply}");
            assert_eq!(restore_status(Response::from_parts(head, Body::empty())).status(), 200);
        }
    }
}

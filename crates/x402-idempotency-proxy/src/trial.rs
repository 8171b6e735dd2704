//! Finds out whether a paywall that is in doubt calls the proxy, before it is given a payment.
//!
//! The app is sent the request with a signature that is worth nothing. So a paywall that goes round the proxy charges
//! nobody, sales go on by themselves once it is mended, and a false alarm stops none.

use std::{convert::Infallible, time::Duration};

use axum::{
    body::{Body, HttpBody},
    extract::Request,
    response::Response,
};
use base64::{
    Engine,
    engine::general_purpose::{STANDARD, STANDARD_NO_PAD},
};
use bytes::Bytes;
use futures_util::stream;
use http::{HeaderValue, request::Parts};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use serde_json::{Value, json};
use tokio::time::timeout;
use x402_idempotency::{
    Authorization, Receipt,
    headers::{PAYMENT_SIGNATURE, X_PAYMENT},
};

use crate::{
    calls::{Place, Wiring},
    exchange::{Event, Exchange, Forwarded, Upstream},
    failure::Failure,
    lock,
    mcp::{Relay, member},
};

/// The most that is held of a body that the guard has not read.
const MAX_UNREAD_BYTES: u64 = 2 << 20;
/// A buyer who has paid waits for this.
const CONFIRM_TIMEOUT: Duration = Duration::from_secs(10);
const EVM_SIGNATURE_BYTES: usize = 65;
const SOLANA_SIGNATURE_BYTES: usize = 64;

/// Marks a request whose body the guard may have left unread, so that nothing bounds it.
#[derive(Clone)]
pub(crate) struct Unread;

/// A copy of a paid request.
pub(crate) struct Trial<'a> {
    upstream: &'a Upstream,
    exchange: &'a Exchange,
    pub(crate) payment: Option<Authorization>,
    head: Parts,
    /// `None` if it is streamed to the app.
    body: Option<Bytes>,
}

enum Tried {
    Called,
    /// With no call.
    Answered(Response),
    Impossible,
}

impl<'a> Trial<'a> {
    pub(crate) async fn of(
        upstream: &'a Upstream,
        exchange: &'a Exchange,
        request: Request,
    ) -> Result<(Self, Request), Failure> {
        let (head, body) = request.into_parts();
        let is_short = body.size_hint().upper().is_some_and(|length| length <= MAX_UNREAD_BYTES);
        let (copy, body) = if body.is_end_stream() {
            (Some(Bytes::new()), body)
        } else if head.extensions.get::<Unread>().is_none()
            || (is_short && !lock(&upstream.wiring.doubts).is_empty())
        {
            let (copy, body) = duplicate(body).await?;
            (Some(copy), body)
        } else {
            (None, body)
        };
        let payment = Authorization::from_headers(&head.headers);
        Ok((
            Self { upstream, exchange, payment, head: head.clone(), body: copy },
            Request::from_parts(head, body),
        ))
    }

    /// `None` if the request may go to the app. A response is the app's own, and asks for no payment.
    pub(crate) async fn run_if_in_doubt(&self) -> Result<Option<Response>, Failure> {
        let Wiring { doubts, listener, .. } = &self.upstream.wiring;
        let Some(payment) = self.payment.as_ref().filter(|_| !lock(doubts).is_empty()) else {
            return Ok(None);
        };
        let place = self.place(payment);
        let is_own = lock(doubts).came_from(place);
        // A paywall may refuse a payload that has lost its form with no call, however it is wired.
        let keeps_form = spoil(&mut payment.payload().clone()).is_some();
        if !(is_own || (keeps_form && lock(doubts).cover_network_of(place))) {
            return Ok(None);
        }
        match self.run(place).await? {
            Tried::Called => Ok(None),
            Tried::Impossible if !is_own => Ok(None),
            Tried::Answered(response) if !matches!(response.status().as_u16(), 400 | 402 | 412 | 500..) => {
                Ok(Some(response))
            }
            _ => Err(Failure::Miswired.logged(&format!(
                "payments on {} are refused until you set the facilitator URL of the app's paywall to http://{listener}",
                payment.network()
            ))),
        }
    }

    /// Looks at the response to the real request, for which no settle call was seen.
    pub(crate) async fn check(&self, forwarded: &Forwarded, receipt: Option<Receipt>) {
        let wiring = &self.upstream.wiring;
        let Some((payment, receipt)) = self.payment.as_ref().zip(receipt) else { return };
        if !wiring.is_unexplained(payment, &receipt).await {
            return;
        }
        metrics::counter!("x402_idempotency_proxy_bypasses_total").increment(1);
        tracing::error!(
            transaction = ?receipt.transaction(),
            payer = ?receipt.payer(),
            "the app answered with a receipt, and the proxy saw no settle call, so buyers can be charged twice; \
             set the facilitator URL of the app's paywall to http://{}",
            wiring.listener
        );
        // A failure may also be the paywall's account of a call that the proxy could not take. And a scheme that the app
        // checks by itself has no transaction.
        if forwarded.has_called || !receipt.is_success() || receipt.transaction().is_none() {
            return;
        }
        let place = self.place(payment);
        lock(&wiring.doubts).suspect(place);
        // A buyer can name the payer of a receipt that the app relays. But then nothing has checked its signature.
        if let Ok(Ok(Tried::Answered(response))) = timeout(CONFIRM_TIMEOUT, self.run(place)).await
            && matches!(response.status().as_u16(), 402 | 412)
        {
            lock(&wiring.doubts).confirm(place);
        }
    }

    async fn run(&self, place: Place) -> Result<Tried, Failure> {
        let Some(request) = self.body.clone().and_then(|body| spoil_request(self.head.clone(), body)) else {
            return Ok(Tried::Impossible);
        };
        let worthless = Authorization::from_headers(request.headers());
        let mut forwarded = self.exchange.beside().forward(self.upstream, request, worthless).await?;
        match forwarded.next().await {
            Event::Ended(ended) if !forwarded.has_called => ended.map(Tried::Answered),
            _ => {
                lock(&self.upstream.wiring.doubts).clear(place);
                Ok(Tried::Called)
            }
        }
    }

    /// What one paywall is taken to stand before. The tools of one path can each have their own.
    fn place(&self, payment: &Authorization) -> Place {
        let call = self.body.as_ref().filter(|_| self.head.extensions.get::<Relay>().is_some());
        let tool = call.and_then(|call| tool_of(str::from_utf8(call).ok()?));
        self.upstream.wiring.place(payment, (&self.head.method, self.head.uri.path(), tool))
    }
}

fn tool_of(call: &str) -> Option<String> {
    serde_json::from_str(member(member(call, "params")?, "name")?).ok()
}

/// A body that the guard holds is shared, and not copied.
async fn duplicate(body: Body) -> Result<(Bytes, Body), Failure> {
    let whole = body.collect().await.map_err(|_| Failure::Broken.logged("the request's body broke off"))?;
    let (trailers, data) = (whole.trailers().cloned(), whole.to_bytes());
    let Some(trailers) = trailers else { return Ok((data.clone(), data.into())) };
    let frames = [Frame::data(data.clone()), Frame::trailers(trailers)].map(Ok::<_, Infallible>);
    Ok((data, Body::new(StreamBody::new(stream::iter(frames)))))
}

fn spoil_request(mut head: Parts, mut body: Bytes) -> Option<Request> {
    for name in [PAYMENT_SIGNATURE, X_PAYMENT] {
        let Some(header) = head.headers.get(&name) else { continue };
        let json = STANDARD_NO_PAD.decode(header.to_str().ok()?.trim_end_matches('=')).ok()?;
        let mut payment = serde_json::from_slice(&json).ok()?;
        spoil_payment(&mut payment)?;
        head.headers.insert(name, HeaderValue::try_from(STANDARD.encode(payment.to_string())).ok()?);
    }
    if let Some(relay) = head.extensions.get_mut::<Relay>() {
        let mut call: Value = serde_json::from_slice(&body).ok()?;
        relay.rename(call.get_mut("id")?);
        match call.pointer_mut("/params/_meta/x402~1payment") {
            Some(payment) => spoil_payment(payment)?,
            // Under a key that is spelt otherwise, it would stay good.
            None if !relay.had_header() => return None,
            None => {}
        }
        body = call.to_string().into();
        head.headers.insert(http::header::CONTENT_LENGTH, body.len().into());
    }
    Some(Request::from_parts(head, body.into()))
}

/// Nothing is left of a payload whose signature cannot be found.
fn spoil_payment(payment: &mut Value) -> Option<()> {
    let payload = payment.get_mut("payload")?;
    spoil(payload).or_else(|| {
        *payload = json!({ "signature": "" });
        spoil(payload)
    })
}

/// Keeps its form, which a paywall may check. `None` for a payload whose signature is not where it is known to be.
fn spoil(payload: &mut Value) -> Option<()> {
    let mut spoilt = None;
    if let Some(signature) = payload.get_mut("signature") {
        *signature = format!("0x{}", "00".repeat(EVM_SIGNATURE_BYTES)).into();
        spoilt = Some(());
    }
    if let Some(transaction) = payload.get_mut("transaction") {
        let mut bytes = STANDARD.decode(transaction.as_str()?).ok()?;
        let signatures = usize::from(*bytes.first().filter(|count| (1..0x80).contains(*count))?);
        bytes.get_mut(1..=signatures * SOLANA_SIGNATURE_BYTES)?.fill(1);
        *transaction = STANDARD.encode(bytes).into();
        spoilt = Some(());
    }
    spoilt
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_signature_is_spoilt_or_nothing_is_left_of_the_payload() {
        let spoilt = |payload| {
            let mut payment = json!({ "payload": payload });
            spoil_payment(&mut payment).map(|()| payment["payload"].take())
        };
        let solana = |signatures: u8| STANDARD.encode([&[2][..], &[signatures; 128], b"message"].concat());
        assert_eq!(spoilt(json!({ "transaction": solana(7) })), Some(json!({ "transaction": solana(1) })));
        assert_eq!(spoilt(json!({ "signature": "0xab" })).unwrap()["signature"].as_str().unwrap().len(), 132);
        for unknown in
            [json!({ "voucher": {} }), json!({ "transaction": "gQ==" }), json!({ "transaction": "Ag==" })]
        {
            assert_eq!(spoilt(unknown), spoilt(json!({ "signature": "0xab" })));
        }
    }
}

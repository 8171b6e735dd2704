//! Finds out whether a paywall that is in doubt calls the proxy, before it is given a payment.
//!
//! The app is sent the request with a signature that is worth nothing. So a paywall that goes round the proxy charges
//! nobody, sales go on by themselves once it is mended, and a false alarm stops none.

use std::{convert::Infallible, time::Duration};

use axum::{
    Extension,
    body::{Body, HttpBody},
    extract::Request,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures_util::stream;
use http::{HeaderMap, request::Parts};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use serde_json::Value;
use tokio::time::timeout;
use x402_idempotency::{
    Authorization, Receipt,
    guard::{self, NoAnswer, OtherReceipt, Outcome, read_json},
    headers::PAYMENT_REQUIRED,
    mpp::{self, Credential},
};

use crate::{
    app::logged,
    calls::{Call, PaidRoute, Wiring},
    exchange::{Event, Exchange, Forwarded},
    lock::lock,
    mcp::Relay,
    spoil::{Names, Signature, spoil, spoil_request},
};

/// The most that is held of a body that the guard has not read.
const MAX_UNREAD_BYTES: u64 = 2 << 20;
/// A buyer who has paid waits for this.
const CONFIRM_TIMEOUT: Duration = Duration::from_secs(10);
/// A copy of a paid request.
pub(crate) struct Trial<'a> {
    exchange: &'a Exchange,
    pub(crate) payment: Option<Authorization>,
    head: Parts,
    /// `None` if it is streamed to the app.
    body: Option<Bytes>,
}

pub(crate) enum Tried {
    /// With the call, unless that was on other terms. It is refused once it is dropped.
    Called(Option<Box<Call>>),
    /// With no call.
    Answered(Outcome),
    Impossible,
}

impl<'a> Trial<'a> {
    pub(crate) async fn of(exchange: &'a Exchange, request: Request) -> Result<(Self, Request), NoAnswer> {
        let (head, body) = request.into_parts();
        let is_short = body.size_hint().upper().is_some_and(|length| length <= MAX_UNREAD_BYTES);
        let (copy, body) = if body.is_end_stream() {
            (Some(Bytes::new()), body)
        } else if !exchange.is_body_unread || (is_short && !lock(&exchange.upstream.wiring.doubts).is_empty())
        {
            let (copy, body) = duplicate(body).await?;
            (Some(copy), body)
        } else {
            (None, body)
        };
        let payment = payment_of(&head.headers, &head.extensions);
        Ok((Self { exchange, payment, head: head.clone(), body: copy }, Request::from_parts(head, body)))
    }

    /// `None` if the request may go to the app. A response is the app's own, and asks for no payment.
    pub(crate) async fn run_if_in_doubt(&self) -> Result<Option<Response>, NoAnswer> {
        let Wiring { doubts, url, .. } = &self.exchange.upstream.wiring;
        let Some(payment) = self.payment.as_ref().filter(|_| !lock(doubts).is_empty()) else {
            return Ok(None);
        };
        let route = self.route(payment);
        let is_own = lock(doubts).came_from(route);
        // A paywall may refuse a payload that has lost its form with no call, however it is wired.
        let keeps_form = spoil(&mut payment.payload().clone()).is_some();
        if !(is_own || (keeps_form && lock(doubts).cover_network_of(route))) {
            return Ok(None);
        }
        match self.run(route, Names::Kept).await? {
            Tried::Called(_) => Ok(None),
            Tried::Impossible if !is_own => Ok(None),
            Tried::Answered(Outcome::Goods(response) | Outcome::Failure(response))
                if !matches!(response.status().as_u16(), 400 | 412 | 500..) =>
            {
                Ok(Some(with_other_receipt(response)))
            }
            _ => Err(logged(
                NoAnswer::Miswired,
                &format!(
                    "payments on {} are refused until you set the facilitator URL of the app's paywall to {url}",
                    payment.network()
                ),
            )),
        }
    }

    /// Looks at the receipt in the response to the real request, for which no settle call was seen. Returns whether it is
    /// known to be of another payment.
    pub(crate) async fn check(&self, forwarded: &Forwarded, receipt: Option<Receipt>) -> bool {
        let wiring = &self.exchange.upstream.wiring;
        let Some((payment, receipt)) = self.payment.as_ref().zip(receipt) else { return false };
        if !wiring.is_unexplained(payment, &receipt).await {
            return receipt.is_success();
        }
        metrics::counter!("x402_idempotency_proxy_bypasses_total").increment(1);
        tracing::error!(
            transaction = ?receipt.transaction(),
            payer = ?receipt.payer(),
            "the app answered with a receipt, and the proxy saw no settle call, so buyers can be charged twice; \
             set the facilitator URL of the app's paywall to {}",
            wiring.url
        );
        // A failure may also be the paywall's account of a call that the proxy could not take. And a scheme that the app
        // checks by itself has no transaction.
        if forwarded.has_called || !receipt.is_success() || receipt.transaction().is_none() {
            return false;
        }
        let route = self.route(payment);
        lock(&wiring.doubts).suspect(route);
        // A buyer can name the payer of a receipt that the app relays. But then nothing has checked its signature.
        let Ok(Ok(Tried::Answered(outcome))) =
            timeout(CONFIRM_TIMEOUT, self.run(route, Names::Changed)).await
        else {
            return false;
        };
        if matches!(outcome, Outcome::Challenge(_)) || outcome.response().is_some_and(|it| it.status() == 412)
        {
            lock(&wiring.doubts).confirm(route);
        }
        // No paywall gives a receipt for that signature.
        receipt_of(&outcome).is_some_and(|receipt| receipt.is_success())
    }

    /// For a [check](crate::check). It ends any doubt that it can, and raises none.
    pub(crate) async fn run_for_check(&self) -> Result<Tried, NoAnswer> {
        let Some(payment) = &self.payment else { return Ok(Tried::Impossible) };
        self.run_from(
            self.route(payment),
            Names::Kept,
            Signature::OfEmptyWallet(&Value::Null, payment.network()),
        )
        .await
    }

    async fn run(&self, route: PaidRoute, names: Names) -> Result<Tried, NoAnswer> {
        self.run_from(route, names, Signature::Zeros).await
    }

    async fn run_from(
        &self,
        route: PaidRoute,
        names: Names,
        signature: Signature<'_>,
    ) -> Result<Tried, NoAnswer> {
        let tried = self.send(route, names, signature).await?;
        // `mppx` makes no call for a signature that is not good, and its challenge says how to make one.
        if let (Tried::Answered(outcome), Some(payment)) = (&tried, &self.payment)
            && let Some(terms) = offer_beside_mpp(outcome, payment)
        {
            return self.send(route, names, Signature::OfEmptyWallet(&terms, payment.network())).await;
        }
        Ok(tried)
    }

    async fn send(
        &self,
        route: PaidRoute,
        names: Names,
        signature: Signature<'_>,
    ) -> Result<Tried, NoAnswer> {
        let Some(request) =
            self.body.clone().and_then(|body| spoil_request(self.head.clone(), body, names, signature))
        else {
            return Ok(Tried::Impossible);
        };
        let worthless = payment_of(request.headers(), request.extensions());
        let mut forwarded = self.exchange.beside().forward(request, worthless).await?;
        let call = match forwarded.next().await {
            Event::Ended(Outcome::NoAnswer(cause)) if !forwarded.has_called => return Err(cause),
            Event::Ended(outcome) if !forwarded.has_called => return Ok(Tried::Answered(outcome)),
            Event::Ended(_) => None,
            Event::Call(call) => Some(call),
        };
        lock(&self.exchange.upstream.wiring.doubts).clear(route);
        Ok(Tried::Called(call))
    }

    /// What one paywall is taken to stand before. The tools of one path can each have their own.
    fn route(&self, payment: &Authorization) -> PaidRoute {
        let tool = self.head.extensions.get::<Relay>().map(|relay| &relay.call.name);
        self.exchange.upstream.wiring.route(payment, (&self.head.method, self.head.uri.path(), tool))
    }
}

pub(crate) fn payment_of(headers: &HeaderMap, extensions: &http::Extensions) -> Option<Authorization> {
    match (Credential::read(headers).ok()?, extensions.get::<Relay>()) {
        (Some(credential), _) => credential.authorization(),
        (None, Some(relay)) => relay.call.authorization(headers),
        (None, None) => Authorization::from_headers(headers),
    }
}

/// In either protocol.
pub(crate) fn has_payment(headers: &HeaderMap) -> bool {
    guard::has_payment(headers) || mpp::has_credential(headers)
}

/// The x402 offer that an MPP paywall's challenge has for the token of `payment`.
fn offer_beside_mpp(outcome: &Outcome, payment: &Authorization) -> Option<Value> {
    let headers = outcome.response().map(Response::headers).filter(|headers| mpp::has_challenge(headers))?;
    let is_same = |term: &Value, ours: &str| term.as_str().is_some_and(|it| it.eq_ignore_ascii_case(ours));
    let (challenge, asset) = (read_json(headers.get(PAYMENT_REQUIRED)?.as_bytes())?, payment.asset()?);
    let mut offers = challenge["accepts"].as_array()?.iter();
    offers.find(|it| is_same(&it["network"], payment.network()) && is_same(&it["asset"], asset)).cloned()
}

/// A body that the guard holds is shared, and not copied.
async fn duplicate(body: Body) -> Result<(Bytes, Body), NoAnswer> {
    let whole = body.collect().await.map_err(|_| logged(NoAnswer::Broken, "the request's body broke off"))?;
    let (trailers, data) = (whole.trailers().cloned(), whole.to_bytes());
    let Some(trailers) = trailers else { return Ok((data.clone(), data.into())) };
    let frames = [Frame::data(data.clone()), Frame::trailers(trailers)].map(Ok::<_, Infallible>);
    Ok((data, Body::new(StreamBody::new(stream::iter(frames)))))
}

pub(crate) fn with_other_receipt(response: Response) -> Response {
    (Extension(OtherReceipt), response).into_response()
}

pub(crate) fn receipt_of(outcome: &Outcome) -> Option<Receipt> {
    let headers = outcome.response()?.headers();
    Receipt::from_headers(headers).or_else(|| mpp::receipt_in(headers))
}

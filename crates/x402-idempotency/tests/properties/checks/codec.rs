//! The codec of records and responses.

use std::{convert::Infallible, time::Duration};

use axum::body::Body;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, StatusCode};
use http_body::Frame;
use http_body_util::StreamBody;
use tower::ServiceExt;
use x402_idempotency::{headers, operator::OperatorError, store::Entry};

use super::{
    dice::Dice,
    plain_layer::{self, IDENTIFIER, PlainLayer},
};

/// Status, headers, body and trailers come back as they went in.
pub fn round_trip(bytes: &[u8]) {
    let response = plain_layer::paid(any_response(&mut Dice(bytes)));
    PlainLayer::run(async |layer| {
        let mut first = layer.send_for(request(), response).await;
        assert_eq!(first.headers.insert(headers::CACHE, HeaderValue::from_static("HIT")).unwrap(), "MISS");
        let mut replay = layer.send(request()).await;
        assert!(replay.headers.remove("age").is_some());
        assert_eq!(replay, first);
    });
}

/// Whatever the store hands back, nothing panics, nothing is charged and nothing is overwritten.
/// Damage that the checksum shows gets 503.
pub fn damage(bytes: &[u8]) {
    let dice = &mut Dice(bytes);
    let (in_record, is_resealed, age) = (dice.below(3) < 2, dice.below(8) < 7, dice.pick(&[0, 3600]));
    let response = match dice.below(3) {
        0 => plain_layer::paid(any_response(dice)),
        1 => Response::new("unproven".into()),
        _ => Response::builder().status(StatusCode::BAD_GATEWAY).body(Body::empty()).unwrap(),
    };
    PlainLayer::run(async |layer| {
        layer.send_for(request(), response).await;
        let entry = layer.shelf.entry().unwrap();
        let (mut record, mut saved) = (entry.record().clone(), entry.response().cloned());
        let in_record = in_record || saved.is_none();
        let damaged = saved.as_mut().filter(|_| !in_record).unwrap_or(&mut record);
        *damaged = mutate(damaged, is_resealed, dice);
        let is_evident = *damaged != seal(unsealed(damaged));
        let passes_for_a_journal = in_record && !is_evident && damaged.starts_with(b"J");
        let damaged = Entry::new(entry.version(), record, saved, Duration::from_secs(age));
        *layer.shelf.0.lock().unwrap() = Some(damaged);

        let answer = layer.send(request()).await;
        assert!(!is_evident || answer.outcome() == "store_unavailable", "{answer:?}");
        assert_eq!(layer.paywall_calls(), 1);
        assert_eq!(layer.shelf.entry().unwrap().version(), entry.version());

        let operator = layer.idempotency.operator();
        match operator.inspect(operator.key(IDENTIFIER, None).unwrap()).await {
            Ok(Some(purchase)) => {
                assert!(!(is_evident && in_record));
                let expiry = purchase.authorization().and_then(|pinned| pinned.expires_at());
                _ = (expiry, purchase.receipt(), purchase.claimed_at());
            }
            Ok(None) => assert!(passes_for_a_journal),
            other => assert!(in_record && matches!(other, Err(OperatorError::Unreadable(_))), "{other:?}"),
        }
        let lookup = Request::get("/").header(headers::PAYMENT_IDENTIFIER, IDENTIFIER).body(Body::empty());
        let Ok(outcome) = layer.idempotency.outcome_lookup().oneshot(lookup.unwrap()).await;
        let outcome = axum::body::to_bytes(outcome.into_body(), usize::MAX).await.unwrap();
        assert_ne!(serde_json::from_slice::<serde_json::Value>(&outcome).unwrap()["outcome"], "no_record");
    });
}

fn request() -> Request<Body> {
    plain_layer::paying(plain_layer::payment().to_string()).body(Body::empty()).unwrap()
}

/// A valid checksum lets the damage through to the decoder behind it.
fn mutate(stored: &[u8], is_resealed: bool, dice: &mut Dice<'_>) -> Bytes {
    let mut bytes = if is_resealed { unsealed(stored) } else { stored }.to_vec();
    dice.splice(&mut bytes);
    if is_resealed { seal(&bytes) } else { bytes.into() }
}

fn unsealed(stored: &[u8]) -> &[u8] {
    &stored[..stored.len().saturating_sub(4)]
}

fn seal(content: &[u8]) -> Bytes {
    [content, &crc32fast::hash(content).to_be_bytes()].concat().into()
}

fn any_response(dice: &mut Dice<'_>) -> Response<Body> {
    // A paid 402 is never shown.
    let status = Some(200 + dice.below(800) as u16).filter(|status| *status != 402).unwrap_or(200);
    let status = StatusCode::from_u16(status).unwrap();
    let headers = any_headers(dice);
    let body = if dice.flip() {
        let mut frames: Vec<_> = dice.several(3, |dice| Frame::data(Bytes::copy_from_slice(dice.bytes(40))));
        frames.extend(dice.flip().then(|| Frame::trailers(any_headers(dice))));
        Body::new(StreamBody::new(stream::iter(frames).map(Ok::<_, Infallible>)))
    } else {
        dice.bytes(40).repeat(dice.below(20)).into()
    };
    let mut response = Response::new(body);
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    response
}

fn any_headers(dice: &mut Dice<'_>) -> HeaderMap {
    let fields: Vec<_> = dice.several(4, |dice| {
        let name = HeaderName::try_from(format!("x-{}", dice.text("ab-"))).unwrap();
        let value: Vec<_> = dice.bytes(12).iter().copied().filter(|byte| !byte.is_ascii_control()).collect();
        (name, HeaderValue::from_bytes(&value).unwrap())
    });
    fields.into_iter().collect()
}

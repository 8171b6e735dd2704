//! The handler of every paid route in the tests. Request headers steer it.

use std::{convert::Infallible, str::FromStr, time::Duration};

use axum::{
    body::Body,
    response::{IntoResponse, Response},
    routing::{MethodRouter, any},
};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, HeaderValue, StatusCode, header};
use rand::distr::{Alphanumeric, SampleString};

/// The cookie that the handler sets when it is asked to.
pub const COOKIE: &str = "session=handler-cookie";

const LONGEST_WHOLE: usize = 16 * 1024 * 1024;

/// Takes any method, calls `on_start`, and answers with a body that is new each time.
///
/// | Header | Effect |
/// |---|---|
/// | `x-test-delay-ms` | waits first |
/// | `x-test-panic` | panics |
/// | `x-test-cookie` | sets a cookie |
/// | `x-test-vary`, `x-test-cache-control` | those headers of the response |
/// | `x-test-status` | the status |
/// | `x-test-bytes` | the body's length |
/// | `x-test-chunks` | that many server-sent events, 100 ms apart |
/// | `x-test-charge` | the amount to charge under `upto` |
pub fn steered(on_start: impl Fn() + Clone + Send + Sync + 'static) -> MethodRouter {
    any(move |headers: HeaderMap| async move {
        on_start();
        respond(&headers).await
    })
}

async fn respond(headers: &HeaderMap) -> Response {
    if let Some(delay) = setting(headers, "x-test-delay-ms") {
        tokio::time::sleep(Duration::from_millis(delay)).await;
    }
    assert!(!headers.contains_key("x-test-panic"), "the request asked for a panic");
    let mut response = match setting(headers, "x-test-chunks") {
        Some(count) => events(count),
        None => match setting(headers, "x-test-bytes").unwrap_or(32) {
            length if length > LONGEST_WHOLE => download(length),
            length => random_text(length).into_response(),
        },
    };
    *response.status_mut() = setting(headers, "x-test-status").unwrap_or(StatusCode::OK);
    if headers.contains_key("x-test-cookie") {
        response.headers_mut().insert(header::SET_COOKIE, HeaderValue::from_static(COOKIE));
    }
    for (asked, name) in [("x-test-vary", header::VARY), ("x-test-cache-control", header::CACHE_CONTROL)] {
        response.headers_mut().extend(headers.get(asked).map(|value| (name, value.clone())));
    }
    if let Some(charge) = setting::<u64>(headers, "x-test-charge") {
        let overrides = format!(r#"{{"amount":"{charge}"}}"#).parse().expect("JSON is a valid header value");
        response.headers_mut().insert("settlement-overrides", overrides);
    }
    response
}

/// Made as it is read, so that the seller's memory is the layer's.
fn download(length: usize) -> Response {
    let block = Bytes::from(random_text(61 * 1024));
    let blocks = (0..length).step_by(block.len()).map(move |at| block.slice(..block.len().min(length - at)));
    let body = Body::from_stream(stream::iter(blocks).map(Ok::<_, Infallible>));
    (
        [
            (header::CONTENT_TYPE, "text/plain; charset=utf-8".into()),
            (header::CONTENT_LENGTH, length.to_string()),
        ],
        body,
    )
        .into_response()
}

fn events(count: usize) -> Response {
    let events = stream::iter(0..count).then(|index| async move {
        if index > 0 {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok::<_, Infallible>(format!("data: {}\n\n", random_text(16)))
    });
    ([(header::CONTENT_TYPE, "text/event-stream")], Body::from_stream(events)).into_response()
}

/// Long texts repeat a random block, which is as new and far quicker to make.
fn random_text(length: usize) -> String {
    let mut text = Alphanumeric.sample_string(&mut rand::rng(), 61).repeat(length.div_ceil(61));
    text.truncate(length);
    text
}

fn setting<T: FromStr>(headers: &HeaderMap, name: &str) -> Option<T> {
    headers.get(name)?.to_str().ok()?.parse().ok()
}

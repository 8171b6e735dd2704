//! Adds the `payment-identifier` declaration to a paywall's challenge.

use std::collections::BTreeMap;

use axum::{body::Body, response::Response};
use http::{HeaderMap, StatusCode, header::CONTENT_LENGTH};
use serde_json::value::{RawValue, to_raw_value};

use super::{encoding, headers::PAYMENT_REQUIRED};
use crate::base::body;

const EXTENSION: &str = "payment-identifier";

/// A challenge that a body repeats is no longer than a header can be.
const MAX_REPEATED_BYTES: usize = 64 * 1024;

/// Whether a response asks for a payment in a v2 header.
pub(super) fn has_header(status: StatusCode, headers: &HeaderMap) -> bool {
    matches!(status, StatusCode::PAYMENT_REQUIRED | StatusCode::PRECONDITION_FAILED)
        && headers.contains_key(PAYMENT_REQUIRED)
}

/// Whether a response asks for a payment, in either version.
pub(crate) fn is_challenge(response: &Response) -> bool {
    response.status() == StatusCode::PAYMENT_REQUIRED || has_header(response.status(), response.headers())
}

/// Whether an MCP reply that is an error asks for a payment. Clients find terms in a result, in its text and in an
/// error, so any that has these words does.
pub(crate) fn has_terms(error: &str) -> bool {
    error.contains("accepts") && ["x402Version", "x402_version"].iter().any(|it| error.contains(it))
}

/// Declares the extension in a challenge that does not. One with a status of success is a tool's, and has no header.
pub(crate) async fn declare(response: Response, required: bool) -> Response {
    let (mut head, mut content) = response.into_parts();
    let challenge = head.headers.get(PAYMENT_REQUIRED).and_then(|value| encoding::decode(value.as_bytes()));
    match challenge.and_then(|challenge| with_declaration(&challenge, required)) {
        Some(declared) => _ = head.headers.insert(PAYMENT_REQUIRED, encoding::encode(&declared)),
        None if head.status.is_success() => {}
        None => return Response::from_parts(head, content),
    }
    // Some paywalls repeat the challenge in the body.
    if body::fits(&content, MAX_REPEATED_BYTES) {
        let Ok(whole) = body::read(content).await else {
            head.headers.remove(CONTENT_LENGTH);
            return Response::from_parts(head, Body::empty());
        };
        content = match with_declaration(&whole.data, required) {
            Some(repeated) => {
                head.headers.remove(CONTENT_LENGTH);
                repeated.into()
            }
            None => whole.into_body(),
        };
    }
    Response::from_parts(head, content)
}

/// Values stay raw, because a client echoes them and the paywall compares the echo.
fn with_declaration(challenge: &[u8], required: bool) -> Option<Vec<u8>> {
    type Object<'a> = BTreeMap<String, &'a RawValue>;

    let mut challenge: Object<'_> = serde_json::from_slice(challenge).ok()?;
    let mut extensions = match challenge.get("extensions") {
        Some(raw) => serde_json::from_str::<Option<Object<'_>>>(raw.get()).ok()?.unwrap_or_default(),
        None => Object::new(),
    };
    if extensions.contains_key(EXTENSION) || !challenge.contains_key("accepts") {
        return None;
    }
    let declaration =
        RawValue::from_string(format!(r#"{{"info":{{"required":{required}}},"schema":{SCHEMA}}}"#)).ok()?;
    extensions.insert(EXTENSION.to_owned(), &declaration);
    let extensions = to_raw_value(&extensions).ok()?;
    challenge.insert("extensions".to_owned(), &extensions);
    serde_json::to_vec(&challenge).ok()
}

const SCHEMA: &str = concat!(
    r#"{"$schema":"https://json-schema.org/draft/2020-12/schema","type":"object","properties":{"#,
    r#""required":{"type":"boolean"},"#,
    r#""id":{"type":"string","minLength":16,"maxLength":128,"pattern":"^[a-zA-Z0-9_-]+$"}"#,
    r#"},"required":["required"]}"#,
);

//! Adds the `payment-identifier` declaration to a paywall's challenge.

use std::collections::BTreeMap;

use axum::{body::Body, response::Response};
use http::{HeaderMap, HeaderValue, StatusCode, header::CONTENT_LENGTH};
use serde_json::value::{RawValue, to_raw_value};

use super::{encoding, headers::PAYMENT_REQUIRED, passed::is_passed, terms::Terms};
use crate::base::{Json, body};

const EXTENSION: &str = "payment-identifier";

/// A challenge that a body repeats is no longer than a header can be.
const MAX_REPEATED_BYTES: usize = 64 * 1024;

const SMALLEST_HEAD_LIMIT: usize = 4096;
/// For the status line, and the headers of the server and of a CORS layer.
const ADDED_LATER: usize = 320;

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

/// What a route says of identifiers.
#[derive(Clone, Copy)]
pub(crate) struct Declaration {
    pub(crate) required: bool,
    /// Whether some payments pass, so that an identifier would promise nothing in a challenge that has only those.
    pub(crate) is_guarded: bool,
}

/// Declares the extension in a challenge that does not. One with a status of success is a tool's, and has no header.
pub(crate) async fn declare(response: Response, declaration: Declaration) -> Response {
    let (mut head, mut content) = response.into_parts();
    let challenge = head.headers.get(PAYMENT_REQUIRED).and_then(|value| encoding::decode(value.as_bytes()));
    let longest = head.headers.get(PAYMENT_REQUIRED).map_or(0, HeaderValue::len) + room_in(&head.headers);
    let fitting = [SCHEMA, "{}"].into_iter().find_map(|schema| {
        let declared = encoding::encode(&with_declaration(challenge.as_ref()?, declaration, schema)?);
        (declared.len() <= longest).then_some((schema, declared))
    });
    let schema = match fitting {
        Some((schema, declared)) => {
            head.headers.insert(PAYMENT_REQUIRED, declared);
            schema
        }
        None if head.status.is_success() => SCHEMA,
        None => return Response::from_parts(head, content),
    };
    // Some paywalls repeat the challenge in the body.
    if body::fits(&content, MAX_REPEATED_BYTES) {
        let Ok(whole) = body::read(content).await else {
            head.headers.remove(CONTENT_LENGTH);
            return Response::from_parts(head, Body::empty());
        };
        content = match with_declaration(&whole.data, declaration, schema) {
            Some(repeated) => {
                head.headers.remove(CONTENT_LENGTH);
                repeated.into()
            }
            None => whole.into_body(),
        };
    }
    Response::from_parts(head, content)
}

/// How much a response's head can grow. Load balancers and clients take 4, 8 or 16 KiB, and answer a longer one with an
/// error, so a head never grows past the next such size.
fn room_in(headers: &HeaderMap) -> usize {
    let size: usize =
        headers.iter().map(|(name, value)| name.as_str().len() + value.len() + ": \r\n".len()).sum();
    size.next_power_of_two().max(SMALLEST_HEAD_LIMIT).saturating_sub(size + ADDED_LATER)
}

fn all_pass(offers: &str) -> bool {
    let Ok(Json::List(offers)) = Json::parse(offers) else { return false };
    !offers.is_empty() && offers.iter().all(|offer| is_passed(&Terms::of(offer)))
}

/// Values stay raw, because a client echoes them and the paywall compares the echo.
fn with_declaration(
    challenge: &[u8],
    Declaration { required, is_guarded }: Declaration,
    schema: &str,
) -> Option<Vec<u8>> {
    type Object<'a> = BTreeMap<String, &'a RawValue>;

    let mut challenge: Object<'_> = serde_json::from_slice(challenge).ok()?;
    let mut extensions = match challenge.get("extensions") {
        Some(raw) => serde_json::from_str::<Option<Object<'_>>>(raw.get()).ok()?.unwrap_or_default(),
        None => Object::new(),
    };
    let offers = challenge.get("accepts")?.get();
    if extensions.contains_key(EXTENSION) || (is_guarded && all_pass(offers)) {
        return None;
    }
    let declaration =
        RawValue::from_string(format!(r#"{{"info":{{"required":{required}}},"schema":{schema}}}"#)).ok()?;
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

#[cfg(test)]
mod tests {
    use axum::response::IntoResponse;
    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn a_declaration_never_takes_a_head_over_a_common_limit() {
        let mut schemas = Vec::new();
        for length in (2000..13_000).step_by(25) {
            let given =
                encoding::encode(json!({ "accepts": [], "a": "a".repeat(length) }).to_string().as_bytes());
            let response =
                (StatusCode::PAYMENT_REQUIRED, [(PAYMENT_REQUIRED, given.clone())]).into_response();
            let response = declare(response, Declaration { required: false, is_guarded: true }).await;
            let sent = &response.headers()[PAYMENT_REQUIRED];
            for limit in [4096, 8192, 16_384].into_iter().filter(|limit| given.len() + 100 < *limit) {
                assert!(sent == given || sent.len() + ADDED_LATER < limit, "{length}");
            }
            let sent: serde_json::Value =
                serde_json::from_slice(&encoding::decode(sent.as_bytes()).unwrap()).unwrap();
            schemas.push(sent["extensions"][EXTENSION]["schema"].as_object().map(|it| !it.is_empty()));
        }
        schemas.dedup();
        assert_eq!(schemas[..4], [Some(true), Some(false), None, Some(true)]);
    }
}

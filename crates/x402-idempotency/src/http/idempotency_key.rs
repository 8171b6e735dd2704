//! The `Idempotency-Key` header.

use http::HeaderMap;

use crate::{purchase::Problem, x402::IDEMPOTENCY_KEY};

/// The one key that a request's headers give, if they give any.
pub(crate) fn idempotency_key(headers: &HeaderMap) -> Result<Option<String>, Problem> {
    let mut all = headers.get_all(IDEMPOTENCY_KEY).iter().map(|value| read(value.to_str().ok()?.trim()));
    let Some(first) = all.next() else { return Ok(None) };
    first
        .filter(|first| all.all(|other| other.as_ref() == Some(first)))
        .map(Some)
        .ok_or_else(Problem::invalid_key)
}

fn read(text: &str) -> Option<String> {
    // A quoted string of HTTP is also one of JSON.
    let key = if text.starts_with('"') { serde_json::from_str(text).ok()? } else { text.to_owned() };
    ((1..=255).contains(&key.len()) && key.bytes().all(|byte| byte.is_ascii_graphic())).then_some(key)
}

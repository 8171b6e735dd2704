//! One JSON-RPC request over HTTP, and what its answer means.

use std::{collections::HashMap, time::Duration};

use reqwest::{RequestBuilder, StatusCode, header::RETRY_AFTER};
use serde::de::DeserializeOwned;
use serde_json::{Value, json, value::RawValue};

use crate::error::Error;

/// How providers word a rate limit. Their codes do not tell: -32005 also stands for too wide a range of blocks,
/// and for a node that is behind.
const RATE_LIMITS: [&str; 6] = [
    "rate limit",
    "rate exceeded",
    "too many requests",
    "request limit",
    "credits limited",
    "concurrent requests",
];

pub(crate) enum Answer<T> {
    Result(T),
    /// With the pause that the node asks for, which may be zero.
    RateLimit(Duration),
}

pub(crate) async fn send<T: DeserializeOwned>(
    post: RequestBuilder,
    method: &'static str,
    params: &Value,
    max_bytes: usize,
) -> Result<Answer<T>, Error> {
    let unreachable = |error| Error::Unreachable(method, describe(error));
    let request = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
    let mut response = post.json(&request).send().await.map_err(unreachable)?;
    let seconds = response.headers().get(RETRY_AFTER).and_then(|it| it.to_str().ok()?.trim().parse().ok());
    let (status, pause) = (response.status(), Duration::from_secs(seconds.unwrap_or(0)));
    if status == StatusCode::TOO_MANY_REQUESTS {
        return Ok(Answer::RateLimit(pause));
    }
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
        if body.len() + chunk.len() > max_bytes {
            return Err(Error::Failed(method, "the answer is too long".into()));
        }
        body.extend_from_slice(&chunk);
    }
    read(status, &body, pause).map_err(|reason| Error::Failed(method, reason))
}

fn read<T: DeserializeOwned>(status: StatusCode, body: &[u8], pause: Duration) -> Result<Answer<T>, String> {
    let fields: HashMap<String, &RawValue> = serde_json::from_slice(body).unwrap_or_default();
    if let Some(error) = fields.get("error").map(|error| error.get()).filter(|error| *error != "null") {
        let error: Value = serde_json::from_str(error).map_err(|error| error.to_string())?;
        let is_limit = error["code"] == 429 || names_a_rate_limit(&error.to_string());
        return if is_limit { Ok(Answer::RateLimit(pause)) } else { Err(error.to_string()) };
    }
    match fields.get("result").filter(|_| status.is_success()) {
        Some(result) => serde_json::from_str(result.get()).map(Answer::Result).map_err(|it| it.to_string()),
        None if names_a_rate_limit(&String::from_utf8_lossy(body)) => Ok(Answer::RateLimit(pause)),
        // A gateway's page can quote the URL, so it is not repeated.
        None => Err(format!("HTTP {status}, with no result")),
    }
}

/// Whether a call failed for a reason that [`read`] took from a status of 500 or more.
pub(crate) fn is_gateway_error(reason: &str) -> bool {
    reason.starts_with("HTTP 5")
}

fn names_a_rate_limit(text: &str) -> bool {
    let text = text.to_lowercase();
    RATE_LIMITS.iter().any(|words| text.contains(words))
}

/// Errors get logged, so this leaves out the URL, which may hold an API key.
fn describe(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gateway_error_is_told_from_a_refusal() {
        for (status, expected) in [(StatusCode::BAD_GATEWAY, true), (StatusCode::FORBIDDEN, false)] {
            let reason = read::<Value>(status, b"<html>", Duration::ZERO).err().unwrap();
            assert_eq!(is_gateway_error(&reason), expected, "{reason}");
        }
    }

    #[test]
    fn rate_limit_is_told_from_a_range_cap_and_from_pruned_state() {
        for (code, message, is_limit) in [
            (429, "Your app has exceeded its capacity", true),
            (-32007, "15/second request limit reached", true),
            (-32005, "Too Many Requests", true),
            (-32016, "over rate limit", true),
            (-32005, "query returned more than 10000 results", false),
            (-32000, "header not found", false),
        ] {
            let body = json!({ "error": { "code": code, "message": message } }).to_string();
            let answer = read::<Value>(StatusCode::OK, body.as_bytes(), Duration::ZERO);
            assert_eq!(matches!(answer, Ok(Answer::RateLimit(_))), is_limit, "{message}");
        }
    }
}

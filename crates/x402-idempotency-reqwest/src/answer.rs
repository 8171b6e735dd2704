//! Reads a seller's answers. Nothing in them can prove that a payment will never settle.

use std::time::{Duration, SystemTime};

use http::{
    HeaderMap, HeaderName, StatusCode,
    header::{DATE, RETRY_AFTER},
};
use http_body_util::Limited;
use reqwest::{Body, Response};
use serde_json::Value;
use x402_idempotency::{Receipt, headers::PAYMENT_REQUIRED};
use x402_types::util::Base64Bytes;

/// The most that is read of a challenge or an outcome lookup.
const MAX_BODY_BYTES: usize = 1024 * 1024;

/// A pause is kept in the journal, so one wild header must not hold a purchase up for good.
const LONGEST_PAUSE: Duration = Duration::from_secs(60 * 60);

/// The same response, whose body fails once it grows too long.
pub(crate) fn bounded(response: Response) -> Response {
    http::Response::from(response).map(|body| Body::wrap(Limited::new(body, MAX_BODY_BYTES))).into()
}

/// Whether the same request could get a better answer later.
pub(crate) fn is_transient(status: StatusCode) -> bool {
    matches!(status.as_u16(), 408 | 425 | 429 | 500 | 502..=504 | 520..)
}

pub(crate) fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let pause = if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit()) {
        Duration::from_secs(text.parse().unwrap_or(u64::MAX))
    } else {
        let now = date(headers).unwrap_or_else(SystemTime::now);
        time_in(headers, RETRY_AFTER)?.duration_since(now).unwrap_or_default()
    };
    Some(pause.min(LONGEST_PAUSE))
}

/// The time on the seller's clock.
pub(crate) fn date(headers: &HeaderMap) -> Option<SystemTime> {
    time_in(headers, DATE)
}

fn time_in(headers: &HeaderMap, name: HeaderName) -> Option<SystemTime> {
    httpdate::parse_http_date(headers.get(name)?.to_str().ok()?).ok()
}

/// The status, with the code that a failure receipt or a challenge gives as its reason.
pub(crate) fn describe(response: &Response, identifier: &str) -> String {
    let headers = response.headers();
    let in_receipt = Receipt::from_headers(headers).map(|receipt| receipt.as_json()["errorReason"].clone());
    let reason = in_receipt.or_else(|| {
        let challenge = Base64Bytes::from(headers.get(PAYMENT_REQUIRED)?.as_bytes()).decode().ok()?;
        Some(serde_json::from_slice::<Value>(&challenge).ok()?["error"].clone())
    });
    let last_word = reason.as_ref().and_then(Value::as_str).and_then(|text| text.rsplit(' ').next());
    let status = response.status().as_u16();
    match quotable(last_word.filter(|word| word.contains('_')), identifier) {
        Some(code) => format!("the seller answered {status} ({code})"),
        None => format!("the seller answered {status}"),
    }
}

/// A seller's text goes into messages that logs keep and models read. Only a single short word may,
/// and never one that gives the identifier back.
pub(crate) fn quotable(word: Option<&str>, identifier: &str) -> Option<String> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.@".contains(&byte);
    word.filter(|word| (1..=100).contains(&word.len()) && word.bytes().all(is_plain))
        .filter(|word| !word.contains(identifier))
        .map(String::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pause(value: &str) -> Option<u64> {
        let headers = [(RETRY_AFTER, value), (DATE, "Sun, 06 Nov 1994 08:49:37 GMT")];
        let headers = headers.into_iter().map(|(name, value)| (name, value.parse().unwrap())).collect();
        retry_after(&headers).map(|pause| pause.as_secs())
    }

    #[test]
    fn retry_after_is_seconds_or_a_date_on_the_sellers_clock() {
        assert_eq!(pause("7"), Some(7));
        assert_eq!(pause("Sun, 06 Nov 1994 08:50:07 GMT"), Some(30));
        assert_eq!(pause("Sun, 06 Nov 1994 08:00:00 GMT"), Some(0));
    }

    #[test]
    fn wild_retry_after_is_capped_or_ignored() {
        assert_eq!(pause("99999999999999999999999999"), Some(3600));
        assert_eq!(pause("Fri, 31 Dec 9999 23:59:59 GMT"), Some(3600));
        for junk in ["", "-1", "1.5", "soon"] {
            assert_eq!(pause(junk), None, "{junk}");
        }
    }

    #[test]
    fn only_one_plain_word_without_the_identifier_is_quoted() {
        assert_eq!(quotable(Some("0xabc"), "secret").as_deref(), Some("0xabc"));
        for text in ["", "pay again now", "0xsecret", "a\nb", &"f".repeat(130)] {
            assert_eq!(quotable(Some(text), "secret"), None, "{text}");
        }
    }
}

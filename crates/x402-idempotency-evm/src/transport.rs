//! JSON-RPC over HTTP, and what a failed request means.

use std::time::Duration;

use alloy_json_rpc::RequestPacket;
use alloy_provider::RootProvider;
use alloy_provider::transport::{TransportError, TransportErrorKind, TransportFut};
use alloy_rpc_client::RpcClient;
use reqwest::{Client, Url, header::RETRY_AFTER};

/// How providers word a rate limit. Their codes do not tell: -32005 also stands for too wide a range of blocks.
const RATE_LIMITS: [&str; 6] = [
    "rate limit",
    "rate exceeded",
    "too many requests",
    "request limit",
    "credits limited",
    "concurrent requests",
];

/// alloy's own transport drops the status and `Retry-After` of an answer whose body is a JSON-RPC error.
pub(crate) fn over_http(url: Url) -> RootProvider {
    let client = Client::new();
    let post = move |packet: RequestPacket| -> TransportFut<'static> {
        let request = client.post(url.clone()).json(&packet);
        Box::pin(async move {
            let response = request.send().await.map_err(TransportErrorKind::custom)?;
            let status = response.status();
            let seconds = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok());
            let pause = seconds.and_then(|seconds| seconds.trim().parse().ok()).map(Duration::from_secs);
            let body = response.text().await.map_err(TransportErrorKind::custom)?;
            if !status.is_success() {
                return Err(TransportErrorKind::http_error_with_retry_after(status.as_u16(), body, pause));
            }
            serde_json::from_str(&body).map_err(|error| TransportError::deser_err(error, body))
        })
    };
    RootProvider::new(RpcClient::new(tower::service_fn(post), false))
}

/// If `error` is a rate limit, the pause that the node asks for, which may be zero.
pub(crate) fn rate_limit(error: &TransportError) -> Option<Duration> {
    let is_limit = |code: i64, text: &str| {
        let text = text.to_lowercase();
        code == 429 || RATE_LIMITS.iter().any(|words| text.contains(words))
    };
    match error {
        TransportError::ErrorResp(answer) => is_limit(answer.code, &answer.message).then_some(Duration::ZERO),
        TransportError::Transport(kind) => {
            let answer = kind.as_http_error()?;
            is_limit(answer.status.into(), &answer.body).then(|| kind.retry_after().unwrap_or_default())
        }
        _ => None,
    }
}

/// Errors get logged, so this leaves out the URL, which may hold an API key.
pub(crate) fn describe(error: TransportError) -> String {
    let TransportError::Transport(TransportErrorKind::Custom(error)) = error else {
        return error.to_string();
    };
    match error.downcast::<reqwest::Error>() {
        Ok(error) => {
            let error = error.without_url();
            let causes =
                std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
            causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
        }
        Err(error) => error.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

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
            let answer = serde_json::from_str(&json!({ "code": code, "message": message }).to_string());
            let pause = rate_limit(&TransportError::ErrorResp(answer.unwrap()));
            assert_eq!(pause.is_some(), is_limit, "{message}");
        }
    }
}

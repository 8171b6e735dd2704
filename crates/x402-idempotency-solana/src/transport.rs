//! JSON-RPC over HTTP, with patience for a rate limit.

use std::time::Duration;

use reqwest::{Client, StatusCode, Url, header::RETRY_AFTER};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use crate::error::Error;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// One wild `Retry-After` must not put a node out of use for good.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// Several times a full page of history in which each transaction has the longest memo.
const MAX_ANSWER_BYTES: usize = 16 * 1024 * 1024;
/// How providers word a rate limit. Their codes differ, and -32005 also stands for a node that is behind.
const RATE_LIMITS: [&str; 3] = ["rate limit", "too many requests", "request limit"];

pub(crate) struct Transport {
    client: Client,
    url: Url,
    /// A refusal holds up every request to the node.
    paused_until: watch::Sender<Instant>,
}

enum Answer {
    Result(Value),
    /// With the pause that the node asks for, which may be zero.
    RateLimit(Duration),
}

impl Transport {
    pub fn new(client: Client, url: Url) -> Self {
        Self { client, url, paused_until: watch::Sender::new(Instant::now()) }
    }

    /// Waits a rate limit out, unless that would take past `deadline`.
    pub async fn call<T: DeserializeOwned>(
        &self,
        method: &'static str,
        params: Value,
        deadline: Instant,
    ) -> Result<T, Error> {
        let request = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
        let failed = |reason| Error::Rpc { method, reason };
        let mut pause = FIRST_PAUSE;
        loop {
            let paused_until = *self.paused_until.borrow();
            if paused_until >= deadline {
                return Err(Error::RateLimited(method));
            } else if paused_until > Instant::now() {
                sleep_until(paused_until).await;
            }
            match self.post(&request).await.map_err(failed)? {
                Answer::Result(result) => {
                    return serde_json::from_value(result).map_err(|error| failed(error.to_string()));
                }
                Answer::RateLimit(asked) => {
                    let until = Instant::now() + asked.clamp(pause, LONGEST_PAUSE);
                    self.paused_until.send_modify(|paused| *paused = until.max(*paused));
                    pause = (pause * 2).min(LONGEST_PAUSE);
                }
            }
        }
    }

    async fn post(&self, request: &Value) -> Result<Answer, String> {
        let mut response = self.client.post(self.url.clone()).json(request).send().await.map_err(describe)?;
        let status = response.status();
        let seconds = response.headers().get(RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse().ok());
        let limit = Answer::RateLimit(Duration::from_secs(seconds.unwrap_or(0)));
        if status == StatusCode::TOO_MANY_REQUESTS {
            return Ok(limit);
        }
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(describe)? {
            if body.len() + chunk.len() > MAX_ANSWER_BYTES {
                return Err("the answer is too long".into());
            }
            body.extend_from_slice(&chunk);
        }
        let mut answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        let error = &answer["error"];
        if !error.is_null() {
            let text = error.to_string();
            let is_limit =
                error["code"] == 429 || RATE_LIMITS.iter().any(|words| text.to_lowercase().contains(words));
            return if is_limit { Ok(limit) } else { Err(text) };
        }
        let result = answer.get_mut("result").filter(|_| status.is_success());
        result.map(|it| Answer::Result(it.take())).ok_or_else(|| format!("HTTP {status}, with no result"))
    }
}

/// Errors get logged, so this leaves out the URL, which may hold an API key.
fn describe(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

//! The facilitators, as the guard calls them.

use std::sync::{Arc, Mutex};

use http::{HeaderMap, StatusCode};
use serde_json::Value;
use x402_idempotency::{BoxError, async_trait, guard};

use super::{Facilitators, Heard, Operation, caller, read};
use crate::lock::lock;

pub(crate) struct Guarded {
    facilitators: Arc<Facilitators>,
    /// The headers of the paywall's latest call, for each [`Operation`].
    latest: Mutex<[Option<HeaderMap>; 2]>,
}

impl Guarded {
    pub(crate) fn new(facilitators: Arc<Facilitators>) -> Self {
        Self { facilitators, latest: Mutex::default() }
    }

    async fn call(&self, operation: Operation, body: &str) -> Result<Value, BoxError> {
        let headers = self.paywall_headers(operation);
        let response = read(self.facilitators.call(operation, headers, body.to_owned()).await?).await?;
        let answer = read_answer(operation, response.status(), response.body());
        caller::pass_back(Heard { operation, response });
        answer
    }

    fn paywall_headers(&self, operation: Operation) -> HeaderMap {
        let mut latest = lock(&self.latest);
        if let Some(headers) = caller::headers() {
            latest[operation as usize] = Some(headers);
        }
        latest[operation as usize].iter().chain(latest.iter().flatten()).next().cloned().unwrap_or_default()
    }
}

#[async_trait]
impl guard::Facilitator for Guarded {
    async fn verify(&self, request: &str) -> Result<Value, BoxError> {
        self.call(Operation::Verify, request).await
    }

    async fn settle(&self, request: &str) -> Result<Value, BoxError> {
        self.call(Operation::Settle, request).await
    }

    /// Every response has come through the app's paywall, a free run's too.
    fn finish_response(&self, _: &mut HeaderMap) {}
}

pub(super) fn read_answer(operation: Operation, status: StatusCode, body: &[u8]) -> Result<Value, BoxError> {
    let (verdict, refusal): (_, fn(_, _) -> _) = match operation {
        Operation::Verify => ("isValid", guard::verify_refusal),
        Operation::Settle => ("success", guard::settle_refusal),
    };
    let is_success = |answer: &Value| status.is_success() && answer[verdict] == true;
    let answer = serde_json::from_slice(body).ok().filter(is_success).or_else(|| refusal(status, body));
    answer.ok_or_else(|| format!("the facilitator answered {status}, with no verdict").into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_clear_verdict_is_an_answer() {
        for (status, body, success) in [
            (200, r#"{"success":true}"#, Some(true)),
            (200, r#"{"success":false}"#, Some(false)),
            (500, r#"{"success":false,"transaction":"0x1"}"#, Some(false)),
            (400, r#"{"errorType":"invalid_request"}"#, Some(false)),
            (500, r#"{"success":true}"#, None),
            (401, r#"{"errorType":"unauthorized"}"#, None),
            (200, r#"{"success":"true"}"#, None),
            (200, "[]", None),
            (302, "", None),
        ] {
            let answer = read_answer(Operation::Settle, status.try_into().unwrap(), body.as_bytes());
            assert_eq!(answer.ok().map(|answer| answer["success"] == true), success, "{status} {body}");
        }
    }
}

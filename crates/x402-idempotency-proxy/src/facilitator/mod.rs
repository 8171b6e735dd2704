//! The real facilitator, over HTTP.

mod caller;
mod coinbase;

pub(crate) use self::caller::{EXTENSION_RESPONSES, on_behalf_of};

use std::{sync::Mutex, time::Duration};

use axum::{body::Body, response::Response};
use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use reqwest::{Client, RequestBuilder, Url};
use serde_json::Value;
use x402_idempotency::{BoxError, async_trait, guard};

use self::coinbase::CoinbaseKey;
use crate::{app::strip_hop_by_hop, error::SetupError, lock::lock, outbound};

const MAX_ANSWER_BYTES: usize = 1024 * 1024;
const SUPPORTED_TIMEOUT: Duration = Duration::from_secs(30);

/// The real facilitator, and the proxy's credentials for it.
///
/// With no credentials, the proxy passes on the headers of the paywall's call. A recovery has no such
/// call, and uses the headers of the latest one, so give credentials wherever tokens are short-lived.
#[derive(derive_more::Debug)]
#[debug("Facilitator {{ host: {:?}, .. }}", base.host_str())]
pub struct Facilitator {
    client: Client,
    base: Url,
    headers: HeaderMap,
    coinbase: Option<CoinbaseKey>,
    /// The headers of the paywall's latest call, for each [`Operation`].
    latest: Mutex<[Option<HeaderMap>; 2]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    Verify,
    Settle,
}

impl Operation {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Verify => "verify",
            Self::Settle => "settle",
        }
    }
}

impl Facilitator {
    /// `url` is the one that the app's paywall had before, with any path.
    pub fn new(url: &str) -> Result<Self, SetupError> {
        let (client, base) = outbound::client_for("facilitator", url)?;
        Ok(Self { client, base, headers: HeaderMap::new(), coinbase: None, latest: Mutex::default() })
    }

    pub(crate) fn address(&self) -> (&str, u16) {
        (self.base.host_str().unwrap_or_default(), self.base.port_or_known_default().unwrap_or_default())
    }

    /// Sends this header with every call, and none of the paywall's.
    pub fn header(mut self, name: &str, value: &str) -> Result<Self, SetupError> {
        let (Ok(name), Ok(mut value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) else {
            return Err(SetupError::Credentials("a facilitator header has a character that HTTP forbids"));
        };
        value.set_sensitive(true);
        self.headers.append(name, value);
        Ok(self)
    }

    /// Signs a token for every call with a Coinbase API key, and sends none of the paywall's headers.
    /// `secret` is an Ed25519 key in base64, or a P-256 key in PEM.
    pub fn coinbase_key(mut self, id: &str, secret: &str) -> Result<Self, SetupError> {
        self.coinbase = Some(CoinbaseKey::new(id, secret)?);
        Ok(self)
    }

    /// Relays `GET /supported`.
    pub(crate) async fn supported(&self, paywalls: HeaderMap) -> Result<Response, BoxError> {
        let request = self.request(Method::GET, "supported", paywalls)?.timeout(SUPPORTED_TIMEOUT);
        let (mut head, body) = fetch(request).await?.into_parts();
        strip_hop_by_hop(&mut head.headers);
        Ok(Response::from_parts(head, Body::from(body)))
    }

    async fn call(&self, operation: Operation, body: &str) -> Result<Value, BoxError> {
        let request = self.request(Method::POST, operation.name(), self.paywall_headers(operation))?;
        let answer =
            fetch(request.header(header::CONTENT_TYPE, "application/json").body(body.to_owned())).await?;
        caller::pass_back(answer.headers());
        read_answer(operation, answer.status(), answer.body())
    }

    fn paywall_headers(&self, operation: Operation) -> HeaderMap {
        let mut latest = lock(&self.latest);
        if let Some(headers) = caller::headers() {
            latest[operation as usize] = Some(headers);
        }
        latest[operation as usize].iter().chain(latest.iter().flatten()).next().cloned().unwrap_or_default()
    }

    fn request(&self, method: Method, name: &str, paywalls: HeaderMap) -> Result<RequestBuilder, BoxError> {
        let mut url = self.base.clone();
        url.set_path(&format!("{}/{name}", self.base.path().trim_end_matches('/')));
        let has_credentials = self.coinbase.is_some() || !self.headers.is_empty();
        let mut headers = if has_credentials { self.headers.clone() } else { to_pass_on(paywalls) };
        if let Some(key) = &self.coinbase {
            headers.insert(header::AUTHORIZATION, key.bearer(&method, &url)?);
        }
        Ok(self.client.request(method, url).headers(headers))
    }
}

#[async_trait]
impl guard::Facilitator for Facilitator {
    async fn verify(&self, request: &str) -> Result<Value, BoxError> {
        self.call(Operation::Verify, request).await
    }

    async fn settle(&self, request: &str) -> Result<Value, BoxError> {
        self.call(Operation::Settle, request).await
    }

    /// Every response has come through the app's paywall, a free run's too.
    fn finish_response(&self, _: &mut HeaderMap) {}
}

fn to_pass_on(mut headers: HeaderMap) -> HeaderMap {
    use header::{ACCEPT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, EXPECT, HOST};

    strip_hop_by_hop(&mut headers);
    for name in [HOST, CONTENT_LENGTH, CONTENT_TYPE, ACCEPT_ENCODING, EXPECT] {
        headers.remove(name);
    }
    headers.values_mut().for_each(|value| value.set_sensitive(true));
    headers
}

async fn fetch(request: RequestBuilder) -> Result<Response<Bytes>, BoxError> {
    let (head, body) = Response::from(request.send().await.map_err(outbound::describe)?).into_parts();
    let body = Limited::new(body.map_err(outbound::describe), MAX_ANSWER_BYTES).collect().await?;
    Ok(Response::from_parts(head, body.to_bytes()))
}

fn read_answer(operation: Operation, status: StatusCode, body: &[u8]) -> Result<Value, BoxError> {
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

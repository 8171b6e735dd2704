use std::time::{Duration, UNIX_EPOCH};

use aws_lc_rs::hmac;
use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD},
};
use http::header::CONTENT_TYPE;
use reqwest::{Client, Url};
use serde_json::json;
use x402_idempotency::{BoxError, ledger::Sale};

use crate::{error::SetupError, outbound};

const TIMEOUT: Duration = Duration::from_secs(15);
const MIN_SECRET_BYTES: usize = 16;

/// Posts each sale to a URL, signed as [Standard Webhooks](https://www.standardwebhooks.com) prescribes.
///
/// It is a fulfilment hook, so a sale is sent until it gets a 2xx answer, and may arrive more than once.
/// Its `webhook-id` is the same each time.
///
/// ```
/// use x402_idempotency::IdempotencyBuilder;
/// use x402_idempotency_proxy::Webhook;
///
/// fn fulfil_by(builder: IdempotencyBuilder, webhook: Webhook) -> IdempotencyBuilder {
///     builder.fulfil(move |sale| webhook.clone().send(sale))
/// }
/// ```
#[derive(Clone, derive_more::Debug)]
#[debug("Webhook {{ .. }}")]
pub struct Webhook {
    client: Client,
    url: Url,
    key: hmac::Key,
}

impl Webhook {
    /// `secret` is a key of at least 16 bytes in base64, with or without `whsec_` before it.
    pub fn new(url: &str, secret: &str) -> Result<Self, SetupError> {
        let (client, url) = outbound::client_for("webhook", url)?;
        let secret = secret.trim();
        let key = BASE64_STANDARD_NO_PAD
            .decode(secret.strip_prefix("whsec_").unwrap_or(secret).trim_end_matches('='));
        let key = key.map_err(|_| {
            SetupError::Credentials(
                "the webhook secret must be at least 16 bytes in base64, such as `openssl rand -base64 32` prints",
            )
        })?;
        if key.len() < MIN_SECRET_BYTES {
            return Err(SetupError::Credentials("the webhook secret must have at least 16 bytes"));
        }
        Ok(Self { client, url, key: hmac::Key::new(hmac::HMAC_SHA256, &key) })
    }

    /// Sends `sale` once. Anything but a 2xx answer within 15 seconds is an error.
    pub async fn send(self, sale: Sale) -> Result<(), BoxError> {
        let (id, now) = (sale.id.to_string(), UNIX_EPOCH.elapsed()?.as_secs());
        let body = json!({ "type": "sale.paid", "data": serde_json::to_value(&sale)? }).to_string();
        let request = self
            .client
            .post(self.url.clone())
            .timeout(TIMEOUT)
            .header(CONTENT_TYPE, "application/json")
            .header("webhook-signature", self.sign(&id, now, &body))
            .header("webhook-id", id)
            .header("webhook-timestamp", now);
        let status = request.body(body).send().await.map_err(outbound::describe)?.status();
        if status.is_success() { Ok(()) } else { Err(format!("the webhook answered {status}").into()) }
    }

    fn sign(&self, id: &str, timestamp: u64, body: &str) -> String {
        let tag = hmac::sign(&self.key, format!("{id}.{timestamp}.{body}").as_bytes());
        format!("v1,{}", BASE64_STANDARD.encode(tag))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_base64_however_it_is_pasted() {
        let (key, encoded) = ([251; 32], BASE64_STANDARD.encode([251; 32]));
        let expected = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), b"id.1.{}");
        for secret in [format!("whsec_{encoded}"), format!("{encoded}\n"), encoded.replace('=', "")] {
            let signed = Webhook::new("http://127.0.0.1:1", &secret).unwrap().sign("id", 1, "{}");
            assert_eq!(signed, format!("v1,{}", BASE64_STANDARD.encode(expected)));
        }
    }
}

use std::{
    convert::Infallible,
    time::{Duration, SystemTime},
};

use axum::body::Body;
use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use http::{HeaderValue, Request, Response};
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tower::{Service, ServiceExt, util::BoxCloneSyncService};
use x402_idempotency::{BoxError, headers};

/// A buyer that behaves as stock clients do: each purchase asks unpaid, reads the challenge, and
/// signs a new authorization. It speaks v2 and v1.
///
/// Its signatures are random bytes, which only the [mock](crate::MockFacilitator) accepts.
#[derive(Clone, derive_more::Debug)]
pub struct TestBuyer {
    #[debug(skip)]
    seller: BoxCloneSyncService<Request<Bytes>, Response<Body>, BoxError>,
    payer: String,
}

impl TestBuyer {
    /// A buyer, with an address of its own, that calls `seller` in this process.
    pub fn new<S>(seller: S) -> Self
    where
        S: Service<Request<Body>, Response = Response<Body>, Error = Infallible>
            + Clone
            + Send
            + Sync
            + 'static,
        S::Future: Send,
    {
        let seller =
            seller.map_request(|request: Request<Bytes>| request.map(Body::from)).map_err(BoxError::from);
        Self { seller: BoxCloneSyncService::new(seller), payer: random_hex::<20>() }
    }

    /// A buyer that calls the seller at `origin`, such as `http://127.0.0.1:3000`. It follows no redirect.
    #[cfg(feature = "reqwest")]
    pub fn over_http(origin: &str) -> Result<Self, BoxError> {
        // Each request connects anew, so that a seller can be killed and started between two.
        let client = reqwest::Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .pool_max_idle_per_host(0)
            .no_proxy()
            .tls_certs_only([])
            .build()?;
        let origin = origin.trim_end_matches('/').to_owned();
        let seller = tower::service_fn(move |request: Request<Bytes>| {
            let (head, body) = request.into_parts();
            let sending = client
                .request(head.method, format!("{origin}{}", head.uri))
                .headers(head.headers)
                .body(body)
                .send();
            async move { Ok::<_, BoxError>(Response::from(sending.await?).map(Body::new)) }
        });
        Ok(Self { seller: BoxCloneSyncService::new(seller), payer: random_hex::<20>() })
    }

    /// Pays from `address`, as the same buyer does at another replica or after a restart.
    #[must_use]
    pub fn with_payer(mut self, address: impl Into<String>) -> Self {
        self.payer = address.into();
        self
    }

    /// The address that it pays from.
    pub fn payer(&self) -> &str {
        &self.payer
    }

    /// [Buys](Self::buy) a `GET` of `target`.
    pub async fn get(&self, target: &str, identifier: &str) -> Result<Response<Bytes>, BoxError> {
        self.buy(Request::get(target).body(Bytes::new())?, identifier).await
    }

    /// Makes or retries a purchase, with a new authorization.
    pub async fn buy(&self, request: Request<Bytes>, identifier: &str) -> Result<Response<Bytes>, BoxError> {
        let payment = self.sign(&request, Some(identifier)).await?;
        self.send(request, Some(&payment)).await
    }

    /// Asks for the challenge, and signs a payment for its first offer. Change the JSON to test bad input.
    ///
    /// A v1 payment has no place for `identifier`; [`send`](Self::send) moves it to the header.
    pub async fn sign(&self, request: &Request<Bytes>, identifier: Option<&str>) -> Result<Value, BoxError> {
        let response = self.send(request.clone(), None).await?;
        let challenge: Value = match response.headers().get(headers::PAYMENT_REQUIRED) {
            Some(header) => serde_json::from_slice(&STANDARD.decode(header)?)?,
            None => serde_json::from_slice(response.body()).unwrap_or_default(),
        };
        let terms = &challenge["accepts"][0];
        let lifetime = terms["maxTimeoutSeconds"].as_u64();
        let lifetime =
            lifetime.ok_or_else(|| format!("expected a challenge, got status {}", response.status()))?;
        let expiry = SystemTime::UNIX_EPOCH.elapsed()?.saturating_add(Duration::from_secs(lifetime));
        let payload = json!({
            "signature": random_hex::<65>(),
            "authorization": {
                "from": self.payer,
                "to": terms["payTo"],
                "value": terms.get("amount").unwrap_or(&terms["maxAmountRequired"]),
                "validAfter": "0",
                "validBefore": expiry.as_secs().to_string(),
                "nonce": random_hex::<32>(),
            },
        });
        let mut payment = match challenge["x402Version"].as_u64() {
            Some(1) => {
                json!({ "x402Version": 1, "scheme": terms["scheme"], "network": terms["network"], "payload": payload })
            }
            _ => {
                json!({ "x402Version": 2, "resource": challenge["resource"], "accepted": terms, "payload": payload })
            }
        };
        if let Some(identifier) = identifier {
            let mut extension =
                challenge["extensions"]["payment-identifier"].as_object().cloned().unwrap_or_default();
            let required = challenge["extensions"]["payment-identifier"]["info"]["required"] == true;
            extension.insert("info".into(), json!({ "required": required, "id": identifier }));
            payment["extensions"] = json!({ "payment-identifier": extension });
        }
        Ok(payment)
    }

    /// Sends a request once, and reads the whole response.
    pub async fn send(
        &self,
        request: Request<Bytes>,
        payment: Option<&Value>,
    ) -> Result<Response<Bytes>, BoxError> {
        let (head, body) = self.stream(request, payment).await?.into_parts();
        Ok(Response::from_parts(head, body.collect().await?.to_bytes()))
    }

    /// Sends a request once, and leaves the response's body to you.
    pub async fn stream(
        &self,
        mut request: Request<Bytes>,
        payment: Option<&Value>,
    ) -> Result<Response<Body>, BoxError> {
        if let Some(mut payment) = payment.cloned() {
            let mut name = headers::PAYMENT_SIGNATURE;
            if payment["x402Version"] == 1 {
                name = headers::X_PAYMENT;
                let extensions = payment
                    .as_object_mut()
                    .and_then(|fields| fields.remove("extensions"))
                    .unwrap_or_default();
                if let Some(identifier) = extensions["payment-identifier"]["info"]["id"].as_str() {
                    request.headers_mut().insert(headers::PAYMENT_IDENTIFIER, identifier.parse()?);
                }
            }
            request.headers_mut().insert(name, HeaderValue::try_from(STANDARD.encode(payment.to_string()))?);
        }
        self.seller.clone().oneshot(request).await
    }
}

pub(crate) fn random_hex<const BYTES: usize>() -> String {
    format!("0x{}", hex::encode(rand::random::<[u8; BYTES]>()))
}

use http::{HeaderMap, HeaderName, HeaderValue, header::AUTHORIZATION};
use serde_json::{Value, json};

use super::scheme::{self, after_name, items};
use crate::{
    base::Json,
    payment::InvalidPayment,
    x402::{Authorization, encoding},
};

const NAMES: [HeaderName; 2] = [AUTHORIZATION, HeaderName::from_static("payment-authorization")];
const MAX_BYTES: usize = 64 * 1024;

/// Whether a request has `Authorization: Payment` or `Payment-Authorization: Payment`.
pub fn has_credential(headers: &HeaderMap) -> bool {
    tokens(headers).next().is_some()
}

/// A buyer's answer to a challenge. Nothing in it is verified.
#[derive(Clone, derive_more::Debug)]
#[debug("Credential {{ .. }}")]
pub struct Credential {
    json: Value,
    /// The x402 payment that it stands for.
    pub(crate) payment: String,
    pub(super) network: String,
}

impl Credential {
    /// The one credential of a request, if it has any.
    ///
    /// # Errors
    ///
    /// If it is malformed or over 64 KiB, or there are two that differ.
    pub fn read(headers: &HeaderMap) -> Result<Option<Self>, InvalidPayment> {
        let mut all = tokens(headers);
        let Some(token) = all.next() else { return Ok(None) };
        if all.any(|other| other != token) {
            return Err(InvalidPayment("the request has more than one credential, and they differ"));
        }
        if token.len() > MAX_BYTES {
            return Err(InvalidPayment("the credential is over 64 KiB"));
        }
        let json = decode(token, "the credential is not base64url of JSON")?;
        let (challenge, payload) = (&json["challenge"], &json["payload"]);
        let (Some(method), Some(intent), Some(request), true) = (
            challenge["method"].as_str(),
            challenge["intent"].as_str(),
            challenge["request"].as_str(),
            payload.is_object(),
        ) else {
            return Err(InvalidPayment(
                "the credential lacks its `payload`, or its challenge's `method`, `intent` or `request`",
            ));
        };
        let request = decode(request.as_bytes(), "its challenge's `request` is not base64url of JSON")?;
        let chain = request["methodDetails"]["chainId"].as_u64();
        let network = chain.map_or_else(|| method.to_owned(), |id| format!("eip155:{id}"));
        let (scheme, payload) = match (method, intent, payload["type"].as_str()) {
            ("evm", "charge", Some("authorization")) => {
                let has_terms = chain.is_some()
                    && ["currency", "amount", "recipient"].iter().all(|it| request[it].is_string());
                let signed = authorization(payload).filter(|_| has_terms);
                let lack =
                    InvalidPayment("the credential lacks a field of its authorization or of its terms");
                ("exact".to_owned(), signed.ok_or(lack)?)
            }
            // No scheme that is protected has a slash in its name.
            _ => {
                (format!("{method}/{intent}"), json!({ "challenge": challenge["id"], "credential": payload }))
            }
        };
        let terms = json!({
            "scheme": scheme, "network": network, "asset": request["currency"], "amount": request["amount"],
            "payTo": request["recipient"],
        });
        let payment = json!({ "x402Version": 2, "accepted": terms, "payload": payload }).to_string();
        Ok(Some(Self { json, payment, network }))
    }

    /// Its payment, under the terms of the challenge that it repeats.
    pub fn authorization(&self) -> Option<Authorization> {
        Authorization::from_payment(&self.payment).ok()
    }

    /// All of it.
    pub fn as_json(&self) -> &Value {
        &self.json
    }

    /// The value of a header that carries the credential `json`.
    pub fn header(json: &Value) -> HeaderValue {
        let value = format!("{} {}", scheme::NAME, encoding::encode_url_safe(json.to_string().as_bytes()));
        value.try_into().expect("base64 is a valid header value")
    }

    /// Takes every credential out, and leaves what other schemes those headers hold. Returns each header that had one, as
    /// it was.
    pub fn remove(headers: &mut HeaderMap) -> HeaderMap {
        let mut removed = HeaderMap::new();
        for name in NAMES {
            let values: Vec<_> = headers.get_all(&name).iter().cloned().collect();
            if values.iter().flat_map(items).any(|item| after_name(item).is_some()) {
                headers.remove(&name);
                let others = values.iter().flat_map(items).filter(|item| after_name(item).is_none());
                for other in others.flat_map(HeaderValue::from_bytes) {
                    headers.append(&name, other);
                }
                removed.extend(values.into_iter().map(|value| (name.clone(), value)));
            }
        }
        removed
    }

    pub(super) fn payer(&self) -> Option<String> {
        self.authorization()?.payer().map(String::from)
    }
}

fn tokens(headers: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    NAMES.into_iter().flat_map(|name| headers.get_all(name)).flat_map(items).filter_map(after_name)
}

pub(super) fn decode(token: &[u8], fault: &'static str) -> Result<Value, InvalidPayment> {
    let bytes = encoding::decode(token).ok_or(InvalidPayment(fault))?;
    Ok(Json::parse(str::from_utf8(&bytes).map_err(|_| InvalidPayment(fault))?)?.to_value())
}

/// The nonce is taken as it is sent, since the specification and its SDK derive it in different ways.
fn authorization(payload: &Value) -> Option<Value> {
    let field = |name: &str| Some((name.to_owned(), Value::from(payload[name].as_str()?)));
    let fields = ["from", "to", "value", "validAfter", "validBefore", "nonce"].map(field);
    let authorization: Value = fields.into_iter().collect::<Option<_>>()?;
    Some(json!({ "signature": payload["signature"].as_str()?, "authorization": authorization }))
}

//! An app whose paywall acts as the official ones do, and which a test can steer and watch.
//!
//! | Request header | |
//! |---|---|
//! | `x-test-first` | it settles before the handler |
//! | `x-test-gate` | the handler waits for [`App::open_gate`] |
//! | `x-test-status` | the handler's status |
//! | `x-test-twice` | it makes each call once more, and ignores that answer |
//! | `x-test-charge` | the amount in its settle call |
//! | `x-test-other` | it answers 503 with no receipt, as if its calls had been another request's |
//! | `x-test-closes` | once a verify call has been answered, it shows a page in place of its paywall |
//! | `x-test-repeats` | it answers with this receipt, in place of its paywall |
//! | `x-test-replays` | it answers an identifier that it has seen with that receipt, in place of its paywall |
//! | `x-test-relays` | the handler answers with this receipt |
//! | `x-test-checks` | before all else, it challenges a signature of zeros with no call |
//! | `x-test-dies` | it drops the connection after its calls |
//! | `x-test-aborts` | it drops the connection before all else |
//! | `x-test-terms` | JSON that replaces some of its terms |
//! | `x-test-lenient` | it does not compare a payment's terms with its own |
//! | `x-test-network` | the network that it takes |
//! | `x-test-price` | the amount in both calls, whatever the payment shows, as under v1 |

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use axum::{
    Json, Router,
    body::{Body, to_bytes},
    extract::State,
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use e2e::{
    chain::{SELLER, TOKEN},
    process::eventually,
    seller::serve,
    wire::identifier,
};
use http::{HeaderMap, HeaderValue, StatusCode};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::client;

pub struct App {
    pub price: AtomicU64,
    facilitator: Mutex<String>,
    token: Mutex<Option<&'static str>>,
    gate: Semaphore,
    events: Mutex<Vec<String>>,
    receipts: Mutex<HashMap<String, HeaderValue>>,
}

impl App {
    pub async fn start() -> (Arc<Self>, String) {
        let (facilitator, token, events, receipts) = Default::default();
        let app = Arc::new(Self {
            price: AtomicU64::new(1000),
            facilitator,
            token,
            gate: Semaphore::new(0),
            events,
            receipts,
        });
        // Spawned, because Express goes on when its caller hangs up.
        let answer = async |State(app): State<Arc<Self>>, headers: HeaderMap, body: Body| {
            _ = to_bytes(body, usize::MAX).await;
            let allowed = headers.get("origin").filter(|it| *it != "https://refused.example").map(|origin| {
                [
                    ("access-control-allow-origin", origin.clone()),
                    ("vary", HeaderValue::from_static("Origin")),
                ]
            });
            (allowed, tokio::spawn(async move { app.answer(&headers).await }).await.unwrap())
        };
        (app.clone(), serve(Router::new().fallback(answer).with_state(app)).await)
    }

    pub fn point_at(&self, facilitator: &str) {
        *self.facilitator.lock().unwrap() = facilitator.to_owned();
    }

    /// The bearer token of its calls.
    pub fn call_with(&self, token: &'static str) {
        *self.token.lock().unwrap() = Some(token);
    }

    pub fn open_gate(&self) {
        self.gate.add_permits(1);
    }

    /// `handler`, and each call with the status of its answer, since this was last asked.
    pub fn take_events(&self) -> Vec<String> {
        std::mem::take(&mut self.events.lock().unwrap())
    }

    pub async fn reaches(&self, event: &str) {
        self.reaches_times(event, 1).await;
    }

    pub async fn reaches_times(&self, event: &str, times: usize) {
        let count = || self.events.lock().unwrap().iter().filter(|it| *it == event).count();
        eventually(event, async || (count() >= times).then_some(())).await;
    }

    async fn answer(&self, headers: &HeaderMap) -> Result<Response, Response> {
        if headers.contains_key("x-test-aborts") {
            std::panic::resume_unwind(Box::new(()));
        }
        let network = headers.get("x-test-network").map_or("eip155:84532", |it| it.to_str().unwrap());
        let mut terms = json!({
            "scheme": "exact", "network": network, "asset": TOKEN, "payTo": SELLER, "maxTimeoutSeconds": 300,
            "amount": self.price.load(Relaxed).to_string(), "extra": { "name": "USDC", "version": "2" },
        });
        if let Some(others) = headers.get("x-test-terms") {
            let others: serde_json::Map<_, _> = serde_json::from_slice(others.as_bytes()).unwrap();
            terms.as_object_mut().unwrap().extend(others);
        }
        let challenge = || refusal("payment-required", &json!({ "x402Version": 2, "accepts": [terms] }));
        let payment = headers.get("payment-signature").map(|it| BASE64_STANDARD.decode(it).unwrap());
        let payment = payment.map(|json| serde_json::from_slice::<Value>(&json).unwrap());
        let signature = payment.as_ref().and_then(|payment| payment["payload"]["signature"].as_str());
        if headers.contains_key("x-test-checks")
            && signature.is_some_and(|it| it.trim_matches(['0', 'x']).is_empty())
        {
            return Err(challenge());
        }
        let name =
            payment.as_ref().and_then(|it| it["extensions"]["payment-identifier"]["info"]["id"].as_str());
        let name = name.filter(|_| headers.contains_key("x-test-replays")).map(String::from);
        let replayed = name.as_ref().and_then(|name| self.receipts.lock().unwrap().get(name).cloned());
        if let Some(receipt) = headers.get("x-test-repeats").or(replayed.as_ref()) {
            return Ok([("payment-response", receipt.clone())].into_response());
        }
        let payment = payment
            .filter(|payment| payment["accepted"] == terms || headers.contains_key("x-test-lenient"))
            .ok_or_else(challenge)?;
        let mut call = json!({ "x402Version": 2, "paymentPayload": payment, "paymentRequirements": terms });
        if let Some(price) = headers.get("x-test-price") {
            call["paymentRequirements"]["amount"] = price.to_str().unwrap().into();
        }

        if headers.contains_key("x-test-closes")
            && self.events.lock().unwrap().iter().any(|it| it.starts_with("verify"))
        {
            return Ok("back soon".into_response());
        }
        let mut receipt = None;
        if headers.contains_key("x-test-first") {
            receipt = Some(self.settle(&call, headers).await?);
        } else if self.call("verify", &call, headers).await["isValid"] != true {
            return Err(challenge());
        }
        let mut response = self.handler(headers).await;
        if let Some(charge) = headers.get("x-test-charge") {
            call["paymentRequirements"]["amount"] = charge.to_str().unwrap().into();
        }
        if receipt.is_none() && response.status().as_u16() < 400 {
            receipt = Some(self.settle(&call, headers).await?);
        }
        if headers.contains_key("x-test-dies") {
            std::panic::resume_unwind(Box::new(()));
        }
        if headers.contains_key("x-test-other") {
            return Err(StatusCode::SERVICE_UNAVAILABLE.into_response());
        }
        if let Some(receipt) = receipt {
            response.headers_mut().insert("payment-response", encode(&receipt).try_into().unwrap());
            self.receipts
                .lock()
                .unwrap()
                .extend(name.zip(response.headers().get("payment-response").cloned()));
        }
        Ok(response)
    }

    async fn handler(&self, headers: &HeaderMap) -> Response {
        self.events.lock().unwrap().push("handler".into());
        if headers.contains_key("x-test-gate") {
            self.gate.acquire().await.unwrap().forget();
        }
        let text = |name| headers.get(name).map(|value| value.to_str().unwrap());
        let status: StatusCode = text("x-test-status").unwrap_or("200").parse().unwrap();
        let body = json!({
            "goods": identifier(), "key": text("x-purchase-key"), "host": text("host"),
            "encoding": text("accept-encoding"),
        });
        let relayed = text("x-test-relays").map(|receipt| [("payment-response", receipt)]);
        (status, relayed, Json(body)).into_response()
    }

    async fn settle(&self, call: &Value, headers: &HeaderMap) -> Result<Value, Response> {
        let receipt = self.call("settle", call, headers).await;
        if receipt["success"] == true {
            Ok(receipt)
        } else {
            Err(refusal("payment-response", &json!({ "success": false })))
        }
    }

    async fn call(&self, name: &str, call: &Value, headers: &HeaderMap) -> Value {
        let answer = self.call_once(name, call).await;
        if headers.contains_key("x-test-twice") {
            self.call_once(name, call).await;
        }
        answer
    }

    async fn call_once(&self, name: &str, call: &Value) -> Value {
        let url = format!("{}/{name}", self.facilitator.lock().unwrap());
        let token = self.token.lock().unwrap().map_or(format!("paywall-{name}"), String::from);
        let request = client().post(url).bearer_auth(token).json(call);
        let Ok(response) = request.send().await else { return Value::Null };
        self.events.lock().unwrap().push(format!("{name} {}", response.status().as_u16()));
        response.json().await.unwrap_or_default()
    }
}

fn encode(json: &Value) -> String {
    BASE64_STANDARD.encode(json.to_string())
}

fn refusal(header: &'static str, json: &Value) -> Response {
    (StatusCode::PAYMENT_REQUIRED, [(header, encode(json))], "{}").into_response()
}

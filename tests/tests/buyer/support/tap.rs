//! A proxy in front of a seller, which notes paid requests and can interfere with them.

use std::{
    collections::{HashSet, VecDeque},
    sync::{Arc, Mutex},
    time::Instant,
};

use axum::{
    Router,
    body::{Body, to_bytes},
    extract::{Request, State},
    response::{IntoResponse, Response},
};
use base64::{Engine, engine::general_purpose::STANDARD};
use e2e::{process::eventually, seller::serve};
use http::{HeaderMap, StatusCode};
use serde_json::Value;

/// What happens to one paid request.
pub enum Mishap {
    /// It is answered with this, and never reaches the seller.
    Answer(Response),
    /// It never reaches the seller, and is never answered.
    HoldRequest,
    /// The seller's answer never comes back.
    HoldAnswer,
    /// The connection breaks in place of the seller's answer.
    LoseAnswer,
}

pub fn answer(status: u16, headers: &[(&'static str, &str)]) -> Mishap {
    let mut response = StatusCode::from_u16(status).unwrap().into_response();
    for (name, value) in headers {
        response.headers_mut().insert(*name, value.parse().unwrap());
    }
    Mishap::Answer(response)
}

/// A paid request, as it arrived.
#[derive(Clone)]
pub struct Paid {
    pub payment: String,
    pub headers: HeaderMap,
    pub at: Instant,
}

impl Paid {
    pub fn json(&self) -> Value {
        serde_json::from_slice(&STANDARD.decode(&self.payment).unwrap()).unwrap()
    }

    pub fn identifier(&self) -> String {
        let in_header = self.headers.get("payment-identifier").map(|value| value.to_str().unwrap());
        let json = self.json();
        in_header.xor(json["extensions"]["payment-identifier"]["info"]["id"].as_str()).unwrap().to_owned()
    }
}

#[derive(Default)]
struct Log {
    mishaps: VecDeque<Mishap>,
    paid: Vec<Paid>,
    held: usize,
}

#[derive(Clone)]
pub struct Tap {
    pub url: String,
    log: Arc<Mutex<Log>>,
}

impl Tap {
    pub async fn before(seller: &str) -> Self {
        let log = Arc::default();
        let upstream = Self { url: seller.to_owned(), log: Arc::clone(&log) };
        let client = super::http().redirect(reqwest::redirect::Policy::none()).build().unwrap();
        Self { url: serve(Router::new().fallback(relay).with_state((upstream, client))).await, log }
    }

    /// Adds a mishap for the first paid request that has none yet.
    pub fn then(&self, mishap: Mishap) {
        self.log.lock().unwrap().mishaps.push_back(mishap);
    }

    pub fn paid(&self) -> Vec<Paid> {
        self.log.lock().unwrap().paid.clone()
    }

    /// How many different payments it has seen.
    pub fn authorizations(&self) -> usize {
        self.paid().into_iter().map(|paid| paid.payment).collect::<HashSet<_>>().len()
    }

    pub async fn holds_one(&self) {
        eventually("a held request", async || (self.log.lock().unwrap().held > 0).then_some(())).await;
    }

    async fn hold(&self) -> Response {
        self.log.lock().unwrap().held += 1;
        std::future::pending().await
    }
}

async fn relay(State((seller, client)): State<(Tap, reqwest::Client)>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let mishap =
        head.headers.get("payment-signature").or(head.headers.get("x-payment")).and_then(|payment| {
            let mut log = seller.log.lock().unwrap();
            let payment = payment.to_str().unwrap().to_owned();
            log.paid.push(Paid { payment, headers: head.headers.clone(), at: Instant::now() });
            log.mishaps.pop_front()
        });
    let mishap = match mishap {
        Some(Mishap::Answer(response)) => return response,
        Some(Mishap::HoldRequest) => return seller.hold().await,
        other => other,
    };

    let request = client.request(head.method, format!("{}{}", seller.url, head.uri)).headers(head.headers);
    // Spawned, so that the seller does not see the buyer die.
    let sent = tokio::spawn(request.body(to_bytes(body, usize::MAX).await.unwrap()).send());
    let response = sent.await.unwrap().unwrap();
    match mishap {
        Some(Mishap::HoldAnswer) => seller.hold().await,
        // Unlike `panic!`, this prints nothing. It ends the connection's task.
        Some(_) => std::panic::resume_unwind(Box::new(())),
        None => http::Response::from(response).map(Body::new),
    }
}

//! A mock facilitator under `/x402` that keeps each request, and whose answers a test can replace.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use axum::{
    Json, Router,
    body::Body,
    extract::State,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use e2e::{
    seller::serve,
    wire::{get, whole},
};
use http::{Request, StatusCode, request::Parts};
use serde_json::{Value, json};
use x402_idempotency::guard::Facilitator;
use x402_idempotency_testkit::MockFacilitator;

use super::{Sidecar, app::App};

pub const BASE: &str = "eip155:84532";
pub const POLYGON: &str = "eip155:80002";

pub struct Scripted {
    pub origin: String,
    pub url: String,
    pub mock: MockFacilitator,
    script: Arc<Mutex<Script>>,
}

#[derive(Default)]
struct Script {
    seen: Vec<Request<Bytes>>,
    /// By path.
    answers: HashMap<String, Response<String>>,
}

impl Scripted {
    /// It supports `exact` on these networks.
    pub async fn start(networks: &[&str]) -> Self {
        let (mock, script) = <(MockFacilitator, Arc<Mutex<Script>>)>::default();
        let origin = serve(Router::new().fallback(answer).with_state((mock.clone(), script.clone()))).await;
        let scripted = Self { url: format!("{origin}/x402"), origin, mock, script };
        scripted.support(networks);
        scripted
    }

    pub fn support(&self, networks: &[&str]) {
        let kinds: Vec<_> =
            networks.iter().map(|it| json!({ "x402Version": 2, "scheme": "exact", "network": it })).collect();
        self.answer("/x402/supported", 200, &json!({ "kinds": kinds }));
    }

    pub fn answer(&self, path: &str, status: u16, body: &Value) {
        let response = Response::builder().status(status).header("content-type", "application/json");
        let response = response.header("x-trace", "own").body(format!("{body:#}")).unwrap();
        self.script.lock().unwrap().answers.insert(path.into(), response);
    }

    pub fn redirect(&self, path: &str, status: u16, location: &str) {
        let response = Response::builder().status(status).header("location", location).body(String::new());
        self.script.lock().unwrap().answers.insert(path.into(), response.unwrap());
    }

    /// Leaves `path` to the mock again.
    pub fn mend(&self, path: &str) {
        self.script.lock().unwrap().answers.remove(path);
    }

    pub fn take_seen(&self) -> Vec<Request<Bytes>> {
        std::mem::take(&mut self.script.lock().unwrap().seen)
    }

    pub fn settlements(&self) -> usize {
        self.mock.settlements().len()
    }
}

/// It settles under any path that it has no other answer for, as the most lenient server would.
async fn answer(
    State((mock, script)): State<(MockFacilitator, Arc<Mutex<Script>>)>,
    head: Parts,
    body: Body,
) -> Response {
    let (path, body) = (head.uri.path().to_owned(), whole(Response::new(body)).await.into_body());
    let text = String::from_utf8_lossy(&body).into_owned();
    script.lock().unwrap().seen.push(Request::from_parts(head, body));
    if let Some(response) = script.lock().unwrap().answers.get(&path) {
        return response.clone().into_response();
    }
    let answer = if path.ends_with("/verify") { mock.verify(&text).await } else { mock.settle(&text).await };
    answer.map(Json).map_err(|_| StatusCode::SERVICE_UNAVAILABLE).into_response()
}

/// A proxy before these facilitators, and its app.
pub async fn start_before(facilitators: &[&Scripted], flags: &[&str]) -> (Sidecar, Arc<App>) {
    let others = facilitators[1..].iter().flat_map(|it| ["--facilitator", &it.url]);
    let (flags, (app, upstream)) =
        (others.chain(flags.iter().copied()).collect::<Vec<_>>(), App::start().await);
    let proxy = Sidecar::start(&upstream, &facilitators[0].url, &flags).await;
    app.point_at(&proxy.inner);
    (proxy, app)
}

/// Always as the same payer.
pub async fn buy_on(proxy: &Sidecar, network: &str, identifier: &str) -> Response<Bytes> {
    let buyer = proxy.buyer().with_payer(format!("0x{}", "ab".repeat(20)));
    buyer.buy(get("/paid", &[("x-test-network", network)]), identifier).await.unwrap()
}

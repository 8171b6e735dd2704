use std::sync::{Arc, Mutex};

use axum::{
    Json, Router,
    extract::State,
    response::{IntoResponse, Response},
    routing::post,
};
use http::{StatusCode, header::RETRY_AFTER};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Chain, client};
use crate::seller::serve;

/// One JSON-RPC request.
#[derive(Clone, Debug, Deserialize)]
pub struct RpcCall {
    /// Its method.
    pub method: String,
    /// Its parameters.
    #[serde(default)]
    pub params: Value,
}

type Rewrite = Box<dyn FnMut(&RpcCall, Value) -> Result<Value, &'static str> + Send>;
type Limit = Box<dyn FnMut(&RpcCall) -> Option<u64> + Send>;
type Choice = Box<dyn FnMut(&RpcCall) -> bool + Send>;

struct Shared {
    upstream: Mutex<String>,
    limit: Mutex<Limit>,
    is_held: Mutex<Choice>,
    http: reqwest::Client,
    rewrite: Mutex<Rewrite>,
    calls: Mutex<Vec<RpcCall>>,
}

/// Stands in front of a chain as a faulty RPC provider would.
pub struct RpcProxy {
    url: String,
    shared: Arc<Shared>,
}

impl RpcProxy {
    /// Starts one that has no faults yet.
    pub async fn start(chain: &Chain) -> Self {
        let shared = Arc::new(Shared {
            upstream: Mutex::new(chain.url().to_owned()),
            is_held: Mutex::new(Box::new(|_| false)),
            limit: Mutex::new(Box::new(|_| None)),
            http: client(),
            rewrite: Mutex::new(Box::new(|_, result| Ok(result))),
            calls: Mutex::default(),
        });
        let app = Router::new().route("/", post(forward)).with_state(shared.clone());
        Self { url: serve(app).await, shared }
    }

    /// Its URL.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// From now on, `rewrite` turns each true result into the one that is sent, or into an error's message.
    /// Where the chain itself answers with an error, the true result is `null`.
    pub fn rewrite(
        &self,
        rewrite: impl FnMut(&RpcCall, Value) -> Result<Value, &'static str> + Send + 'static,
    ) {
        *self.shared.rewrite.lock().unwrap() = Box::new(rewrite);
    }

    /// From now on, the calls that `is_refused` picks fail, and all others pass.
    pub fn refuse(&self, mut is_refused: impl FnMut(&RpcCall) -> bool + Send + 'static) {
        self.rewrite(
            move |call, result| if is_refused(call) { Err("refused by the provider") } else { Ok(result) },
        );
    }

    /// From now on, a call for which `retry_after` gives a number of seconds is answered with HTTP 429. Its
    /// body is a JSON-RPC error that could as well be a range cap, and 0 leaves the header out.
    pub fn limit(&self, retry_after: impl FnMut(&RpcCall) -> Option<u64> + Send + 'static) {
        *self.shared.limit.lock().unwrap() = Box::new(retry_after);
    }

    /// From now on, the calls that `is_held` picks are never answered.
    pub fn hold(&self, is_held: impl FnMut(&RpcCall) -> bool + Send + 'static) {
        *self.shared.is_held.lock().unwrap() = Box::new(is_held);
    }

    /// From now on, the same URL leads to `chain`.
    pub fn point_at(&self, chain: &Chain) {
        *self.shared.upstream.lock().unwrap() = chain.url().to_owned();
    }

    /// The calls since this was last asked, without those that were held or got a 429.
    pub fn take_calls(&self) -> Vec<RpcCall> {
        std::mem::take(&mut self.shared.calls.lock().unwrap())
    }
}

async fn forward(State(shared): State<Arc<Shared>>, Json(request): Json<Value>) -> Response {
    let call = RpcCall::deserialize(&request).unwrap();
    if let Some(seconds) = (shared.limit.lock().unwrap())(&call) {
        let error = json!({ "code": -32005, "message": "limit exceeded" });
        let body = Json(json!({ "jsonrpc": "2.0", "id": request["id"], "error": error }));
        let header = (seconds > 0).then(|| [(RETRY_AFTER, seconds.to_string())]);
        return (StatusCode::TOO_MANY_REQUESTS, header, body).into_response();
    }
    if (shared.is_held.lock().unwrap())(&call) {
        return std::future::pending().await;
    }
    let upstream = shared.upstream.lock().unwrap().clone();
    let response = shared.http.post(upstream).json(&request).send().await.unwrap();
    let result = response.json::<Value>().await.unwrap()["result"].take();
    let answer = match (shared.rewrite.lock().unwrap())(&call, result) {
        Ok(result) => json!({ "jsonrpc": "2.0", "id": request["id"], "result": result }),
        Err(message) => {
            json!({ "jsonrpc": "2.0", "id": request["id"], "error": { "code": -32000, "message": message } })
        }
    };
    shared.calls.lock().unwrap().push(call);
    Json(answer).into_response()
}

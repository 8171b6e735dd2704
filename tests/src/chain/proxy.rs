use std::sync::{Arc, Mutex};

use axum::{Json, Router, extract::State, routing::post};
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

struct Shared {
    upstream: String,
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
            upstream: chain.url().to_owned(),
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

    /// The calls since this was last asked.
    pub fn take_calls(&self) -> Vec<RpcCall> {
        std::mem::take(&mut self.shared.calls.lock().unwrap())
    }
}

async fn forward(State(shared): State<Arc<Shared>>, Json(request): Json<Value>) -> Json<Value> {
    let call = RpcCall::deserialize(&request).unwrap();
    let response = shared.http.post(&shared.upstream).json(&request).send().await.unwrap();
    let result = response.json::<Value>().await.unwrap()["result"].take();
    let answer = match (shared.rewrite.lock().unwrap())(&call, result) {
        Ok(result) => json!({ "jsonrpc": "2.0", "id": request["id"], "result": result }),
        Err(message) => {
            json!({ "jsonrpc": "2.0", "id": request["id"], "error": { "code": -32000, "message": message } })
        }
    };
    shared.calls.lock().unwrap().push(call);
    Json(answer)
}

//! Health, readiness and metrics. Nothing here reaches a facilitator.

use std::{sync::Arc, time::Duration};

use axum::{
    extract::Request,
    response::{IntoResponse, Response},
};
use http::{Method, StatusCode, header::CONTENT_TYPE};
use serde_json::json;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use x402_idempotency::{operator::Operator, store::Key};

use crate::exchange::Upstream;

const READY_WITHIN: Duration = Duration::from_secs(2);

pub(crate) type RenderMetrics = Box<dyn Fn() -> String + Send + Sync>;

pub(crate) struct Probes {
    pub(crate) upstream: Arc<Upstream>,
    pub(crate) operator: Operator,
    pub(crate) metrics: Option<RenderMetrics>,
    pub(crate) draining: CancellationToken,
}

impl Probes {
    pub(crate) async fn answer(&self, request: Request) -> Response {
        let name = request.uri().path().trim_matches('/').to_ascii_lowercase();
        self.page(request.method().clone(), &name).await.unwrap_or_else(|| {
            (StatusCode::NOT_FOUND, "this listener has GET /health, /ready and /metrics").into_response()
        })
    }

    pub(crate) async fn page(&self, method: Method, name: &str) -> Option<Response> {
        let (status, report) = match name {
            _ if !matches!(method, Method::GET | Method::HEAD) => return None,
            "metrics" => {
                let text = self.metrics.as_ref()?();
                return Some(([(CONTENT_TYPE, "text/plain; version=0.0.4")], text).into_response());
            }
            "health" | "healthz" | "ready" | "readyz" if self.draining.is_cancelled() => {
                (StatusCode::SERVICE_UNAVAILABLE, json!({ "status": "draining" }))
            }
            "health" | "healthz" => (StatusCode::OK, json!({ "status": "ok" })),
            "ready" | "readyz" => {
                let store = async { self.operator.inspect(Key::from_bytes([0; 32])).await.is_ok() };
                let (store, app) = tokio::join!(
                    timeout(READY_WITHIN, store),
                    timeout(READY_WITHIN, self.upstream.app.answers())
                );
                let (store, app) = (store == Ok(true), app == Ok(true));
                let word = |answers| if answers { "ok" } else { "no answer" };
                let (status, summary) = if store && app {
                    (StatusCode::OK, "ok")
                } else {
                    (StatusCode::SERVICE_UNAVAILABLE, "not ready")
                };
                (status, json!({ "status": summary, "store": word(store), "app": word(app) }))
            }
            _ => return None,
        };
        Some((status, [(CONTENT_TYPE, "application/json")], report.to_string()).into_response())
    }
}

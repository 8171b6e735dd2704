pub mod app;
pub mod market;
pub mod raw;
mod sidecar;

use std::sync::Arc;

use bytes::Bytes;
use e2e::wire::get;
use http::Response;
use serde_json::Value;
use tokio::task::JoinHandle;
use x402_idempotency_testkit::{MockFacilitator, MockServer, TestBuyer};

use self::app::App;
pub use self::sidecar::{Sidecar, command, free_port};

pub type Headers<'a> = &'a [(&'a str, &'a str)];

/// A proxy, with a scripted app behind it and the mock facilitator.
pub struct Shop {
    pub proxy: Sidecar,
    pub app: Arc<App>,
    pub mock: MockFacilitator,
    pub facilitator: MockServer,
    pub buyer: TestBuyer,
}

impl Shop {
    pub async fn start(flags: &[&str]) -> Self {
        let (mock, (app, upstream)) = (MockFacilitator::new(), App::start().await);
        let facilitator = mock.serve().await.unwrap();
        let proxy = Sidecar::start(&upstream, facilitator.url(), flags).await;
        app.point_at(&proxy.inner);
        Self { buyer: proxy.buyer(), proxy, app, mock, facilitator }
    }

    pub async fn with_config(text: &str) -> Self {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        Self::start(&["--config", file.path().to_str().unwrap()]).await
    }

    pub async fn sign(&self, identifier: Option<&str>) -> Value {
        self.buyer.sign(&get("/paid", &[]), identifier).await.unwrap()
    }

    pub async fn buy(&self, identifier: Option<&str>, headers: Headers<'_>) -> Response<Bytes> {
        self.send(&self.sign(identifier).await, headers).await.unwrap()
    }

    /// Aborting it hangs up.
    pub fn send(&self, payment: &Value, headers: Headers<'_>) -> JoinHandle<Response<Bytes>> {
        let (buyer, request, payment) = (self.buyer.clone(), get("/paid", headers), payment.clone());
        tokio::spawn(async move { buyer.send(request, Some(&payment)).await.unwrap() })
    }

    pub fn settlements(&self) -> usize {
        self.mock.settlements().len()
    }
}

pub fn client() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().tls_certs_only([]).pool_max_idle_per_host(0).build().unwrap()
}

//! The official paywalls behind proxies, with the official facilitator code on a local chain.

use std::process::Command;

use bytes::Bytes;
use e2e::{
    chain::{Rail, Terms, Wallet, node_build},
    market::{Evm, Market},
    process::{Process, eventually},
    shop::Headers,
    wire::get,
};
use http::Response;
use serde_json::Value;
use tokio::task::JoinHandle;

use super::{Ran, Sidecar, free_port};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framework {
    Express,
    ExpressV1,
    FastApi,
    Mppx,
    MppAndX402,
}

impl Framework {
    /// One for each order of settling that it has.
    pub fn paths(self) -> &'static [&'static str] {
        match self {
            Self::ExpressV1 => &["/last"],
            Self::Express | Self::FastApi => &["/last", "/first"],
            Self::Mppx | Self::MppAndX402 => &["/paid"],
        }
    }

    pub async fn start(self, facilitator: &str, port: u16) -> Process {
        let (interpreter, script) = match self {
            Self::Express | Self::ExpressV1 => ("node".into(), node_build("proxied-seller.js")),
            Self::Mppx | Self::MppAndX402 => ("node".into(), node_build("mpp-seller.js")),
            Self::FastApi => (
                std::env::var_os("TEST_PYTHON").expect("TEST_PYTHON is not set: use tests/run"),
                concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/python/proxied_seller.py").into(),
            ),
        };
        let mut command = Command::new(interpreter);
        command.arg(script).args([facilitator, &port.to_string()]);
        let mut app = Process::spawn(command.args(match self {
            Self::ExpressV1 => Some("v1"),
            Self::MppAndX402 => Some("both"),
            _ => None,
        }));
        app.line_after("listening ").await;
        app
    }
}

/// One instance of the app, and its proxy.
pub struct Replica {
    pub proxy: Sidecar,
    pub app: Process,
    pub framework: Framework,
    pub port: u16,
}

impl Replica {
    /// A market's replicas share the default store.
    pub async fn start(market: &Market<Evm>, framework: Framework) -> Self {
        let (port, flags) = (free_port(), ["--rpc", market.chain.url(), "--lease", "3s"]);
        let upstream = format!("http://127.0.0.1:{port}");
        let proxy =
            Sidecar::start_in(market.folder().clone(), &upstream, market.facilitator.url(), &flags).await;
        Self { app: framework.start(&proxy.inner, port).await, framework, proxy, port }
    }

    /// `kill -9`, and a new start with this facilitator.
    pub async fn restart_app(&mut self, facilitator: &str) {
        self.app.kill();
        self.app = self.framework.start(facilitator, self.port).await;
    }

    pub async fn check(&self, market: &Market<Evm>) -> Ran {
        let url = format!("{}{}", self.proxy.url, self.framework.paths()[0]);
        self.proxy.check(&["--url", &url, "--rpc", market.chain.url()]).await
    }

    pub async fn sign(&self, wallet: &Wallet, path: &str, identifier: Option<&str>) -> Value {
        let mut payment = self.proxy.buyer().sign(&get(path, &[]), identifier).await.unwrap();
        payment["payload"] = wallet.sign(Terms::new(Rail::Eip3009, 300)).payment()["payload"].take();
        payment
    }

    pub fn send(
        &self,
        payment: &Value,
        path: &str,
        headers: Headers<'_>,
    ) -> JoinHandle<Option<Response<Bytes>>> {
        let (buyer, request, payment) = (self.proxy.buyer(), get(path, headers), payment.clone());
        tokio::spawn(async move { buyer.send(request, Some(&payment)).await.ok() })
    }

    pub async fn buy(&self, wallet: &Wallet, path: &str, identifier: Option<&str>) -> Response<Bytes> {
        self.send(&self.sign(wallet, path, identifier).await, path, &[]).await.unwrap().expect("an answer")
    }

    /// Signs anew for as long as it is told to come back.
    pub async fn insist(&self, wallet: &Wallet, path: &str, identifier: Option<&str>) -> Response<Bytes> {
        let attempt = async || Some(self.buy(wallet, path, identifier).await).filter(|it| it.status() != 503);
        eventually("a final answer", attempt).await
    }

    pub async fn handler_starts(&self, tag: &str) {
        let line = format!("handler {tag}");
        eventually(&line, async || self.app.stdout().contains(&line).then_some(())).await;
    }
}

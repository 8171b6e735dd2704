//! The official x402 clients, each run as a process.

use std::{collections::BTreeMap, path::Path, process::Command};

use bytes::Bytes;
use http::Response;
use serde::{Deserialize, Serialize};

use crate::{
    chain::{Wallet, node_build},
    process::{Process, eventually},
};

/// An official x402 client.
#[derive(Clone, Copy, Debug)]
pub enum Client {
    /// `@x402/fetch`
    TypeScript,
    /// `x402`, on httpx
    Python,
}

/// What one run of a client did.
pub struct Run {
    /// What the seller answered.
    pub response: Response<Bytes>,
    /// The nonce of the authorization that it signed.
    pub nonce: String,
}

#[derive(Deserialize)]
struct Report {
    status: u16,
    headers: BTreeMap<String, String>,
    body: String,
    #[serde(default)]
    nonce: String,
}

impl Client {
    /// Buys `url` in a process of its own, which remembers no earlier run.
    pub async fn buy(self, wallet: &Wallet, url: &str, identifier: &str) -> Run {
        let mut process = self.spawn("buyer", wallet, &[url, identifier]);
        assert!(process.wait().await.success(), "{self:?} failed");
        let report: Report = serde_json::from_str(&process.stdout().concat()).unwrap();
        Run { response: report.response(), nonce: report.nonce }
    }

    /// Starts the client as it comes. It takes the steps in turn, and the orders of one step at once.
    pub fn start_stock(self, wallet: &Wallet, steps: &[Vec<Order>]) -> StockRun {
        StockRun(self.spawn("stock-buyer", wallet, &[&serde_json::to_string(steps).unwrap()]))
    }

    fn spawn(self, name: &str, wallet: &Wallet, arguments: &[&str]) -> Process {
        let (interpreter, script) = match self {
            Self::TypeScript => ("node".into(), node_build(&format!("{name}.js"))),
            Self::Python => (
                std::env::var_os("TEST_PYTHON").expect("TEST_PYTHON is not set: use tests/run"),
                Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("python/{}.py", name.replace('-', "_"))),
            ),
        };
        Process::spawn(Command::new(interpreter).arg(script).args(arguments).env("BUYER_KEY", wallet.key()))
    }
}

impl Report {
    fn response(&self) -> Response<Bytes> {
        let head =
            self.headers.iter().fold(Response::builder(), |head, (name, value)| head.header(name, value));
        head.status(self.status).body(hex::decode(&self.body).unwrap().into()).unwrap()
    }
}

/// One request of a stock client.
#[derive(Clone, Serialize)]
pub struct Order {
    /// What to `GET`.
    pub url: String,
    /// Further request headers.
    pub headers: BTreeMap<&'static str, &'static str>,
    /// How long it waits for the answer.
    pub seconds: u64,
}

/// A stock client that is taking its steps.
pub struct StockRun(Process);

impl StockRun {
    /// Waits until this many orders have ended.
    pub async fn reached(&self, orders: usize) {
        eventually("the client", async || (self.0.stdout().len() >= orders).then_some(())).await;
    }

    /// Each order's response, or `None` where none came.
    pub async fn responses(mut self) -> Vec<Option<Response<Bytes>>> {
        assert!(self.0.wait().await.success(), "the client failed");
        let read =
            |line: &String| serde_json::from_str::<Option<Report>>(line).unwrap().map(|it| it.response());
        self.0.stdout().iter().map(read).collect()
    }
}

use std::{collections::BTreeMap, path::Path, process::Command};

use bytes::Bytes;
use e2e::{
    chain::{Wallet, node_build},
    process::Process,
};
use http::Response;
use serde::Deserialize;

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
    pub response: Response<Bytes>,
    /// The nonce of the authorization that it signed.
    pub nonce: String,
}

#[derive(Deserialize)]
struct Report {
    status: u16,
    headers: BTreeMap<String, String>,
    body: String,
    nonce: String,
}

impl Client {
    /// Buys `url` in a process of its own, which remembers no earlier run.
    pub async fn buy(self, wallet: &Wallet, url: &str, identifier: &str) -> Run {
        let (interpreter, script) = match self {
            Self::TypeScript => ("node".into(), node_build("buyer.js")),
            Self::Python => (
                std::env::var_os("TEST_PYTHON").expect("TEST_PYTHON is not set: use tests/run"),
                Path::new(env!("CARGO_MANIFEST_DIR")).join("python/buyer.py"),
            ),
        };
        let mut command = Command::new(interpreter);
        command.arg(script).args([url, identifier]).env("BUYER_KEY", wallet.key());
        let mut process = Process::spawn(&mut command);
        assert!(process.wait().await.success(), "{self:?} failed");

        let report: Report = serde_json::from_str(&process.stdout().concat()).unwrap();
        let head =
            report.headers.iter().fold(Response::builder(), |head, (name, value)| head.header(name, value));
        let response = head.status(report.status).body(hex::decode(report.body).unwrap().into()).unwrap();
        Run { response, nonce: report.nonce }
    }
}

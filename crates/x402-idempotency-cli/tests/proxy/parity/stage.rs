//! Runs the programs of `tests/node/src/parity` and `tests/python/parity`.

use std::{
    path::Path,
    process::Command,
    time::{SystemTime, UNIX_EPOCH},
};

use e2e::{chain::node_build, clients::Client, process::Process};
use serde_json::json;
use tempfile::NamedTempFile;
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
};

use super::{journal::Journal, step::Step};
use crate::support::{Sidecar, free_port};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Seller {
    Express,
    Hono,
    FastApi,
}

impl Seller {
    /// The schemes of its SDK that the proxy cannot protect.
    pub fn passed_schemes(self) -> &'static [&'static str] {
        if self == Self::FastApi { &["batch-settlement"] } else { &["batch-settlement", "auth-capture"] }
    }
}

/// What two runs share, so that they can be equal.
pub struct Stage {
    seller: Seller,
    client: Client,
    /// The address that the buyer knows, which is in challenges and signatures. It passes bytes on as they are.
    front: TcpListener,
    now: u64,
}

impl Stage {
    pub async fn new(seller: Seller, client: Client) -> Self {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
        Self { seller, client, front: TcpListener::bind("127.0.0.1:0").await.unwrap(), now }
    }

    pub async fn play_alone(&self, steps: &[Step]) -> Journal {
        let journal = NamedTempFile::new().unwrap();
        let (_facilitator, url) = self.serve(&mut node("facilitator"), journal.path()).await;
        let (_app, url) = self.serve(&mut self.app(&url, 0), journal.path()).await;
        self.buy(&url, steps, journal.path()).await
    }

    pub async fn play_proxied(&self, steps: &[Step]) -> (Journal, Sidecar) {
        let (journal, port) = (NamedTempFile::new().unwrap(), free_port());
        let (_facilitator, url) = self.serve(&mut node("facilitator"), journal.path()).await;
        let proxy = Sidecar::start(&format!("http://127.0.0.1:{port}"), &url, &[]).await;
        let _app = self.serve(&mut self.app(&proxy.inner, port), journal.path()).await;
        (self.buy(&proxy.url, steps, journal.path()).await, proxy)
    }

    fn app(&self, facilitator: &str, port: u16) -> Command {
        let mut command = match self.seller {
            Seller::Express => node("express"),
            Seller::Hono => node("hono"),
            Seller::FastApi => python("seller"),
        };
        command.args([facilitator, &port.to_string()]);
        command
    }

    async fn serve(&self, command: &mut Command, journal: &Path) -> (Process, String) {
        let mut server = self.spawn(command, journal);
        let url = server.line_after("listening ").await;
        (server, url)
    }

    async fn buy(&self, url: &str, steps: &[Step], journal: &Path) -> Journal {
        let mut command = match self.client {
            Client::TypeScript => node("buyer"),
            Client::Python => python("client"),
        };
        let orders = json!(Vec::from_iter(steps.iter().map(|step| &step.order)));
        let mut buyer = self.spawn(command.arg(orders.to_string()), journal);
        tokio::select! {
            status = buyer.wait() => assert!(status.success(), "the buyer failed"),
            () = self.forward_to(&url["http://".len()..]) => {}
        }
        let journal = Journal::read(journal);
        assert_eq!(journal.steps.len(), steps.len());
        journal
    }

    async fn forward_to(&self, address: &str) {
        loop {
            let (mut buyer, _) = self.front.accept().await.unwrap();
            let mut seller = TcpStream::connect(address).await.unwrap();
            buyer.set_nodelay(true).and(seller.set_nodelay(true)).unwrap();
            tokio::spawn(async move { copy_bidirectional(&mut buyer, &mut seller).await });
        }
    }

    fn spawn(&self, command: &mut Command, journal: &Path) -> Process {
        let origin = format!("http://{}", self.front.local_addr().unwrap());
        Process::spawn(command.env("JOURNAL", journal).env("ORIGIN", origin).env("NOW", self.now.to_string()))
    }
}

fn node(name: &str) -> Command {
    let mut command = Command::new("node");
    command.arg(node_build(&format!("parity/{name}.js")));
    command
}

fn python(name: &str) -> Command {
    let mut command =
        Command::new(std::env::var_os("TEST_PYTHON").expect("TEST_PYTHON is not set: use tests/run"));
    let script = format!("{}/../../tests/python/parity/{name}.py", env!("CARGO_MANIFEST_DIR"));
    command.args(["-B", &script]).env("no_proxy", "*");
    command
}

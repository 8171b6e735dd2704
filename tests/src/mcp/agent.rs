//! An MCP client that keeps one session, and pays for the tool `quote`.

use std::{
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use rmcp::{
    ClientHandler, RoleClient, ServiceExt,
    model::{CallToolRequestParams, ProgressNotificationParam},
    service::{NotificationContext, RunningService},
    transport::{StreamableHttpClientTransport, streamable_http_client::StreamableHttpClientTransportConfig},
};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{
    chain::{Rail, Terms, Wallet, node_build},
    process::Process,
};

/// Which client, and where it puts its payments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Software {
    /// The official Python client, paying in `_meta`.
    Python,
    /// The same, on the official httpx client, which answers HTTP 402.
    PythonOver402,
    /// The official TypeScript client, paying in `_meta`.
    TypeScript,
    /// rmcp, paying in `_meta`.
    Rmcp,
}

/// One call of `quote`.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Order {
    /// Its argument.
    pub city: String,
    /// Calls that are made at once must have the same.
    pub identifier: Option<String>,
    /// How long the TypeScript client waits for the paid call.
    pub timeout_ms: Option<u64>,
    /// Whether the TypeScript client sends its payment as base64 text.
    pub in_base64: bool,
}

/// A tool's result.
#[derive(Clone, Debug)]
pub struct Outcome(pub Value);

impl Outcome {
    /// The text of a success.
    #[track_caller]
    pub fn goods(&self) -> &str {
        assert_ne!(self.0["isError"], true, "{self:?}");
        self.0["content"][0]["text"].as_str().unwrap()
    }

    /// The `code` and `payment` of one of our refusals.
    pub fn refusal(&self) -> Option<(&str, &str)> {
        let problem = &self.0["_meta"]["x402-idempotency/problem"];
        let refusal = problem["code"].as_str().zip(problem["payment"].as_str())?;
        assert!(self.0["isError"] == true && !self.0.to_string().contains("accepts"), "{self:?}");
        Some(refusal)
    }
}

/// A client with an open session.
pub struct Agent(Kind);

enum Kind {
    Program { address: String, _process: Process },
    Rmcp(Box<(RunningService<RoleClient, Progress>, Wallet)>),
}

#[derive(Clone, Default)]
struct Progress(Arc<AtomicUsize>);

impl ClientHandler for Progress {
    async fn on_progress(&self, _: ProgressNotificationParam, _: NotificationContext<RoleClient>) {
        self.0.fetch_add(1, SeqCst);
    }
}

impl Agent {
    /// Opens a session at `url`.
    pub async fn connect(software: Software, url: &str, wallet: &Wallet) -> Self {
        if software == Software::Rmcp {
            let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
            let config = StreamableHttpClientTransportConfig::with_uri(url);
            let session = Progress::default().serve(StreamableHttpClientTransport::with_client(http, config));
            return Self(Kind::Rmcp(Box::new((session.await.unwrap(), wallet.clone()))));
        }
        let mut command;
        if software == Software::TypeScript {
            command = Command::new("node");
            command.arg(node_build("mcp-buyer.js")).arg(url);
        } else {
            let python = std::env::var_os("TEST_PYTHON").expect("TEST_PYTHON is not set: use tests/run");
            command = Command::new(python);
            command.args([concat!(env!("CARGO_MANIFEST_DIR"), "/python/mcp_buyer.py"), url]);
            command.arg(if software == Software::Python { "meta" } else { "http" });
        }
        let mut process = Process::spawn(command.env("BUYER_KEY", wallet.key()));
        Self(Kind::Program { address: process.line_after("listening ").await, _process: process })
    }

    /// Calls, and pays anew if it is asked to. It panics if the session has ended.
    pub async fn call(&self, order: &Order) -> Outcome {
        self.try_call(order).await.expect("the session goes on")
    }

    /// `None` if no result came.
    pub async fn try_call(&self, order: &Order) -> Option<Outcome> {
        match &self.0 {
            Kind::Program { address, .. } => {
                let (mut stream, mut answer) = (TcpStream::connect(address).await.ok()?, Vec::new());
                stream.write_all(json!(order).to_string().as_bytes()).await.ok()?;
                stream.shutdown().await.ok()?;
                stream.read_to_end(&mut answer).await.ok()?;
                serde_json::from_slice(&answer).ok().map(Outcome)
            }
            Kind::Rmcp(client) => {
                let (session, wallet) = &**client;
                let call = async |meta: Value| {
                    let params =
                        json!({ "name": "quote", "arguments": { "city": order.city }, "_meta": meta });
                    let params: CallToolRequestParams = serde_json::from_value(params).unwrap();
                    session.call_tool(params).await.ok().map(|result| json!(result))
                };
                let unpaid = call(json!({})).await?;
                let challenge = &unpaid["structuredContent"];
                if challenge["accepts"].is_null() {
                    return Some(Outcome(unpaid));
                }
                let mut payment = json!({
                    "x402Version": 2, "accepted": challenge["accepts"][0], "extensions": challenge["extensions"],
                    "payload": wallet.sign(Terms::new(Rail::Eip3009, 300)).payment()["payload"],
                });
                if let Some(identifier) = &order.identifier {
                    assert!(challenge["extensions"]["payment-identifier"].is_object(), "{challenge}");
                    payment["extensions"]["payment-identifier"]["info"]["id"] = json!(identifier);
                }
                call(json!({ "x402/payment": payment })).await.map(Outcome)
            }
        }
    }

    /// How many progress notifications it has had. Only rmcp asks for them.
    pub fn progress(&self) -> Option<usize> {
        match &self.0 {
            Kind::Program { .. } => None,
            Kind::Rmcp(client) => Some(client.0.service().0.load(SeqCst)),
        }
    }
}

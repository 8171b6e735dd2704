//! A seller on a SQLite file, and a way to run the command on that file.

use std::{
    io::Write,
    process::{Child, Command, Stdio},
    sync::Arc,
};

use bytes::Bytes;
use e2e::{
    handler,
    paywall::{Layering, Paywall, Wiring},
    process::eventually,
    solana::{self, Cluster},
    wire,
};
use http::Response;
use serde_json::Value;
use tempfile::TempDir;
use x402_idempotency::{ByHand, Guarded, Idempotency, Route, operator::Standing, store::Key};
use x402_idempotency_objects::ObjectBodies;
use x402_idempotency_sql::SqlStore;
use x402_idempotency_testkit::{Fault, MockFacilitator, MockServer, TestBuyer};

pub const NAMESPACE: &str = "shop";

pub struct Shop {
    pub url: String,
    pub bodies: String,
    pub store: SqlStore,
    pub mock: MockFacilitator,
    pub buyer: TestBuyer,
    pub idempotency: Idempotency,
    _kept: (TempDir, MockServer),
}

pub struct Order {
    pub identifier: String,
    pub key: String,
}

impl Shop {
    pub async fn open() -> Self {
        Self::open_with(Layering::Guarded(Route::new())).await
    }

    pub async fn open_with(layering: Layering) -> Self {
        Self::start(layering, false, None).await
    }

    pub async fn keeping_books(route: Route<Guarded>) -> Self {
        Self::start(Layering::Guarded(route), true, None).await
    }

    /// It keeps books, and settles through the cluster's facilitator in place of the mock.
    pub async fn on_solana(cluster: &Cluster) -> Self {
        Self::start(Layering::Guarded(Route::new()), true, Some(cluster)).await
    }

    async fn start(layering: Layering, has_ledger: bool, cluster: Option<&Cluster>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let url = format!("sqlite://{}/store.db", folder.path().display());
        let patience = e2e::process::PATIENCE;
        let store = SqlStore::builder().timeout(patience).connect(&url).await.unwrap();
        let bodies = format!("file://{}/bodies", folder.path().display());
        let settings = Idempotency::builder(store.clone())
            .namespace(NAMESPACE)
            .store_timeout(patience)
            .body_store(ObjectBodies::open(&bodies).unwrap());
        let idempotency =
            if has_ledger { settings.ledger(store.ledger().await.unwrap()) } else { settings }.build();
        let mock = MockFacilitator::new();
        let facilitator = mock.serve().await.unwrap();
        let wiring = Wiring {
            paywall: Paywall::X402Axum,
            facilitator: cluster.map_or(facilitator.url(), Cluster::facilitator).to_owned(),
            idempotency: idempotency.clone(),
            resolver: Arc::new(ByHand),
            settle_first: false,
            price: 1000,
            recipient: None,
            upto: false,
        };
        let other = cluster.map(|_| solana::price_tag(solana::TOKEN, wiring.price));
        let route = wiring.wrap_offering(handler::steered(|| ()), layering, other).unwrap();
        let buyer = TestBuyer::new(axum::Router::new().route("/paid", route));
        Self { url, bodies, store, mock, buyer, idempotency, _kept: (folder, facilitator) }
    }

    /// Leaves a purchase unresolved by `fault`.
    pub async fn strand(&self, fault: Fault) -> Order {
        self.strand_altered(fault, |_| ()).await
    }

    /// The same, with a payment that `alter` has changed.
    pub async fn strand_altered(&self, fault: Fault, alter: impl FnOnce(&mut Value)) -> Order {
        let (identifier, request) = (wire::identifier(), wire::get("/paid", &[]));
        let mut payment = self.buyer.sign(&request, Some(&identifier)).await.unwrap();
        alter(&mut payment);
        self.mock.fail_settle(fault);
        self.send_to_strand(identifier, &payment).await
    }

    /// Sends a payment whose settlement is going to fail.
    pub async fn send_to_strand(&self, identifier: String, payment: &Value) -> Order {
        let request = wire::get("/paid", &[("payment-identifier", &identifier)]);
        let response = self.buyer.send(request, Some(payment)).await.unwrap();
        wire::assert_problem(&response, 503, "payment_unresolved", "unknown");

        let key = self.idempotency.operator().key(&identifier, None).unwrap().to_string();
        let order = Order { identifier, key };
        self.until(&order, Standing::Unresolved).await;
        order
    }

    pub async fn retry(&self, order: &Order) -> Response<Bytes> {
        self.buyer.get("/paid", &order.identifier).await.unwrap()
    }

    pub async fn standing(&self, order: &Order) -> Option<Standing> {
        let key: Key = order.key.parse().unwrap();
        self.idempotency.operator().inspect(key).await.unwrap().map(|purchase| purchase.standing())
    }

    pub async fn until(&self, order: &Order, standing: Standing) {
        eventually("a purchase's standing", async || {
            (self.standing(order).await == Some(standing)).then_some(())
        })
        .await;
    }

    /// Runs the command on this shop's store, with `input` typed at it.
    pub async fn run(&self, arguments: &[&str], input: &str) -> Ran {
        finish(start(&[arguments, &["--store", &self.url]].concat()), input).await
    }
}

#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn json(&self, status: i32) -> Value {
        assert_eq!(self.status, status, "{self:?}");
        serde_json::from_str(&self.stdout).unwrap()
    }

    #[track_caller]
    pub fn assert(&self, status: i32, says: &str) {
        assert!(
            self.status == status && self.everything().contains(says),
            "expected {status} and {says:?}: {self:?}"
        );
    }

    pub fn everything(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }
}

pub fn command() -> Command {
    isolated(Command::new(env!("CARGO_BIN_EXE_x402-idempotency")))
}

/// With pipes, and with no store from the caller's environment.
pub fn isolated(mut command: Command) -> Command {
    for part in ["STORE", "LEDGER", "BODIES"] {
        command.env_remove(format!("X402_IDEMPOTENCY_{part}"));
    }
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

pub fn start(arguments: &[&str]) -> Child {
    command().args(arguments).spawn().unwrap()
}

pub async fn finish(mut child: Child, input: &str) -> Ran {
    // It may have ended without reading.
    _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    let output = tokio::task::spawn_blocking(|| child.wait_with_output()).await.unwrap().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran { status: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

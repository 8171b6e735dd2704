//! Sellers that listen on loopback.

use std::{net::Ipv4Addr, process::Command};

use axum::Router;
use tokio::net::TcpListener;
use x402_idempotency_testkit::TestBuyer;

use crate::process::{Process, program};

/// The address that [`Seller::buyer`] pays from.
pub const PAYER: &str = "0xA12169772DE939471c84cd5790A1D6EF2e06E2d7";

/// A running `test-seller`.
#[derive(Debug)]
pub struct Seller {
    /// To pause or kill it, and to read its log.
    pub process: Process,
    /// Such as `http://127.0.0.1:40123`.
    pub url: String,
}

impl Seller {
    /// Starts one on the facilitator at `facilitator`, with further `flags`, and waits until it listens.
    pub async fn start(facilitator: &str, flags: &[&str]) -> Self {
        let mut process = Process::spawn(&mut Self::command(facilitator, flags));
        let url = process.line_after("listening ").await;
        Self { process, url }
    }

    /// The command that [`start`](Self::start) runs.
    pub fn command(facilitator: &str, flags: &[&str]) -> Command {
        let mut command = Command::new(program("test-seller"));
        command.args(["--facilitator", facilitator]).args(flags);
        command
    }

    /// How many starts of the handler it has reported. A line can trail its response by a moment.
    pub fn handler_runs(&self) -> usize {
        self.process.stdout().iter().filter(|line| *line == "handler").count()
    }

    /// A buyer for the mock facilitator. It is the same payer at every seller.
    pub fn buyer(&self) -> TestBuyer {
        TestBuyer::over_http(&self.url).unwrap().with_payer(PAYER)
    }
}

/// Serves `app` from this process until the runtime ends, and returns its URL.
pub async fn serve(app: Router) -> String {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, app).into_future());
    url
}

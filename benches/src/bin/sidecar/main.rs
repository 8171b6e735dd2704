//! A stock buyer's purchases from the official Express paywall, alone and behind the proxy with its ledger. The buyers
//! and the facilitator share one thread.
//!
//! `sidecar PATH_OF_X402_IDEMPOTENCY PATH_OF_EXPRESS_SELLER`

mod buyer;
mod facilitator;

use std::{
    net::SocketAddr,
    process::Command,
    time::{Duration, Instant},
};

use benches::{
    median,
    process::{Server, free_address},
    server_url,
};
use futures_util::future::join_all;
use tokio::time::sleep;
use x402_idempotency::ledger::Ledger;
use x402_idempotency_sql::SqlLedger;

use self::{buyer::buy_for, facilitator::Facilitator};

const BUYERS: usize = 32;
const ROUNDS: usize = 7;
const RUN: Duration = Duration::from_secs(2);
/// The purchases that are not timed, during which Node compiles its hot code.
const WARM_UP: usize = 5000;
/// For the work that no buyer waits for, which counts towards the proxy's processor time.
const AFTERMATH: Duration = Duration::from_millis(200);

struct Shop {
    name: &'static str,
    facilitator: Facilitator,
    app: Server,
    /// With the URL of its store.
    proxy: Option<(Server, String)>,
    purchases: usize,
    rounds: Vec<Round>,
}

struct Round {
    rate: f64,
    app_ms: f64,
    proxy_ms: f64,
}

impl Shop {
    async fn open(name: &'static str, [proxy, seller]: &[String; 2], store: Option<String>) -> Self {
        let (facilitator, upstream) = (Facilitator::start().await, free_address());
        let (mut called, mut sidecar) = (facilitator.address, None);
        if let Some(store) = store {
            let (address, inner, mut command) = (free_address(), free_address(), Command::new(proxy));
            command.args([
                "proxy",
                "--listen",
                &address.to_string(),
                "--facilitator-listen",
                &inner.to_string(),
            ]);
            command.args(["--upstream", &url(upstream), "--facilitator", &url(called)]);
            command.args(["--rpc", "none", "--store", &store]).env("RUST_LOG", "error");
            (called, sidecar) = (inner, Some((Server::start(&mut command, address).await, store)));
        }
        let mut node = Command::new("node");
        let app =
            Server::start(node.args([seller, &url(called), &upstream.port().to_string()]), upstream).await;
        Self { name, facilitator, app, proxy: sidecar, purchases: 0, rounds: Vec::new() }
    }

    /// How long each purchase took.
    async fn sell(&mut self, buyers: usize, period: Duration) -> Vec<Duration> {
        let address = self.proxy.as_ref().map_or(self.app.address, |(proxy, _)| proxy.address);
        let waits = join_all((0..buyers).map(|_| buy_for(period, address))).await.concat();
        self.purchases += waits.len();
        waits
    }

    async fn run_round(&mut self) {
        let (before, start) = (self.cpu(), Instant::now());
        let purchases = self.sell(BUYERS, RUN).await.len() as f64;
        let rate = purchases / start.elapsed().as_secs_f64();
        sleep(AFTERMATH).await;
        let [app_ms, proxy_ms] = [0, 1].map(|it| millis(self.cpu()[it] - before[it]) / purchases);
        self.rounds.push(Round { rate, app_ms, proxy_ms });
    }

    fn cpu(&self) -> [Duration; 2] {
        [self.app.cpu(), self.proxy.as_ref().map(|(proxy, _)| proxy.cpu()).unwrap_or_default()]
    }

    fn median(&self, of: impl Fn(&Round) -> f64) -> f64 {
        median(self.rounds.iter().map(of).collect())
    }

    /// So that no shortcut is timed.
    async fn assert_each_was_settled_and_booked(&self) {
        assert_eq!(self.facilitator.settlements(), self.purchases);
        let Some((_, store)) = &self.proxy else { return };
        let totals = SqlLedger::connect(store).await.unwrap().subtotals(None).await.unwrap();
        let delivered = totals.iter().filter(|it| !it.marks.owed).map(|it| it.sales).sum::<u64>();
        assert_eq!(delivered, self.purchases as u64);
    }
}

fn url(address: SocketAddr) -> String {
    format!("http://{address}")
}

fn millis(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let programs = std::env::args().skip(1).collect::<Vec<_>>().try_into();
    let (programs, folder) =
        (programs.expect("run this through `benches/run sidecar`"), tempfile::tempdir().unwrap());
    let mut shops = [
        Shop::open("alone", &programs, None).await,
        Shop::open("sqlite", &programs, Some(format!("sqlite://{}/x402.db", folder.path().display()))).await,
        Shop::open("postgres", &programs, Some(server_url("POSTGRES_URL"))).await,
    ];
    for shop in &mut shops {
        while shop.purchases < WARM_UP {
            shop.sell(BUYERS, RUN).await;
        }
    }
    // In turn, so that a change in the machine's speed hits all alike.
    for _ in 0..ROUNDS {
        for shop in &mut shops {
            shop.run_round().await;
        }
    }
    println!(
        "{:<10}{:>12}{:>14}{:>16}{:>16}",
        "", "purchases/s", "app's CPU, ms", "proxy's CPU, ms", "lone buyer, ms"
    );
    for shop in &mut shops {
        let wait = median(shop.sell(1, RUN).await.into_iter().map(millis).collect());
        let (rate, app, proxy) =
            (shop.median(|it| it.rate), shop.median(|it| it.app_ms), shop.median(|it| it.proxy_ms));
        println!("{:<10}{rate:>12.0}{app:>14.2}{proxy:>16.2}{wait:>16.1}", shop.name);
        sleep(AFTERMATH).await;
        shop.assert_each_was_settled_and_booked().await;
    }
    let [alone, behind @ ..] = &shops;
    for shop in behind {
        let shares = shop.rounds.iter().zip(&alone.rounds).map(|(ours, theirs)| ours.rate / theirs.rate);
        println!("share {}-alone {:.2}", shop.name, median(shares.collect()));
        println!("cpu {}-app {:.2}", shop.name, shop.median(|it| it.proxy_ms / it.app_ms));
    }
}

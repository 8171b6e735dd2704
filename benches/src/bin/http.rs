//! Throughput and latency over HTTP/1.1 on loopback, and how soon a waiter hears of an answer.
//! The server has one thread and the clients another.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use axum::{Router, extract::Request, middleware::map_request, serve::ListenerExt};
use benches::{
    Expected, Id, app, guard_round, guarded, handler, median, new_buyers_request, plain, roomy_memory,
    server_url, time,
};
use futures_util::future::join_all;
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use x402_idempotency::{Idempotency, Route, store::Store};
use x402_idempotency_redis::RedisStore;
use x402_idempotency_sql::{SqlLedger, SqlStore};

const CONNECTIONS: usize = 32;
const RUN: Duration = Duration::from_secs(1);
const ROUNDS: usize = 5;

/// A route on a server of its own, and how the requests to it have fared.
struct Row {
    name: String,
    address: SocketAddr,
    request: Box<dyn Fn() -> Request>,
    rates: Vec<f64>,
    latencies: Vec<Duration>,
}

impl Row {
    async fn new(name: String, app: Router, request: impl Fn() -> Request + 'static) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(axum::serve(listener.tap_io(|stream| _ = stream.set_nodelay(true)), app).into_future());
        Self { name, address, request: Box::new(request), rates: Vec::new(), latencies: Vec::new() }
    }

    async fn load(&mut self) {
        let start = Instant::now();
        let latencies =
            join_all((0..CONNECTIONS).map(|_| client(self.address, &self.request))).await.concat();
        self.rates.push(latencies.len() as f64 / start.elapsed().as_secs_f64());
        self.latencies.extend(latencies);
    }

    fn print(&mut self) {
        self.latencies.sort();
        let at = |percent: usize| self.latencies[self.latencies.len() * percent / 100].as_secs_f64() * 1e3;
        let (name, rate) = (&self.name, median(self.rates.clone()));
        println!("{name:<32}{rate:>8.0} requests/s   p50 {:.2} ms   p99 {:.2} ms", at(50), at(99));
    }
}

async fn client(address: SocketAddr, request: &impl Fn() -> Request) -> Vec<Duration> {
    let stream = TcpStream::connect(address).await.unwrap();
    stream.set_nodelay(true).unwrap();
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.unwrap();
    let sending = async move {
        let (start, mut latencies) = (Instant::now(), Vec::new());
        while start.elapsed() < RUN {
            sender.ready().await.unwrap();
            let (request, sent) = (request(), Instant::now());
            let response = sender.send_request(request).await.unwrap();
            assert_eq!(response.status(), 200);
            response.into_body().collect().await.unwrap();
            latencies.push(sent.elapsed());
        }
        latencies
    };
    tokio::join!(sending, connection).0
}

/// From the end of the owner's handler to the waiter's answer. Two `Idempotency` values share
/// nothing but the store, as two processes do.
async fn waking(name: &str, owner: &Idempotency, waiter: &Idempotency) {
    let ended = Arc::new(Mutex::new(Instant::now()));
    let ending = ended.clone();
    let slowly = map_request(move |request: Request| {
        let ending = ending.clone();
        async move {
            tokio::time::sleep(Duration::from_millis(rand::random_range(20..70))).await;
            *ending.lock().unwrap() = Instant::now();
            request
        }
    });
    let (mut owner, mut waiter) =
        (app(handler(1024).layer(slowly).layer(owner.layer())), plain(waiter, 1024));
    let mut delays = Vec::new();
    for id in (0..100).map(|_| Id::random()) {
        tokio::join!(time(&mut owner, vec![id.request()], Expected::MISS), async {
            tokio::time::sleep(Duration::from_millis(5)).await;
            time(&mut waiter, vec![id.request()], Expected::HIT).await;
            delays.push(ended.lock().unwrap().elapsed().as_secs_f64() * 1e3);
        });
    }
    let longest = delays.iter().copied().fold(0.0, f64::max);
    println!("{name:<40}median {:.2} ms   longest {longest:.2} ms", median(delays));
}

/// Each store with the ledger that a seller would give it.
async fn stores(folder: PathBuf) -> [(&'static str, Arc<dyn Store>, SqlLedger); 4] {
    let file = |name| format!("sqlite://{}/{name}.db", folder.display());
    let (sqlite, postgres) = (SqlStore::connect(&file("store")).await.unwrap(), server_url("POSTGRES_URL"));
    let ledger = SqlLedger::connect(&postgres).await.unwrap();
    [
        ("memory", Arc::new(roomy_memory()), SqlLedger::connect(&file("ledger")).await.unwrap()),
        ("redis", Arc::new(RedisStore::connect(&server_url("REDIS_URL")).await.unwrap()), ledger.clone()),
        ("sqlite", Arc::new(sqlite.clone()), sqlite.ledger().await.unwrap()),
        ("postgres", Arc::new(SqlStore::connect(&postgres).await.unwrap()), ledger),
    ]
}

/// Runs the rows in turn, so that a change in the machine's speed hits all alike.
async fn race(rows: &mut [Row]) {
    for _ in 0..ROUNDS {
        for row in &mut *rows {
            row.load().await;
        }
    }
    rows.iter_mut().for_each(Row::print);
}

#[tokio::main(worker_threads = 1)]
async fn main() {
    let folder = tempfile::tempdir().unwrap();
    // On the server's thread, as are the tasks that they start.
    let stores = tokio::spawn(stores(folder.path().to_owned())).await.unwrap();
    let first = || Id::random().request();

    let mut rows = Vec::new();
    for (name, store, _) in &stores {
        let app = guarded(&Idempotency::new(store.clone()), 1024);
        rows.push(Row::new(format!("{name} guarded first"), app, first).await);
    }
    race(&mut rows).await;
    for (name, row) in [("sqlite", &rows[2]), ("postgres", &rows[3])] {
        let shares = row.rates.iter().zip(&rows[1].rates).map(|(rate, redis)| rate / redis);
        println!("share {name}-redis {:.3}", median(shares.collect()));
    }

    let mut rows = vec![Row::new("bare".into(), app(handler(1024)), first).await];
    for (name, store, _) in &stores {
        let (app, paid) = (plain(&Idempotency::new(store.clone()), 1024), Id::random());
        rows.push(Row::new(format!("{name} plain first"), app.clone(), first).await);
        rows.push(Row::new(format!("{name} replay"), app, move || paid.request()).await);
    }
    race(&mut rows).await;

    for (name, store, ledger) in &stores[1..] {
        let idempotency = Idempotency::builder(store.clone()).ledger(ledger.clone()).build();
        let app = guard_round(&idempotency, handler(1024), Route::new());
        race(&mut [Row::new(format!("{name} any buyer, with ledger"), app, new_buyers_request).await]).await;
        // What is left of its books would slow the next row.
        idempotency.shutdown().await;
    }

    let (_, redis, _) = &stores[1];
    let owner = Idempotency::new(redis.clone());
    waking("redis waiter, same process", &owner, &owner).await;
    waking("redis waiter, another process", &owner, &Idempotency::new(redis.clone())).await;
}

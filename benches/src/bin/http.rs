//! Throughput and latency over HTTP/1.1 on loopback, and how soon a waiter hears of an answer.
//! The server has one thread and the clients another.

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use axum::{Router, middleware::map_request, serve::ListenerExt};
use benches::{Expected, Id, app, guarded, handler, median, plain, roomy_memory, server_url, time};
use futures_util::future::join_all;
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use x402_idempotency::{Idempotency, store::Store};
use x402_idempotency_redis::RedisStore;

const CONNECTIONS: usize = 32;
const RUN: Duration = Duration::from_secs(3);

async fn load(name: &str, app: Router, id: impl Fn() -> Id) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let address = listener.local_addr().unwrap();
    let server =
        tokio::spawn(axum::serve(listener.tap_io(|stream| _ = stream.set_nodelay(true)), app).into_future());
    let mut latencies = join_all((0..CONNECTIONS).map(|_| client(address, &id))).await.concat();
    server.abort();
    latencies.sort();
    let at = |percent: usize| latencies[latencies.len() * percent / 100].as_secs_f64() * 1e3;
    let rate = latencies.len() as f64 / RUN.as_secs_f64();
    println!("{name:<24}{rate:>8.0} requests/s   p50 {:.2} ms   p99 {:.2} ms", at(50), at(99));
}

async fn client(address: SocketAddr, id: &impl Fn() -> Id) -> Vec<Duration> {
    let stream = TcpStream::connect(address).await.unwrap();
    stream.set_nodelay(true).unwrap();
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.unwrap();
    let sending = async move {
        let (start, mut latencies) = (Instant::now(), Vec::new());
        while start.elapsed() < RUN {
            sender.ready().await.unwrap();
            let (request, sent) = (id().request(), Instant::now());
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
    let slowly = map_request(move |request: axum::extract::Request| {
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

#[tokio::main(worker_threads = 1)]
async fn main() {
    load("bare", app(handler(1024)), Id::random).await;
    let redis =
        tokio::spawn(async { RedisStore::connect(&server_url("REDIS_URL")).await.unwrap() }).await.unwrap();
    for (name, store) in [("memory", Arc::new(roomy_memory()) as Arc<dyn Store>), ("redis", Arc::new(redis))]
    {
        let (idempotency, paid) = (Idempotency::new(store.clone()), Id::random());
        load(&format!("{name} plain first"), plain(&idempotency, 1024), Id::random).await;
        load(&format!("{name} guarded first"), guarded(&idempotency, 1024), Id::random).await;
        load(&format!("{name} replay"), plain(&idempotency, 1024), || paid).await;
        waking(&format!("{name} waiter, same process"), &idempotency, &idempotency).await;
        waking(&format!("{name} waiter, another process"), &idempotency, &Idempotency::new(store)).await;
    }
}

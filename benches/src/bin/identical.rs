//! What it costs when one payer makes many identical purchases at once, with identifiers and with none.

use std::time::Instant;

use axum::{Router, extract::Request};
use benches::{Expected, Id, guard_round, handler, median, server_url, stock_request, time};
use futures_util::future::join_all;
use x402_idempotency::{Idempotency, Route};
use x402_idempotency_redis::RedisStore;

const ROUNDS: usize = 21;

/// Milliseconds until every purchase is sold and its last write is made.
async fn sell(store: &RedisStore, replicas: usize, requests: Vec<Request>) -> f64 {
    let sellers: Vec<_> = (0..replicas).map(|_| Idempotency::new(store.clone())).collect();
    let apps: Vec<Router> = sellers.iter().map(|it| guard_round(it, handler(1024), Route::new())).collect();
    let start = Instant::now();
    let buy = async |(request, app): (Request, &Router)| {
        time(&mut app.clone(), vec![request], Expected::MISS).await
    };
    join_all(requests.into_iter().zip(apps.iter().cycle()).map(buy)).await;
    join_all(sellers.iter().map(Idempotency::shutdown)).await;
    start.elapsed().as_secs_f64() * 1e3
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let store = RedisStore::connect(&server_url("REDIS_URL")).await.unwrap();
    println!(
        "| At once | With identifiers, ms | With none, ms | With none, at two replicas, ms |\n|---|---|---|---|"
    );
    for count in [10, 100, 1000] {
        let kinds: [(usize, fn() -> Request); 3] =
            [(1, || Id::random().request()), (1, stock_request), (2, stock_request)];
        let mut times = kinds.map(|_| Vec::new());
        for _ in 0..ROUNDS {
            for ((replicas, request), times) in kinds.iter().zip(&mut times) {
                times.push(
                    sell(&store, *replicas, std::iter::repeat_with(request).take(count).collect()).await,
                );
            }
        }
        let [named, here, apart] = times.map(median);
        println!("| {count} | {named:.1} | {here:.1} | {apart:.1} |");
    }
}

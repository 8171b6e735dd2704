//! What a replay costs with a million purchases stored, beside its cost with a thousand.

use axum::Router;
use benches::{Expected, Id, median, plain, roomy_memory, server_url, time};
use futures_util::future::join_all;
use rand::seq::IndexedRandom;
use x402_idempotency::{Idempotency, store::Store};
use x402_idempotency_redis::RedisStore;

const ROUNDS: usize = 301;
const BATCH: usize = 64;

struct Filled {
    app: Router,
    ids: Vec<Id>,
}

impl Filled {
    async fn with(store: impl Store, purchases: usize) -> Self {
        let app = plain(&Idempotency::new(store), 1024);
        let ids: Vec<_> = (0..purchases).map(|_| Id::random()).collect();
        for wave in ids.chunks(100 * BATCH) {
            join_all(wave.chunks(BATCH).map(async |batch| {
                time(&mut app.clone(), batch.iter().map(|id| id.request()).collect(), Expected::MISS).await
            }))
            .await;
        }
        Self { app, ids }
    }

    /// Microseconds for one replay, of a purchase drawn from the last `among`.
    async fn replay(&mut self, among: usize) -> f64 {
        let ids = &self.ids[self.ids.len().saturating_sub(among)..];
        let requests =
            (0..BATCH).filter_map(|_| ids.choose(&mut rand::rng())).map(|id| id.request()).collect();
        time(&mut self.app, requests, Expected::HIT).await.as_secs_f64() * 1e6 / BATCH as f64
    }
}

async fn compare(name: &str, few: impl Store, many: impl Store) {
    let (mut few, mut many) = (Filled::with(few, 1000).await, Filled::with(many, 1_000_000).await);
    for (drawn, among) in [("the newest thousand", 1000), ("all", usize::MAX)] {
        let mut times = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            times.0.push(few.replay(among).await);
            times.1.push(many.replay(among).await);
        }
        let (few, many) = (median(times.0), median(times.1));
        println!(
            "{name}, drawn from {drawn}: {few:.2} µs with a thousand, {many:.2} µs with a million, {:.2} times",
            many / few
        );
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    compare("memory", roomy_memory(), roomy_memory()).await;
    let redis = async |variable| RedisStore::connect(&server_url(variable)).await.unwrap();
    compare("redis", redis("REDIS_URL").await, redis("OTHER_REDIS_URL").await).await;
}

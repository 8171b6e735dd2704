//! Each kind of request, plain and guarded, on each store, with small and large responses.

use std::{sync::Arc, time::Duration};

use axum::{Router, extract::Request};
use benches::{Expected, Id, app, guarded, handler, plain, roomy_memory, server_url, time, unpaid_request};
use criterion::{Bencher, Criterion, criterion_group, criterion_main};
use http::StatusCode;
use tokio::runtime::Runtime;
use x402_idempotency::{Idempotency, store::Store};
use x402_idempotency_redis::RedisStore;
use x402_idempotency_sql::SqlStore;

/// Requests are made in batches, so that they are still in the processor's cache when they are sent.
const BATCH: u64 = 64;

fn measure(
    bencher: &mut Bencher<'_>,
    runtime: &Runtime,
    app: &Router,
    expected: Expected,
    request: impl Fn() -> Request,
) {
    bencher.iter_custom(|count| {
        let batches = (0..count)
            .step_by(BATCH as usize)
            .map(|done| (done..count.min(done + BATCH)).map(|_| request()).collect());
        batches.map(|batch| runtime.block_on(time(&mut app.clone(), batch, expected))).sum()
    });
}

fn runtime() -> Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

fn passing_through(criterion: &mut Criterion) {
    let (runtime, idempotency) = (runtime(), Idempotency::new(roomy_memory()));
    let apps = [
        ("bare", app(handler(1024))),
        ("plain", plain(&idempotency, 1024)),
        ("guarded", guarded(&idempotency, 1024)),
    ];
    for (name, app) in apps {
        criterion.bench_function(&format!("pass/{name}"), |bencher| {
            measure(bencher, &runtime, &app, Expected::OK, unpaid_request)
        });
    }
}

const TIMEOUT: Duration = Duration::from_secs(30);

fn purchases(criterion: &mut Criterion) {
    let (runtime, folder) = (runtime(), tempfile::tempdir().unwrap());
    let sqlite = format!("sqlite://{}", folder.path().join("purchases.db").display());
    let stores: [(&str, Arc<dyn Store>); 4] = runtime.block_on(async {
        [
            ("memory", Arc::new(roomy_memory()) as Arc<dyn Store>),
            (
                "redis",
                Arc::new(
                    RedisStore::builder().timeout(TIMEOUT).connect(&server_url("REDIS_URL")).await.unwrap(),
                ),
            ),
            ("sqlite", Arc::new(SqlStore::builder().timeout(TIMEOUT).connect(&sqlite).await.unwrap())),
            (
                "postgres",
                Arc::new(
                    SqlStore::builder().timeout(TIMEOUT).connect(&server_url("POSTGRES_URL")).await.unwrap(),
                ),
            ),
        ]
    });
    let layerings = [("plain", plain as fn(&Idempotency, usize) -> Router), ("guarded", guarded)];
    for (store_name, store) in stores {
        let idempotency = Idempotency::new(store);
        for ((layering, build), kib) in
            layerings.into_iter().flat_map(|layering| [(layering, 1), (layering, 100)])
        {
            let (app, paid) = (build(&idempotency, kib * 1024), Id::random());
            runtime.block_on(time(&mut app.clone(), vec![paid.request()], Expected::MISS));
            let conflict = Expected { status: StatusCode::CONFLICT, header: None };

            let mut group = criterion.benchmark_group(format!("{store_name}/{layering}/{kib}KiB"));
            group.bench_function("replay", |bencher| {
                measure(bencher, &runtime, &app, Expected::HIT, || paid.request())
            });
            group.bench_function("conflict", |bencher| {
                measure(bencher, &runtime, &app, conflict, || paid.request_for("/paid?other"))
            });
            group.bench_function("first", |bencher| {
                measure(bencher, &runtime, &app, Expected::MISS, || Id::random().request())
            });
        }
    }
}

// Short runs, because every first request leaves its response in the store.
criterion_group! {
    name = all;
    config = Criterion::default().sample_size(20).warm_up_time(Duration::from_millis(200)).measurement_time(Duration::from_millis(600));
    targets = passing_through, purchases
}
criterion_main!(all);

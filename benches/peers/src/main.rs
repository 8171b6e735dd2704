//! Times each contender in interleaved rounds, so that a change in the machine's speed hits all alike.

mod contenders;
mod decoding;

use std::collections::BTreeMap;

use axum::{Router, extract::Request};
use benches::{Expected, Id, app, handler, median, plain, roomy_memory, time, unpaid_request};
use tokio::runtime::{Builder, Runtime};
use tower::{Layer, layer::util::Identity};
use x402_idempotency::Idempotency;

use self::contenders::{Contender, OURS, PEER};

const ROUNDS: usize = 201;

/// For each thread. Few enough that they are still in the processor's cache when they are sent.
const REQUESTS_IN_A_ROUND: usize = 100;

fn main() {
    passing_through(&runtime(1));
    let mut ratios = BTreeMap::new();
    println!("\n{:<8}{:<9}{:<26}{:>10}{:>11}", "store", "threads", "", "first µs", "replay µs");
    for (store, threads) in [("memory", 1), ("memory", 2), ("redis", 1), ("redis", 2)] {
        let times = runtime(threads).block_on(async {
            race(
                if store == "memory" { contenders::in_memory().await } else { contenders::on_redis().await },
                threads,
            )
            .await
        });
        for (name, [first, replay]) in &times {
            println!("{store:<8}{threads:<9}{name:<26}{first:>10.2}{replay:>11.2}");
        }
        for (index, kind) in ["first", "replay"].into_iter().enumerate() {
            let ratio = times[OURS][index] / times[PEER][index];
            ratios
                .entry(format!("{store}-{kind}"))
                .and_modify(|worse: &mut f64| *worse = worse.max(ratio))
                .or_insert(ratio);
        }
    }
    println!();
    for (name, ratio) in ratios {
        println!("ratio {name} {ratio:.3}");
    }
}

fn runtime(threads: usize) -> Runtime {
    match threads {
        1 => Builder::new_current_thread().enable_all().build().unwrap(),
        _ => Builder::new_multi_thread().worker_threads(threads).enable_all().build().unwrap(),
    }
}

/// Each contender's median time for a first request and for a replay.
async fn race(contenders: Vec<Contender>, threads: usize) -> BTreeMap<&'static str, [f64; 2]> {
    let mut times = BTreeMap::<_, [Vec<f64>; 2]>::new();
    for round in 0..ROUNDS {
        // Nobody always goes first.
        for contender in contenders.iter().cycle().skip(round).take(contenders.len()) {
            let mut clients = Vec::new();
            for _ in 0..threads {
                clients.push((contender.client().await, [(); REQUESTS_IN_A_ROUND].map(|()| Id::random())));
            }
            let passes = [(&contender.app, Expected::OK), (&contender.retry_app, contender.replay)];
            for (times, (app, expected)) in times.entry(contender.name).or_default().iter_mut().zip(passes) {
                let batches =
                    clients.iter().map(|(request, ids)| ids.iter().map(request).collect()).collect();
                times.push(side_by_side(app, batches, expected).await);
            }
        }
    }
    times.into_iter().map(|(name, times)| (name, times.map(median))).collect()
}

/// Microseconds for one request, with each batch on a task of its own.
async fn side_by_side(app: &Router, batches: Vec<Vec<Request>>, expected: Expected) -> f64 {
    let requests: usize = batches.iter().map(Vec::len).sum();
    let spawn = |batch| {
        let mut app = app.clone();
        tokio::spawn(async move { time(&mut app, batch, expected).await })
    };
    let mut seconds = 0.0;
    for task in batches.into_iter().map(spawn).collect::<Vec<_>>() {
        seconds += task.await.unwrap().as_secs_f64();
    }
    seconds * 1e6 / requests as f64
}

/// axum boxes each `.layer()` on a route, so a layer that does nothing is timed too.
fn passing_through(runtime: &Runtime) {
    let idempotency = Idempotency::new(roomy_memory());
    let (mut bare, mut on_route) = (app(handler(1024)), plain(&idempotency, 1024));
    let mut nothing = app(handler(1024).layer(Identity::new()));
    let mut round_router = idempotency.layer().layer(bare.clone());
    let mut times = [const { Vec::new() }; 4];
    runtime.block_on(async {
        let requests = || (0..REQUESTS_IN_A_ROUND).map(|_| unpaid_request()).collect();
        for _ in 0..10 * ROUNDS {
            let round = [
                time(&mut bare, requests(), Expected::OK).await,
                time(&mut round_router, requests(), Expected::OK).await,
                time(&mut nothing, requests(), Expected::OK).await,
                time(&mut on_route, requests(), Expected::OK).await,
            ];
            for (times, elapsed) in times.iter_mut().zip(round) {
                times.push(elapsed.as_secs_f64() * 1e6 / REQUESTS_IN_A_ROUND as f64);
            }
        }
    });
    let times = times.map(median);
    let names =
        ["bare axum", "the layer round the router", "an empty layer on the route", "the layer on the route"];
    println!("with no payment");
    for (name, micros) in names.into_iter().zip(times) {
        println!("{name:<30}{micros:>7.3} µs {:>6.2} times bare", micros / times[0]);
    }
}

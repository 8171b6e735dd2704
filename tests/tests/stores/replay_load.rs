//! A crowd of replays must not fill the server with copies of one response.

use std::sync::Arc;

use axum::Router;
use e2e::{
    handler,
    paywall::{Layering, Paywall, Wiring},
    servers::Redis,
    wire,
};
use futures_util::future::join_all;
use x402_idempotency::{Idempotency, Route};
use x402_idempotency_testkit::{MockFacilitator, TestBuyer};

use crate::support::redis_store;

const MIB: usize = 1 << 20;
const REPLAYS: usize = 600;

#[tokio::test]
#[ignore = "needs Redis"]
async fn six_hundred_replays_of_a_mebibyte_keep_redis_under_200_mib() {
    let (server, mock) = (Redis::start(), MockFacilitator::new());
    let facilitator = mock.serve().await.unwrap();
    let replica = async || {
        let store = redis_store(&server.url()).await;
        let wiring = Wiring::new(
            Paywall::X402Axum,
            facilitator.url(),
            Idempotency::new(store),
            Arc::new(mock.clone()),
        );
        let paid = wiring.wrap(handler::steered(|| {}), Layering::Guarded(Route::new())).unwrap();
        TestBuyer::new(Router::new().route("/paid", paid))
    };
    let (request, buyer) = (wire::get("/paid", &[("x-test-bytes", &MIB.to_string())]), replica().await);
    let payment = buyer.sign(&request, Some(&wire::identifier())).await.unwrap();
    let first = buyer.send(request.clone(), Some(&payment)).await.unwrap();
    wire::assert_served(&first, "MISS");
    assert_eq!(first.body().len(), MIB);

    // At another replica, which cannot know the response's size before it asks.
    let buyer = replica().await;
    let served = join_all((0..REPLAYS).map(async |_| {
        let answer = buyer.send(request.clone(), Some(&payment)).await.unwrap();
        if answer.status() == 200 {
            wire::assert_replays(&answer, &first);
        } else {
            let code = wire::json(&answer)["code"].take();
            assert_eq!((answer.status().as_u16(), code), (503, "overloaded".into()));
        }
        usize::from(answer.status() == 200)
    }));
    let served: usize = served.await.into_iter().sum();

    let peak = server.info("used_memory_peak").parse::<usize>().unwrap() / MIB;
    println!("{served} of {REPLAYS} replays were served, and Redis peaked at {peak} MiB");
    assert!(served > 0);
    assert_eq!(mock.settlements().len(), 1);
    assert!(peak < 200, "Redis peaked at {peak} MiB");
}

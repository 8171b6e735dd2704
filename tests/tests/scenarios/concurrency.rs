use std::time::Duration;

use e2e::{
    routed,
    shop::{ID, Options, Shop, USUAL, all, modes},
    wire::*,
};
use futures_util::future::join_all;
use x402_idempotency::operator::Standing;
use x402_idempotency_testkit::Fault;

#[tokio::test(flavor = "multi_thread")]
async fn duplicates_over_two_replicas_run_once() {
    for mode in modes(all) {
        let shop = Shop::open(mode).await;
        let replicas = [shop.clone(), shop.replica()];
        let buying = (0..200).map(|index| replicas[index % 2].start_buying(&[("x-test-delay-ms", "200")]));
        let mut answers: Vec<_> = join_all(buying).await.into_iter().map(Result::unwrap).collect();

        answers.sort_by_key(|answer| header(answer, "x-payment-identifier-cache") != "MISS");
        assert_served(&answers[0], "MISS");
        answers[1..].iter().for_each(|answer| assert_replays(answer, &answers[0]));
        assert_eq!((shop.counts(), shop.mock.settle_calls()), ((1, 1), 1));
    }
}

#[tokio::test]
async fn a_waiter_takes_over_when_the_owner_was_not_charged() {
    for mode in modes(|mode| !mode.settle_first) {
        let shop = Shop::open(mode).await;
        let failing = shop.start_buying(&[("x-test-delay-ms", "200"), ("x-test-status", "500")]);
        shop.handler_started().await;
        assert_served(&shop.buy(&[]).await, "MISS");
        assert_eq!(failing.await.unwrap().status(), 500);
        assert_eq!(shop.counts(), (1, 2));
    }
}

#[tokio::test]
async fn a_wait_that_runs_out_gets_503() {
    for mode in modes(all) {
        let shop = Shop::open_with(mode, routed!(wait(Duration::from_millis(50)))).await;
        shop.mock.fail_settle(Fault::StallRequest);
        let first = shop.start_buying(&[]);
        shop.mock.stalled().await;
        assert_problem(&shop.buy(&[]).await, 503, "in_progress", "unknown");
        assert_eq!(shop.outcome().await["outcome"], "in_progress");
        assert_problem(&shop.buyer.get("/a/paid", ID).await.unwrap(), 409, "identifier_conflict", "unknown");
        shop.mock.resume();
        assert_served(&first.await.unwrap(), "MISS");
        assert_eq!(shop.counts(), (1, 1));
    }
}

#[tokio::test]
async fn an_attempt_outlives_a_hang_up_and_shutdown_waits_for_it() {
    for mode in modes(all) {
        let shop = Shop::open(mode).await;
        shop.mock.fail_settle(Fault::StallAnswer);
        let buying = shop.start_buying(&[]);
        shop.mock.stalled().await;
        buying.abort();
        assert!(buying.await.unwrap_err().is_cancelled());

        let mut shutdown = std::pin::pin!(shop.idempotency.shutdown());
        assert!(futures_util::poll!(&mut shutdown).is_pending());
        shop.mock.resume();
        shutdown.await;
        assert_eq!(shop.inspect().await.unwrap().standing(), Standing::Settled);
        assert_served(&shop.replica().buy(&[]).await, "HIT");
        assert_eq!(shop.counts(), (1, 1));
    }
}

#[tokio::test]
async fn an_owner_keeps_its_lease_while_it_works() {
    let options = Options { settings: |builder| builder.lease(Duration::from_secs(1)), ..Options::default() };
    let shop = Shop::open_with(USUAL, options).await;
    let first = shop.start_buying(&[("x-test-delay-ms", "2500")]);
    shop.handler_started().await;
    let retry = shop.replica().buy(&[]).await;
    assert_replays(&retry, &first.await.unwrap());
    assert_eq!(shop.counts(), (1, 1));
}

#[tokio::test]
async fn the_deadline_ends_an_attempt() {
    for mode in modes(all) {
        let shop = Shop::open_with(mode, routed!(deadline(Duration::from_secs(1)))).await;
        let late = shop.buy(&[("x-test-delay-ms", "600000")]).await;
        match (mode.guarded, mode.settle_first) {
            (false, _) => assert_problem(&late, 503, "payment_unresolved", "unknown"),
            (true, false) => assert_problem(&late, 503, "in_progress", "none"),
            (true, true) => assert_problem(&late, 503, "in_progress", "settled"),
        };
        let retry = shop.buy(&[]).await;
        assert_eq!(retry.status(), if mode.guarded { 200 } else { 503 });
        assert_eq!(shop.counts().0, usize::from(mode.guarded || mode.settle_first));
    }
}

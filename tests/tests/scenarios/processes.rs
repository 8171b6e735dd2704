//! `test-seller`, as real processes.

use std::{process::Command, time::Duration};

use e2e::{
    process::{Process, eventually, program},
    seller::Seller,
    servers::Redis,
    wire::*,
};
use futures_util::future::join_all;
use tokio::time::timeout;
use x402_idempotency_testkit::{Fault, MockFacilitator};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn two_processes_on_one_redis_share_a_purchase() {
    let redis = Redis::start();
    for mode in [&[][..], &["--plain"], &["--settle-first"]] {
        let mock = MockFacilitator::new();
        let (facilitator, url) = (mock.serve().await.unwrap(), redis.url());
        let flags = [&["--store", url.as_str()], mode].concat();
        let sellers =
            [Seller::start(facilitator.url(), &flags).await, Seller::start(facilitator.url(), &flags).await];
        let (id, buyers) = (identifier(), [sellers[0].buyer(), sellers[1].buyer()]);

        let request = get("/a/paid", &[("x-test-delay-ms", "500")]);
        let answers = join_all((0..200).map(|index| buyers[index % 2].buy(request.clone(), &id))).await;
        let mut answers: Vec<_> = answers.into_iter().map(Result::unwrap).collect();
        answers.sort_by_key(|answer| header(answer, "x-payment-identifier-cache") != "MISS");
        assert_served(&answers[0], "MISS");
        answers[1..].iter().for_each(|answer| assert_replays(answer, &answers[0]));

        for buyer in &buyers {
            assert_problem(&buyer.get("/b/paid", &id).await.unwrap(), 409, "identifier_conflict", "settled");
        }
        assert_eq!((mock.settlements().len(), sellers[0].handler_runs() + sellers[1].handler_runs()), (1, 1));
    }
}

#[tokio::test]
async fn no_identifier_is_in_the_logs() {
    let mock = MockFacilitator::new();
    let facilitator = mock.serve().await.unwrap();
    for mode in [&[][..], &["--plain"]] {
        let mut command = Seller::command(facilitator.url(), mode);
        let mut process = Process::spawn(command.env("RUST_LOG", "trace"));
        let mut seller = Seller { url: process.line_after("listening ").await, process };
        let (buyer, ids) = (seller.buyer(), [identifier(), identifier(), identifier()]);

        for path in ["/paid", "/paid", "/a/paid"] {
            buyer.get(path, &ids[0]).await.unwrap();
        }
        buyer.send(get("/outcome", &[("payment-identifier", &ids[0])]), None).await.unwrap();
        mock.fail_settle(Fault::LoseAnswer);
        for _ in 0..2 {
            buyer.get("/paid", &ids[1]).await.unwrap();
        }
        buyer.get("/paid", &format!("{}!", ids[2])).await.unwrap();

        seller.process.signal("TERM");
        assert!(seller.process.wait().await.success());
        let log = seller.process.stderr();
        assert!(
            log.contains("purchase{key=") && log.contains("unresolved") && log.contains("identifier_invalid"),
            "{log}"
        );
        assert!(ids.iter().all(|id| !log.contains(id)));
    }
}

#[tokio::test]
async fn a_full_memory_store_refuses_new_purchases_and_keeps_the_old() {
    let mock = MockFacilitator::new();
    let facilitator = mock.serve().await.unwrap();
    let mut seller = Seller::start(facilitator.url(), &["--memory-bytes", "40000"]).await;
    let (buyer, mut paid) = (seller.buyer(), Vec::new());
    let refused = eventually("a full store", async || {
        let id = identifier();
        let response = buyer.get("/paid", &id).await.unwrap();
        if response.status() == 200 {
            paid.push(id);
        }
        Some(response).filter(|response| response.status() != 200)
    });
    assert_problem(&refused.await, 503, "store_full", "none");
    for id in &paid {
        assert!(matches!(buyer.get("/paid", id).await.unwrap().status().as_u16(), 200 | 410));
    }
    assert!(!paid.is_empty() && mock.settlements().len() == paid.len());

    for _ in 0..50 {
        assert_problem(&buyer.get("/paid", &identifier()).await.unwrap(), 503, "store_full", "none");
    }
    seller.process.signal("TERM");
    seller.process.wait().await;
    let lines = seller.process.stderr().matches("the store is full").count();
    assert!((1..10).contains(&lines), "51 refusals were logged {lines} times");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_silent_facilitator_and_impatient_buyers_leave_descriptors_for_replays() {
    let mock = MockFacilitator::new();
    let facilitator = mock.serve().await.unwrap();
    let mut limited = Command::new("sh");
    limited.args(["-c", r#"ulimit -n 1024 && exec "$@""#, "sh"]).arg(program("test-seller"));
    let mut process = Process::spawn(limited.args(["--facilitator", facilitator.url()]));
    let seller = Seller { url: process.line_after("listening ").await, process };
    let (buyer, paid) = (seller.buyer(), identifier());
    let first = buyer.get("/paid", &paid).await.unwrap();

    (0..2000).for_each(|_| mock.fail_settle(Fault::StallRequest));
    let keep_trying = async || {
        for _ in 0..15 {
            if let Ok(answer) = timeout(Duration::from_secs(1), buyer.get("/paid", &identifier())).await {
                assert_problem(&answer.unwrap(), 503, "overloaded", "none");
            }
        }
    };
    join_all((0..100).map(|_| keep_trying())).await;
    assert_replays(&buyer.get("/paid", &paid).await.unwrap(), &first);
    println!("{} attempts were left open", mock.settle_calls() - 1);
    assert!(mock.settle_calls() < 256 + 2 * 100);
}

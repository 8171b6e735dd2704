use std::{io::Read, time::SystemTime};

use e2e::{process::eventually, wire};
use x402_idempotency::operator::Standing;
use x402_idempotency_testkit::Fault;

use crate::support::{self, RunCommand, finish, start};

#[tokio::test]
async fn release_is_refused_while_the_authorization_can_settle_unless_forced() {
    let shop = support::open().await;
    let order = shop.strand(Fault::LoseRequest).await;
    shop.run(&["resolve", &order.key, "--release", "--yes"], "y\n").await.assert(1, "can still settle until");
    assert_eq!(shop.standing(&order).await, Some(Standing::Unresolved));

    let forced = shop.run(&["resolve", &order.key, "--release", "--force", "--yes", "--json"], "").await;
    assert_eq!(forced.json(0)["outcome"], "released");
    assert_eq!(shop.standing(&order).await, None);
}

#[tokio::test]
async fn release_asks_first_and_only_yes_will_do() {
    let shop = support::open().await;
    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let expiry = now() + 8;
    let brief = |payment: &mut serde_json::Value| {
        payment["payload"]["authorization"]["validBefore"] = expiry.to_string().into();
    };
    let order = shop.strand_altered(Fault::LoseRequest, brief).await;
    eventually("the authorization to expire", async || (now() > expiry).then_some(())).await;

    shop.run(&["resolve", &order.key, "--release", "--yes"], "")
        .await
        .assert(1, "nothing proves that it did not settle");
    for answer in ["", "\n", "n\n", "yesterday\n"] {
        shop.run(&["resolve", &order.key, "--release", "--force"], answer)
            .await
            .assert(1, "Release this purchase? [y/N]");
        assert_eq!(shop.standing(&order).await, Some(Standing::Unresolved));
    }
    shop.run(&["resolve", &order.key, "--release", "--force"], "y\n").await.assert(0, "Released");
    wire::assert_served(&shop.retry(&order).await, "MISS");
    assert_eq!(shop.mock.settlements().len(), 1);
}

#[tokio::test]
async fn purchase_paid_while_the_question_stands_is_not_released() {
    let shop = support::open().await;
    let order = shop.strand(Fault::LoseRequest).await;
    let mut child =
        start(&["resolve", &order.key, "--release", "--force", "--store", shop.market.store_url()]);
    let mut question = Vec::new();
    while !question.ends_with(b"[y/N] ") {
        let mut byte = [0];
        child.stderr.as_mut().unwrap().read_exact(&mut byte).unwrap();
        question.extend(byte);
    }

    let transaction = wire::transaction(&shop.retry(&order).await);
    finish(child, "y\n").await.assert(1, "has changed");
    assert_eq!(wire::transaction(&shop.retry(&order).await), transaction);
    assert_eq!(shop.mock.settlements().len(), 1);
}

#[tokio::test]
async fn resolve_takes_exactly_one_way() {
    let (shop, key) = (support::open().await, "00".repeat(32));
    for flags in
        [&[][..], &["--release", "--settled", "0x1"], &["--settled", "0x1", "--force"], &["--settled", ""]]
    {
        assert_eq!(shop.run(&[&["resolve", &key], flags].concat(), "").await.status, 2, "{flags:?}");
    }
}

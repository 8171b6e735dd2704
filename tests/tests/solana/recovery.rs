//! Purchases whose settlement goes wrong, through `x402-axum`.

use e2e::{
    process::eventually,
    solana::{EXPIRY, FINALITY, TOKEN, TOKEN_2022},
    wire,
};
use serde_json::{Value, json};

use crate::shop::{Shop, assert_unresolved, send};

#[tokio::test]
#[ignore = "needs Node.js"]
async fn lost_answer_or_transaction_failed_with_the_money_moved_is_served_from_the_chain() {
    let shop = Shop::open().await;
    for (mint, flags) in [(TOKEN, &[][..]), (TOKEN_2022, &[]), (TOKEN, &["--settle-first"])] {
        let seller = shop.seller(mint, flags).await;
        for fault in ["drop_answer", "lose_send_answer"] {
            let (purchase, settles) = (shop.purchase().await, shop.cluster.settle_calls().await);
            shop.cluster.inject(fault).await;
            assert_unresolved(&shop.buy(&seller, &purchase).await);
            assert_eq!(shop.cluster.transfers(&purchase.wallet).await.len(), 1, "{fault}");

            let served = shop.buy(&seller, &purchase).await;
            wire::assert_replays(&shop.buy(&seller, &purchase).await, &served);
            shop.assert_paid_once(&purchase.wallet, &served).await;
            assert_eq!(shop.cluster.settle_calls().await, settles + 1, "{fault}");
        }
    }
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn lost_request_is_presented_again_and_the_retrys_own_payment_is_not() {
    let shop = Shop::open().await;
    let (seller, purchase) = (shop.seller(TOKEN, &[]).await, shop.purchase().await);
    let first = shop.sign(&seller, &purchase).await;
    shop.cluster.inject("drop_request").await;
    assert_unresolved(&send(&seller, &first).await);

    let served = shop.buy(&seller, &purchase).await;
    assert_eq!(shop.cluster.submit(&first).await, wire::transaction(&served));
    shop.assert_paid_once(&purchase.wallet, &served).await;
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn expired_blockhash_lets_the_retry_pay_but_only_once_that_is_final() {
    let shop = Shop::open().await;
    let (seller, purchase) = (shop.seller(TOKEN_2022, &[]).await, shop.purchase().await);
    let first = shop.sign(&seller, &purchase).await;
    shop.cluster.inject("drop_request").await;
    assert_unresolved(&send(&seller, &first).await);

    // The blockhash has expired at the newest slot, and not at a final one.
    shop.cluster.advance(EXPIRY - FINALITY).await;
    assert_unresolved(&shop.buy(&seller, &purchase).await);
    assert_eq!(shop.cluster.transfers(&purchase.wallet).await, []);

    shop.cluster.advance(EXPIRY).await;
    let served = shop.buy(&seller, &purchase).await;
    assert_ne!(shop.cluster.submit(&first).await, wire::transaction(&served));
    shop.assert_paid_once(&purchase.wallet, &served).await;
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn refusal_before_sending_releases_the_purchase() {
    let shop = Shop::open().await;
    let (seller, purchase) = (shop.seller(TOKEN, &[]).await, shop.purchase().await);
    shop.cluster.inject("other_amount").await;
    assert_eq!(shop.buy(&seller, &purchase).await.status(), 402);
    shop.assert_paid_once(&purchase.wallet, &shop.buy(&seller, &purchase).await).await;
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn failed_simulation_does_not_release_since_the_transaction_may_have_landed() {
    let shop = Shop::open().await;
    let (seller, purchase) = (shop.seller(TOKEN, &[]).await, shop.purchase().await);
    let payment = shop.sign(&seller, &purchase).await;
    shop.cluster.inject("send_beforehand").await;
    assert_unresolved(&send(&seller, &payment).await);
    shop.assert_paid_once(&purchase.wallet, &shop.buy(&seller, &purchase).await).await;
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn another_replica_serves_the_buyer_when_the_seller_is_killed_after_the_money_moved() {
    let shop = Shop::open().await;
    let (mut first, second) =
        (shop.seller(TOKEN, &["--lease-ms", "3000"]).await, shop.seller(TOKEN, &[]).await);
    let purchase = shop.purchase().await;
    let (buyer, payment) = (first.buyer(), shop.sign(&first, &purchase).await);
    shop.cluster.inject("hold_answer").await;
    let attempt = tokio::spawn(async move { buyer.send(wire::get("/paid", &[]), Some(&payment)).await });
    shop.cluster.holding().await;
    first.process.kill();
    attempt.await.unwrap().unwrap_err();
    shop.cluster.release().await;

    shop.assert_paid_once(&purchase.wallet, &shop.buy(&second, &purchase).await).await;
    assert_eq!((shop.cluster.settle_calls().await, second.handler_runs()), (1, 0));
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn sweeper_proves_a_plain_routes_payment() {
    let shop = Shop::open().await;
    let (seller, purchase) = (shop.seller(TOKEN, &["--plain"]).await, shop.purchase().await);
    shop.cluster.inject("drop_answer").await;
    let payment = shop.sign(&seller, &purchase).await;
    assert_unresolved(&send(&seller, &payment).await);

    let gone =
        eventually("a sweep", async || Some(send(&seller, &payment).await).filter(|it| it.status() != 503))
            .await;
    let transfers = shop.cluster.transfers(&purchase.wallet).await;
    assert_eq!((gone.status().as_u16(), transfers.len()), (410, 1));
    assert_eq!(wire::transaction(&gone), transfers[0].transaction);
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn stock_buyer_is_handed_its_abandoned_purchase_and_pays_for_the_next() {
    let shop = Shop::open().await;
    let (seller, wallet) = (shop.seller(TOKEN, &[]).await, shop.cluster.wallet().await);
    let buy = async |wallet: &str| {
        let order = json!({ "wallet": wallet, "url": format!("{}/any", seller.url) });
        let report: Value = shop.cluster.call("buy", order).await;
        let mark = report["headers"]["x-payment-identifier-cache"].as_str().unwrap_or_default();
        (format!("{} {mark}", report["status"]), shop.cluster.transfers(wallet).await.len())
    };
    shop.cluster.inject("drop_answer").await;
    assert_eq!(buy(&wallet).await, ("503 ".into(), 1));
    assert_eq!(buy(&shop.cluster.wallet().await).await, ("200 MISS".into(), 1));
    assert_eq!(buy(&wallet).await, ("200 HIT".into(), 1));
    assert_eq!(buy(&wallet).await, ("200 MISS".into(), 2));
}

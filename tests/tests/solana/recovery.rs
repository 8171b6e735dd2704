//! Purchases whose settlement goes wrong, through `x402-axum`.

use e2e::{
    market::Market,
    process::eventually,
    solana::{EXPIRY, FINALITY, TOKEN, TOKEN_2022},
    wire,
};
use serde_json::{Value, json};

use crate::support::{assert_unresolved, send, start_seller};

#[tokio::test]
#[ignore = "needs Node.js"]
async fn lost_answer_or_transaction_failed_with_the_money_moved_is_served_from_the_chain() {
    let market = Market::solana().await;
    for (mint, flags) in [(TOKEN, &[][..]), (TOKEN_2022, &[]), (TOKEN, &["--settle-first"])] {
        let seller = start_seller(&market, mint, flags).await;
        for fault in ["drop_answer", "lose_send_answer"] {
            let (purchase, settles) = (market.purchase("/paid").await, market.cluster.settle_calls().await);
            market.cluster.inject(fault).await;
            assert_unresolved(&market.buy(&seller.url, &purchase).await);
            assert_eq!(market.cluster.transfers(&purchase.wallet).await.len(), 1, "{fault}");

            let served = market.buy(&seller.url, &purchase).await;
            wire::assert_replays(&market.buy(&seller.url, &purchase).await, &served);
            market.assert_paid_once(&purchase.wallet, &served).await;
            assert_eq!(market.cluster.settle_calls().await, settles + 1, "{fault}");
        }
    }
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn lost_request_is_presented_again_and_the_retrys_own_payment_is_not() {
    let market = Market::solana().await;
    let (seller, purchase) = (start_seller(&market, TOKEN, &[]).await, market.purchase("/paid").await);
    let first = market.sign(&seller.url, &purchase).await;
    market.cluster.inject("drop_request").await;
    assert_unresolved(&send(&seller, &first).await);

    let served = market.buy(&seller.url, &purchase).await;
    assert_eq!(market.cluster.submit(&first).await, wire::transaction(&served));
    market.assert_paid_once(&purchase.wallet, &served).await;
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn expired_blockhash_lets_the_retry_pay_but_only_once_that_is_final() {
    let market = Market::solana().await;
    let (seller, purchase) = (start_seller(&market, TOKEN_2022, &[]).await, market.purchase("/paid").await);
    let first = market.sign(&seller.url, &purchase).await;
    market.cluster.inject("drop_request").await;
    assert_unresolved(&send(&seller, &first).await);

    // The blockhash has expired at the newest slot, and not at a final one.
    market.cluster.advance(EXPIRY - FINALITY).await;
    assert_unresolved(&market.buy(&seller.url, &purchase).await);
    assert_eq!(market.cluster.transfers(&purchase.wallet).await, []);

    market.cluster.advance(EXPIRY).await;
    let served = market.buy(&seller.url, &purchase).await;
    assert_ne!(market.cluster.submit(&first).await, wire::transaction(&served));
    market.assert_paid_once(&purchase.wallet, &served).await;
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn refusal_before_sending_releases_the_purchase() {
    let market = Market::solana().await;
    let (seller, purchase) = (start_seller(&market, TOKEN, &[]).await, market.purchase("/paid").await);
    market.cluster.inject("other_amount").await;
    assert_eq!(market.buy(&seller.url, &purchase).await.status(), 402);
    market.assert_paid_once(&purchase.wallet, &market.buy(&seller.url, &purchase).await).await;
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn failed_simulation_does_not_release_since_the_transaction_may_have_landed() {
    let market = Market::solana().await;
    let (seller, purchase) = (start_seller(&market, TOKEN, &[]).await, market.purchase("/paid").await);
    let payment = market.sign(&seller.url, &purchase).await;
    market.cluster.inject("send_beforehand").await;
    assert_unresolved(&send(&seller, &payment).await);
    market.assert_paid_once(&purchase.wallet, &market.buy(&seller.url, &purchase).await).await;
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn another_replica_serves_the_buyer_when_the_seller_is_killed_after_the_money_moved() {
    let market = Market::solana().await;
    let (mut first, second) = (
        start_seller(&market, TOKEN, &["--lease-ms", "3000"]).await,
        start_seller(&market, TOKEN, &[]).await,
    );
    let purchase = market.purchase("/paid").await;
    let (buyer, payment) = (first.buyer(), market.sign(&first.url, &purchase).await);
    market.cluster.inject("hold_answer").await;
    let attempt = tokio::spawn(async move { buyer.send(wire::get("/paid", &[]), Some(&payment)).await });
    market.cluster.holding().await;
    first.process.kill();
    attempt.await.unwrap().unwrap_err();
    market.cluster.release().await;

    market.assert_paid_once(&purchase.wallet, &market.buy(&second.url, &purchase).await).await;
    assert_eq!((market.cluster.settle_calls().await, second.handler_runs()), (1, 0));
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn sweeper_proves_a_plain_routes_payment() {
    let market = Market::solana().await;
    let (seller, purchase) =
        (start_seller(&market, TOKEN, &["--plain"]).await, market.purchase("/paid").await);
    market.cluster.inject("drop_answer").await;
    let payment = market.sign(&seller.url, &purchase).await;
    assert_unresolved(&send(&seller, &payment).await);

    let gone =
        eventually("a sweep", async || Some(send(&seller, &payment).await).filter(|it| it.status() != 503))
            .await;
    let transfers = market.cluster.transfers(&purchase.wallet).await;
    assert_eq!((gone.status().as_u16(), transfers.len()), (410, 1));
    assert_eq!(wire::transaction(&gone), transfers[0].transaction);
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn stock_buyer_is_handed_its_abandoned_purchase_and_pays_for_the_next() {
    let market = Market::solana().await;
    let (seller, wallet) = (start_seller(&market, TOKEN, &[]).await, market.cluster.wallet().await);
    let buy = async |wallet: &str| {
        let order = json!({ "wallet": wallet, "url": format!("{}/any", seller.url) });
        let report: Value = market.cluster.call("buy", order).await;
        let mark = report["headers"]["x-payment-identifier-cache"].as_str().unwrap_or_default();
        (format!("{} {mark}", report["status"]), market.cluster.transfers(wallet).await.len())
    };
    market.cluster.inject("drop_answer").await;
    assert_eq!(buy(&wallet).await, ("503 ".into(), 1));
    assert_eq!(buy(&market.cluster.wallet().await).await, ("200 MISS".into(), 1));
    assert_eq!(buy(&wallet).await, ("200 HIT".into(), 1));
    assert_eq!(buy(&wallet).await, ("200 MISS".into(), 2));
}

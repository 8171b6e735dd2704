//! Erasing a payer deletes its goods and labels, and keeps what stops a second charge.

use std::time::{Duration, SystemTime};

use e2e::{
    market::{Market, quiet},
    seller::PAYER,
    shop::{ID, get},
    stores::files_under,
    wire::{assert_served, identifier},
};
use x402_idempotency::{
    Idempotency,
    store::{Fetch, Store},
};
use x402_idempotency_objects::ObjectBodies;
use x402_idempotency_testkit::Fault;

use crate::support::assert_gone;

const LABEL: &str = "customer-17";

#[tokio::test(start_paused = true)]
async fn only_the_payer_loses_responses_and_labels_and_pays_nothing_again() {
    for layering in both!(.label(|_| Some(LABEL.into()))) {
        let market = Market::keeping_books();
        let (shop, mut neighbour, theirs) =
            (market.shop(layering.clone()), market.shop(layering), identifier());
        neighbour.buyer = neighbour.buyer.with_payer(format!("0x{}", "7".repeat(40)));
        neighbour.order_as(&theirs, get(&[])).await;
        let goods = shop.buy(&[]).await.into_body();
        quiet().await;

        let erasure = market.operator().erase(&format!(" {} ", PAYER[2..].to_uppercase())).await.unwrap();
        assert_eq!((erasure.responses, erasure.labels, erasure.sales, erasure.records), (1, 1, 1, 1));
        let lasts = erasure.records_until.unwrap().duration_since(SystemTime::now()).unwrap();
        assert_eq!(lasts.as_secs().div_ceil(3600), 7 * 24);
        let entry = market.store.get(&market.operator().key(ID, None).unwrap(), Fetch::WithResponse).await;
        let entry = entry.unwrap().unwrap();
        let holds = |text: &[u8]| entry.record().windows(text.len()).any(|it| it == text);
        assert!(entry.response().is_none() && !holds(LABEL.as_bytes()) && !holds(&goods));

        assert_gone(&shop.buy(&[]).await);
        assert_served(&neighbour.order_as(&theirs, get(&[])).await, "HIT");
        let labels: Vec<_> = market.sales().await.into_iter().filter_map(|sale| sale.label).collect();
        assert_eq!((labels.len(), shop.runs()), (1, 1));
        let again = market.operator().erase(PAYER).await.unwrap();
        assert_eq!((again.responses, again.labels, again.records), (0, 0, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn purchases_that_the_ledger_lacks_are_erased_too_and_still_booked() {
    let market = Market::keeping_books();
    let shop = market.shop(guarded!(.label(|_| Some(LABEL.into()))));
    market.ledger.set_down(true);
    shop.order_as(&identifier(), get(&[])).await;
    market.mock.fail_settle(Fault::LoseAnswer);
    shop.buy(&[]).await;
    quiet().await;
    market.ledger.set_down(false);

    let erasure = market.operator().erase(PAYER).await.unwrap();
    assert_eq!((erasure.responses, erasure.open_records, erasure.records_until), (2, 2, None));
    assert_gone(&shop.buy(&[]).await);
    market.sweep().await;
    assert!(market.sales().await.iter().all(|sale| sale.label.is_none()));
    shop.assert_charges_and_runs(2, 2);
}

#[tokio::test(start_paused = true)]
async fn erased_purchase_is_not_handed_over() {
    let market = Market::keeping_books();
    let shop = market.shop(guarded!(.any_buyer()));
    shop.abandon(&[]).await;
    market.sweep().await;
    assert_eq!(market.operator().erase(PAYER).await.unwrap().responses, 1);
    assert_gone(&shop.buy_stock(&[]).await);
    assert_served(&shop.buy_stock(&[]).await, "MISS");
    shop.assert_charges_and_runs(2, 2);
}

#[tokio::test(start_paused = true)]
async fn purchase_under_way_is_named_and_left() {
    let market = Market::keeping_books();
    let shop = market.shop(guarded!());
    let stream = shop.open_as(ID, get(&[("x-test-chunks", "5")])).await;
    quiet().await;
    assert_eq!(
        market.operator().erase(PAYER).await.unwrap().in_progress,
        [market.operator().key(ID, None).unwrap()]
    );
    drop(stream);
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(market.operator().erase(PAYER).await.unwrap().responses, 1);
}

#[tokio::test(start_paused = true)]
async fn purchase_that_is_being_settled_is_named_too() {
    let market = Market::keeping_books();
    let shop = market.shop(guarded!());
    market.mock.fail_settle(Fault::StallAnswer);
    let erasing = async {
        market.mock.stalled().await;
        let erasure = market.operator().erase(PAYER).await.unwrap();
        market.mock.resume();
        erasure
    };
    let (_, erasure) = tokio::join!(shop.buy(&[]), erasing);
    assert_eq!(erasure.in_progress, [market.operator().key(ID, None).unwrap()]);
}

#[tokio::test(start_paused = true)]
async fn unpaid_purchase_that_is_erased_is_not_presented_again() {
    let market = Market::keeping_books();
    let shop = market.shop(guarded!());
    market.mock.fail_settle(Fault::LoseRequest);
    shop.buy(&[]).await;
    assert_eq!(market.operator().erase(PAYER).await.unwrap().open_records, 1);
    assert_eq!((shop.buy(&[]).await.status().as_u16(), market.mock.settlements().len()), (503, 0));

    market.mock.expire();
    assert_served(&shop.buy(&[]).await, "MISS");
    assert_eq!(market.mock.settlements().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn plain_purchase_that_was_never_served_is_not_shown_as_delivered() {
    let market = Market::keeping_books();
    let shop = market.shop_with(
        Idempotency::builder(market.store.clone()),
        e2e::paywall::Layering::Plain(x402_idempotency::Route::new()),
    );
    market.mock.fail_settle(Fault::LoseAnswer);
    shop.buy(&[]).await;
    let operator = shop.idempotency.operator();
    assert_eq!(operator.sweep(&market.mock).await.unwrap().settled, 1);
    let purchase = operator.inspect(operator.key(ID, None).unwrap()).await.unwrap().unwrap();
    assert_eq!(purchase.as_sale().delivered, None);
}

#[tokio::test]
async fn large_response_is_deleted_or_else_named() {
    let (market, folder) = (Market::keeping_books(), tempfile::tempdir().unwrap());
    let bodies = || ObjectBodies::open(&format!("file://{}", folder.path().display())).unwrap();
    let shop = market.shop_with(market.settings().body_store(bodies()), guarded!());
    let request = || get(&[("x-test-bytes", "2000000")]);
    assert_served(&shop.order(request()).await, "MISS");
    shop.idempotency.shutdown().await;

    assert_eq!(market.operator().erase(PAYER).await.unwrap().in_body_store.len(), 1);
    assert_eq!(files_under(folder.path()).len(), 1);
    assert_eq!(shop.idempotency.operator().erase(PAYER).await.unwrap().responses, 1);
    assert_eq!(files_under(folder.path()).len(), 0);
    assert_gone(&shop.order(request()).await);
}

//! Every way to a settlement ends in one sale.

mod figures;
mod refunds;
mod retries;

use std::time::Duration;

use e2e::{
    market::{Market, quiet},
    seller::PAYER,
    shop::{ID, get},
    wire::{self, assert_problem, assert_served},
};
use tokio::time::{Instant, sleep};
use x402_idempotency::{
    BoxError, Idempotency, async_trait,
    ledger::{Filter, Ledger, Sale},
    operator::OperatorError,
    store::Key,
};
use x402_idempotency_testkit::Fault;

use crate::support::assert_gone;

const WEEKS: Duration = Duration::from_secs(30 * 24 * 3600);
const REFUND: &str = "0xAB12";

#[tokio::test(start_paused = true)]
async fn first_attempt_makes_one_sale_with_its_terms_and_no_secret() {
    for layering in both!(.label(|request| Some(request.headers["x-tenant"].to_str().ok()?.repeat(100)))) {
        let market = Market::keeping_books();
        let shop = market.shop(layering);
        for cache in ["MISS", "HIT"] {
            assert_served(
                &shop.order(wire::get("/report/7?token=secret", &[("x-tenant", "acme")])).await,
                cache,
            );
            quiet().await;
        }
        let sale = market.only_sale().await;
        let json = serde_json::to_value(&sale).unwrap();
        let expected = serde_json::json!({
            "id": sale.id.to_string(), "key": market.operator().key(ID, None).unwrap().to_string(),
            "namespace": "", "time": json["time"], "method": "GET", "route": "/{*path}", "label": "acme".repeat(64),
            "scheme": "exact", "network": "eip155:84532", "asset": "0x036CbD53842c5426634e7929541eC2318f3dCF7e",
            "amount": "1000", "recipient": "0x209693Bc6afc0C5328bA36FaF03C514EF312287C", "payer": json["payer"],
            "transaction": market.mock.settlements()[0].transaction(), "status": 200,
            "delivered": shop.mode.guarded.then_some(true),
            "resent": false, "retried": true, "unprotected": false, "recovered": false, "orphaned": false, "fulfilled": false, "refund": null,
        });
        assert_eq!(json, expected);
        assert!(sale.payer.unwrap().eq_ignore_ascii_case(PAYER));
        let purchase = market.operator().inspect(sale.key).await.unwrap().unwrap();
        assert!(!purchase.awaits_ledger(), "no sweep was needed");
    }
}

#[tokio::test(start_paused = true)]
async fn a_prompt_delivery_is_booked_by_one_write_and_a_slow_one_is_not_waited_for() {
    let market = Market::keeping_books();
    let shop = market.shop(guarded!());
    assert_served(&shop.buy_stock(&[]).await, "MISS");
    sleep(Duration::from_secs(1)).await;
    assert_eq!((market.only_sale().await.delivered, market.ledger.appends()), (Some(true), 1));

    let unread = shop.open_stock(&[]).await;
    sleep(Duration::from_secs(1)).await;
    assert_eq!(market.sales().await.iter().filter(|sale| sale.delivered == Some(false)).count(), 1);
    drop(unread);
}

#[tokio::test(start_paused = true)]
async fn refused_payment_makes_no_sale() {
    for layering in both!().into_iter().chain(both!(.optional())) {
        let market = Market::keeping_books();
        let shop = market.shop(layering);
        market.mock.fail_settle(Fault::Refuse("invalid_exact_evm_payload_signature"));
        assert_eq!(shop.buy(&[]).await.status(), 402);
        market.mock.fail_settle(Fault::Refuse("invalid_exact_evm_payload_signature"));
        assert!(shop.buy_stock(&[]).await.status().is_client_error());
        assert_eq!(market.sales().await, []);
    }
}

#[tokio::test(start_paused = true)]
async fn lost_answer_makes_one_sale_whoever_finds_the_payment() {
    for finder in ["retry", "sweep", "operator", "operator with no ledger"] {
        let market = Market::keeping_books();
        let shop = market.shop(guarded!(.name(|_| Some("weather".into()))));
        market.mock.fail_settle(Fault::LoseAnswer);
        assert_eq!(shop.buy(&[]).await.status(), 503);
        quiet().await;
        assert_eq!(market.ledger.all(), []);

        let purchase = market.operator().unresolved(None).await.unwrap().purchases()[0].clone();
        let transaction = market.mock.settlements()[0].transaction().to_owned();
        match finder {
            "retry" => {}
            "sweep" => assert_eq!(market.sweep().await.settled, 1),
            "operator" => market.operator().mark_settled(&purchase, &transaction).await.unwrap(),
            _ => {
                let bookless = Idempotency::new(market.store.clone()).operator();
                bookless.mark_settled(&purchase, &transaction).await.unwrap();
                assert_eq!(bookless.sweep(&market.mock).await.unwrap().unbooked, 1);
                assert_eq!(market.sweep().await.unbooked, 0);
            }
        }
        if finder != "retry" {
            assert_eq!(market.only_sale().await.delivered, Some(false), "{finder}");
        }
        assert_served(&shop.buy(&[]).await, "HIT");
        let sale = market.only_sale().await;
        assert_eq!((sale.recovered, sale.delivered, sale.status), (true, Some(true), Some(200)), "{finder}");
        assert_eq!(
            (sale.route.as_deref(), sale.amount.as_deref()),
            (Some("weather"), Some("1000")),
            "{finder}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn purchase_that_a_replica_with_no_ledger_left_is_booked_by_the_sweep() {
    let market = Market::keeping_books();
    let shop = market.shop_with(Idempotency::builder(market.store.clone()), guarded!());
    market.mock.fail_settle(Fault::LoseAnswer);
    shop.buy(&[]).await;
    market.sweep().await;
    let sale = market.only_sale().await;
    assert_eq!((sale.amount.as_deref(), sale.route), (Some("1000"), None));
}

#[tokio::test(start_paused = true)]
async fn transfer_that_two_plain_purchases_claim_is_one_sale() {
    let market = Market::keeping_books();
    let [plain, _] = both!();
    let shop = market.shop(plain);
    let mut payment = shop.sign(Some(ID)).await;
    market.mock.fail_settle(Fault::LoseRequest);
    assert_eq!(shop.pay(&payment, &[]).await.status(), 503);
    payment["extensions"]["payment-identifier"]["info"]["id"] = wire::identifier().into();
    assert_served(&shop.pay(&payment, &[]).await, "MISS");
    assert_eq!(market.sweep().await.settled, 1);
    market.only_sale().await;
}

#[tokio::test(start_paused = true)]
async fn orphan_is_booked_once_the_ledger_is_back_and_its_key_recurs() {
    let market = Market::keeping_books();
    let shop = market.shop(guarded!());
    market.mock.fail_settle(Fault::StallAnswer);
    let wiping = async {
        use x402_idempotency::store::{Fetch, Store};
        market.mock.stalled().await;
        let key = market.operator().key(ID, None).unwrap();
        let version = market.store.get(&key, Fetch::Record).await.unwrap().unwrap().version();
        assert!(market.store.remove(&key, version).await.unwrap());
        market.ledger.set_down(true);
        market.mock.resume();
    };
    assert_served(&tokio::join!(shop.buy(&[]), wiping).0, "MISS");
    sleep(Duration::from_secs(3600)).await;
    market.ledger.set_down(false);
    sleep(Duration::from_secs(5)).await;
    assert!(market.only_sale().await.orphaned);

    assert_served(&shop.buy(&[]).await, "MISS");
    let sales = market.sales().await;
    assert_eq!((sales.len(), sales[0].key), (2, sales[1].key));
}

#[tokio::test(start_paused = true)]
async fn payment_with_no_identifier_on_an_optional_route_is_booked() {
    for layering in both!(.optional()) {
        let market = Market::keeping_books();
        let shop = market.shop(layering);
        assert_eq!(shop.buy_stock(&[]).await.status(), 200);
        market.ledger.set_down(true);
        assert_eq!(shop.buy_stock(&[]).await.status(), 200);
        sleep(Duration::from_secs(60)).await;
        market.ledger.set_down(false);
        sleep(Duration::from_secs(5)).await;
        for sale in market.sales().await {
            assert_eq!(
                (sale.amount.as_deref(), sale.route.as_deref(), sale.delivered),
                (Some("1000"), Some("/{*path}"), None)
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn record_outlasts_an_outage_of_the_ledger_and_expires_once_it_is_booked() {
    for layering in both!() {
        let market = Market::keeping_books();
        let (shop, key) = (market.shop(layering), market.operator().key(ID, None).unwrap());
        market.ledger.set_down(true);
        assert_served(&shop.buy(&[]).await, "MISS");
        sleep(WEEKS).await;
        assert_eq!(market.sweep().await.unbooked, 1);
        market.ledger.set_down(false);
        assert_eq!(market.sweep().await.unbooked, 0);
        assert_eq!(market.only_sale().await.delivered, shop.mode.guarded.then_some(true));
        sleep(WEEKS).await;
        assert!(market.operator().inspect(key).await.unwrap().is_none());
    }
}

struct Silent;

#[async_trait]
impl Ledger for Silent {
    async fn append(&self, _: &Sale) -> Result<(), BoxError> {
        std::future::pending().await
    }

    async fn sales(&self, _: &Filter, _: Option<&Sale>, _: usize) -> Result<Vec<Sale>, BoxError> {
        std::future::pending().await
    }

    async fn due(&self, _: &str, _: usize) -> Result<Vec<Sale>, BoxError> {
        std::future::pending().await
    }

    async fn hold(&self, _: &Key, _: Duration) -> Result<bool, BoxError> {
        std::future::pending().await
    }

    async fn postpone(&self, _: &Key, _: Duration) -> Result<(), BoxError> {
        std::future::pending().await
    }

    async fn erase_labels(&self, _: &str) -> Result<u64, BoxError> {
        std::future::pending().await
    }
}

#[tokio::test(start_paused = true)]
async fn no_buyer_waits_for_the_ledger() {
    for layering in both!(.optional()).into_iter().chain([guarded!(.any_buyer())]) {
        let market = Market::keeping_books();
        let (shop, start) = (market.shop_with(market.settings().ledger(Silent), layering), Instant::now());
        assert_served(&shop.buy(&[]).await, "MISS");
        assert_served(&shop.buy(&[]).await, "HIT");
        assert_eq!(shop.buy_stock(&[]).await.status(), 200);
        // The clock is virtual, and a single call to this ledger would move it by a store timeout.
        assert_eq!(start.elapsed(), Duration::ZERO);
    }
}

#[tokio::test(start_paused = true)]
async fn buyer_who_left_is_listed_until_served_or_refunded() {
    let (market, mut owed) = (Market::keeping_books(), Filter::default());
    let (shop, other) = (market.shop(guarded!()), wire::identifier());
    owed.undelivered = true;
    drop((shop.open_body().await, shop.open_as(&other, get(&[])).await));
    quiet().await;
    assert_eq!(market.operator().sales(&owed, None).await.unwrap().len(), 2);

    assert_served(&shop.order_as(&other, get(&[])).await, "HIT");
    quiet().await;
    let [sale] = market.operator().sales(&owed, None).await.unwrap().try_into().unwrap();
    let refund = async |transaction: &str| market.operator().mark_refunded(&sale, transaction).await;
    let own = sale.transaction.as_ref().unwrap().to_uppercase();
    assert!(matches!(refund(&own).await, Err(OperatorError::InvalidRefund)));
    refund(REFUND).await.unwrap();
    refund(" ab12 ").await.unwrap();
    assert!(matches!(refund("0xcd").await, Err(OperatorError::AlreadyRefunded)));
    assert_eq!(market.operator().sales(&owed, None).await.unwrap(), []);

    let retry = shop.buy(&[]).await;
    assert_gone(&retry);
    assert!(assert_problem(&retry, 410, "response_unavailable", "settled").contains("refunded"));
    shop.assert_charges_and_runs(2, 2);
}

#[tokio::test(start_paused = true)]
async fn refunded_purchase_is_not_handed_over() {
    let market = Market::keeping_books();
    let shop = market.shop(guarded!(.any_buyer()));
    shop.abandon(&[]).await;
    market.sweep().await;
    market.operator().mark_refunded(&market.only_sale().await, REFUND).await.unwrap();
    assert_served(&shop.buy_stock(&[]).await, "MISS");
    assert_eq!(market.sales().await.len(), 2);
}

#[tokio::test(start_paused = true)]
async fn refund_of_an_old_sale_leaves_the_purchase_that_has_its_key_now() {
    let market = Market::keeping_books();
    let shop = market.shop(guarded!());
    shop.buy(&[]).await;
    let old = market.only_sale().await;
    sleep(WEEKS).await;
    assert_served(&shop.buy(&[]).await, "MISS");
    market.operator().mark_refunded(&old, REFUND).await.unwrap();
    assert_served(&shop.buy(&[]).await, "HIT");
}

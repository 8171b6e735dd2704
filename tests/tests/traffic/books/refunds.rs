//! What is taken for a refund, and what a correction undoes.

use std::time::{Duration, SystemTime};

use e2e::{
    market::{Market, quiet},
    wire::assert_served,
};
use x402_idempotency::{
    BoxError, Idempotency, async_trait,
    ledger::{Amount, ChainReader, Credit, Filter, Ledger, Paid, Sale},
    operator::{Mismatch, Operator, OperatorError, RefundOptions},
    store::{Key, MemoryStore},
};
use x402_idempotency_testkit::{Fault, MemoryLedger};

use crate::support::assert_gone;

const NETWORK: &str = "eip155:1";
const HASH: &str = "0xAB";

/// Every transaction paid the same.
struct Node(Paid);

#[async_trait]
impl ChainReader for Node {
    async fn networks(&self) -> Result<Vec<String>, BoxError> {
        Ok(vec![NETWORK.into()])
    }

    async fn paid(&self, network: &str, _: &str) -> Result<Option<Paid>, BoxError> {
        Ok((network == NETWORK).then(|| self.0.clone()))
    }

    async fn decimals(&self, _: &str, _: &str) -> Result<u8, BoxError> {
        Err("it is no token".into())
    }
}

fn at(minute: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_mins(minute)
}

/// In minute 100, to `0xB` in `0xA`.
fn paying(amounts: &[&str]) -> Node {
    let credit = |amount: &&str| Credit {
        asset: "0xa".into(),
        receiver: "0xb".into(),
        amount: Amount::parse(amount).unwrap(),
    };
    Node(Paid { time: Some(at(100)), credits: amounts.iter().map(credit).collect() })
}

/// Undelivered sales of 10 units of `0xA` to `0xB`, a minute apart, each with its change.
async fn owing<const N: usize>(changes: [fn(&mut Sale); N]) -> (Operator, [Sale; N]) {
    let (ledger, mut number) = (MemoryLedger::default(), 0);
    let sales = changes.map(|change| {
        number += 1;
        let mut sale =
            Sale::new(Key::from_bytes([number; 32]), Key::from_bytes([number; 32]), at(number.into()));
        [sale.network, sale.asset, sale.payer, sale.amount, sale.transaction] =
            [NETWORK, "0xA", "0xB", "10", &format!("0xF{number}")].map(|text| Some(text.to_owned()));
        sale.delivered = Some(false);
        change(&mut sale);
        sale
    });
    for sale in &sales {
        ledger.append(sale).await.unwrap();
    }
    (Idempotency::builder(MemoryStore::default()).ledger(ledger).build().operator(), sales)
}

/// The amount that was recorded, or the mismatch.
async fn refund(operator: &Operator, sale: &Sale, node: Option<&Node>, partial: bool) -> String {
    let mut options = RefundOptions::default();
    (options.chain, options.partial) = (node.map(|node| node as _), partial);
    match operator.check_refund(sale, HASH, options).await {
        Ok(refund) => operator.record_refund(&refund).await.unwrap(),
        Err(OperatorError::NotTheRefund(mismatch)) => {
            return format!("{mismatch:?}").split(' ').take(1).collect();
        }
        Err(error) => panic!("{error}"),
    }
    let mut filter = Filter::default();
    filter.id = Some(sale.id);
    operator.sales(&filter, None).await.unwrap().remove(0).refund_amount.unwrap_or("unchecked".into())
}

#[tokio::test]
async fn only_that_asset_to_that_payer_after_the_sale_is_its_refund() {
    let (operator, sales) = owing([
        |it| it.payer = Some("0xC".into()),
        |it| it.asset = Some("0xC".into()),
        |it| it.network = Some("eip155:2".into()),
        |it| it.time = at(102),
        |it| it.payer = None,
        |_| {},
    ])
    .await;
    let expected = ["NothingMoved", "NothingMoved", "NotFound", "TooEarly", "UnknownTerms", "10"];
    for (sale, expected) in sales.iter().zip(expected) {
        assert_eq!(refund(&operator, sale, Some(&paying(&["99"])), false).await, expected);
    }
    let (operator, [sale]) = owing([|_| {}]).await;
    assert_eq!(refund(&operator, &sale, Some(&paying(&["0"])), true).await, "NothingMoved");
}

#[tokio::test]
async fn one_transaction_never_counts_for_more_than_it_paid() {
    let ((operator, [first, second, third, fourth]), node) = (owing([|_| {}; 4]).await, paying(&["20", "5"]));
    let steps = [
        (&first, None, false, "unchecked"),
        (&second, Some(&node), false, "10"),
        (&second, Some(&node), false, "10"),
        (&second, None, false, "10"),
        (&third, None, false, "NeedsNode"),
        (&third, Some(&node), false, "TooLittle"),
        (&third, Some(&node), true, "5"),
        (&fourth, Some(&node), true, "UsedUp"),
        (&first, Some(&node), false, "10"),
    ];
    for (step, (sale, node, partial, expected)) in steps.into_iter().enumerate() {
        assert_eq!(refund(&operator, sale, node, partial).await, expected, "step {step}");
    }
    assert_eq!(operator.figures(None, None).await.unwrap().assets[0].refunded.amount.to_string(), "25");
}

#[tokio::test]
async fn a_batch_goes_to_the_oldest_owed_sales_that_it_covers_and_only_once() {
    let (operator, sales) = owing([
        |it| it.delivered = Some(true),
        |it| it.asset = Some("0xC".into()),
        |it| it.network = Some("eip155:2".into()),
        |_| {},
        |it| it.amount = Some("99".into()),
        |_| {},
        |_| {},
        |it| (it.time, it.amount) = (at(200), Some("1".into())),
    ])
    .await;
    let batch = operator.check_batch(HASH, &paying(&["23"])).await.unwrap();
    assert_eq!(batch.refunds.iter().map(|it| it.sale().id).collect::<Vec<_>>(), [sales[3].id, sales[5].id]);
    operator.record_refund(&batch.refunds[0]).await.unwrap();

    let rest = operator.check_batch(HASH, &paying(&["23"])).await.unwrap();
    assert_eq!((rest.recorded, rest.refunds.len(), rest.unmatched), (1, 1, paying(&["3"]).0.credits));
    let payment = operator.check_batch("f1", &paying(&["23"])).await;
    assert!(matches!(payment, Err(OperatorError::NotTheRefund(Mismatch::Payment(_)))), "{payment:?}");
}

#[tokio::test(start_paused = true)]
async fn a_removed_refund_is_owed_and_served_again_with_no_charge() {
    let market = Market::keeping_books();
    let (shop, operator) = (market.shop(guarded!()), market.operator());
    drop(shop.open_body().await);
    quiet().await;
    let sale = market.only_sale().await;
    operator.mark_refunded(&sale, "0x1").await.unwrap();

    let mut options = RefundOptions::default();
    options.replace = true;
    let [second, third] = [
        operator.check_refund(&sale, "0x2", options).await,
        operator.check_refund(&sale, "0x3", options).await,
    ];
    operator.record_refund(&second.unwrap()).await.unwrap();
    assert!(matches!(operator.record_refund(&third.unwrap()).await, Err(OperatorError::Changed)));
    assert_eq!(market.only_sale().await.refund.as_deref(), Some("0x2"));
    assert_gone(&shop.buy(&[]).await);

    operator.remove_refund(&sale).await.unwrap();
    assert!(market.only_sale().await.is_owed_a_refund());
    assert_served(&shop.buy(&[]).await, "HIT");
    shop.assert_charges_and_runs(1, 1);
}

#[tokio::test(start_paused = true)]
async fn a_payment_that_is_in_no_sale_yet_is_no_refund() {
    let market = Market::keeping_books();
    let (shop, operator) = (market.shop(guarded!()), market.operator());
    shop.buy(&[]).await;
    let sale = market.only_sale().await;
    shop.strand(Fault::Pending).await;
    let stuck = operator.open_purchases().await.unwrap().unresolved.remove(0).authorization().unwrap();
    let refused = operator.mark_refunded(&sale, stuck.transaction().unwrap()).await;
    assert!(matches!(refused, Err(OperatorError::NotTheRefund(Mismatch::Payment(_)))), "{refused:?}");
}

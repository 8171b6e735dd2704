//! The figures of a period.

use std::time::Duration;

use x402_idempotency::{
    Idempotency,
    ledger::{Day, Ledger, Sale},
    store::{Key, MemoryStore},
};
use x402_idempotency_testkit::MemoryLedger;

#[tokio::test]
async fn a_period_has_just_its_sales_wherever_it_cuts_a_day_and_hides_nothing_that_is_owed() {
    let ledger = MemoryLedger::default();
    let operator = Idempotency::builder(MemoryStore::default()).ledger(ledger.clone()).build().operator();
    let hour = |number: u8| Day(100).start() + Duration::from_hours(8 * u64::from(number));
    for number in 0..12 {
        let id = Key::from_bytes([number; 32]);
        let mut sale = Sale::new(id, id, hour(number));
        (sale.amount, sale.delivered) = (Some((1 << number).to_string()), Some(number > 0));
        sale.asset = Some(["0xAB", "0xab"][usize::from(number % 2)].into());
        ledger.append(&sale).await.unwrap();
    }
    for (since, until) in (0..13).flat_map(|since| (since..13).map(move |until| (since, until))) {
        let figures = operator.figures(Some(hour(since)), Some(hour(until))).await.unwrap();
        let [asset] = &figures.assets[..] else { panic!("{figures:?}") };
        assert_eq!(asset.sales.amount.to_string(), ((1 << until) - (1 << since)).to_string());
        assert_eq!(figures.days.values().map(|day| day.sales).sum::<u64>(), u64::from(until - since));
        assert_eq!((asset.owed.count, figures.sales_ever, figures.unfulfilled), (1, 12, None));
    }
}

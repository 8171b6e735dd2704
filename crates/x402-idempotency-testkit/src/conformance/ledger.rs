//! The checks of a ledger. Each keeps to sales of its own.

use std::{
    fmt::Debug,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures_util::future::try_join_all;
use x402_idempotency::{
    BoxError,
    ledger::{Filter, Ledger, Sale},
};

use super::subject::{Outcome, new_key};
use crate::buyer::random_hex;

pub(super) type Subject = Arc<dyn Ledger>;

pub(super) const HOUR: Duration = Duration::from_secs(3600);
const TICK: Duration = Duration::from_millis(1);

/// Undelivered, with a namespace, a route and a payer of its own.
pub(super) fn new_sale() -> Sale {
    let mut sale =
        Sale::new(new_key(), new_key(), SystemTime::UNIX_EPOCH + Duration::from_millis(1_800_000_000_123));
    (sale.namespace, sale.route, sale.payer) =
        (random_hex::<8>(), Some(random_hex::<8>()), Some(random_hex::<20>()));
    (sale.transaction, sale.label, sale.delivered) =
        (Some(random_hex::<32>()), Some("label".into()), Some(false));
    sale
}

pub(super) fn changed<T: Clone>(value: &T, change: impl FnOnce(&mut T)) -> T {
    let mut value = value.clone();
    change(&mut value);
    value
}

/// Another sale that is like `sale` but for its id and `change`.
pub(super) fn sibling(sale: &Sale, change: impl FnOnce(&mut Sale)) -> Sale {
    changed(&changed(sale, |sale| sale.id = new_key()), change)
}

pub(super) fn on_route_of(sale: &Sale) -> Filter {
    changed(&Filter::default(), |filter| filter.route = sale.route.clone())
}

pub(super) async fn like(ledger: &Subject, sale: &Sale) -> Result<Vec<Sale>, BoxError> {
    ledger.sales(&on_route_of(sale), None, 1000).await
}

pub(super) fn same<T: PartialEq + Debug>(what: &str, found: T, expected: T) -> Outcome {
    if found == expected {
        Ok(())
    } else {
        Err(format!("{what}: expected {expected:?}, found {found:?}").into())
    }
}

pub(super) async fn sale_comes_back_unchanged(ledger: Subject) -> Outcome {
    let bare =
        changed(&Sale::new(new_key(), new_key(), SystemTime::UNIX_EPOCH), |it| it.route = new_sale().route);
    let full = changed(&new_sale(), |sale| {
        (sale.method, sale.scheme, sale.network) =
            (Some("GET".into()), Some("upto".into()), Some("eip155:1".into()));
        (sale.asset, sale.recipient, sale.refund) =
            (Some("0xAa".into()), Some("0xBb".into()), Some("0xCc".into()));
        (sale.amount, sale.label) = (Some("9".repeat(78)), Some("'; -- $1 \\ \"\u{1f4b0}\n".into()));
        (sale.status, sale.delivered, sale.resent) = (Some(201), Some(true), true);
        (sale.recovered, sale.orphaned, sale.fulfilled, sale.unprotected) = (true, true, true, true);
        (sale.retried, sale.refund_amount, sale.refunded_at) =
            (true, Some("8".repeat(78)), Some(sale.time + HOUR));
    });
    for sale in [bare, full] {
        ledger.append(&sale).await?;
        let filter = changed(&on_route_of(&sale), |filter| filter.label = sale.label.clone());
        same("the sale", ledger.sales(&filter, None, 10).await?, vec![sale])?;
    }
    // A seller's label can hold anything, and a sale that is refused for it would never be booked.
    ledger.append(&changed(&new_sale(), |sale| sale.label = Some("a\0b".into()))).await
}

pub(super) async fn appending_again_only_moves_forward(ledger: Subject) -> Outcome {
    type Change = fn(&mut Sale);
    let steps: [(Change, Change); 8] = [
        (|_| {}, |_| {}),
        (|it| it.status = Some(503), |it| it.status = Some(503)),
        (|it| (it.label, it.amount, it.recovered) = (Some("other".into()), Some("7".into()), true), |_| {}),
        (
            |it| (it.status, it.delivered, it.resent) = (Some(200), Some(true), true),
            |it| (it.status, it.delivered, it.resent) = (Some(200), Some(true), true),
        ),
        (|it| it.retried = true, |it| it.retried = true),
        (|it| (it.status, it.orphaned) = (Some(500), true), |it| it.orphaned = true),
        (
            |it| (it.fulfilled, it.refund) = (true, Some("0x1".into())),
            |it| (it.fulfilled, it.refund) = (true, Some("0x1".into())),
        ),
        (
            |it| (it.delivered, it.refund, it.refund_amount) = (None, Some("0x2".into()), Some("1".into())),
            |_| {},
        ),
    ];
    let first = new_sale();
    let mut expected = first.clone();
    for (step, (news, effect)) in steps.into_iter().enumerate() {
        ledger.append(&changed(&first, news)).await?;
        effect(&mut expected);
        same(&format!("after append {step}"), like(&ledger, &first).await?, vec![expected.clone()])?;
    }
    Ok(())
}

pub(super) async fn appends_at_once_make_one_sale(ledger: Subject) -> Outcome {
    let sale = new_sale();
    let rivals =
        (0..16).map(|at| changed(&sale, |it| (it.delivered, it.fulfilled) = (Some(at == 5), at == 9)));
    try_join_all(rivals.collect::<Vec<_>>().iter().map(|rival| ledger.append(rival))).await?;
    let merged = changed(&sale, |it| (it.delivered, it.fulfilled) = (Some(true), true));
    same("the sales", like(&ledger, &sale).await?, vec![merged])
}

pub(super) async fn each_filter_finds_just_its_sales(ledger: Subject) -> Outcome {
    let first = new_sale();
    // One transaction and one key can have several sales.
    let second = sibling(&first, |it| {
        (it.time, it.delivered, it.payer) = (it.time + TICK, None, Some("Base58xyz".into()))
    });
    let third = sibling(&first, |it| {
        (it.time, it.key, it.label, it.transaction) = (it.time + TICK * 2, new_key(), None, None);
        it.refund = Some("0x1A".into());
    });
    let sales = [first, second, third];
    for sale in sales.iter().chain([&new_sale()]) {
        ledger.append(sale).await?;
    }
    let pasted = |hex: &Option<String>| hex.as_ref().map(|hex| format!(" {}\n", hex[2..].to_uppercase()));
    let with = |change: &dyn Fn(&mut Filter)| changed(&on_route_of(&sales[0]), change);
    let cases = [
        (with(&|_| {}), &[0, 1, 2][..]),
        (with(&|it| it.since = Some(sales[1].time)), &[1, 2]),
        (with(&|it| it.until = Some(sales[1].time)), &[0]),
        (with(&|it| it.id = Some(sales[1].id)), &[1]),
        (with(&|it| it.key = Some(sales[0].key)), &[0, 1]),
        (with(&|it| it.payer = pasted(&sales[0].payer)), &[0, 2]),
        (with(&|it| it.payer = Some("Base58xyz".into())), &[1]),
        (with(&|it| it.payer = Some("base58xyz".into())), &[]),
        (with(&|it| it.transaction = pasted(&sales[0].transaction)), &[0, 1]),
        (with(&|it| it.label = Some("label".into())), &[0, 1]),
        (with(&|it| it.label = Some("lab%".into())), &[]),
        (with(&|it| it.refund = Some(" 1a\n".into())), &[2]),
        (with(&|it| it.unfulfilled = true), &[0, 1]),
        (with(&|it| it.undelivered = true), &[0]),
    ];
    for (filter, places) in cases {
        let expected = places.iter().map(|place| sales[*place].clone()).collect();
        same(&format!("{filter:?}"), ledger.sales(&filter, None, 10).await?, expected)?;
    }
    Ok(())
}

pub(super) async fn pages_are_ordered_and_complete(ledger: Subject) -> Outcome {
    let model = new_sale();
    let mut sales: Vec<_> = (0..20).map(|at| sibling(&model, |it| it.time += TICK * (at % 3))).collect();
    try_join_all(sales.iter().map(|sale| ledger.append(sale))).await?;
    sales.sort_by_key(|sale| (sale.time, sale.id));
    let mut after = None;
    for expected in sales.chunks(3).chain([&[][..]]) {
        same("a page", &ledger.sales(&on_route_of(&model), after, 3).await?[..], expected)?;
        after = expected.last();
    }
    let (newest_first, mut before) = (sales.iter().rev().cloned().collect::<Vec<_>>(), None);
    for expected in newest_first.chunks(3).chain([&[][..]]) {
        same("a page of the latest", &ledger.latest(&on_route_of(&model), before, 3).await?[..], expected)?;
        before = expected.last();
    }
    Ok(())
}

pub(super) async fn sale_is_due_until_fulfilled_or_refunded(ledger: Subject) -> Outcome {
    let open = new_sale();
    let endings =
        [sibling(&open, |it| it.fulfilled = true), sibling(&open, |it| it.refund = Some("0x1".into()))];
    for ended in &endings {
        let before = changed(&open, |it| it.id = ended.id);
        for sale in [&before, ended, &before, &sibling(ended, |_| {})] {
            ledger.append(sale).await?;
        }
        ledger.postpone(&ended.id, Duration::ZERO).await?;
        same("holding one that has ended", ledger.hold(&ended.id, HOUR).await?, false)?;
    }
    ledger.append(&open).await?;
    same("holding one that is absent", ledger.hold(&new_key(), HOUR).await?, false)?;
    same("those due in another namespace", ledger.due(&random_hex::<8>(), 10).await?, vec![])?;
    same("those due", ledger.due(&open.namespace, 10).await?, vec![open])
}

pub(super) async fn refund_can_be_replaced_and_removed(ledger: Subject) -> Outcome {
    let (owed, fulfilled) = (new_sale(), changed(&new_sale(), |it| it.fulfilled = true));
    for sale in [owed, fulfilled] {
        let refunded = |hash: &str, amount: &str| {
            changed(&sale, |it| {
                (it.refund, it.refund_amount, it.refunded_at) =
                    (Some(hash.into()), Some(amount.into()), Some(it.time));
            })
        };
        ledger.append(&sale).await?;
        ledger.append(&refunded("0x1", "1")).await?;
        same("the refunded sale", like(&ledger, &sale).await?, vec![refunded("0x1", "1")])?;
        ledger.replace_refund(&refunded("0x2", "2")).await?;
        same("the corrected sale", like(&ledger, &sale).await?, vec![refunded("0x2", "2")])?;
        same("holding it", ledger.hold(&sale.id, HOUR).await?, false)?;
        ledger.replace_refund(&sale).await?;
        same("the sale with no refund", like(&ledger, &sale).await?, vec![sale.clone()])?;
        same("holding it again", ledger.hold(&sale.id, HOUR).await?, !sale.fulfilled)?;
    }
    Ok(())
}

pub(super) async fn one_holder_wins_until_its_time_is_up(ledger: Subject) -> Outcome {
    let (sale, pause) = (new_sale(), Duration::from_millis(100));
    ledger.append(&sale).await?;
    let wins = try_join_all((0..16).map(|_| ledger.hold(&sale.id, HOUR))).await?;
    same("the winners", wins.into_iter().filter(|has_won| *has_won).count(), 1)?;
    ledger.append(&sale).await?;
    same("those due while it is held", ledger.due(&sale.namespace, 10).await?, vec![])?;

    ledger.postpone(&sale.id, pause).await?;
    let newer = sibling(&sale, |_| {});
    tokio::time::sleep(pause * 2).await;
    ledger.append(&newer).await?;
    same("the longest due", ledger.due(&sale.namespace, 1).await?, vec![sale.clone()])?;
    same("holding it again", ledger.hold(&sale.id, HOUR).await?, true)
}

pub(super) async fn erasing_takes_only_the_labels_of_its_payer(ledger: Subject) -> Outcome {
    let (theirs, other) = (new_sale(), new_sale());
    let many: Vec<_> = (0..250).map(|_| sibling(&theirs, |_| {})).collect();
    for sales in many.chunks(10).chain([std::slice::from_ref(&other)]) {
        try_join_all(sales.iter().map(|sale| ledger.append(sale))).await?;
    }
    let payer = theirs.payer.as_deref().unwrap_or_default().to_uppercase();
    same("the count", ledger.erase_labels(&payer).await?, 250)?;
    ledger.append(&many[0]).await?;
    let left = like(&ledger, &theirs).await?;
    same("those left with no label", left.iter().filter(|sale| sale.label.is_none()).count(), 250)?;
    same("another payer's", like(&ledger, &other).await?, vec![other])
}

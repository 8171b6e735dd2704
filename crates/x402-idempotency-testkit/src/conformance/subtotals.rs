//! The check of a ledger's subtotals.

use std::{ops::Range, time::Duration};

use futures_util::future::try_join_all;
use x402_idempotency::{
    BoxError,
    ledger::{Amount, Day, Marks},
};

use super::{
    ledger::{Subject, changed, new_sale, same, sibling},
    subject::Outcome,
};

pub(super) async fn subtotals_follow_each_change_exactly(ledger: Subject) -> Outcome {
    let most = "9".repeat(78);
    let (twice_most, day) = (format!("1{}8", "9".repeat(77)), Day::of(new_sale().time));
    let first = changed(&new_sale(), |it| (it.time, it.amount) = (day.start(), Some(most.clone())));
    let next_day = Day(day.0 + 1);
    let second = sibling(&first, |it| it.time = next_day.start() - Duration::from_millis(1));
    let later = sibling(&first, |it| (it.time, it.amount) = (next_day.start(), Some("1000000007".into())));
    let unpriced = [None, Some("1e3".into()), Some("9".repeat(79))]
        .map(|amount| sibling(&later, |it| (it.amount, it.unprotected) = (amount, true)));
    let sales = [&first, &second, &later, &first].into_iter().chain(&unpriced);
    try_join_all(sales.map(|sale| ledger.append(sale))).await?;

    let sum = async |days: Option<Range<Day>>, is_wanted: fn(Marks) -> bool| {
        let (mut sales, mut amount, mut refunded) = (0, Amount::ZERO, Amount::ZERO);
        for subtotal in ledger.subtotals(days).await? {
            if subtotal.namespace == first.namespace && is_wanted(subtotal.marks) {
                sales += subtotal.sales;
                amount += subtotal.amount;
                refunded += subtotal.refunded;
            }
        }
        Ok::<_, BoxError>(format!("{sales} of {amount} less {refunded}"))
    };
    let (all, [one, next]) = (|_| true, [day, next_day].map(|day| Some(day..Day(day.0 + 1))));
    same("the first day", sum(one.clone(), all).await?, format!("2 of {twice_most} less 0"))?;
    same("the next day", &*sum(next, all).await?, "4 of 1000000007 less 0")?;
    same("the unpriced", &*sum(None, |it| it.unprotected && !it.has_amount).await?, "3 of 0 less 0")?;

    let served = changed(&first, |it| (it.delivered, it.retried, it.fulfilled) = (Some(true), true, true));
    let refunded = changed(&later, |it| it.refund = Some("0x1".into()));
    try_join_all([&served, &served, &refunded].map(|sale| ledger.append(sale))).await?;
    same("the retried", sum(None, |it| it.retried && it.fulfilled).await?, format!("1 of {most} less 0"))?;
    same("the owed", sum(one, |it| it.owed).await?, format!("1 of {most} less 0"))?;
    same("the refunded", &*sum(None, |it| it.refunded).await?, "1 of 1000000007 less 1000000007")?;
    ledger.replace_refund(&changed(&refunded, |it| it.refund_amount = Some("5".into()))).await?;
    same("the partly refunded", &*sum(None, |it| it.refunded).await?, "1 of 1000000007 less 5")?;
    ledger.replace_refund(&later).await?;
    same("those still refunded", &*sum(None, |it| it.refunded).await?, "0 of 0 less 0")
}

//! Decides which transfers of one transaction pay which of its sales.

use x402_idempotency_rpc::reading::{Transfer, U256};

use crate::booked::Booked;

/// What a transaction did for one sale.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Paid {
    /// With the sale's part of the transfer.
    InFull(Transfer),
    /// With the recipient's share. The same sender paid the rest to others.
    Split(Transfer),
    OtherAmount(Transfer),
    Not,
}

type Fits = fn(&Booked, &Transfer) -> bool;

/// Returns what became of each sale, and leaves the transfers that pay none. Earlier ones of each are preferred.
pub(crate) fn pair(sales: &[Booked], transfers: &mut Vec<Transfer>) -> Vec<Paid> {
    let mut paid = vec![Paid::Not; sales.len()];
    let names_it: Fits = |sale, it| sale.payer.is_some() && has_amount(sale, it);
    take(sales, transfers, &mut paid, names_it, Paid::InFull);
    take(sales, transfers, &mut paid, has_amount, Paid::InFull);
    transfers.retain(|transfer| !pays_several(sales, transfer, &mut paid));
    take(
        sales,
        transfers,
        &mut paid,
        |sale, it| sale.amount.is_none() && sale.may_be_paid_by(it),
        Paid::InFull,
    );
    take(sales, transfers, &mut paid, Booked::may_be_paid_by, Paid::OtherAmount);
    for (sale, paid) in sales.iter().zip(&mut paid).filter(|(sale, _)| sale.may_be_split) {
        if let Paid::OtherAmount(share) = paid {
            // The sum can be more than the amount, since Tempo's fee is a transfer too.
            let others = transfers.iter().filter(|other| is_same_source(share, other));
            let sent = others.fold(share.amount, |sum, other| sum.saturating_add(other.amount));
            if sale.amount.is_some_and(|amount| share.amount < amount && amount <= sent) {
                *paid = Paid::Split(share.clone());
            }
        }
    }
    // A facilitator can name a delegate or a fee payer in place of the tokens' owner.
    let from_another: Fits = |sale, it| {
        sale.recipient.is_some() && sale.may_be_to(&it.asset, &it.recipient) && sale.may_cost(it.amount)
    };
    take(sales, transfers, &mut paid, from_another, Paid::InFull);
    paid
}

pub(crate) fn is_same_source(a: &Transfer, b: &Transfer) -> bool {
    a.asset == b.asset && a.sender == b.sender
}

fn has_amount(sale: &Booked, transfer: &Transfer) -> bool {
    sale.amount == Some(transfer.amount) && sale.may_be_paid_by(transfer)
}

fn take(
    sales: &[Booked],
    transfers: &mut Vec<Transfer>,
    paid: &mut [Paid],
    fits: Fits,
    as_paid: fn(Transfer) -> Paid,
) {
    for (sale, paid) in sales.iter().zip(paid).filter(|(_, paid)| **paid == Paid::Not) {
        if let Some(at) = transfers.iter().position(|transfer| fits(sale, transfer)) {
            *paid = as_paid(transfers.remove(at));
        }
    }
}

/// On Solana, all that one payer sends in a transaction shows as one transfer.
fn pays_several(sales: &[Booked], transfer: &Transfer, paid: &mut [Paid]) -> bool {
    let open =
        sales.iter().zip(paid).filter(|(sale, paid)| **paid == Paid::Not && sale.may_be_paid_by(transfer));
    let open: Vec<_> = open.filter_map(|(sale, paid)| Some((sale.amount?, paid))).collect();
    let sum = open.iter().try_fold(U256::ZERO, |sum, (amount, _)| sum.checked_add(*amount));
    let is_their_sum = open.len() > 1 && sum == Some(transfer.amount);
    for (amount, paid) in open.into_iter().filter(|_| is_their_sum) {
        *paid = Paid::InFull(Transfer { amount, ..transfer.clone() });
    }
    is_their_sum
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use proptest::{prelude::*, test_runner::RngSeed};
    use x402_idempotency::{ledger::Sale, store::Key};

    use super::*;

    /// An empty payer and an amount of zero stand for unknown ones.
    fn run(sales: &[(&str, u64)], transfers: &[(&str, u64)]) -> (Vec<Paid>, Vec<Transfer>) {
        let sale = |(payer, amount): &(&str, u64)| {
            let mut sale =
                Sale::new(Key::from_bytes([0; 32]), Key::from_bytes([0; 32]), SystemTime::UNIX_EPOCH);
            (sale.payer, sale.recipient) = (Some(payer.to_string()), Some("seller".into()));
            sale.amount = (*amount > 0).then(|| amount.to_string());
            Booked::of(&sale)
        };
        let mut transfers = transfers.iter().map(|(sender, amount)| transfer(sender, *amount)).collect();
        (pair(&sales.iter().map(sale).collect::<Vec<_>>(), &mut transfers), transfers)
    }

    fn transfer(sender: &str, amount: u64) -> Transfer {
        let (asset, recipient, sender) = ("token".into(), "seller".into(), Some(sender.into()));
        Transfer { asset, sender, recipient, amount: U256::from(amount), is_authorized: true, nonce: None }
    }

    #[test]
    fn each_sale_gets_the_transfer_that_fits_it_best() {
        let (full, other) = (|a, b| Paid::InFull(transfer(a, b)), |a, b| Paid::OtherAmount(transfer(a, b)));
        assert_eq!(run(&[("y", 5)], &[("x", 5), ("y", 5)]), (vec![full("y", 5)], vec![transfer("x", 5)]));
        assert_eq!(run(&[("x", 5), ("x", 5)], &[("x", 5)]).0, [full("x", 5), Paid::Not]);
        assert_eq!(run(&[("x", 5), ("x", 2)], &[("x", 7)]).0, [full("x", 5), full("x", 2)]);
        assert_eq!(run(&[("", 5), ("x", 5)], &[("x", 5), ("y", 5)]).0, [full("y", 5), full("x", 5)]);
        assert_eq!(run(&[("x", 0), ("x", 5)], &[("x", 5), ("x", 3)]).0, [full("x", 3), full("x", 5)]);
        assert_eq!(run(&[("x", 5)], &[("y", 5), ("x", 4)]).0, [other("x", 4)]);
        assert_eq!(run(&[("x", 5)], &[("y", 5)]).0, [full("y", 5)]);
        assert_eq!(run(&[("x", 5)], &[("y", 4)]).0, [Paid::Not]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn no_money_is_counted_twice_or_lost(
            sales in proptest::collection::vec((prop_oneof![Just(""), Just("x"), Just("y")], 0..4_u64), 0..6),
            transfers in proptest::collection::vec((prop_oneof![Just("x"), Just("y")], 0..6_u64), 0..6),
        ) {
            let (paid, left) = run(&sales, &transfers);
            let mut counted: U256 = left.iter().map(|it| it.amount).sum();
            for ((_, amount), paid) in sales.iter().zip(&paid) {
                if let Paid::InFull(transfer) | Paid::OtherAmount(transfer) = paid {
                    counted += transfer.amount;
                    let is_right = *amount == 0 || transfer.amount == U256::from(*amount);
                    prop_assert_eq!(is_right, matches!(paid, Paid::InFull(_)));
                }
            }
            prop_assert_eq!(counted, U256::from(transfers.iter().map(|it| it.1).sum::<u64>()));
        }
    }
}

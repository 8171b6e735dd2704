//! Checking, recording and correcting the refund of one sale.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use super::{
    actions::Operator,
    error::{Mismatch, OperatorError},
};
use crate::{
    books::{Amount, ChainReader, Credit, Filter, Ledger, Paid, is_same, search_form},
    purchase::{Record, Sale},
};

/// How far a block's time can be behind the seller's clock.
const CLOCK_SKEW: Duration = Duration::from_secs(60);

/// How to [check](Operator::check_refund) a refund. Start from `RefundOptions::default()`.
#[derive(Clone, Copy, Default, derive_more::Debug)]
#[non_exhaustive]
pub struct RefundOptions<'a> {
    /// The node that must show the money going to the payer. With none, the transaction is taken on trust.
    #[debug(skip)]
    pub chain: Option<&'a dyn ChainReader>,
    /// Takes less than the sale's amount. The sale is then no longer listed as owed, and is not served.
    pub partial: bool,
    /// Takes the place of another refund that the sale has.
    pub replace: bool,
}

/// A refund that has passed its checks, and can be [recorded](Operator::record_refund).
#[derive(Clone, Debug)]
pub struct Refund {
    before: Sale,
    after: Sale,
}

impl Refund {
    pub(super) fn new(
        sale: Sale,
        transaction: &str,
        amount: Option<Amount>,
        time: Option<SystemTime>,
    ) -> Self {
        let (refund, refund_amount) = (Some(transaction.to_owned()), amount.map(|it| it.to_string()));
        Self { after: Sale { refund, refund_amount, refunded_at: time, ..sale.clone() }, before: sale }
    }

    /// The sale as it was when it was checked.
    pub fn before(&self) -> &Sale {
        &self.before
    }

    /// The sale as it will be.
    pub fn sale(&self) -> &Sale {
        &self.after
    }

    /// The other transaction that is recorded as its refund now.
    pub fn replaces(&self) -> Option<&str> {
        self.before.refund.as_deref().filter(|old| !is_same(self.after.refund.as_deref(), old))
    }
}

impl Operator {
    /// [Checks](Self::check_refund) a refund with no node, and [records](Self::record_refund) it.
    pub async fn mark_refunded(&self, sale: &Sale, transaction: &str) -> Result<(), OperatorError> {
        self.record_refund(&self.check_refund(sale, transaction, RefundOptions::default()).await?).await
    }

    /// Checks that `transaction` can be the refund of a sale, and changes nothing. The payment of a sale never is.
    ///
    /// With a node, it must have moved the sale's amount of the sale's asset to its payer, beyond what it is
    /// recorded with for other sales.
    pub async fn check_refund(
        &self,
        sale: &Sale,
        transaction: &str,
        options: RefundOptions<'_>,
    ) -> Result<Refund, OperatorError> {
        let (sale, transaction) = (self.as_booked(sale).await?, transaction.trim());
        if is_same(sale.transaction.as_deref(), transaction) {
            return Err(OperatorError::InvalidRefund);
        }
        let mut others = self.refunded_in(transaction).await?;
        others.retain(|other| other.id != sale.id);
        let is_recorded = is_same(sale.refund.as_deref(), transaction);
        if sale.refund.is_some() && !is_recorded && !options.replace {
            return Err(OperatorError::AlreadyRefunded);
        }
        let Some(chain) = options.chain else {
            return if is_recorded {
                Ok(Refund { before: sale.clone(), after: sale })
            } else if others.iter().any(|other| other.refund_amount.is_some()) {
                Err(Mismatch::NeedsNode.into())
            } else {
                Ok(Refund::new(sale, transaction, None, None))
            };
        };
        let (Some(network), Some(_), Some(_)) = (&sale.network, &sale.asset, &sale.payer) else {
            return Err(Mismatch::UnknownTerms.into());
        };
        let paid = chain.paid(network, transaction).await.map_err(OperatorError::Chain)?;
        let paid = paid.ok_or(Mismatch::NotFound)?;
        let credit = credits(&paid).into_iter().find(|credit| is_for(credit, network, &sale));
        let left = left_of(&credit.ok_or(Mismatch::NothingMoved)?, network, &others);
        let amount = match Amount::of(&sale.amount) {
            _ if is_too_early(&paid, &sale) => return Err(Mismatch::TooEarly.into()),
            _ if left == Amount::ZERO => return Err(Mismatch::UsedUp.into()),
            Some(owed) if owed > left && !options.partial => {
                return Err(Mismatch::TooLittle { owed: owed.into(), left: left.into() }.into());
            }
            owed => owed.map_or(left, |owed| owed.min(left)),
        };
        Ok(Refund::new(sale, transaction, Some(amount), paid.time))
    }

    /// Records a refund that you sent. It sends no money. From then on the sale is not served or fulfilled, and a
    /// retry that names it gets 410. After an error it is safe to call again.
    pub async fn record_refund(&self, Refund { before, after }: &Refund) -> Result<(), OperatorError> {
        let (books, booked) = (self.books()?, self.as_booked(before).await?);
        if booked.refund != before.refund && booked.refund != after.refund {
            return Err(OperatorError::Changed);
        }
        // The record first: until the ledger has the refund, the sale is still listed as owed.
        if let Some(purchase) = self.purchase_of(after).await?.filter(|purchase| !purchase.is_refunded()) {
            self.change(&purchase, Record::mark_refunded).await?;
        }
        let written = if booked.refund.is_none() {
            books.append(&Sale { status: None, ..after.clone() }).await
        } else if (&booked.refund, &booked.refund_amount) != (&after.refund, &after.refund_amount) {
            books.ledger.replace_refund(after).await
        } else {
            Ok(())
        };
        written.map_err(OperatorError::Ledger)?;
        // An append keeps the refund that somebody else recorded a moment before.
        if self.as_booked(after).await?.refund == after.refund { Ok(()) } else { Err(OperatorError::Changed) }
    }

    /// Takes back a refund that was recorded by mistake. The sale can be served and fulfilled again, and is owed a
    /// refund if it was not delivered. After an error it is safe to call again.
    pub async fn remove_refund(&self, sale: &Sale) -> Result<(), OperatorError> {
        // The ledger first: a buyer who still gets 410 is then on the list of those who are owed.
        let cleared = Sale { refund: None, refund_amount: None, refunded_at: None, ..sale.clone() };
        self.books()?.ledger.replace_refund(&cleared).await.map_err(OperatorError::Ledger)?;
        if let Some(purchase) = self.purchase_of(sale).await?.filter(|purchase| purchase.is_refunded()) {
            self.change(&purchase, Record::unmark_refunded).await?;
        }
        Ok(())
    }

    /// The sales that have `transaction` as their refund. Fails if it can be no refund at all.
    pub(super) async fn refunded_in(&self, transaction: &str) -> Result<Vec<Sale>, OperatorError> {
        if search_form(transaction).is_empty() || transaction.len() > 256 {
            return Err(OperatorError::InvalidRefund);
        }
        let paid_for = Filter { transaction: Some(transaction.to_owned()), ..Filter::default() };
        let (booked, open) = (self.sales(&paid_for, None).await?, self.open_purchases().await?);
        let booked = booked.into_iter().map(|sale| (sale.key, sale.transaction));
        let open = open.unbooked.iter().chain(&open.unresolved);
        let open = open.map(|purchase| (purchase.key(), purchase.known_sale().transaction));
        if let Some((key, _)) = booked.chain(open).find(|(_, own)| is_same(own.as_deref(), transaction)) {
            return Err(Mismatch::Payment(key).into());
        }
        let (filter, mut sales) =
            (Filter { refund: Some(transaction.to_owned()), ..Filter::default() }, Vec::new());
        // A ledger that was written before this filter ignores it.
        let is_refunded = |sale: &Sale| is_same(sale.refund.as_deref(), transaction);
        self.for_each_sale(&filter, |sale| sales.extend(Some(sale).filter(is_refunded))).await?;
        Ok(sales)
    }

    async fn as_booked(&self, sale: &Sale) -> Result<Sale, OperatorError> {
        let booked = self.sales(&Filter { id: Some(sale.id), ..Filter::default() }, None).await?.pop();
        Ok(booked.unwrap_or_else(|| Sale { refund: None, ..sale.clone() }))
    }
}

/// One for each receiver and asset, and none of nothing.
pub(super) fn credits(paid: &Paid) -> Vec<Credit> {
    let mut credits = BTreeMap::new();
    for credit in paid.credits.iter().filter(|credit| credit.amount > Amount::ZERO) {
        credits
            .entry((search_form(&credit.receiver), search_form(&credit.asset)))
            .and_modify(|sum: &mut Credit| sum.amount += credit.amount)
            .or_insert_with(|| credit.clone());
    }
    credits.into_values().collect()
}

pub(super) fn is_for(credit: &Credit, network: &str, sale: &Sale) -> bool {
    sale.network.as_deref() == Some(network)
        && is_same(sale.payer.as_deref(), &credit.receiver)
        && is_same(sale.asset.as_deref(), &credit.asset)
}

/// What does not yet count for one of the `refunded` sales. One of unknown amount may have taken all.
pub(super) fn left_of(credit: &Credit, network: &str, refunded: &[Sale]) -> Amount {
    let theirs = refunded.iter().filter(|sale| is_for(credit, network, sale));
    theirs.fold(credit.amount, |left, sale| left.saturating_sub(sale.refunded_amount().unwrap_or(left)))
}

pub(super) fn is_too_early(paid: &Paid, sale: &Sale) -> bool {
    paid.time.is_some_and(|time| sale.time.duration_since(time).is_ok_and(|gap| gap > CLOCK_SKEW))
}

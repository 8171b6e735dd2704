//! Reading the ledger, and recording refunds.

use std::sync::Arc;

use super::{actions::Operator, error::OperatorError, inspection::Inspection};
use crate::{
    base::Version,
    books::{Books, Filter, Ledger, search_form},
    purchase::{Record, Sale},
};

const PAGE_SIZE: usize = 1000;

impl Operator {
    /// Lists the sales of every namespace that match, oldest first, a page at a time. Start with `None`, and go on
    /// with the last sale of each page until one is empty.
    ///
    /// ```
    /// # use x402_idempotency::{ledger::Filter, operator::{Operator, OperatorError}};
    /// # async fn list(operator: Operator) -> Result<(), OperatorError> {
    /// let mut owed = Filter::default();
    /// owed.undelivered = true;
    /// let mut page = operator.sales(&owed, None).await?;
    /// while !page.is_empty() {
    ///     page.iter().for_each(|sale| println!("{:?} paid {:?}", sale.payer, sale.amount));
    ///     page = operator.sales(&owed, page.last()).await?;
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn sales(&self, filter: &Filter, after: Option<&Sale>) -> Result<Vec<Sale>, OperatorError> {
        self.books()?.ledger.sales(filter, after, PAGE_SIZE).await.map_err(OperatorError::Ledger)
    }

    /// Records that you refunded a sale, in `transaction`. It sends no money. From then on the sale is not served or
    /// fulfilled, and a retry that names it gets 410. After an error it is safe to call again.
    pub async fn mark_refunded(&self, sale: &Sale, transaction: &str) -> Result<(), OperatorError> {
        let transaction = transaction.trim();
        let is_it = |other: &String| search_form(other) == search_form(transaction);
        if !(1..=256).contains(&transaction.len()) || sale.transaction.as_ref().is_some_and(is_it) {
            return Err(OperatorError::InvalidRefund);
        }
        let booked = self.sales(&Filter { id: Some(sale.id), ..Filter::default() }, None).await?;
        if booked.iter().any(|booked| booked.refund.as_ref().is_some_and(|refund| !is_it(refund))) {
            return Err(OperatorError::AlreadyRefunded);
        }
        // The record first: until the ledger has the refund, the sale is still listed as owed.
        if let Some(purchase) = self.purchase_of(sale).await?.filter(|purchase| !purchase.is_refunded()) {
            self.change(&purchase, Record::mark_refunded).await?;
        }
        let refunded = Sale { refund: Some(transaction.to_owned()), status: None, ..sale.clone() };
        self.books()?.append(&refunded).await.map_err(OperatorError::Ledger)
    }

    pub(super) fn books(&self) -> Result<&Arc<Books>, OperatorError> {
        self.0.books.as_ref().ok_or(OperatorError::NoLedger)
    }

    /// `None` once its record has gone, even if its key has recurred.
    async fn purchase_of(&self, sale: &Sale) -> Result<Option<Inspection>, OperatorError> {
        Ok(self.inspect(sale.key).await?.filter(|purchase| purchase.as_sale().id == sale.id))
    }

    /// Returns the record as it was written.
    pub(super) async fn change(
        &self,
        purchase: &Inspection,
        change: impl FnOnce(&mut Record),
    ) -> Result<Record, OperatorError> {
        let (at, mut record) =
            (purchase.idle_at().ok_or(OperatorError::InProgress)?, purchase.record.clone());
        change(&mut record);
        record.set_lease(None);
        let is_written =
            self.0.store.swap(&purchase.key(), at, record.to_write(Version::random(), None, true)).await?;
        if is_written { Ok(record) } else { Err(OperatorError::Changed) }
    }
}

//! Reading the ledger, and finding the record of a sale.

use std::sync::Arc;

use super::{actions::Operator, error::OperatorError, inspection::Inspection};
use crate::{
    base::Version,
    books::{Books, Filter, Ledger, PAGE_SIZE, for_each_sale},
    purchase::{Record, Sale},
};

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

    /// The last `limit` sales that match, the newest first. Give the last of them as `before` for the next.
    pub async fn latest_sales(
        &self,
        filter: &Filter,
        before: Option<&Sale>,
        limit: usize,
    ) -> Result<Vec<Sale>, OperatorError> {
        self.books()?.ledger.latest(filter, before, limit).await.map_err(OperatorError::Ledger)
    }

    pub(super) async fn for_each_sale(
        &self,
        filter: &Filter,
        visit: impl FnMut(Sale),
    ) -> Result<(), OperatorError> {
        for_each_sale(&*self.books()?.ledger, filter, visit).await.map_err(OperatorError::Ledger)
    }

    pub(super) fn books(&self) -> Result<&Arc<Books>, OperatorError> {
        self.0.books.as_ref().ok_or(OperatorError::NoLedger)
    }

    /// `None` once its record has gone, even if its key has recurred.
    pub(super) async fn purchase_of(&self, sale: &Sale) -> Result<Option<Inspection>, OperatorError> {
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

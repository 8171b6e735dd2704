use std::sync::Arc;

use super::{
    error::OperatorError,
    inspection::{Inspection, Page},
};
use crate::{
    base::Key,
    engine::{Context, Lease, Proof, Resolution, Resolver, ask_resolver, record_proof},
    payment::Identifier,
    purchase::{Record, is_journal},
    store::Fetch,
};

pub(super) const PAGE_SIZE: usize = 100;

/// Lists, inspects and resolves purchases. It never presents a payment.
///
/// Each change is made to an [`Inspection`], and fails if the purchase has changed since.
#[derive(Clone, derive_more::Debug)]
#[debug("Operator {{ .. }}")]
pub struct Operator(pub(super) Arc<Context>);

impl Operator {
    pub(crate) fn new(context: Arc<Context>) -> Self {
        Self(context)
    }

    /// The key of the purchase that an identifier names.
    pub fn key(&self, identifier: &str, scope: Option<&str>) -> Result<Key, OperatorError> {
        let identifier = Identifier::parse(identifier).map_err(|_| OperatorError::InvalidIdentifier)?;
        Ok(identifier.key(&self.0.settings.namespace, scope))
    }

    /// Reads one purchase.
    pub async fn inspect(&self, key: Key) -> Result<Option<Inspection>, OperatorError> {
        let entry = self.0.store.get(&key, Fetch::Record).await?;
        let Some(entry) = entry.filter(|entry| !is_journal(entry.record())) else { return Ok(None) };
        Ok(Some(Inspection::new(key, &entry, Record::decode(entry.record())?)))
    }

    /// Lists the unresolved purchases of every namespace, a page at a time. Start with `None`, and
    /// go on with [`Page::next`].
    pub async fn unresolved(&self, after: Option<Key>) -> Result<Page, OperatorError> {
        let keys = self.0.store.list_open(after.as_ref(), PAGE_SIZE).await?;
        let next = keys.last().copied().filter(|_| keys.len() >= PAGE_SIZE);
        let mut page = Page { purchases: Vec::new(), unbooked: Vec::new(), unreadable: Vec::new(), next };
        for key in keys {
            match self.inspect(key).await {
                Ok(Some(purchase)) if purchase.awaits_ledger() => page.unbooked.push(purchase),
                Ok(purchase) => page.purchases.extend(purchase.filter(Inspection::is_unresolved)),
                Err(OperatorError::Unreadable(_)) => page.unreadable.push(key),
                Err(error) => return Err(error),
            }
        }
        Ok(page)
    }

    /// Asks `resolver` about an unresolved purchase, and marks it as settled or releases it if
    /// that is proven.
    pub async fn resolve(
        &self,
        purchase: &Inspection,
        resolver: &dyn Resolver,
    ) -> Result<Resolution, OperatorError> {
        let resolution =
            ask_resolver(resolver, purchase.unresolved_record()?).await.map_err(OperatorError::Resolver)?;
        match &resolution {
            Resolution::Settled { transaction } => self.mark_settled(purchase, transaction).await?,
            Resolution::Never => self.force_release(purchase).await?,
            Resolution::Open => {}
        }
        Ok(resolution)
    }

    /// Records that `transaction` paid for an unresolved purchase. The buyer's next retry gets the
    /// response, or at least the receipt. If the ledger is absent or fails, a sweep books the sale later.
    pub async fn mark_settled(&self, purchase: &Inspection, transaction: &str) -> Result<(), OperatorError> {
        let record = purchase.unresolved_record()?.clone();
        let lease =
            Lease::take(&self.0, purchase.key(), purchase.version, record, self.0.settings.lease).await?;
        let staged =
            self.0.store.get(&purchase.key(), Fetch::WithResponse).await?.ok_or(OperatorError::Changed)?;
        record_proof(&lease, Proof::Transaction(transaction.to_owned()), staged.response().cloned()).await?;
        lease.book().await;
        Ok(())
    }

    /// Forgets an unresolved purchase with no proof that it is unpaid, so that its buyer can pay anew. If it has settled,
    /// or still does, the buyer is charged twice. Expiry is no such proof: use [`resolve`](Self::resolve) where you can.
    pub async fn force_release(&self, purchase: &Inspection) -> Result<(), OperatorError> {
        purchase.unresolved_record()?;
        let removed = self.0.store.remove(&purchase.key(), purchase.version).await?;
        if removed { Ok(()) } else { Err(OperatorError::Changed) }
    }
}

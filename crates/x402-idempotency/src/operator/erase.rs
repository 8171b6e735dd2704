//! Deleting what is kept of one payer.

use std::time::{Duration, SystemTime};

use futures_util::{StreamExt, stream};
use tokio::time::timeout;

use super::{
    actions::{Operator, PAGE_SIZE},
    error::OperatorError,
    inspection::Inspection,
};
use crate::{
    base::{BoxError, Key, from_unix},
    books::{Filter, search_form},
    purchase::{Record, SavedResponse},
    store::Fetch,
};

const CONCURRENCY: usize = 8;

/// What an [erasure](Operator::erase) deleted, and what remains.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Erasure {
    /// How many stored responses were deleted.
    pub responses: u64,
    /// How many sales lost their label.
    pub labels: u64,
    /// How many sales stay in the ledger, with their payer, terms and transaction.
    pub sales: u64,
    /// How many records stay, to stop a second charge. Each has a receipt and a fingerprint.
    pub records: u64,
    /// When the last of those expires, apart from the open ones.
    pub records_until: Option<SystemTime>,
    /// How many of those stay until they are resolved or booked, and then for the lifetime of a record.
    pub open_records: u64,
    /// Purchases that a request was working on. They are as they were, so erase again.
    pub in_progress: Vec<Key>,
    /// Purchases whose response is in a body store that this operator lacks, or is not in the one that it has. Their
    /// records are as they were.
    pub in_body_store: Vec<Key>,
    /// Purchases whose record or response this release cannot read. They are as they were.
    pub unreadable: Vec<Key>,
}

enum Erased {
    /// No record, or one of another payer.
    Nothing,
    Record {
        had_response: bool,
        lasts: Option<Duration>,
    },
    InBodyStore,
}

impl Operator {
    /// Deletes a payer's stored responses and labels, in every namespace. A retry that names an erased purchase is
    /// neither served nor charged. A stock client's retry names none, and buys anew. It is safe to call again.
    ///
    /// It finds paid purchases through the ledger, so it misses those that were made before there was one.
    pub async fn erase(&self, payer: &str) -> Result<Erasure, OperatorError> {
        let (ledger, wanted, mut erasure) = (&self.books()?.ledger, search_form(payer), Erasure::default());
        let mut keys = self.open_purchases_of(&wanted).await?;
        let filter = Filter { payer: Some(payer.to_owned()), ..Filter::default() };
        let mut page = self.sales(&filter, None).await?;
        while !page.is_empty() {
            erasure.sales += page.len() as u64;
            keys.extend(page.iter().map(|sale| sale.key));
            page = self.sales(&filter, page.last()).await?;
        }
        keys.sort_unstable();
        keys.dedup();

        let erasing = |key| {
            let wanted = &wanted;
            async move { (key, self.erase_one(key, wanted).await) }
        };
        let mut results = stream::iter(keys).map(erasing).buffered(CONCURRENCY);
        while let Some((key, result)) = results.next().await {
            match result {
                Ok(Erased::Nothing) => {}
                Ok(Erased::Record { had_response, lasts }) => {
                    erasure.responses += u64::from(had_response);
                    erasure.records += 1;
                    erasure.open_records += u64::from(lasts.is_none());
                    let until = lasts.map(|lasts| from_unix(self.0.now().saturating_add(lasts)));
                    erasure.records_until = erasure.records_until.max(until);
                }
                Ok(Erased::InBodyStore) => erasure.in_body_store.push(key),
                Err(OperatorError::InProgress | OperatorError::Changed) => erasure.in_progress.push(key),
                Err(OperatorError::Unreadable(_)) => erasure.unreadable.push(key),
                Err(error) => return Err(error),
            }
        }
        // Last, since a record that awaited the ledger could have brought its label back.
        erasure.labels = ledger.erase_labels(payer).await.map_err(OperatorError::Ledger)?;
        Ok(erasure)
    }

    /// Those that the ledger may not have.
    async fn open_purchases_of(&self, payer: &str) -> Result<Vec<Key>, OperatorError> {
        let (mut keys, mut after) = (Vec::new(), None);
        loop {
            let open = self.0.store.list_open(after.as_ref(), PAGE_SIZE).await?;
            for key in &open {
                match self.inspect(*key).await {
                    Ok(purchase) => keys.extend(purchase.filter(|it| is_of(it, payer)).map(|_| *key)),
                    // It may be anybody's.
                    Err(OperatorError::Unreadable(_)) => keys.push(*key),
                    Err(error) => return Err(error),
                }
            }
            after = open.last().copied();
            if open.len() < PAGE_SIZE {
                return Ok(keys);
            }
        }
    }

    async fn erase_one(&self, key: Key, payer: &str) -> Result<Erased, OperatorError> {
        let Some(entry) = self.0.store.get(&key, Fetch::WithResponse).await? else {
            return Ok(Erased::Nothing);
        };
        let purchase = Inspection::new(key, &entry, Record::decode(entry.record())?);
        if !is_of(&purchase, payer) {
            return Ok(Erased::Nothing);
        }
        if purchase.record.is_erased() {
            let lasts = purchase.record.lifetime().map(|lifetime| lifetime.saturating_sub(purchase.age));
            return Ok(Erased::Record { had_response: false, lasts });
        }
        purchase.idle_at().ok_or(OperatorError::InProgress)?;
        // The body first, since only the response names it.
        if let Some(object) =
            entry.response().map(SavedResponse::decode).transpose()?.and_then(|it| it.object)
        {
            let Some(bodies) = &self.0.settings.bodies else { return Ok(Erased::InBodyStore) };
            // The wrong body store would delete nothing, and say nothing of that.
            let deleting = async {
                let is_there = bodies.get(&object.name).await?.is_some();
                bodies.delete(&object.name).await.map(|()| is_there)
            };
            let deleted = timeout(self.0.settings.constants.body_store_timeout, deleting).await;
            if !deleted.map_err(BoxError::from).flatten().map_err(OperatorError::BodyStore)? {
                return Ok(Erased::InBodyStore);
            }
        }
        let lasts = self.change(&purchase, Record::erase).await?.lifetime();
        Ok(Erased::Record { had_response: entry.response().is_some(), lasts })
    }
}

fn is_of(purchase: &Inspection, payer: &str) -> bool {
    purchase.as_sale().payer.is_some_and(|its| search_form(&its) == payer)
}

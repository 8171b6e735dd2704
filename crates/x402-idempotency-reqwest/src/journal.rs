use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use x402_idempotency::store::{DurableStore, Entry, Fetch, Key, Store, StoreError, Version, Write};

use crate::{
    Error, Purchase,
    record::{self, Finding, Record, State},
};

/// For one read, or for one change with all its tries.
const STORE_TIMEOUT: Duration = Duration::from_secs(10);
const PAGE: usize = 256;

/// The age that [`Journal::update`] gives a record that is not in the store. No lease outlasts it.
pub(crate) const ABSENT: Duration = Duration::MAX;

/// What [`Journal::volatile`] asks you to accept.
#[derive(Clone, Copy, Debug)]
pub struct MayPayTwiceAfterRestart;

/// A buyer's purchases, by name. It holds identifiers and signed payments, so keep its store private.
///
/// Processes that share a store share its names. Clones share the store.
#[derive(Clone, derive_more::Debug)]
pub struct Journal {
    #[debug(skip)]
    store: Arc<dyn Store>,
    record_ttl: Option<Duration>,
}

impl Journal {
    /// A journal in SQLite, PostgreSQL, Redis or a durable store of your own.
    ///
    /// The memory store is not durable, so this does not compile:
    ///
    /// ```compile_fail,E0277
    /// # use x402_idempotency::store::MemoryStore;
    /// # use x402_idempotency_reqwest::Journal;
    /// Journal::new(MemoryStore::default());
    /// ```
    pub fn new(store: impl DurableStore) -> Self {
        Self::volatile(store, MayPayTwiceAfterRestart)
    }

    /// A journal in any store. Once the store has forgotten a purchase, its name buys again.
    ///
    /// ```
    /// # use x402_idempotency::store::MemoryStore;
    /// # use x402_idempotency_reqwest::{Journal, MayPayTwiceAfterRestart};
    /// Journal::volatile(MemoryStore::default(), MayPayTwiceAfterRestart);
    /// ```
    pub fn volatile(store: impl Store, _: MayPayTwiceAfterRestart) -> Self {
        Self { store: Arc::new(store), record_ttl: None }
    }

    /// Forgets a settled or not settled purchase this long after it was last used. Its name then
    /// buys again. The default is never; open purchases are kept whatever this says.
    #[must_use]
    pub fn record_ttl(mut self, ttl: Duration) -> Self {
        self.record_ttl = Some(ttl);
        self
    }

    /// Reads one purchase.
    pub async fn get(&self, name: &str) -> Result<Option<Purchase>, Error> {
        let key = record::key(name)?;
        self.read(&key)
            .await?
            .map(|entry| Record::decode(&key, entry.record()).map(Purchase::new))
            .transpose()
    }

    /// Lists the purchases that are [claimed](crate::Standing::Claimed) or
    /// [unresolved](crate::Standing::Unresolved), in no useful order. A record that cannot be read is
    /// an [`Error::Unreadable`] in its place, so that it neither hides the others nor goes unseen.
    pub async fn open_purchases(&self) -> Result<Vec<Result<Purchase, Error>>, Error> {
        let (mut open, mut after) = (Vec::new(), None);
        loop {
            let page = in_time(async { Ok(self.store.list_open(after.as_ref(), PAGE).await?) }).await?;
            for key in &page {
                let entry = self.read(key).await?.filter(|entry| !record::is_foreign(entry.record()));
                let record = entry.map(|entry| Record::decode(key, entry.record()));
                let record = record.filter(|record| record.as_ref().map_or(true, Record::is_open));
                open.extend(record.map(|record| record.map(Purchase::new)));
            }
            if page.len() < PAGE {
                return Ok(open);
            }
            after = page.last().copied();
        }
    }

    /// Records that you found the purchase's payment on the chain. A mistake costs the goods.
    pub async fn mark_settled(&self, purchase: &Purchase, transaction: &str) -> Result<Purchase, Error> {
        let payment =
            purchase.record().payment().ok_or_else(|| Error::Changed { name: purchase.name().to_owned() })?;
        let finding = Finding::Settled(Some(transaction.to_owned()));
        self.by_hand(purchase, |record| record.learn(payment, &finding)).await
    }

    /// Closes a claim that nobody means to resume. A purchase with a signed payment is refused, even once that has
    /// expired, since it may have settled first. [`Buyer::resolve`](crate::Buyer::resolve) releases it on proof,
    /// and [`force_release`](Self::force_release) on your word.
    pub async fn release(&self, purchase: &Purchase) -> Result<Purchase, Error> {
        let name = purchase.name().to_owned();
        match &purchase.record().state {
            State::Signed(payment) if payment.has_expired(SystemTime::now(), Duration::ZERO) => {
                Err(Error::MayHaveSettled { name })
            }
            State::Signed(_) => Err(Error::CanStillSettle { name }),
            _ => self.force_release(purchase).await,
        }
    }

    /// Records your word that the purchase's payment has not settled and never will. Check the chain after its
    /// authorization has expired: the name can then buy again, so a mistake pays twice. A purchase that is known
    /// to have settled is never released.
    pub async fn force_release(&self, purchase: &Purchase) -> Result<Purchase, Error> {
        self.by_hand(purchase, |record| match (purchase.record().payment(), &record.state) {
            (Some(payment), _) => record.learn(payment, &Finding::Never),
            (None, State::Claimed) => {
                record.state = State::NotSettled;
                true
            }
            (None, _) => false,
        })
        .await
    }

    async fn by_hand(
        &self,
        seen: &Purchase,
        change: impl Fn(&mut Record) -> bool,
    ) -> Result<Purchase, Error> {
        match self.amend(seen.record(), change).await? {
            (record, true) => Ok(Purchase::new(record)),
            (record, false) => Err(Error::Changed { name: record.name }),
        }
    }

    /// Changes a record without holding its lease. `change` says whether it changed anything.
    pub(crate) async fn amend(
        &self,
        known: &Record,
        change: impl Fn(&mut Record) -> bool,
    ) -> Result<(Record, bool), Error> {
        self.update(known, |record, age| {
            record.age_lease(age);
            change(record)
        })
        .await
    }

    /// Applies `change` to the purchase's record and its age, atomically, and writes the result if
    /// it returns `true`. Returns the record, and whether a write was acknowledged.
    ///
    /// `known` stands in for an absent record. For a new purchase that is the claim; for any other it
    /// puts back what the store has lost.
    pub(crate) async fn update(
        &self,
        known: &Record,
        mut change: impl FnMut(&mut Record, Duration) -> bool,
    ) -> Result<(Record, bool), Error> {
        let key = record::key(&known.name)?;
        in_time(async {
            loop {
                let entry = self.store.get(&key, Fetch::Record).await?;
                let (mut record, age) = match &entry {
                    Some(entry) => (Record::decode(&key, entry.record())?, entry.age()),
                    None => (known.clone(), ABSENT),
                };
                if let Some(part) = record.request.difference(&known.request) {
                    return Err(Error::Conflict { name: record.name, part });
                }
                if !change(&mut record, age) {
                    return Ok((record, false));
                }
                let written = match entry {
                    Some(entry) => self.store.swap(&key, entry.version(), self.write(&record)).await?,
                    None => self.store.insert(&key, self.write(&record)).await?.is_none(),
                };
                if written {
                    return Ok((record, true));
                }
                tokio::task::yield_now().await;
            }
        })
        .await
    }

    /// Every write is durable: the one that takes the lease also vouches for a payment whose own
    /// write was left in doubt.
    fn write(&self, record: &Record) -> Write {
        let write = Write::new(Version::random(), record.encode().into()).durable();
        match self.record_ttl {
            _ if record.is_open() => write.open(),
            Some(ttl) => write.with_ttl(ttl),
            None => write,
        }
    }

    async fn read(&self, key: &Key) -> Result<Option<Entry>, Error> {
        in_time(async { Ok(self.store.get(key, Fetch::Record).await?) }).await
    }
}

async fn in_time<T>(call: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    tokio::time::timeout(STORE_TIMEOUT, call).await.map_err(StoreError::unavailable)?
}

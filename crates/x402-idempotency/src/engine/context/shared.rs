use std::{
    collections::{HashMap, HashSet},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Mutex, atomic::AtomicBool},
    time::Duration,
};

use tokio::time::Instant;

use super::{
    constants::Constants, event::Event, limits::Limits, line_requests::Lines, streams::Streams,
    waiters::Waiters,
};
use crate::{
    base::{Background, BoxError, Clock, Key, Version, telemetry},
    books::Books,
    payment::lower_hex,
    purchase::{Charged, Record, Sale},
    store::{BodyStore, Fetch, StoreClient},
};

/// What an [`Idempotency`](crate::Idempotency) holds.
pub(crate) struct Context {
    pub(crate) store: StoreClient,
    pub(crate) settings: Settings,
    pub(crate) waiters: Waiters,
    pub(crate) streams: Streams,
    pub(crate) lines: Lines,
    pub(crate) limits: Limits,
    pub(crate) started: Instant,
    pub(crate) ttls_noted_at: Mutex<HashMap<Duration, Instant>>,
    /// `None` with no ledger.
    pub(crate) books: Option<Arc<Books>>,
    /// Whether a lookup with no scope could miss a purchase.
    pub(crate) has_scoped_route: AtomicBool,
    /// Those that have been logged.
    pub(crate) unprotected_kinds: Mutex<HashSet<String>>,
    pub(crate) background: Background,
}

pub(crate) struct Settings {
    pub(crate) namespace: String,
    pub(crate) lease: Duration,
    pub(crate) record_ttl: Duration,
    pub(crate) facilitator_timeout: Duration,
    pub(crate) bodies: Option<Arc<dyn BodyStore>>,
    pub(crate) on_event: Option<Box<dyn Fn(Event) + Send + Sync>>,
    pub(crate) constants: Constants,
    pub(crate) clock: Clock,
}

impl Context {
    /// The wall clock, since the Unix epoch.
    pub(crate) fn now(&self) -> Duration {
        self.settings.clock.now()
    }

    /// Appends a record's sale. If the store has that record `at` a version with no owner, it is then closed.
    pub(crate) async fn book(
        &self,
        key: Key,
        at: Option<Version>,
        mut record: Record,
    ) -> Result<(), BoxError> {
        self.books.as_ref().ok_or("there is no ledger")?.append(&record.sale(key)).await?;
        if let Some(at) = at {
            record.note_booked();
            record.set_lease(None);
            // Whoever wrote first left it open, if it still has to be.
            self.store.swap(&key, at, record.to_write(Version::random(), None, false)).await?;
        }
        Ok(())
    }

    /// Books a sale that no record speaks of, so that no sweep would find it.
    pub(crate) fn book_unrecorded(&self, sale: Sale) {
        self.books.as_ref().inspect(|books| books.book_within(self.settings.record_ttl, sale));
    }

    /// Has the ledger remember that a retry was served from a purchase.
    pub(crate) fn note_retry(&self, key: Key, record: &Record) {
        if let Some(books) = self.books.as_ref().filter(|_| record.has_sale()) {
            books.note_retry(record.sale(key).id);
        }
    }

    /// Counts an event, and builds it only if somebody listens.
    pub(crate) fn raise(&self, name: &'static str, event: impl FnOnce() -> Event) {
        telemetry::event(name);
        if let Some(listener) = &self.settings.on_event
            && catch_unwind(AssertUnwindSafe(|| listener(event()))).is_err()
        {
            tracing::error!(event = name, "the event listener panicked");
        }
    }

    /// Where a purchase stands, for a refusal that has not read its record.
    pub(crate) async fn charged(&self, key: &Key) -> Charged {
        self.charged_to(key, None).await
    }

    /// The same for a request that names its `payer`. Another wallet is never told that it has paid.
    pub(crate) async fn charged_to(&self, key: &Key, payer: Option<&str>) -> Charged {
        let is_theirs = |record: &Record| {
            record.payer().zip(payer).is_none_or(|(its, payer)| lower_hex(&its) == lower_hex(payer))
        };
        match self.store.get(key, Fetch::Record).await {
            Ok(None) => Charged::None,
            Ok(Some(entry)) => Record::decode(entry.record())
                .ok()
                .filter(is_theirs)
                .map_or(Charged::Unknown, |record| record.charged()),
            Err(_) => Charged::Unknown,
        }
    }
}

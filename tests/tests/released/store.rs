//! The `store` module of `x402-idempotency`.

use std::{
    error::Error,
    fmt::{Debug, Display},
    hash::Hash,
    str::FromStr,
    sync::Arc,
    time::Duration,
};

use x402_idempotency::{
    BoxError, async_trait,
    store::{
        Bytes, DurableStore, Entry, Fetch, InvalidKey, Key, MemoryStore, ResponseWrite, Store, StoreError,
        Version, Write,
    },
};

use crate::any;

has!(Key: Copy + Debug + Display + Ord + Hash + FromStr<Err = InvalidKey>);
has!(Version: Copy + Debug + Eq + Hash);
has!(Fetch: Copy + Debug + Eq);
has!(Entry, Write, ResponseWrite: Clone + Debug);
has!(InvalidKey, StoreError: Error);
has!(MemoryStore: Clone + Debug + Default + Store);
has!(Arc<MemoryStore>, Arc<dyn Store>, Box<dyn Store>: Store);
has!(Arc<OwnStore>, Arc<dyn DurableStore>, Box<dyn DurableStore>: DurableStore);

const KEY: &[u8; 32] = Key::from_bytes([0; 32]).as_bytes();
const VERSION: &[u8; 16] = Version::from_bytes([0; 16]).as_bytes();

pub struct OwnStore;

impl DurableStore for OwnStore {}

#[async_trait]
impl Store for OwnStore {
    async fn insert(&self, _: &Key, _: Write) -> Result<Option<Entry>, StoreError> {
        Err(StoreError::Full)
    }
    async fn get(&self, _: &Key, fetch: Fetch) -> Result<Option<Entry>, StoreError> {
        match fetch {
            Fetch::Record | Fetch::WithResponse => Err(StoreError::Unavailable(any::<BoxError>())),
        }
    }
    async fn swap(&self, _: &Key, _: Version, write: Write) -> Result<bool, StoreError> {
        match write.response() {
            ResponseWrite::Keep | ResponseWrite::Clear => {}
            ResponseWrite::Put(body, ttl) => drop::<(Bytes, Duration)>((body.clone(), *ttl)),
        }
        Err(StoreError::unavailable("text"))
    }
    async fn remove(&self, _: &Key, _: Version) -> Result<bool, StoreError> {
        Err(StoreError::unavailable(any::<std::io::Error>()))
    }
    async fn list_open(&self, _: Option<&Key>, _: usize) -> Result<Vec<Key>, StoreError> {
        any()
    }
    async fn age(&self) -> Result<Duration, StoreError> {
        any()
    }
}

fn values(record: bytes::Bytes, time: Duration) {
    let _: fn(usize) -> MemoryStore = MemoryStore::with_budget;
    let entry: Entry = Entry::new(Version::random(), record.clone(), Some(record.clone()), time);
    let _: (Version, &Bytes, Option<&Bytes>, Duration) =
        (entry.version(), entry.record(), entry.response(), entry.age());
    let write = Write::new(Version::random(), record.clone()).with_ttl(time).open().durable();
    let write: Write = write.with_response(ResponseWrite::Put(record, time));
    let _: (Version, &Bytes, Option<Duration>) = (write.version(), write.record(), write.ttl());
    let _: (bool, bool, &ResponseWrite) = (write.is_open(), write.is_durable(), write.response());
}

//! The store of a buyer's journal, whose swaps fail on request.

use e2e::spy::{Failure, SpyStore};
use x402_idempotency::store::{Fetch, Key, Store, Version, Write};

pub const WORKS: Option<Failure> = None;
pub const FAILS: Option<Failure> = Some(Failure::Refuse);
pub const LANDS_BUT_FAILS: Option<Failure> = Some(Failure::LoseAnswer);

pub fn journal_store() -> SpyStore {
    let store = SpyStore::with_racing_reads();
    plan(&store, []);
    store
}

/// Sets what the next swaps do. A purchase's first saves its payment, and its second ends the turn.
pub fn plan(store: &SpyStore, swaps: impl IntoIterator<Item = Option<Failure>>) {
    let mut swaps = Vec::from_iter(swaps).into_iter();
    store.fail(move |call| {
        assert_ne!(call.name, "remove", "a journal removes nothing");
        let swapped = call.write.as_ref().filter(|_| call.name == "swap")?;
        assert!(swapped.is_durable());
        swaps.next().flatten()
    });
}

/// Flips a bit in the first record that was inserted, and returns its key.
pub async fn damage(store: &SpyStore, byte: usize) -> Key {
    let key = store.take_calls().iter().find(|call| call.name == "insert").unwrap().key.unwrap();
    let entry = store.memory().get(&key, Fetch::Record).await.unwrap().unwrap();
    let mut bytes = entry.record().to_vec();
    bytes[byte] ^= 1;
    let write = Write::new(Version::random(), bytes.into()).open();
    assert!(store.memory().swap(&key, entry.version(), write).await.unwrap());
    key
}

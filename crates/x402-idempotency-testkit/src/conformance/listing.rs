//! The listing of open records.

use std::collections::BTreeMap;

use futures_util::future::try_join;
use x402_idempotency::store::{Key, Version, Write};

use super::subject::{Outcome, Subject, new_key, record, require};

pub(super) async fn only_open_records_are_listed(store: Subject) -> Outcome {
    let mut current = record("open").open();
    let key = store.put(&current).await?;
    let is_listed = async || -> Outcome<bool> { Ok(store.listed(100).await?.contains(&key)) };
    require(is_listed().await?, "an inserted open record was not listed")?;

    let lasting = Write::new(Version::random(), "never expires, but is not open".into());
    for next in [record("a").open(), record("b"), record("c").open(), lasting, record("d").open()] {
        store.replace(&key, &current, &next).await?;
        require(is_listed().await? == next.is_open(), "the listing did not follow a swap")?;
        current = next;
    }
    store.discard(&key, &current).await?;
    require(!is_listed().await?, "a removed record was listed")
}

pub(super) async fn pages_are_ordered_and_complete(store: Subject) -> Outcome {
    // The ends of the key space, and neighbours that differ only in their last bytes.
    let near = |start: u8| {
        let mut bytes = [start; 32];
        bytes[26..].copy_from_slice(&rand::random::<[u8; 6]>());
        Key::from_bytes(bytes)
    };
    let clustered = [0, 0, 0x7f, 0x7f, 0x7f, 0x80, 0xff, 0xff].map(near);
    let open = open_records(&store, clustered.into_iter().chain((0..24).map(|_| new_key()))).await?;

    for limit in [1, 7, 32, usize::MAX] {
        let listed = store.listed(limit).await?;
        require(open.keys().all(|key| listed.contains(key)), "an open record was on no page")?;
    }
    require(store.list_open(None, 0).await?.is_empty(), "a page was longer than its limit")?;
    let absent = near(0x7f);
    let rest = store.list_open(Some(&absent), usize::MAX).await?;
    let starts_there = open.keys().all(|key| rest.contains(key) == (*key > absent));
    require(starts_there, "a page after a key that has no record did not start there")?;
    discard_all(&store, open).await
}

pub(super) async fn listing_while_writing_misses_nothing(store: Subject) -> Outcome {
    let mut open = open_records(&store, (0..20).map(|_| new_key())).await?;
    let steady: Vec<_> = open.keys().copied().collect();
    for _ in 0..3 {
        // Records that close during the listing shift any store that pages by position.
        let passing = open_records(&store, (0..10).map(|_| new_key())).await?;
        let write = async {
            discard_all(&store, passing).await?;
            for (key, current) in &mut open {
                let renewal = record("renewed").open();
                store.replace(key, current, &renewal).await?;
                *current = renewal;
            }
            Ok(())
        };
        let (listed, ()) = try_join(store.listed(2), write).await?;
        require(steady.iter().all(|key| listed.contains(key)), "a record that stayed open was not listed")?;
    }
    discard_all(&store, open).await
}

async fn open_records(store: &Subject, keys: impl Iterator<Item = Key>) -> Outcome<BTreeMap<Key, Write>> {
    let records: BTreeMap<_, _> = keys.map(|key| (key, record("open").open())).collect();
    for (key, write) in &records {
        store.put_at(key, write).await?;
    }
    Ok(records)
}

async fn discard_all(store: &Subject, records: BTreeMap<Key, Write>) -> Outcome {
    for (key, write) in &records {
        store.discard(key, write).await?;
    }
    Ok(())
}

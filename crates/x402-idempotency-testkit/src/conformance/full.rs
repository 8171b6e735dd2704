//! A store with no room left.

use x402_idempotency::store::{Fetch, StoreError, Write};

use super::subject::{Outcome, Subject, new_key, record, require};

const FILLER_BYTES: usize = 4 << 10;
const MOST_FILLERS: usize = (256 << 20) / FILLER_BYTES;

pub(super) async fn full_store_refuses_only_new_records(store: Subject) -> Outcome {
    let claim = record([1; 200]);
    let under_way = store.put(&claim).await?;
    let mut stored = Vec::new();
    let refused = loop {
        require(stored.len() < MOST_FILLERS, "the store was not full after 256 MiB")?;
        let (key, filler) = (new_key(), record([2; FILLER_BYTES]));
        match store.insert(&key, filler.clone()).await {
            Ok(_) => stored.push((key, filler)),
            Err(StoreError::Full) => break key,
            Err(other) => return Err(format!("the error was not `Full`: {other}").into()),
        }
    };
    require(store.get(&refused, Fetch::Record).await?.is_none(), "an insert that was refused landed")?;

    for retry in [record("retry"), record([2; FILLER_BYTES]).likely_new()] {
        let found = store.insert(&under_way, retry).await?.map(|entry| entry.version());
        require(
            found == Some(claim.version()),
            "an insert on a full store did not return the record in place",
        )?;
    }
    let mut current: Write = claim;
    for next in [record([3; 2000]).open().durable(), record([4; 600])] {
        store.replace(&under_way, &current, &next).await?;
        current = next;
    }
    stored.push((under_way, current));

    for (key, write) in &stored {
        store.expect(key, write, None, "once the store was full").await?;
    }
    for (key, write) in &stored {
        store.discard(key, write).await?;
    }
    store.put(&record("there is room again")).await.map(drop)
}

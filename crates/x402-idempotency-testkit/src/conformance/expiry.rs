//! Time. Each bound allows for a slow machine: nothing here fails because a call took long.

use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::time::sleep;
use x402_idempotency::store::{Fetch, ResponseWrite};

use super::subject::{Outcome, Subject, record, require, response};

const SHORT: Duration = Duration::from_secs(1);
/// For clocks that tick coarsely.
const SLACK: Duration = Duration::from_millis(50);

pub(super) async fn record_expires_on_time(store: Subject) -> Outcome {
    let brief = record("brief").with_ttl(SHORT).with_response(response("answer"));
    let sent = Instant::now();
    let key = store.put(&brief).await?;
    // Each of these meets its expired record untouched, since a read might be what clears it away.
    let [swapped, removed, reused] =
        [store.put(&brief).await?, store.put(&brief).await?, store.put(&brief).await?];
    let due = Instant::now() + SHORT + SLACK;

    while Instant::now() < due {
        let is_there = store.read(&key).await?.is_some();
        require(is_there || sent.elapsed() + SLACK >= SHORT, "a record expired early")?;
        sleep(SLACK).await;
    }
    require(store.read(&key).await?.is_none(), "an expired record was read")?;
    require(!store.swap(&swapped, brief.version(), record("late")).await?, "an expired record was swapped")?;
    require(!store.remove(&removed, brief.version()).await?, "an expired record was removed")?;
    let successor = record("successor").with_response(ResponseWrite::Keep);
    store.put_at(&reused, &successor).await?;
    store.expect(&reused, &successor, None, "after an insert in place of an expired record").await
}

pub(super) async fn response_expires_before_its_record(store: Subject) -> Outcome {
    let first = record("first").with_response(ResponseWrite::Put(Bytes::from("brief"), SHORT));
    let (kept, replaced) = (store.put(&first).await?, store.put(&first).await?);
    let due = Instant::now() + SHORT + SLACK;
    let replacing = record("replacing").with_response(response("lasting"));
    store.replace(&replaced, &first, &replacing).await?;
    sleep(SHORT / 2).await;
    let keeping = record("keeping").open().with_response(ResponseWrite::Keep);
    store.replace(&kept, &first, &keeping).await?;

    sleep(due.saturating_duration_since(Instant::now())).await;
    store.expect(&kept, &keeping, None, "once a kept response had expired").await?;
    store
        .expect(&replaced, &replacing, Some(b"lasting"), "once a replaced response would have expired")
        .await?;
    store.discard(&kept, &keeping).await
}

pub(super) async fn swap_replaces_the_expiry(store: Subject) -> Outcome {
    let mut lasting = Vec::new();
    for next in [record("open").open(), record("longer")] {
        // On a slow machine the record can expire before the swap; then try again.
        let key = loop {
            let (brief, sent) = (record("brief").with_ttl(SHORT), Instant::now());
            let key = store.put(&brief).await?;
            match store.replace(&key, &brief, &next).await {
                Err(_) if sent.elapsed() + SLACK >= SHORT => {}
                outcome => break outcome.map(|()| key)?,
            }
        };
        lasting.push((key, next));
    }
    let open = record("open").open();
    let shortened = store.put(&open).await?;
    store.replace(&shortened, &open, &record("brief").with_ttl(SHORT)).await?;

    sleep(SHORT + SLACK).await;
    for (key, write) in lasting {
        store.expect(&key, &write, None, "once an expiry that a swap had lifted had passed").await?;
        store.discard(&key, &write).await?;
    }
    require(store.read(&shortened).await?.is_none(), "an expiry that a swap set had no effect")
}

pub(super) async fn ages_follow_the_clock(store: Subject) -> Outcome {
    let (asked, store_age) = (Instant::now(), store.age().await?);
    for (first, second) in [(record("a"), record("b").open()), (record("a").open(), record("b"))] {
        let key = store.put(&first).await?;
        let age = async || -> Outcome<Duration> {
            Ok(store.get(&key, Fetch::Record).await?.ok_or("the record was absent")?.age())
        };
        sleep(SHORT / 2).await;
        store.insert(&key, record("replay")).await?;
        require(
            age().await? + SLACK >= SHORT / 2,
            "a record's age was too short, so a lease would never end",
        )?;

        let sent = Instant::now();
        store.replace(&key, &first, &second).await?;
        require(
            age().await? <= sent.elapsed() + SLACK,
            "a record's age was longer than since its last write",
        )?;
        store.discard(&key, &second).await?;
    }
    require(store.age().await? <= store_age + asked.elapsed() + SLACK, "the store aged faster than the clock")
}

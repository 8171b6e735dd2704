//! One caller at a time.

use std::time::Duration;

use bytes::Bytes;
use x402_idempotency::store::{Fetch, ResponseWrite, Version};

use super::subject::{Outcome, Subject, compare, new_key, record, require, response};

pub(super) async fn insert_keeps_the_first_record(store: Subject) -> Outcome {
    require(store.read(&new_key()).await?.is_none(), "a new key had a record")?;
    let first = record("first").with_response(response("answer"));
    let key = store.put(&first).await?;

    let found = store.insert(&key, record("second").open().with_response(response("other"))).await?;
    compare(found, &first, Some(b"answer"), "in the answer to a second insert")?;
    store.expect(&key, &first, Some(b"answer"), "after a second insert").await?;
    require(!store.listed(100).await?.contains(&key), "an insert that lost made the record open")?;
    compare(store.get(&key, Fetch::Record).await?, &first, None, "when only the record was fetched")
}

pub(super) async fn hint_of_a_new_key_changes_no_answer(store: Subject) -> Outcome {
    let first = record("first").with_response(response("answer")).likely_new();
    let key = store.put(&first).await?;
    require(store.insert(&key, first.clone()).await?.is_none(), "an insert sent twice lost to itself")?;
    let found = store.insert(&key, record("second").likely_new()).await?;
    compare(found, &first, Some(b"answer"), "in the answer to a second insert")?;
    store.expect(&key, &first, Some(b"answer"), "after a second insert").await
}

pub(super) async fn bytes_come_back_unchanged(store: Subject) -> Outcome {
    let every_byte = |length: usize| (0..=u8::MAX).cycle().take(length).collect::<Vec<_>>();
    for (record_bytes, response_bytes) in [(0, 0), (1, 1), (256, 256), (64 << 10, 1 << 20)] {
        let body = every_byte(response_bytes);
        let put = ResponseWrite::Put(Bytes::from(body.clone()), Duration::MAX);
        let longest = record(every_byte(record_bytes)).with_ttl(Duration::MAX).with_response(put);
        let key = store.put(&longest).await?;
        store.expect(&key, &longest, Some(&body), "after an insert with the longest lifetimes").await?;

        let open = record(every_byte(record_bytes)).open().durable().with_response(response(&body));
        store.replace(&key, &longest, &open).await?;
        store.expect(&key, &open, Some(&body), "after a swap").await?;
        store.discard(&key, &open).await?;
    }
    Ok(())
}

pub(super) async fn stale_version_changes_nothing(store: Subject) -> Outcome {
    let (old, current) = (record("old"), record("current").with_response(response("answer")));
    let key = store.put(&old).await?;
    store.replace(&key, &old, &current).await?;

    let mut nearly = *current.version().as_bytes();
    nearly[15] ^= 1;
    for stale in [old.version(), Version::from_bytes(nearly)] {
        require(!store.swap(&key, stale, record("late")).await?, "a swap at a stale version succeeded")?;
        require(!store.remove(&key, stale).await?, "a removal at a stale version succeeded")?;
    }
    store.expect(&key, &current, Some(b"answer"), "after writes at a stale version").await?;

    store.discard(&key, &current).await?;
    require(
        !store.swap(&key, current.version(), record("late")).await?,
        "a swap on an absent key succeeded",
    )?;
    require(store.read(&key).await?.is_none(), "a swap brought a removed record back")
}

pub(super) async fn write_sent_twice_has_one_effect(store: Subject) -> Outcome {
    let (first, second, third) = (record("first").durable(), record("second").durable(), record("third"));
    let key = store.put(&first).await?;
    require(store.insert(&key, first.clone()).await?.is_none(), "an insert sent twice lost to itself")?;

    store.replace(&key, &first, &second).await?;
    require(store.swap(&key, first.version(), second.clone()).await?, "a swap sent twice lost to itself")?;
    store.expect(&key, &second, None, "after a swap sent twice").await?;

    store.replace(&key, &second, &third).await?;
    require(!store.swap(&key, first.version(), second).await?, "a late copy of a swap succeeded")?;
    compare(store.insert(&key, first).await?, &third, None, "in the answer to a late copy of an insert")?;

    store.discard(&key, &third).await?;
    let successor = record("successor");
    store.put_at(&key, &successor).await?;
    require(!store.remove(&key, third.version()).await?, "a late copy of a removal succeeded")?;
    store.expect(&key, &successor, None, "after a late copy of a removal").await
}

pub(super) async fn response_is_kept_replaced_or_cleared(store: Subject) -> Outcome {
    let mut current = record("start").with_response(ResponseWrite::Keep);
    let key = store.put(&current).await?;
    for (change, expected) in [
        (ResponseWrite::Keep, None),
        (response("staged"), Some("staged")),
        (ResponseWrite::Keep, Some("staged")),
        (response("sent"), Some("sent")),
        (ResponseWrite::Clear, None),
        (ResponseWrite::Keep, None),
    ] {
        let when = format!("after a swap with {change:?}");
        let next = record(&when).with_response(change);
        store.replace(&key, &current, &next).await?;
        store.expect(&key, &next, expected.map(str::as_bytes), &when).await?;
        current = next;
    }
    Ok(())
}

pub(super) async fn removal_takes_the_response_too(store: Subject) -> Outcome {
    let first = record("first").with_response(response("answer"));
    let key = store.put(&first).await?;
    store.discard(&key, &first).await?;
    require(store.read(&key).await?.is_none(), "a removed record was still there")?;
    require(!store.remove(&key, first.version()).await?, "a removal on an absent key succeeded")?;

    let successor = record("successor").with_response(ResponseWrite::Keep);
    store.put_at(&key, &successor).await?;
    store.expect(&key, &successor, None, "after a removal and a new insert").await
}

//! Many callers on one key.

use x402_idempotency::store::Write;

use super::subject::{Outcome, Subject, compare, new_key, record, require, response, together};

const ROUNDS: usize = 10;
const RACERS: usize = 16;

fn entrants() -> Vec<Write> {
    (0..RACERS).map(|racer| record(racer.to_string()).with_response(response(racer.to_string()))).collect()
}

pub(super) async fn one_insert_wins(store: Subject) -> Outcome {
    for _ in 0..ROUNDS {
        let (key, writes) = (new_key(), entrants());
        let answers = together(writes.iter().cloned().map(|write| {
            let store = store.clone();
            async move { Ok(store.insert(&key, write).await?) }
        }))
        .await?;

        let winner = &writes[only_winner(answers.iter().map(Option::is_none))?];
        store.expect(&key, winner, Some(winner.record()), "after a race of inserts").await?;
        for found in answers.into_iter().flatten() {
            compare(Some(found), winner, Some(winner.record()), "in the answer to an insert that lost")?;
        }
    }
    Ok(())
}

pub(super) async fn one_swap_or_removal_wins(store: Subject) -> Outcome {
    for round in 0..ROUNDS {
        let (first, writes) = (record("first"), entrants());
        let (key, expected) = (store.put(&first).await?, first.version());
        let removes = |racer: usize| (racer + round).is_multiple_of(4);
        let answers = together(writes.iter().cloned().enumerate().map(|(racer, write)| {
            let (store, removes) = (store.clone(), removes(racer));
            async move {
                Ok(if removes {
                    store.remove(&key, expected).await?
                } else {
                    store.swap(&key, expected, write).await?
                })
            }
        }))
        .await?;

        let winner = only_winner(answers.into_iter())?;
        if removes(winner) {
            require(store.read(&key).await?.is_none(), "a removal won, but the record was there")?;
        } else {
            store
                .expect(&key, &writes[winner], Some(writes[winner].record()), "after a race of swaps")
                .await?;
        }
    }
    Ok(())
}

/// Each racer adds to a count that is written as both the record and the response.
pub(super) async fn no_update_is_lost_or_torn(store: Subject) -> Outcome {
    const COUNTERS: u64 = 4;
    const EACH: u64 = 15;
    let counted = |count: u64| record(count.to_be_bytes()).with_response(response(count.to_be_bytes()));
    let key = store.put(&counted(0)).await?;
    together((0..COUNTERS).map(|_| {
        let store = store.clone();
        async move {
            let mut added = 0;
            while added < EACH {
                let entry = store.read(&key).await?.ok_or("the record vanished between swaps")?;
                let is_whole = entry.response().is_none_or(|response| response == entry.record());
                require(is_whole, "a read mixed one write's record with another's response")?;
                let count = u64::from_be_bytes(entry.record()[..].try_into()?);
                added += u64::from(store.swap(&key, entry.version(), counted(count + 1)).await?);
            }
            Ok(())
        }
    }))
    .await?;
    let total =
        store.read(&key).await?.is_some_and(|entry| entry.record()[..] == (COUNTERS * EACH).to_be_bytes());
    require(total, "the swaps that succeeded did not add up")
}

fn only_winner(won: impl Iterator<Item = bool>) -> Outcome<usize> {
    match won.enumerate().filter_map(|(racer, won)| won.then_some(racer)).collect::<Vec<_>>()[..] {
        [winner] => Ok(winner),
        ref winners => Err(format!("{} of {RACERS} racing writes succeeded", winners.len()).into()),
    }
}

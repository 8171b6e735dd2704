//! Calls that share one statement behave as they would alone.

use e2e::{process::eventually, servers::Postgres};
use futures_util::future::join_all;
use sqlx::PgPool;
use x402_idempotency::store::{Fetch, Store, Version};
use x402_idempotency_sql::SqlStore;

use crate::support::{HOUR, new_key, record, response, sql_store, sqlite};

/// More than fit in one group.
const CALLS: usize = 100;

async fn assert_each_call_gets_its_own_answer(store: &SqlStore) {
    let first: Vec<_> = (0..CALLS).map(|index| (new_key(), record(format!("first {index}")))).collect();
    let taken = first.iter().step_by(2).map(|(key, write)| store.insert(key, write.clone()));
    assert!(join_all(taken).await.iter().all(|found| matches!(found, Ok(None))));

    let inserts = join_all(first.iter().map(|(key, _)| store.insert(key, record("second")))).await;
    for (index, found) in inserts.into_iter().enumerate() {
        let in_the_way = found.unwrap().map(|entry| entry.record().clone());
        assert_eq!(in_the_way, (index % 2 == 0).then(|| format!("first {index}").into()));
    }

    // Only the first writes that won have the version that these swaps expect. Some are too long to share.
    let body = |index: usize| index.to_string().repeat(if index.is_multiple_of(10) { 70_000 } else { 1 });
    let swaps = first.iter().enumerate().map(|(index, (key, write))| {
        store.swap(key, write.version(), record("third").with_response(response(body(index), HOUR)))
    });
    for (index, swapped) in join_all(swaps).await.into_iter().enumerate() {
        assert_eq!(swapped.unwrap(), index % 2 == 0, "swap {index}");
    }
    let reads = join_all(first.iter().map(|(key, _)| store.get(key, Fetch::WithResponse))).await;
    for (index, entry) in reads.into_iter().enumerate() {
        assert_eq!(entry.unwrap().unwrap().response().cloned(), (index % 2 == 0).then(|| body(index).into()));
    }
}

/// Every other swap and removal is at a stale version.
async fn assert_kinds_of_write_share_a_statement_and_keep_apart(store: &SqlStore) {
    let claims: Vec<_> = (0..CALLS).map(|_| (new_key(), record("claim"))).collect();
    for (_, (key, claim)) in claims.iter().enumerate().filter(|(index, _)| index % 3 > 0) {
        store.insert(key, claim.clone()).await.unwrap();
    }
    let writes = claims.iter().enumerate().map(async |(index, (key, claim))| {
        let expected = if index % 2 == 0 { claim.version() } else { Version::random() };
        match index % 3 {
            0 => store.insert(key, record("inserted").likely_new()).await.unwrap().is_none(),
            1 => store.swap(key, expected, record("swapped")).await.unwrap(),
            _ => store.remove(key, expected).await.unwrap(),
        }
    });
    for (index, has_landed) in join_all(writes).await.into_iter().enumerate() {
        assert_eq!(has_landed, index % 3 == 0 || index % 2 == 0, "write {index}");
        let left =
            if has_landed { [Some("inserted"), Some("swapped"), None][index % 3] } else { Some("claim") };
        let entry = store.get(&claims[index].0, Fetch::Record).await.unwrap();
        assert_eq!(entry.map(|entry| entry.record().clone()), left.map(Into::into), "write {index}");
    }
}

async fn assert_one_call_wins_a_key(store: &SqlStore) {
    let key = new_key();
    let inserts = join_all((0..CALLS).map(|_| store.insert(&key, record("claim")))).await;
    assert_eq!(inserts.iter().filter(|found| found.as_ref().unwrap().is_none()).count(), 1);

    let version = store.get(&key, Fetch::Record).await.unwrap().unwrap().version();
    let swaps = join_all((0..CALLS).map(|_| store.swap(&key, version, record("paid")))).await;
    assert_eq!(swaps.iter().filter(|swapped| *swapped.as_ref().unwrap()).count(), 1);
}

#[tokio::test]
async fn sqlite_keeps_grouped_calls_apart() {
    let (_folder, url) = sqlite();
    let store = sql_store(&url).await;
    assert_each_call_gets_its_own_answer(&store).await;
    assert_kinds_of_write_share_a_statement_and_keep_apart(&store).await;
    assert_one_call_wins_a_key(&store).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_keeps_grouped_calls_apart() {
    let server = Postgres::start();
    let store = sql_store(&server.url()).await;
    assert_each_call_gets_its_own_answer(&store).await;
    assert_kinds_of_write_share_a_statement_and_keep_apart(&store).await;
    assert_one_call_wins_a_key(&store).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn locked_row_holds_up_only_its_own_call() {
    let server = Postgres::start();
    let store = sql_store(&server.url()).await;
    let claims: Vec<_> = (0..10).map(|_| (new_key(), record("claim"))).collect();
    store.insert(&claims[0].0, claims[0].1.clone()).await.unwrap();
    let mut lock = PgPool::connect(&server.url()).await.unwrap().begin().await.unwrap();
    sqlx::query("SELECT FROM x402_records FOR UPDATE").execute(&mut *lock).await.unwrap();
    for (key, claim) in &claims[1..] {
        store.insert(key, claim.clone()).await.unwrap();
    }

    let swaps = join_all(claims.iter().map(|(key, claim)| store.swap(key, claim.version(), record("paid"))));
    let unlock = async {
        for (key, _) in &claims[1..] {
            eventually("a write beside the locked row", async || {
                store.get(key, Fetch::Record).await.unwrap().filter(|entry| entry.record() == "paid")
            })
            .await;
        }
        lock.rollback().await.unwrap();
    };
    let (swaps, ()) = tokio::join!(swaps, unlock);
    assert!(swaps.iter().all(|swapped| matches!(swapped, Ok(true))), "{swaps:?}");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn postgres_store_outlives_the_runtime_that_opened_it() {
    let (server, runtime) = (Postgres::start(), || tokio::runtime::Runtime::new().unwrap());
    let (store, key) = (runtime().block_on(sql_store(&server.url())), new_key());
    // The connections of the runtime that has gone may each fail once.
    runtime().block_on(eventually("an insert", async || store.insert(&key, record("claim")).await.ok()));
    runtime().block_on(eventually("a read", async || store.get(&key, Fetch::Record).await.ok()?));
}

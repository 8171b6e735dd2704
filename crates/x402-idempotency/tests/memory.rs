//! The memory store's bound, measured at the allocator.

mod common;

use std::{
    alloc::System,
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use cap::Cap;
use tokio::sync::Mutex;
use tower::{Layer, ServiceExt, service_fn};
use x402_idempotency::{
    Idempotency,
    store::{Bytes, Fetch, Key, MemoryStore, ResponseWrite, Store, Version, Write},
};

#[global_allocator]
static ALLOCATOR: Cap<System> = Cap::new(System, usize::MAX);

/// The allocator counts for the whole process.
static ONE_AT_A_TIME: Mutex<()> = Mutex::const_new(());

/// Makes a purchase and returns its status, asserting that the heap stays within `budget`, and that
/// responses never use the half that records have left free.
fn seller(budget: usize, response_bytes: usize, charges: Arc<AtomicUsize>) -> impl AsyncFn(usize) -> u16 {
    let before = ALLOCATOR.allocated();
    let records = charges.clone();
    let paywall = service_fn(move |_| {
        charges.fetch_add(1, Relaxed);
        async move { Ok::<_, Infallible>(common::paid_response(vec![b'x'; response_bytes])) }
    });
    // A fixed time makes every record the same length.
    let clock = || std::time::UNIX_EPOCH + Duration::new(1_798_176_000, 500_000_000);
    let seller =
        Idempotency::builder(MemoryStore::with_budget(budget)).clock(clock).build().layer().layer(paywall);
    async move |number| {
        let status =
            seller.clone().oneshot(common::paid_request(&common::payment(number))).await.unwrap().status();
        let used = ALLOCATOR.allocated().saturating_sub(before);
        let allowed = budget.min(budget / 2 + (records.load(Relaxed) + 128) * 1024);
        assert!(used <= allowed, "{used} bytes of {allowed} at purchase {number}");
        status.as_u16()
    }
}

/// Returns how many of the purchases were taken.
async fn fill(purchases: usize, budget: usize, response_bytes: usize) -> usize {
    let _alone = ONE_AT_A_TIME.lock().await;
    let charges = Arc::new(AtomicUsize::new(0));
    let mut paid = Vec::with_capacity(purchases);
    let buy = seller(budget, response_bytes, charges.clone());
    for number in 0..purchases {
        match buy(number).await {
            200 => paid.push(number),
            status => assert_eq!(status, 503),
        }
    }
    for number in &paid {
        assert!(matches!(buy(*number).await, 200 | 410));
    }
    assert_eq!(charges.load(Relaxed), paid.len());
    assert_eq!(buy(paid[paid.len() - 1]).await, 200, "the newest response is kept");
    paid.len()
}

#[tokio::test]
#[ignore = "slow without --release"]
async fn a_million_identifiers_stay_within_the_budget_and_none_is_charged_again() {
    let paid = fill(1_000_000, 256 << 20, 1024).await;
    println!("{paid} purchases were taken");
    assert!((120_000..1_000_000).contains(&paid));
}

#[tokio::test]
async fn records_fill_their_half_at_under_a_kibibyte_each() {
    assert!((1920..5000).contains(&fill(5000, 4 << 20, 1024).await));
}

#[tokio::test]
async fn responses_are_evicted_to_make_room_and_records_are_not() {
    assert_eq!(fill(500, 16 << 20, 1 << 20).await, 500);
    assert_eq!(fill(100, 5 << 20, 1_000_000).await, 100);
    assert_eq!(fill(2000, 8 << 20, 30_000).await, 2000);
}

#[tokio::test]
async fn responses_that_were_replaced_take_no_room_from_others() {
    let _alone = ONE_AT_A_TIME.lock().await;
    let store = MemoryStore::with_budget(8 << 20);
    let write = |version| {
        Write::new(version, Bytes::new())
            .with_response(ResponseWrite::Put(vec![0; 1000].into(), Duration::MAX))
    };
    let keys: Vec<_> = (0..1500).map(|_| Key::from_bytes(rand::random())).collect();
    for key in &keys {
        let versions = [(); 5].map(|()| Version::random());
        store.insert(key, write(versions[0])).await.unwrap();
        for pair in versions.windows(2) {
            assert!(store.swap(key, pair[0], write(pair[1])).await.unwrap());
        }
    }
    for key in &keys {
        assert!(store.get(key, Fetch::WithResponse).await.unwrap().unwrap().response().is_some());
    }
}

#[tokio::test(start_paused = true)]
async fn expired_purchases_give_their_room_back() {
    let _alone = ONE_AT_A_TIME.lock().await;
    let buy = seller(1 << 20, 1024, Arc::default());
    let mut taken = Vec::new();
    for week in 0..4 {
        let mut count = 0;
        while buy(week * 10_000 + count).await == 200 {
            count += 1;
        }
        taken.push(count);
        tokio::time::advance(Duration::from_secs(7 * 24 * 60 * 60)).await;
    }
    assert!(taken[0] > 400 && taken.iter().all(|count| *count == taken[0]), "{taken:?}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn writers_that_evict_each_others_responses_all_finish() {
    let _alone = ONE_AT_A_TIME.lock().await;
    let store = MemoryStore::with_budget(1 << 20);
    let churn = async |store: MemoryStore| {
        let mut written = std::collections::VecDeque::new();
        for _ in 0..20_000 {
            let (key, version) = (Key::from_bytes(rand::random()), Version::random());
            let response = ResponseWrite::Put(vec![0; 3000].into(), Duration::MAX);
            store.insert(&key, Write::new(version, Bytes::new()).with_response(response)).await.unwrap();
            written.push_back((key, version));
            if written.len() > 100
                && let Some((key, version)) = written.swap_remove_front(rand::random_range(0..100))
            {
                assert!(store.remove(&key, version).await.unwrap());
            }
        }
    };
    for writer in [(); 4].map(|()| tokio::spawn(churn(store.clone()))) {
        writer.await.unwrap();
    }
}

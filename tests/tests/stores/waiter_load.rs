//! What a waiter's read costs Redis. `traffic/load.rs` counts the reads.

use e2e::servers::Redis;
use x402_idempotency::store::{Fetch, Store};

use crate::support::{HOUR, fill, record, redis_store};

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_read_is_three_commands() {
    let server = Redis::start();
    let store = redis_store(&server.url()).await;
    let commands = || server.info("total_commands_processed").parse::<usize>().unwrap();
    for write in [record("running").with_ttl(HOUR), record("settling").open()] {
        let key = fill(&store, 1, || write.clone()).await[0];
        let before = commands();
        for _ in 0..100 {
            store.get(&key, Fetch::Record).await.unwrap().unwrap();
        }
        assert_eq!((commands() - before) / 100, 3);
    }
}

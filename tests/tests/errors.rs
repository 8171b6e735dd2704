//! An error prints its cause or returns it as its source, so that a report of the whole chain says it once.

use std::{error::Error, iter::successors};

use e2e::servers::free_port;
use x402_idempotency::{operator::OperatorError, store::StoreError};
use x402_idempotency_redis::RedisStore;
use x402_idempotency_reqwest::Error as BuyerError;
use x402_idempotency_seller::Seller;
use x402_idempotency_sql::SqlStore;

#[track_caller]
fn assert_says_once(error: &dyn Error, cause: &str) {
    let chain: Vec<_> = successors(Some(error), |&error| error.source()).map(ToString::to_string).collect();
    assert_eq!(chain.join(": ").matches(cause).count(), 1, "{chain:?}");
}

#[tokio::test]
async fn each_cause_is_said_once() {
    let down = || StoreError::unavailable("the cause");
    assert_says_once(&down(), "the cause");
    assert_says_once(&OperatorError::from(down()), "the cause");
    assert_says_once(&BuyerError::from(down()), "the cause");

    let redis = format!("redis://127.0.0.1:{}", free_port());
    assert_says_once(&RedisStore::connect(&redis).await.unwrap_err(), "refused");
    assert_says_once(&Seller::builder().without_rpc().store_url(redis).open().await.unwrap_err(), "refused");

    let folder = tempfile::tempdir().unwrap();
    let sqlite = format!("sqlite://{}/missing/store.db", folder.path().display());
    assert_says_once(&SqlStore::connect(&sqlite).await.unwrap_err(), "No such file");
}

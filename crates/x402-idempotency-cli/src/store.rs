use std::{sync::Arc, time::Duration};

use x402_idempotency::{BoxError, store::Store};
use x402_idempotency_redis::RedisStore;
use x402_idempotency_sql::SqlStore;

/// A person can wait longer than a buyer, and is often further from the store.
pub const TIMEOUT: Duration = Duration::from_secs(10);

pub struct Opened {
    pub store: Arc<dyn Store>,
    pub warnings: Vec<String>,
}

pub async fn open(url: &str, create: bool) -> Result<Opened, BoxError> {
    if url.starts_with("redis") || url.starts_with("valkey") {
        let store = RedisStore::builder().timeout(TIMEOUT).connect(url).await?;
        Ok(Opened { warnings: texts(store.warnings()), store: Arc::new(store) })
    } else if url.starts_with("sqlite") || url.starts_with("postgres") {
        let store = SqlStore::builder().timeout(TIMEOUT).create(create).connect(url).await?;
        Ok(Opened { warnings: texts(store.warnings()), store: Arc::new(store) })
    } else {
        Err("a store's URL starts with redis, sqlite or postgres. A memory store can only be reached from \
             inside its seller, through `Idempotency::operator`"
            .into())
    }
}

fn texts(warnings: &[impl ToString]) -> Vec<String> {
    warnings.iter().map(ToString::to_string).collect()
}

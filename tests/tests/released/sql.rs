//! `x402-idempotency-sql`.

use std::{
    error::Error,
    fmt::{Debug, Display},
    time::Duration,
};

use x402_idempotency::{
    BoxError,
    store::{DurableStore, StoreError},
};
use x402_idempotency_sql::{
    ConnectError, SqlStore, SqlStoreBuilder, Warning,
    sqlx::{PgPool, SqlitePool},
};

use crate::{any, spawnable};

has!(SqlStore: Clone + Debug + DurableStore);
has!(SqlStoreBuilder: Clone + Debug + Default);
has!(Warning: Clone + Debug + Display + Eq);
has!(ConnectError: Error + From<sqlx::Error>);

fn set_up(store: SqlStore, connections: u32, bytes: u64) {
    let builder = SqlStore::builder().table("").table(String::new()).timeout(Duration::ZERO);
    let builder: SqlStoreBuilder = builder.max_connections(connections).max_bytes(bytes).create(true);
    spawnable(async move {
        let _: Result<SqlStore, ConnectError> = SqlStore::connect("").await;
        let _: Result<SqlStore, ConnectError> = builder.clone().connect("").await;
        let _: Result<SqlStore, ConnectError> = builder.clone().connect_postgres(any::<PgPool>()).await;
        let _: Result<SqlStore, ConnectError> = builder.connect_sqlite(any::<SqlitePool>()).await;
        let _: Result<u64, StoreError> = store.remove_expired().await;
    });
    let _: fn(&SqlStore) -> &[Warning] = SqlStore::warnings;
}

fn variants(error: ConnectError) {
    let _ = [Warning::NoFsync, Warning::LazySync];
    let _ = [ConnectError::Missing, ConnectError::Standby];
    match error {
        ConnectError::InvalidSettings { expected, .. } => _ = Some::<&'static str>(expected),
        ConnectError::Unavailable { source, .. } => drop::<BoxError>(source),
        ConnectError::UnknownLayout { layout, .. } => _ = Some::<i64>(layout),
        _ => {}
    }
}

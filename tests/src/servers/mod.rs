//! Real store servers, each on a free loopback port and in a temporary folder. Dropping one stops it.
//!
//! The calls block until the server is ready. `tests/setup/stores.sh` finds the programs.

mod cluster;
mod endpoint;
mod nginx;
mod pgbouncer;
mod postgres;
mod redis;
mod s3;
mod sentinel;
mod tls;

use std::{
    net::{Ipv4Addr, TcpListener},
    sync::{
        LazyLock,
        atomic::{AtomicU16, Ordering},
    },
    time::{Duration, Instant},
};

pub use self::{
    cluster::Cluster,
    endpoint::Endpoint,
    nginx::Nginx,
    pgbouncer::PgBouncer,
    postgres::Postgres,
    redis::{DURABLE, Redis},
    s3::S3,
    sentinel::Sentinel,
    tls::Tls,
};
use crate::process::PATIENCE;

/// The password of every server that has one.
pub const PASSWORD: &str = "test-only-password";

/// A port that nothing listens on. It is below the range that outgoing connections draw from, so
/// it is still free when a killed server comes back.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| AtomicU16::new(rand::random_range(10_000..28_000)));
    loop {
        let port = NEXT.fetch_add(1, Ordering::Relaxed);
        if TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok() {
            return port;
        }
    }
}

#[track_caller]
fn block_until(what: &str, mut is_done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_done() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

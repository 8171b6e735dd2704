use std::collections::HashMap;

use super::{PASSWORD, Redis, Tls, block_until, redis::url};

/// A primary and its replica, watched by three Sentinels under the name `main`.
#[derive(Debug)]
pub struct Sentinel {
    /// The first primary.
    pub primary: Redis,
    /// Its replica.
    pub replica: Redis,
    /// The Sentinels.
    pub sentinels: Vec<Redis>,
    is_secured: bool,
}

impl Sentinel {
    /// Starts them, and waits until a failover can work.
    pub fn start(tls: Option<&Tls>) -> Self {
        let primary = Redis::start_secured(&[], tls);
        let replica = Redis::start_secured(&[&format!("replicaof 127.0.0.1 {}", primary.port())], tls);
        primary.wait_for_replicas(1);

        let monitor = format!("sentinel monitor main 127.0.0.1 {} 2", primary.port());
        let password = format!("sentinel auth-pass main {PASSWORD}");
        let mut settings = vec![
            &monitor,
            "sentinel down-after-milliseconds main 3000",
            "sentinel failover-timeout main 5000",
        ];
        settings.extend(tls.map(|_| password.as_str()));
        let sentinels: Vec<_> =
            (0..3).map(|_| Redis::launch("redis-server", &settings, tls, &["--sentinel"])).collect();
        for sentinel in &sentinels {
            block_until("the Sentinels to find each other", || {
                let state: HashMap<String, String> = sentinel.run("SENTINEL MASTER main");
                state["num-other-sentinels"] == "2" && state["num-slaves"] == "1"
            });
        }
        Self { primary, replica, sentinels, is_secured: tls.is_some() }
    }

    /// Such as `redis+sentinel://127.0.0.1:20123,127.0.0.1:20124/main`.
    pub fn url(&self) -> String {
        let url = url("+sentinel", &self.sentinels.iter().collect::<Vec<_>>(), "/main");
        if self.is_secured { format!("{url}&sentinel_password={PASSWORD}") } else { url }
    }
}

//! The flags of `proxy`. What can hold a secret is taken as plain text and read later, since clap quotes a value
//! that it refuses.

use std::{ffi::OsString, path::PathBuf, time::Duration};

use clap::{Args, builder::BoolishValueParser};

use crate::nodes::NodeUrls;

#[derive(Args)]
#[command(mut_arg("rpc", |rpc| rpc.help(
    "A node that is asked about a payment whose answer was lost. Repeat it for each chain. `--rpc none` starts with no \
     node, and such a buyer can then get 503 until you resolve the purchase by hand"
)))]
pub struct ProxyOptions {
    /// Where buyers connect, such as 0.0.0.0:8402. With a command, it is 0.0.0.0:$PORT by default
    #[arg(long, value_name = "ADDRESS", env = "X402_IDEMPOTENCY_LISTEN")]
    pub listen: Option<String>,
    /// An app that you start yourself, such as http://127.0.0.1:3000 or https://app.example
    #[arg(long, value_name = "URL", env = "X402_IDEMPOTENCY_UPSTREAM", hide_env_values = true)]
    pub upstream: Option<String>,
    /// The real facilitator. Repeat it for each that the paywall had, in the same order
    #[arg(long, value_name = "URL", required = true, value_delimiter = ' ')]
    #[arg(env = "X402_IDEMPOTENCY_FACILITATOR", hide_env_values = true)]
    pub facilitator: Vec<String>,
    /// What the paywall of an app that you start yourself takes for its facilitator, such as 127.0.0.1:8403
    #[arg(long, value_name = "ADDRESS", env = "X402_IDEMPOTENCY_FACILITATOR_LISTEN")]
    pub facilitator_listen: Option<String>,
    /// For an app that runs elsewhere: the path, such as /_x402, at which its paywall calls the buyers' listener. Each call
    /// needs `Authorization: Bearer` with the token in X402_IDEMPOTENCY_FACILITATOR_TOKEN, of at least 16 characters
    #[arg(long, value_name = "PATH", env = "X402_IDEMPOTENCY_FACILITATOR_PATH", conflicts_with = "command")]
    pub facilitator_path: Option<String>,
    /// Where probes find /health, /ready and /metrics, and nothing that settles
    #[arg(long, value_name = "ADDRESS", env = "X402_IDEMPOTENCY_ADMIN_LISTEN")]
    pub admin_listen: Option<String>,
    #[command(flatten)]
    pub nodes: NodeUrls,
    /// A TOML file of settings by path
    #[arg(long, value_name = "FILE", env = "X402_IDEMPOTENCY_CONFIG")]
    pub config: Option<PathBuf>,
    /// Keeps this seller apart from others on the store
    #[arg(long, env = "X402_IDEMPOTENCY_NAMESPACE")]
    pub namespace: Option<String>,
    /// Log lines of JSON, as --json does
    #[arg(long, env = "X402_IDEMPOTENCY_JSON_LOGS", value_parser = BoolishValueParser::new())]
    pub json_logs: bool,
    /// Keep the X-Forwarded-* headers of a load balancer in front
    #[arg(long, env = "X402_IDEMPOTENCY_TRUST_FORWARDED", value_parser = BoolishValueParser::new())]
    pub trust_forwarded: bool,
    /// Allow a --facilitator-listen that is not on loopback. No buyer must be able to reach it
    #[arg(long, env = "X402_IDEMPOTENCY_EXPOSE_FACILITATOR_LISTENER", value_parser = BoolishValueParser::new())]
    pub expose_facilitator_listener: bool,

    /// A header for each call to the facilitator, as 'Name: value'. Repeat it, or give one to a line. With several
    /// facilitators, write 'URL Name: value'
    #[arg(long, value_name = "HEADER", help_heading = SECRETS, value_delimiter = '\n')]
    #[arg(env = "X402_IDEMPOTENCY_FACILITATOR_HEADER", hide_env_values = true)]
    pub facilitator_header: Vec<String>,
    /// The id of an API key for Coinbase's facilitator. With several facilitators, write 'URL ID'
    #[arg(long, value_name = "ID", help_heading = SECRETS, requires = "coinbase_key_secret")]
    #[arg(env = "X402_IDEMPOTENCY_COINBASE_KEY_ID", hide_env_values = true)]
    pub coinbase_key_id: Option<String>,
    /// That key's secret
    #[arg(long, value_name = "SECRET", help_heading = SECRETS, requires = "coinbase_key_id")]
    #[arg(env = "X402_IDEMPOTENCY_COINBASE_KEY_SECRET", hide_env_values = true, allow_hyphen_values = true)]
    pub coinbase_key_secret: Option<String>,
    /// Post each sale here, until the answer is 2xx
    #[arg(long, value_name = "URL", help_heading = SECRETS, requires = "webhook_secret")]
    #[arg(env = "X402_IDEMPOTENCY_WEBHOOK", hide_env_values = true)]
    pub webhook: Option<String>,
    /// What those posts are signed with
    #[arg(long, value_name = "SECRET", help_heading = SECRETS, requires = "webhook")]
    #[arg(env = "X402_IDEMPOTENCY_WEBHOOK_SECRET", hide_env_values = true, allow_hyphen_values = true)]
    pub webhook_secret: Option<String>,

    /// How long a dead proxy holds a purchase up [default: 15s]
    #[arg(long, value_name = "TIME", help_heading = LIMITS, value_parser = period)]
    #[arg(env = "X402_IDEMPOTENCY_LEASE")]
    pub lease: Option<Duration>,
    /// How long a paid purchase is remembered [default: 7days]
    #[arg(long, value_name = "TIME", help_heading = LIMITS, value_parser = period)]
    #[arg(env = "X402_IDEMPOTENCY_RECORD_TTL")]
    pub record_ttl: Option<Duration>,
    /// How long one verify or settle call may take [default: 90s]
    #[arg(long, value_name = "TIME", help_heading = LIMITS, value_parser = period)]
    #[arg(env = "X402_IDEMPOTENCY_FACILITATOR_TIMEOUT")]
    pub facilitator_timeout: Option<Duration>,
    /// How long the app may be silent before its response begins [default: 5m, and at most half the idle timeout]
    #[arg(long, value_name = "TIME", help_heading = LIMITS, value_parser = period)]
    #[arg(env = "X402_IDEMPOTENCY_UPSTREAM_TIMEOUT")]
    pub upstream_timeout: Option<Duration>,
    /// How long a connection may wait for a request's head [default: 75s]
    #[arg(long, value_name = "TIME", help_heading = LIMITS, value_parser = period)]
    #[arg(env = "X402_IDEMPOTENCY_HEADER_TIMEOUT")]
    pub header_timeout: Option<Duration>,
    /// How long a connection may move no byte [default: 10m]
    #[arg(long, value_name = "TIME", help_heading = LIMITS, value_parser = period)]
    #[arg(env = "X402_IDEMPOTENCY_IDLE_TIMEOUT")]
    pub idle_timeout: Option<Duration>,
    /// How long SIGTERM waits for the requests under way [default: 25s]
    #[arg(long, value_name = "TIME", help_heading = LIMITS, value_parser = period)]
    #[arg(env = "X402_IDEMPOTENCY_DRAIN_TIMEOUT")]
    pub drain_timeout: Option<Duration>,
    /// How many buyers' connections are served at once [default: 4096]
    #[arg(long, value_name = "COUNT", help_heading = LIMITS, env = "X402_IDEMPOTENCY_MAX_CONNECTIONS")]
    pub max_connections: Option<usize>,

    /// The app's command. It is started with PORT and X402_FACILITATOR_URL set, and the proxy ends when it does
    #[arg(last = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}

const SECRETS: &str = "Credentials and fulfilment (other users can read flags, so prefer the variables)";
const LIMITS: &str = "Limits";

fn period(text: &str) -> Result<Duration, &'static str> {
    let period = humantime::parse_duration(text).ok().filter(|period| !period.is_zero());
    period.ok_or("expected a time above zero, such as 600ms, 30s or 5m")
}

//! Reads the URLs that libpq, Prisma and hosted services hand out.
//!
//! The driver logs a parameter that it does not know, with its value, and goes on. That would show a
//! password under a misspelt name, and take a misspelt `table` for the default. So it gets only its own.

use std::time::Duration;

use sqlx::{
    ConnectOptions,
    postgres::{PgConnectOptions, PgSslMode},
};
use url::{Url, form_urlencoded};

use crate::{
    ConnectError, Warning,
    error::{invalid_parameter, invalid_settings},
};

const FORM: &str = "a PostgreSQL URL is postgres://USER:PASSWORD@HOST:PORT/DATABASE, with one host, and with each \
                    / ? # and @ in the password percent-encoded";
const KNOWN: &str = "the URL's parameters are table, timeout_ms, max_connections, accept_data_loss, and those of \
                     libpq and Prisma, such as sslmode";
const INVALID_VALUE: &str = "it has an invalid value";
const ONE_HOST: &str = "the store connects to one host. Give a name or a proxy that leads to the primary";
const VERIFY: &str = "Set `sslmode=verify-full`, which also keeps out a server that poses as yours";

pub(super) struct Target {
    pub(super) options: PgConnectOptions,
    pub(super) connect_timeout: Option<Duration>,
    pub(super) schema: Option<String>,
    pub(super) warnings: Vec<Warning>,
}

/// What a parameter comes to.
enum Meaning<'a> {
    /// This name and value for the driver.
    Driver(&'a str, &'a str),
    /// A `sslmode`, unless the URL has one.
    ImpliedSslMode(&'static str),
    /// `sslmode=verify-full`, whatever else the URL says.
    Verify,
    ConnectTimeout,
    Schema,
    /// The store does as it asks anyway, or has nothing that it applies to.
    Moot,
    /// The store opens without it, and gives this advice.
    Ignored(&'static str),
    /// Without it the store would reach another server, or trust one that it should not.
    Refused(&'static str),
    Unknown,
}

pub(super) fn parse(url: &str) -> Result<Target, ConnectError> {
    let mut url = Url::parse(url).map_err(|_| invalid_settings(FORM))?;
    // Otherwise a piece of the password would be taken for a database, which errors name.
    if url.path().contains('@') || url.fragment().is_some() {
        return Err(invalid_settings(FORM));
    }
    if url.host_str().is_some_and(|host| host.contains(',')) {
        return Err(invalid_settings(ONE_HOST));
    }
    // As in libpq, a plus is itself. Only `options` has spaces, which other tools write so.
    let query = url.query().unwrap_or_default().split('&');
    let query =
        query.map(|pair| if pair.starts_with("options") { pair.into() } else { pair.replace('+', "%2B") });
    let query = query.collect::<Vec<String>>().join("&");
    let parameters: Vec<(String, String)> = form_urlencoded::parse(query.as_bytes()).into_owned().collect();
    // After an unescaped ? or & in a password, what looks like a name is a piece of it.
    let mut may_be_password = url.query().is_some_and(|query| query.contains('@'));
    url.set_query(None);

    let (mut connect_timeout, mut schema, mut warnings) = (None, None, Vec::new());
    let (mut driver, mut has_authority, mut must_verify) = (Vec::new(), false, false);
    for (name, value) in &parameters {
        let name = name.trim().to_ascii_lowercase();
        match meaning(&name, value) {
            Meaning::Driver(known, value) => {
                let mut alone = url.clone();
                alone.query_pairs_mut().append_pair(known, value);
                PgConnectOptions::from_url(&alone).map_err(|_| invalid_parameter(&name, INVALID_VALUE))?;
                has_authority |= known == "sslrootcert";
                driver.push((known.to_owned(), value.to_owned()));
            }
            // The driver takes the last of a name.
            Meaning::ImpliedSslMode(mode) => driver.insert(0, ("sslmode".to_owned(), mode.to_owned())),
            Meaning::Verify => must_verify = true,
            Meaning::ConnectTimeout => {
                let seconds: i32 = value
                    .trim()
                    .parse()
                    .map_err(|_| invalid_parameter(&name, "it must be a whole number of seconds"))?;
                connect_timeout = (seconds > 0).then(|| Duration::from_secs(seconds.unsigned_abs().into()));
            }
            Meaning::Schema => schema = Some(value.clone()),
            Meaning::Moot => {}
            Meaning::Ignored(advice) => {
                warnings.push(Warning::IgnoredParameter { name: name.clone(), advice })
            }
            Meaning::Refused(advice) => return Err(invalid_parameter(&name, advice)),
            Meaning::Unknown if may_be_password || !is_word(&name) => return Err(invalid_settings(KNOWN)),
            Meaning::Unknown => return Err(invalid_parameter(&name, KNOWN)),
        }
        may_be_password |= name == "password";
    }

    url.query_pairs_mut()
        .extend_pairs(driver)
        .extend_pairs(must_verify.then_some(("sslmode", "verify-full")));
    let options = PgConnectOptions::from_url(&url).map_err(|_| invalid_settings(FORM))?;
    // With an authority, libpq verifies under any mode that has TLS. The driver does not. And it adds the public
    // authorities to that one, so that without the name any certificate that is for sale would pass.
    let is_unchecked = |(name, value): &(String, String)| {
        name.eq_ignore_ascii_case("sslmode") && value.trim().eq_ignore_ascii_case("no-verify")
    };
    let options = match options.get_ssl_mode() {
        PgSslMode::VerifyCa => options.ssl_mode(PgSslMode::VerifyFull),
        PgSslMode::VerifyFull => options,
        _ if !has_authority => options,
        mode if matches!(mode, PgSslMode::Disable) || parameters.iter().any(is_unchecked) => {
            warnings.push(Warning::IgnoredParameter { name: "sslrootcert".to_owned(), advice: VERIFY });
            options
        }
        _ => options.ssl_mode(PgSslMode::VerifyFull),
    };
    Ok(Target { options, connect_timeout, schema, warnings })
}

fn meaning<'a>(name: &'a str, value: &'a str) -> Meaning<'a> {
    use Meaning::{ConnectTimeout, Driver, Ignored, ImpliedSslMode, Moot, Refused, Schema, Unknown, Verify};

    match (name, value.trim().to_ascii_lowercase().as_str()) {
        ("host" | "hostaddr" | "port", list) if list.contains(',') && !list.starts_with('/') => {
            Refused(ONE_HOST)
        }
        ("sslmode", "no-verify") => Driver("sslmode", "require"),
        ("sslmode" | "ssl-mode", _) => Driver("sslmode", value.trim()),
        ("sslrootcert", "system") | ("sslaccept", "strict") => Verify,
        ("sslrootcert" | "ssl-root-cert" | "ssl-ca", _) => Driver("sslrootcert", value),
        ("sslcert" | "ssl-cert" | "sslkey" | "ssl-key" | "statement-cache-capacity", _)
        | (
            "host" | "hostaddr" | "port" | "dbname" | "user" | "password" | "application_name" | "options",
            _,
        ) => Driver(name, value),
        _ if name.starts_with("options[") => Driver(name, value),
        ("ssl", "true" | "1" | "require") | ("requiressl", "1") | ("sslnegotiation", "direct") => {
            ImpliedSslMode("require")
        }
        ("ssl", "false" | "0") => ImpliedSslMode("disable"),
        ("connect_timeout", _) => ConnectTimeout,
        ("schema" | "currentschema", _) => Schema,

        ("channel_binding" | "gssencmode", "prefer" | "disable")
        | ("target_session_attrs", "any" | "primary" | "read-write")
        | ("sslaccept", "accept_invalid_certs")
        | ("sslnegotiation", "postgres")
        | ("sslcertmode", "allow")
        | ("sslsni", "1")
        | ("requiressl" | "keepalives", "0")
        | ("ssl_min_protocol_version", "tlsv1" | "tlsv1.1" | "tlsv1.2")
        | (
            "pgbouncer" | "pool_mode" | "supa" | "workaround" | "uselibpqcompat" | "statement_cache_size",
            _,
        )
        | ("client_encoding" | "fallback_application_name" | "load_balance_hosts" | "sslcompression", _)
        | ("krbsrvname" | "gsslib" | "gssdelegation", _) => Moot,

        ("channel_binding", "require") => Refused(
            "the driver has no channel binding, and would give the password to a server that asks for it. Replace it \
             with `sslmode=verify-full`, which keeps out a server that poses as yours",
        ),
        ("keepalives" | "keepalives_idle" | "keepalives_interval" | "keepalives_count", _)
        | ("tcp_user_timeout" | "socket_timeout" | "pool_timeout", _) => {
            Ignored("`timeout_ms` limits each statement, and a silent connection is replaced")
        }
        ("max_connection_lifetime" | "max_idle_connection_lifetime", _) => {
            Ignored("To set the lifetime of connections, give the store your own pool")
        }

        ("target_session_attrs", "read-only" | "standby" | "prefer-standby") => {
            Refused("the store needs the primary, since a standby's answers can be stale")
        }
        ("service" | "passfile", _) => Refused("put the connection's settings in the URL, or set PGPASSFILE"),
        ("sslidentity" | "sslpassword", _) => Refused(
            "give the client's certificate as `sslcert` and `sslkey`, in PEM files with no passphrase",
        ),
        ("gssencmode", "require")
        | (
            "sslcrl" | "sslcrldir" | "sslcertmode" | "sslsni" | "require_auth" | "requirepeer"
            | "replication",
            _,
        )
        | ("ssl_min_protocol_version" | "ssl_max_protocol_version", _) => {
            Refused("the driver cannot honour it. Take it out, and rely on `sslmode=verify-full`")
        }
        ("channel_binding" | "gssencmode" | "target_session_attrs", _)
        | ("ssl" | "requiressl" | "sslaccept" | "sslnegotiation", _) => Refused(INVALID_VALUE),
        _ => Unknown,
    }
}

fn is_word(name: &str) -> bool {
    (1..=40).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_lowercase() || b"_-".contains(&byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plus_is_a_plus_except_among_options() {
        let options = parse("postgres://127.0.0.1/db?user=a+b&options=-c+work_mem%3D8MB").unwrap().options;
        assert_eq!((options.get_username(), options.get_options()), ("a+b", Some("-c work_mem=8MB")));
    }
}

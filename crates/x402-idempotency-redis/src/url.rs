//! Reads a store's URL. Lists of hosts are beyond the usual parsers, so this splits the URL and
//! leaves each host to the driver.

use std::time::Duration;

use percent_encoding::percent_decode_str;
use redis::{ClientTlsConfig, ConnectionInfo, IntoConnectionInfo, TlsCertificates};

use crate::{ConnectError, RedisStoreBuilder, error::invalid_settings};

const SCHEMES: &str = "the URL must start with redis://, redis+sentinel://, redis+cluster:// (or rediss… for TLS) \
                       or redis+unix://";
const PARAMETERS: &str = "the URL's parameters are prefix, timeout_ms, ack_replicas, ack_disk, accept_data_loss, \
                          tls_ca, tls_cert, tls_key, and for Sentinel sentinel_username and sentinel_password";

pub(crate) struct Target {
    pub(crate) topology: Topology,
    pub(crate) tls: bool,
    /// One or more. Each has the data servers' credentials and database, Sentinels' addresses too.
    pub(crate) hosts: Vec<ConnectionInfo>,
}

pub(crate) enum Topology {
    Server,
    Sentinel { service: String, username: Option<String>, password: Option<String> },
    Cluster,
}

/// Finds the servers, and moves the parameters into `settings`.
pub(crate) fn parse(url: &str, settings: &mut RedisStoreBuilder) -> Result<Target, ConnectError> {
    let (scheme, rest) = url.split_once("://").ok_or(invalid_settings(SCHEMES))?;
    let (protocol, variant) = scheme.split_once('+').unwrap_or((scheme, ""));
    let tls = match protocol {
        "redis" | "valkey" => false,
        "rediss" | "valkeys" => true,
        _ => return Err(invalid_settings(SCHEMES)),
    };
    let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, path) = location.split_once('/').unwrap_or((location, ""));
    // Otherwise a piece of the password would be taken for a host, and looked up or shown.
    if rest.contains('#') || query.contains('@') || path.contains('@') {
        return Err(invalid_settings(
            "percent-encode each / ? # and @ in the URL's passwords and parameters",
        ));
    }

    let (mut topology, database) = match variant {
        "" => (Topology::Server, path),
        "unix" if !tls && authority.is_empty() => (Topology::Server, path),
        "cluster" => (Topology::Cluster, path),
        "sentinel" => {
            let (service, database) = path.split_once('/').unwrap_or((path, ""));
            if service.is_empty() {
                return Err(invalid_settings("name the primary: redis+sentinel://HOST:PORT,HOST:PORT/NAME"));
            }
            (Topology::Sentinel { service: decode(service)?, username: None, password: None }, database)
        }
        _ => return Err(invalid_settings(SCHEMES)),
    };
    read_parameters(query, &mut topology, settings)?;
    if settings.certificates.is_some() && !tls {
        return Err(invalid_settings("certificates need a URL that starts with rediss"));
    }

    let (credentials, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
    if matches!(topology, Topology::Server) && hosts.contains(',') {
        return Err(invalid_settings("several hosts need redis+cluster:// or redis+sentinel://"));
    }
    let scheme = if variant == "unix" { scheme } else { protocol };
    let hosts = hosts
        .split(',')
        .map(|host| format!("{scheme}://{credentials}{host}/{database}").into_connection_info())
        .collect::<Result<_, _>>()
        .map_err(|_| {
            invalid_settings("each host must be HOST or HOST:PORT, and a database must be a number")
        })?;
    Ok(Target { topology, tls, hosts })
}

fn read_parameters(
    query: &str,
    topology: &mut Topology,
    settings: &mut RedisStoreBuilder,
) -> Result<(), ConnectError> {
    let (mut root_cert, mut client_cert, mut client_key) = (None, None, None);
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        let value = decode(value)?;
        let file = |parameter| {
            std::fs::read(&value)
                .map(Some)
                .map_err(|source| ConnectError::UnreadableFile { parameter, source })
        };
        match (name, &mut *topology) {
            ("prefix", _) => settings.prefix = value,
            ("timeout_ms", _) => {
                settings.timeout =
                    Duration::from_millis(typed(&value, "`timeout_ms` must be a whole number")?);
            }
            ("ack_replicas", _) => {
                settings.ack_replicas = typed(&value, "`ack_replicas` must be a whole number")?
            }
            ("ack_disk", _) => settings.ack_disk = typed(&value, "`ack_disk` must be true or false")?,
            ("accept_data_loss", _) => {
                settings.accepts_data_loss = typed(&value, "`accept_data_loss` must be true or false")?;
            }
            ("tls_ca", _) => root_cert = file("tls_ca")?,
            ("tls_cert", _) => client_cert = file("tls_cert")?,
            ("tls_key", _) => client_key = file("tls_key")?,
            ("sentinel_username", Topology::Sentinel { username, .. }) => *username = Some(value),
            ("sentinel_password", Topology::Sentinel { password, .. }) => *password = Some(value),
            // A misspelt `ack_replicas` must not pass for none.
            _ => return Err(invalid_settings(PARAMETERS)),
        }
    }
    let client_tls = match (client_cert, client_key) {
        (Some(client_cert), Some(client_key)) => Some(ClientTlsConfig { client_cert, client_key }),
        (None, None) => None,
        _ => return Err(invalid_settings("`tls_cert` and `tls_key` go together")),
    };
    if client_tls.is_some() || root_cert.is_some() {
        settings.certificates = Some(TlsCertificates { client_tls, root_cert });
    }
    Ok(())
}

fn typed<T: std::str::FromStr>(value: &str, expected: &'static str) -> Result<T, ConnectError> {
    value.trim().to_ascii_lowercase().parse().map_err(|_| invalid_settings(expected))
}

fn decode(text: &str) -> Result<String, ConnectError> {
    let decoded = percent_decode_str(text).decode_utf8();
    Ok(decoded.map_err(|_| invalid_settings("the URL is not UTF-8 once decoded"))?.into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_and_database_reach_every_host() {
        let mut settings = RedisStoreBuilder::default();
        let url = "rediss+sentinel://app:p%40ss,w@a:1,[::1]:2/main/3?sentinel_password=s%26&ack_replicas=2&prefix=shop";
        let target = parse(url, &mut settings).unwrap();

        assert!(target.tls);
        assert_eq!(target.hosts.len(), 2);
        for host in &target.hosts {
            let redis = host.redis_settings();
            assert_eq!((redis.username(), redis.password(), redis.db()), (Some("app"), Some("p@ss,w"), 3));
        }
        let Topology::Sentinel { service, password, .. } = target.topology else { panic!("not Sentinel") };
        assert_eq!((service.as_str(), password.as_deref()), ("main", Some("s&")));
        assert_eq!((settings.ack_replicas, settings.prefix.as_str()), (2, "shop"));
    }

    #[test]
    fn unix_socket_is_a_single_server() {
        let target =
            parse("redis+unix:///run/redis.sock?prefix=a", &mut RedisStoreBuilder::default()).unwrap();
        assert_eq!(target.hosts[0].addr(), &redis::ConnectionAddr::Unix("/run/redis.sock".into()));
    }

    #[test]
    fn bad_url_is_refused_without_showing_its_password() {
        for (url, advice) in [
            ("hunter2", "must start with"),
            ("http://:hunter2@a", "must start with"),
            ("redis+ring://:hunter2@a", "must start with"),
            ("redis://:hunter2@", "each host"),
            ("redis://:hunter2@a:port", "each host"),
            ("redis://:hunter2@a/first", "each host"),
            ("redis+cluster://:hunter2@a,,b", "each host"),
            ("redis://:hunter2@a,b", "several hosts"),
            ("redis://hunter2:1/2@a", "percent-encode"),
            ("redis://hunter2:1?2@a", "percent-encode"),
            ("redis://hunter2:1#2@a", "percent-encode"),
            ("redis+sentinel://:hunter2@a", "name the primary"),
            ("redis://a?ack_replica=1", "parameters are"),
            ("redis://a?sentinel_password=hunter2", "parameters are"),
            ("redis://a?ack_replicas=-1", "whole number"),
            ("redis://a?ack_disk", "true or false"),
            ("rediss://a?tls_ca=/no/such/file", "tls_ca"),
            ("rediss://a?tls_key=Cargo.toml", "go together"),
            ("redis://a?tls_ca=Cargo.toml", "starts with rediss"),
        ] {
            let error = parse(url, &mut RedisStoreBuilder::default()).err().expect(url);
            let shown = format!("{error} {error:?}");
            assert!(shown.contains(advice) && !shown.contains("hunter2"), "{url}: {shown}");
        }
    }
}

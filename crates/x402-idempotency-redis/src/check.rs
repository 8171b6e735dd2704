//! Judges a server's settings at start-up.

use std::{collections::HashSet, mem};

use redis::{Cmd, Value};

use crate::{ConnectError, RedisStoreBuilder, Warning, error::CallError, shared::SharedConnection};

pub(crate) struct Findings {
    pub(crate) warnings: Vec<Warning>,
    /// Those that a store does not open with, unless it is told to.
    pub(crate) risks: Vec<Warning>,
    /// `None` if the server does not say.
    pub(crate) is_cluster: Option<bool>,
}

pub(crate) async fn inspect(
    shared: &SharedConnection,
    settings: &RedisStoreBuilder,
) -> Result<Findings, ConnectError> {
    // Managed servers forbid CONFIG, so all that can refuse a server comes from INFO.
    let mut reports = texts(ask(shared, &redis::cmd("INFO")).await?);
    if reports.is_empty() {
        reports.push(String::new());
    }
    let sync = texts(ask(shared, redis::cmd("CONFIG").arg("GET").arg("appendfsync")).await?);
    let syncs_lazily = sync.iter().any(|value| value == "everysec" || value == "no");

    let mut warnings = Vec::new();
    for report in &reports {
        judge(report, syncs_lazily, settings, &mut warnings)?;
    }
    // A managed service replaces a primary that dies. One of your own can come back empty, and empty its replicas.
    let is_kept_by_replicas = sync.is_empty() && settings.ack_replicas > 0;
    let is_risk = |it: &&Warning| {
        **it != Warning::TooFewReplicas && !(is_kept_by_replicas && **it == Warning::NoPersistence)
    };
    // The nodes of a Cluster mostly say the same.
    let mut seen = HashSet::new();
    warnings.retain(|warning| seen.insert(mem::discriminant(warning)));
    let risks = warnings.iter().filter(is_risk).cloned().collect();
    let is_cluster =
        reports.iter().find_map(|report| field(report, "cluster_enabled")).map(|flag| flag == "1");
    Ok(Findings { warnings, risks, is_cluster })
}

fn judge(
    info: &str,
    syncs_lazily: bool,
    settings: &RedisStoreBuilder,
    warnings: &mut Vec<Warning>,
) -> Result<(), ConnectError> {
    let version = field(info, "redis_version").unwrap_or_default();
    let numbers: Vec<u32> = version.split('.').map_while(|number| number.parse().ok()).collect();
    let is_before = |release: [u32; 2]| !numbers.is_empty() && numbers[..] < release[..];
    if is_before([7, 0]) {
        return Err(ConnectError::TooOld { version: version.to_owned() });
    }
    if field(info, "role") == Some("slave") {
        return Err(ConnectError::Replica);
    }
    match field(info, "maxmemory_policy") {
        Some("noeviction") => {}
        Some(policy) => return Err(ConnectError::Evicts { policy: policy.to_owned() }),
        None => warnings.push(Warning::EvictionUnknown),
    }

    let lacks_log = field(info, "aof_enabled") == Some("0");
    if settings.ack_disk && (lacks_log || is_before([7, 2])) {
        return Err(ConnectError::NoDiskAcknowledgement);
    }
    // It answers a write only once that is in a log across zones.
    if field(info, "os").is_some_and(|system| system.contains("MemoryDB")) {
        return Ok(());
    }
    if lacks_log {
        warnings.push(Warning::NoPersistence);
    } else if syncs_lazily && !settings.ack_disk {
        warnings.push(Warning::LazySync);
    }
    match field(info, "connected_slaves").and_then(|count| count.parse::<u32>().ok()) {
        Some(replicas) if replicas > settings.ack_replicas => warnings.push(Warning::UnacknowledgedReplicas),
        Some(replicas) if replicas < settings.ack_replicas => warnings.push(Warning::TooFewReplicas),
        _ => {}
    }
    Ok(())
}

/// A command that the server forbids or lacks has no answer. Any other failure is an error.
async fn ask(shared: &SharedConnection, command: &Cmd) -> Result<Value, CallError> {
    match shared.send(command).await {
        Err(error) if matches!(error.code(), Some("ERR" | "NOPERM")) => Ok(Value::Nil),
        outcome => outcome,
    }
}

/// The strings in a reply. A Cluster answers with a map from each primary to its own reply.
fn texts(reply: Value) -> Vec<String> {
    match reply {
        Value::Map(pairs) => pairs.into_iter().flat_map(|(_, value)| texts(value)).collect(),
        Value::Array(values) => values.into_iter().flat_map(texts).collect(),
        Value::Nil => Vec::new(),
        other => redis::from_redis_value::<String>(other).into_iter().collect(),
    }
}

fn field<'a>(info: &'a str, name: &str) -> Option<&'a str> {
    info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judged(version: &str, settings: &RedisStoreBuilder) -> Result<(), ConnectError> {
        judge(&format!("redis_version:{version}\r\naof_enabled:1\r\n"), false, settings, &mut Vec::new())
    }

    #[test]
    fn server_before_7_0_is_refused() {
        let settings = RedisStoreBuilder::default();
        assert!(matches!(judged("6.2.14", &settings), Err(ConnectError::TooOld { .. })));
        assert!(judged("7.0.0", &settings).is_ok());
        assert!(judged("10.0.0", &settings).is_ok());
    }

    #[test]
    fn service_with_a_log_of_its_own_needs_no_file_and_no_acknowledgement() {
        for (system, count) in [("Amazon MemoryDB", 0), ("Linux", 2)] {
            let info = format!("os:{system}\nmaxmemory_policy:noeviction\naof_enabled:0\nconnected_slaves:1");
            let mut warnings = Vec::new();
            judge(&info, false, &RedisStoreBuilder::default(), &mut warnings).unwrap();
            assert_eq!(warnings.len(), count);
        }
    }

    #[test]
    fn disk_acknowledgement_needs_7_2() {
        let settings = RedisStoreBuilder::default().ack_disk(true);
        assert!(matches!(judged("7.0.15", &settings), Err(ConnectError::NoDiskAcknowledgement)));
        assert!(judged("7.2.0", &settings).is_ok());
    }
}

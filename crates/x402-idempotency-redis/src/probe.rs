//! Tries at start-up what purchases will need, which a server's settings do not show: an ACL or a
//! managed service can forbid any command, and a script that is stopped halfway is not undone.

use futures_util::future::try_join_all;
use x402_idempotency::store::{Key, Version};

use crate::{
    ConnectError, acknowledge::Acknowledger, error::CallError, layout::Names, script::PROBE,
    shared::SharedConnection,
};

/// Few enough that a Cluster answers them well within one timeout.
const AT_ONCE: usize = 32;

/// Probes the primaries that hold the shards up to `last_shard`.
pub(crate) async fn run(
    shared: &SharedConnection,
    names: &Names,
    acknowledger: Option<&Acknowledger>,
    last_shard: u8,
) -> Result<(), ConnectError> {
    let keys: Vec<Key> = (0..=last_shard).map(unused_key).collect();
    for keys in keys.chunks(AT_ONCE) {
        try_join_all(keys.iter().map(|key| write(shared, names, key, acknowledger.is_some())))
            .await
            .map_err(|error| {
                refusal(error, "Allow the commands that the manual's ACL lists, on every primary")
            })?;
    }
    let Some(acknowledger) = acknowledger else { return Ok(()) };
    acknowledger.probe(keys.iter().map(|key| names.record(key)).collect()).await.map_err(|error| {
        refusal(error, "`ack_replicas` needs WAIT, and `ack_disk` needs WAITAOF and `appendonly yes`")
    })
}

async fn write(
    shared: &SharedConnection,
    names: &Names,
    key: &Key,
    is_acknowledged: bool,
) -> Result<(), CallError> {
    let mut call = PROBE.call(3);
    call.arg(&names.all(key)[..]).arg(u8::from(is_acknowledged));
    match shared.run(&PROBE, &call).await {
        // Its slot is being moved, which must not keep a seller from starting.
        Err(error) if error.code() == Some("TRYAGAIN") => Ok(()),
        outcome => outcome.map(drop),
    }
}

/// Random, since the probe removes what is under it.
fn unused_key(shard: u8) -> Key {
    let mut bytes = [shard; 32];
    bytes[16..].copy_from_slice(Version::random().as_bytes());
    Key::from_bytes(bytes)
}

fn refusal(error: CallError, advice: &str) -> ConnectError {
    match error.code() {
        Some(_) => ConnectError::Unavailable {
            source: format!("it refuses a command that purchases need ({error}). {advice}").into(),
        },
        None => error.into(),
    }
}

//! The Lua scripts, each of which is one atomic store call.

use std::sync::LazyLock;

use redis::{Arg, Cmd};

// A flagged script runs when memory is full, and never on a replica, whose answer could be stale.
macro_rules! flagged {
    ($file:literal) => {
        LazyLock::new(|| Script::new(concat!("#!lua flags=allow-oom\n", include_str!($file))))
    };
}

/// With no flags, a full server runs the script up to its first write: replays work, claims do not.
pub(crate) static INSERT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("scripts/write.lua")));
pub(crate) static SWAP: LazyLock<Script> = flagged!("scripts/write.lua");
pub(crate) static READ: LazyLock<Script> = flagged!("scripts/read.lua");
pub(crate) static REMOVE: LazyLock<Script> = flagged!("scripts/remove.lua");
pub(crate) static TOUCH: LazyLock<Script> = flagged!("scripts/touch.lua");
pub(crate) static AGE: LazyLock<Script> = flagged!("scripts/age.lua");
/// It has the sources of the scripts that it tries, as functions.
pub(crate) static PROBE: LazyLock<Script> = LazyLock::new(|| {
    Script::new(concat!(
        "#!lua flags=allow-oom\nlocal function write(KEYS, ARGV)\n",
        include_str!("scripts/write.lua"),
        "end\nlocal function touch(KEYS, ARGV)\n",
        include_str!("scripts/touch.lua"),
        "end\n",
        include_str!("scripts/probe.lua"),
    ))
});

pub(crate) struct Script {
    source: &'static str,
    hash: String,
}

impl Script {
    fn new(source: &'static str) -> Self {
        Self { source, hash: redis::Script::new(source).get_hash().to_owned() }
    }

    /// Starts a call by hash.
    pub(crate) fn call(&self, keys: usize) -> Cmd {
        let mut call = redis::cmd("EVALSHA");
        call.arg(self.hash.as_str()).arg(keys);
        call
    }

    /// The same call with the source in place of the hash. It also loads the script, on just the
    /// node that lacks it.
    pub(crate) fn with_source(&self, call: &Cmd) -> Cmd {
        let mut full = redis::cmd("EVAL");
        full.arg(self.source);
        for argument in call.args_iter().skip(2) {
            if let Arg::Simple(bytes) = argument {
                full.arg(bytes);
            }
        }
        full
    }
}

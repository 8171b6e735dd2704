//! The paid responses that this process is still producing, which a retry can join.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use bytes::Bytes;
use tokio::sync::watch;

use super::shown::Shown;
use crate::{
    base::{Key, Signals, Spool, lock},
    purchase::{Fingerprint, Record},
};

pub(crate) struct LiveResponse {
    /// The owner's view, which is ahead of the store's, with no lease.
    pub(crate) record: Record,
    /// The response as it would be stored, with no body.
    pub(crate) head: Bytes,
    pub(crate) spool: Spool,
    /// Whether nothing tells its readers where it ends, so that one may leave with all of it.
    pub(crate) is_open_ended: bool,
    pub(crate) shown: watch::Sender<Shown>,
    /// Of the request whose handler is producing it.
    pub(crate) producer: Signals,
}

#[derive(Clone, Default)]
pub(crate) struct Streams(Arc<Mutex<HashMap<Key, Arc<LiveResponse>>>>);

/// A response can be joined for as long as this is held.
pub(crate) struct Joinable(Streams, Key, Arc<LiveResponse>);

impl Streams {
    pub(crate) fn offer(&self, key: Key, response: LiveResponse) -> Joinable {
        let response = Arc::new(response);
        lock(&self.0).insert(key, response.clone());
        Joinable(self.clone(), key, response)
    }

    /// After a forced release, a key can name another request than the one that is being served.
    pub(crate) fn find(&self, key: &Key, fingerprint: &Fingerprint) -> Option<Arc<LiveResponse>> {
        lock(&self.0).get(key).filter(|live| live.record.fingerprint() == fingerprint).cloned()
    }
}

impl Drop for Joinable {
    fn drop(&mut self) {
        let Self(streams, key, ours) = self;
        let mut streams = lock(&streams.0);
        if streams.get(key).is_some_and(|offered| Arc::ptr_eq(offered, ours)) {
            streams.remove(key);
        }
    }
}

//! A client that gives up on a call says so in a notification, and may leave the call's stream open. That is a hang-up.
//!
//! It counts only within a session. Without one, the ids of different clients are alike.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use http::HeaderValue;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::lock::lock;

const MAX_NOTIFICATION_BYTES: usize = 16 * 1024;

/// A session, and the `id` of a call in it.
type Name = (HeaderValue, String);

#[derive(Default)]
pub(super) struct Cancellations(Mutex<HashMap<Name, CancellationToken>>);

/// A paid call that is under way.
pub(super) struct Cancellable {
    all: Arc<Cancellations>,
    name: Option<Name>,
    cancelled: CancellationToken,
}

impl Cancellations {
    pub(super) fn watch(self: &Arc<Self>, session: Option<HeaderValue>, id: &[u8]) -> Cancellable {
        let name = session.zip(serde_json::from_slice(id).ok().as_ref().map(Value::to_string));
        let cancelled = CancellationToken::new();
        lock(&self.0).extend(name.clone().map(|name| (name, cancelled.clone())));
        Cancellable { all: self.clone(), name, cancelled }
    }

    /// Ends the call that `message` cancels, if it is such a notification.
    pub(super) fn note(&self, session: Option<&HeaderValue>, message: &[u8]) {
        let Some(session) = session.filter(|_| message.len() <= MAX_NOTIFICATION_BYTES) else { return };
        let message: Value = serde_json::from_slice(message).unwrap_or_default();
        if message["method"] == "notifications/cancelled"
            && let Some(call) =
                lock(&self.0).get(&(session.clone(), message["params"]["requestId"].to_string()))
        {
            call.cancel();
        }
    }
}

impl Cancellable {
    pub(super) async fn unless_cancelled<T>(self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.cancelled.cancelled() => None,
            done = work => Some(done),
        }
    }
}

impl Drop for Cancellable {
    fn drop(&mut self) {
        if let Some(name) = &self.name {
            lock(&self.all.0).remove(name);
        }
    }
}

//! A client that gives up on a call says so in a notification, and may leave the call's stream open.
//!
//! Within a session that is a hang-up. Without one, the ids of different clients are alike, so the call is still answered.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use http::{HeaderMap, header::AUTHORIZATION};
use serde_json::Value;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use x402_idempotency::guard::Cancellation;

use crate::lock::lock;

const MAX_NOTIFICATION_BYTES: usize = 16 * 1024;

/// A server that has heard of a cancellation may never answer the call. It has this long to settle, which is less than a
/// retry waits by default, and then this long to reply.
const TIME_TO_SETTLE: Duration = Duration::from_secs(20);
const TIME_TO_REPLY: Duration = Duration::from_secs(2);

/// A client, as far as it can be told from others, and the `id` of one of its calls.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Name {
    is_in_session: bool,
    client: Vec<u8>,
    id: String,
}

#[derive(Default)]
pub(super) struct Cancellations(Mutex<HashMap<Name, Vec<Weak<Cancellable>>>>);

/// A paid call that is under way, here or at the app.
pub(crate) struct Cancellable {
    all: Arc<Cancellations>,
    name: Name,
    pub(super) for_guard: Cancellation,
    pub(super) hung_up: CancellationToken,
    app_was_told: CancellationToken,
    has_reached_settle: AtomicBool,
}

impl Name {
    fn of(headers: &HeaderMap, id: &Value) -> Self {
        let value = |name| headers.get(name).map(|value| value.as_bytes());
        let session = value("mcp-session-id");
        let address = || value("x-forwarded-for")?.split(|byte| *byte == b',').next();
        let client = session.or(value(AUTHORIZATION.as_str())).or_else(address).unwrap_or_default();
        Self { is_in_session: session.is_some(), client: client.to_vec(), id: id.to_string() }
    }
}

impl Cancellations {
    pub(super) fn watch(self: &Arc<Self>, headers: &HeaderMap, id: &[u8]) -> Arc<Cancellable> {
        let name = Name::of(headers, &serde_json::from_slice(id).unwrap_or_default());
        let (for_guard, hung_up, app_was_told, has_reached_settle) = Default::default();
        let all = self.clone();
        let call = Arc::new(Cancellable { all, name, for_guard, hung_up, app_was_told, has_reached_settle });
        lock(&self.0).entry(call.name.clone()).or_default().push(Arc::downgrade(&call));
        call
    }

    /// Acts on `message` if it is a cancellation. Returns what the app must get in its place, if it would throw away a
    /// result that is being paid for: a cancellation of no call.
    pub(super) fn note(&self, headers: &HeaderMap, message: &[u8]) -> Option<String> {
        if message.len() > MAX_NOTIFICATION_BYTES {
            return None;
        }
        let mut message: Value = serde_json::from_slice(message).ok()?;
        if message["method"] != "notifications/cancelled" {
            return None;
        }
        let id = message.pointer_mut("/params/requestId")?;
        let name = Name::of(headers, id);
        let calls: Vec<_> = lock(&self.0).get(&name)?.iter().filter_map(Weak::upgrade).collect();
        // A response that is ready by now is beyond a hang-up.
        calls.iter().for_each(|call| call.for_guard.suspect());
        if !name.is_in_session {
            return None;
        }
        calls.iter().for_each(|call| call.hung_up.cancel());
        if calls.iter().any(|call| call.has_reached_settle.load(Relaxed)) {
            *id = format!("paid-{:032x}", rand::random::<u128>()).into();
            return Some(message.to_string());
        }
        calls.iter().for_each(|call| call.app_was_told.cancel());
        None
    }
}

impl Cancellable {
    pub(crate) fn note_settle(&self) {
        self.has_reached_settle.store(true, Relaxed);
    }

    /// Waits until the app has been told to drop the call, and has had its time.
    pub(crate) async fn dropped_by_app(&self) {
        self.app_was_told.cancelled().await;
        sleep(if self.has_reached_settle.load(Relaxed) { TIME_TO_REPLY } else { TIME_TO_SETTLE }).await;
    }
}

impl Drop for Cancellable {
    fn drop(&mut self) {
        let mut all = lock(&self.all.0);
        let Some(calls) = all.get_mut(&self.name) else { return };
        calls.retain(|call| call.strong_count() > 0);
        if calls.is_empty() {
            all.remove(&self.name);
        }
    }
}

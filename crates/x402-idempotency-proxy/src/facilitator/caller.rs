//! Carries a paywall's headers through the guard to the facilitator, and the facilitator's response back.
//! The guard passes only bodies, and makes its calls on the caller's task.

use std::cell::Cell;

use bytes::Bytes;
use http::{HeaderMap, Response};

use super::Operation;

tokio::task_local! {
    static CALLER: Caller;
}

/// A facilitator's response as it came.
pub(crate) struct Heard {
    /// The guard may verify a payment that it was asked to settle.
    pub(crate) operation: Operation,
    pub(crate) response: Response<Bytes>,
}

struct Caller {
    headers: HeaderMap,
    heard: Cell<Option<Heard>>,
}

/// Runs `call` for a paywall that sent `headers`. Also returns the last response that a facilitator gave meanwhile.
pub(crate) async fn on_behalf_of<T>(headers: HeaderMap, call: impl Future<Output = T>) -> (T, Option<Heard>) {
    let calling = async { (call.await, CALLER.with(|caller| caller.heard.take())) };
    CALLER.scope(Caller { headers, heard: Cell::default() }, calling).await
}

/// `None` in a recovery, which no paywall asked for.
pub(super) fn headers() -> Option<HeaderMap> {
    CALLER.try_with(|caller| caller.headers.clone()).ok()
}

pub(super) fn pass_back(heard: Heard) {
    _ = CALLER.try_with(|caller| caller.heard.set(Some(heard)));
}

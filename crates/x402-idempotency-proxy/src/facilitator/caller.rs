//! Carries a paywall's headers through the guard to the facilitator, and one of the facilitator's back.
//! The guard passes only bodies, and makes its calls on the caller's task.

use std::cell::RefCell;

use http::{HeaderMap, HeaderName, HeaderValue};

/// How a facilitator reports on extensions, such as a listing in the Bazaar.
pub(crate) const EXTENSION_RESPONSES: HeaderName = HeaderName::from_static("extension-responses");

tokio::task_local! {
    static CALLER: Caller;
}

struct Caller {
    headers: HeaderMap,
    extension_responses: RefCell<Option<HeaderValue>>,
}

/// Runs `call` for a paywall that sent `headers`. Also returns the facilitator's report on extensions.
pub(crate) async fn on_behalf_of<T>(
    headers: HeaderMap,
    call: impl Future<Output = T>,
) -> (T, Option<HeaderValue>) {
    let calling = async { (call.await, CALLER.with(|caller| caller.extension_responses.take())) };
    CALLER.scope(Caller { headers, extension_responses: RefCell::default() }, calling).await
}

/// `None` in a recovery, which no paywall asked for.
pub(super) fn headers() -> Option<HeaderMap> {
    CALLER.try_with(|caller| caller.headers.clone()).ok()
}

pub(super) fn pass_back(answer: &HeaderMap) {
    _ = CALLER
        .try_with(|caller| caller.extension_responses.replace(answer.get(EXTENSION_RESPONSES).cloned()));
}

//! The real facilitators, over HTTP.

mod caller;
mod coinbase;
mod guarded;
mod list;
mod one;
mod redirect;
mod supported;

pub use self::one::Facilitator;
pub(crate) use self::{
    caller::{Heard, on_behalf_of},
    guarded::Guarded,
    list::Facilitators,
};

use axum::response::Response;
use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use x402_idempotency::BoxError;

/// For an answer that the proxy must read. One that it only relays has no limit.
const MAX_ANSWER_BYTES: usize = 1024 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    Verify,
    Settle,
}

impl Operation {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Verify => "verify",
            Self::Settle => "settle",
        }
    }
}

async fn read(response: Response) -> Result<Response<Bytes>, BoxError> {
    let (head, body) = response.into_parts();
    Ok(Response::from_parts(head, Limited::new(body, MAX_ANSWER_BYTES).collect().await?.to_bytes()))
}

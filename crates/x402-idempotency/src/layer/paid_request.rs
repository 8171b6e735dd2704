use std::sync::Arc;

use http::request::Parts;

use crate::{
    attempt::Endpoint,
    base::{Key, Signals},
    fingerprint::{Content, Subject},
    protocol::{Identifier, Payment},
};

/// A request whose payment names a purchase.
pub(super) struct PaidRequest<'a> {
    pub(super) endpoint: &'a Arc<Endpoint>,
    pub(super) signals: &'a Signals,
    pub(super) payment: &'a Payment<'a>,
    pub(super) identifier: Identifier,
    pub(super) key: Key,
    pub(super) scoped: bool,
    pub(super) head: Parts,
    pub(super) content: Content,
}

impl PaidRequest<'_> {
    pub(super) fn subject(&self) -> Subject<'_> {
        let Self { endpoint, identifier, scoped, payment, head, content, .. } = self;
        Subject { settings: &endpoint.route.fingerprint, identifier, scoped: *scoped, payment, head, content }
    }
}

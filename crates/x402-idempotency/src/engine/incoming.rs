//! A paid request, as the front has read it.

use std::sync::{Arc, Mutex};

use axum::{body::Body, extract::Request};
use bytes::Bytes;
use futures_util::stream;
use http::request::Parts;

use super::{endpoint::Endpoint, handle::Purchase, paywall::Paywall};
use crate::{
    base::{BufferedBody, Key, Permit, Signals, lock},
    payment::Payment,
    purchase::{Content, Origin, Subject},
};

#[derive(Clone, Copy)]
pub(crate) struct Incoming<'a> {
    pub(crate) endpoint: &'a Arc<Endpoint>,
    pub(crate) paywall: &'a Arc<dyn Paywall>,
    pub(crate) signals: &'a Signals,
    pub(crate) payment: &'a Payment,
    pub(crate) head: &'a Parts,
    pub(crate) body: &'a RequestBody,
}

pub(crate) struct RequestBody {
    pub(crate) data: BodyData,
    pub(crate) content: Content,
    /// What the ledger names the route by, if the body says.
    pub(crate) name: Option<String>,
}

pub(crate) enum BodyData {
    Held(BufferedBody, #[expect(dead_code, reason = "held to be dropped")] Option<Permit>),
    /// One that nothing needs is not held, and can be passed on once.
    Unread(Mutex<Option<Body>>),
}

impl<'a> Incoming<'a> {
    /// A copy for the paywall.
    pub(crate) fn request(self) -> Request {
        let spent = || Body::from_stream(stream::iter([Err::<Bytes, _>("the body was passed on already")]));
        let body = match &self.body.data {
            BodyData::Held(whole, _) => whole.clone().into_body(),
            BodyData::Unread(body) => lock(body).take().unwrap_or_else(spent),
        };
        Request::from_parts(self.head.clone(), body)
    }

    /// The same, for a paywall that passes it on before it verifies, as a proxy does.
    pub(crate) fn request_for(self, key: Key) -> Request {
        let mut request = self.request();
        request.extensions_mut().insert(Purchase {
            key,
            payer: self.payment.payer.clone(),
            signals: self.signals.clone(),
        });
        request
    }

    pub(crate) fn subject(self, salt: &'a str, scoped: bool) -> Subject<'a> {
        let Self { endpoint, payment, head, body, .. } = self;
        Subject { settings: &endpoint.route.fingerprint, salt, scoped, payment, head, content: &body.content }
    }

    /// What the ledger is told of it, if there is one.
    pub(crate) fn origin(self) -> Option<Origin> {
        let Endpoint { context, route, .. } = &**self.endpoint;
        context.books.as_ref().map(|_| route.origin(self.head, self.body.name.as_deref()))
    }
}

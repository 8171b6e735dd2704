use std::time::Duration;

use axum::response::Response;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};

use super::{
    fingerprint::{Caller, Mark, sets_personal_cookie},
    freshness,
    retry::{Fit, Stored},
};
use crate::{
    base::{BufferedBody, Digest},
    x402::{OF_PAYMENT, PAYMENT_RESPONSE},
};

/// Decides which of a response's headers and trailers are stored.
#[derive(Clone, Default)]
pub(crate) struct HeaderFilter {
    pub(crate) kept: Vec<HeaderName>,
    pub(crate) dropped: Vec<HeaderName>,
}

impl HeaderFilter {
    pub(super) fn apply<'a>(
        &self,
        headers: &'a HeaderMap,
    ) -> impl Iterator<Item = (&'a HeaderName, &'a HeaderValue)> {
        let is_hop_by_hop = |name: &HeaderName| {
            let connection = headers.get_all(header::CONNECTION).into_iter();
            let mut listed = connection.flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
            listed.any(|listed| listed.trim_ascii().eq_ignore_ascii_case(name.as_ref()))
        };
        headers.iter().filter(move |(name, value)| {
            let by_default = !(value.is_sensitive() || is_private_or_transient(name) || is_hop_by_hop(name));
            (by_default || self.kept.contains(name)) && !self.dropped.contains(name)
        })
    }
}

fn is_private_or_transient(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        // Cookies and credentials.
        "set-cookie" | "set-cookie2" | "cookie" | "authorization" | "proxy-authorization"
            | "www-authenticate" | "proxy-authenticate" | "authentication-info" | "proxy-authentication-info"
            | "x-api-key" | "x-auth-token"
            // Of one connection or one moment.
            | "connection" | "keep-alive" | "proxy-connection" | "te" | "transfer-encoding" | "upgrade" | "date"
    ) || OF_PAYMENT.contains(name)
        // The record holds the receipt.
        || name == PAYMENT_RESPONSE
}

/// All of a response that is stored, apart from its body.
#[derive(Clone, Copy)]
pub(crate) struct ResponseHead<'a> {
    pub(crate) status: StatusCode,
    pub(crate) headers: &'a HeaderMap,
    pub(crate) trailers: Option<&'a HeaderMap>,
    pub(crate) filter: &'a HeaderFilter,
    pub(crate) caller: &'a Caller,
    /// Since the Unix epoch.
    pub(crate) made_at: Duration,
}

/// Whom a stored response was made for, and what became of it in storage.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Audience {
    pub(super) credentials: Mark,
    /// The names of the request's headers that chose it, and what those held.
    pub(super) selection: Option<(Vec<String>, Mark)>,
    pub(super) made_at: Duration,
    pub(super) lost_cookie: bool,
}

impl ResponseHead<'_> {
    pub(super) fn audience(self) -> Audience {
        let Self { status, headers, filter, caller, made_at, .. } = self;
        let names = caller.selecting(status, headers);
        let selection = (!names.is_empty()).then(|| caller.selection(&names));
        let keeps_cookies = || filter.apply(headers).any(|(name, _)| name == header::SET_COOKIE);
        Audience {
            credentials: caller.credentials(),
            selection: selection.map(|selection| (names, selection)),
            made_at,
            lost_cookie: sets_personal_cookie(headers) && !keeps_cookies(),
        }
    }
}

/// A body in the body store.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Object {
    pub(crate) name: String,
    pub(crate) length: u64,
    /// The SHA-256 of its bytes.
    pub(crate) digest: Digest,
}

/// A response, ready to replay.
pub(crate) struct SavedResponse {
    pub(crate) status: StatusCode,
    pub(crate) headers: HeaderMap,
    pub(crate) body: BufferedBody,
    /// Where the body's data is, if it is not here.
    pub(crate) object: Option<Object>,
    /// `None` before version 3.
    pub(crate) audience: Option<Audience>,
}

impl SavedResponse {
    pub(crate) fn lost_cookie(&self) -> bool {
        self.audience.as_ref().is_some_and(|audience| audience.lost_cookie)
    }

    /// Times are since the Unix epoch. One with no audience is taken to be as old as its purchase.
    pub(crate) fn age(&self, claimed_at: Duration, now: Duration) -> Duration {
        freshness::age(&self.headers, self.made_at(claimed_at), now)
    }

    /// What it is to a request. One with no audience was made for the purchase's first request.
    pub(crate) fn weigh(
        &self,
        caller: &Caller,
        is_first_caller: bool,
        claimed_at: Duration,
        now: Duration,
    ) -> Stored {
        let fit = match &self.audience {
            None if is_first_caller => Fit::Same,
            Some(audience) if caller.repeats(audience.credentials) => match &audience.selection {
                Some((names, selection)) if caller.selection(names) != *selection => Fit::OtherVariant,
                _ => Fit::Same,
            },
            _ => Fit::OtherCaller,
        };
        let mut varying = self.headers.get_all(header::VARY).iter();
        let has_unknown_choice = match self.audience {
            Some(_) => varying.any(|names| names == "*"),
            None => varying.next().is_some() || self.status == StatusCode::NOT_MODIFIED,
        };
        let is_stale = caller.is_safe() && freshness::is_stale(&self.headers, self.made_at(claimed_at), now);
        Stored {
            status: self.status,
            fit,
            lost_cookie: self.lost_cookie(),
            is_outdated: is_stale || has_unknown_choice,
        }
    }

    fn made_at(&self, claimed_at: Duration) -> Duration {
        self.audience.as_ref().map_or(claimed_at, |audience| audience.made_at)
    }
}

impl From<SavedResponse> for Response {
    fn from(saved: SavedResponse) -> Self {
        let mut response = Self::new(saved.body.into_body());
        (*response.status_mut(), *response.headers_mut()) = (saved.status, saved.headers);
        response
    }
}

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use serde::{Deserialize, Serialize, Serializer};

use super::format::{Unreadable, frame};
use crate::base::BufferedBody;

/// Decides which of a response's headers and trailers are stored.
#[derive(Clone, Default)]
pub(crate) struct HeaderFilter {
    pub(crate) kept: Vec<HeaderName>,
    pub(crate) dropped: Vec<HeaderName>,
}

impl HeaderFilter {
    fn apply<'a>(&self, headers: &'a HeaderMap) -> Vec<(Raw<'a>, Raw<'a>)> {
        // Most responses have none, and few headers to look through.
        let connection: Vec<_> =
            headers.iter().filter(|(name, _)| **name == header::CONNECTION).map(|(_, value)| value).collect();
        let is_hop_by_hop = |name: &HeaderName| {
            let mut listed = connection.iter().flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
            listed.any(|listed| listed.trim_ascii().eq_ignore_ascii_case(name.as_ref()))
        };
        let keeps = |name: &HeaderName, value: &HeaderValue| {
            let by_default = !(value.is_sensitive() || is_private_or_transient(name) || is_hop_by_hop(name));
            (by_default || self.kept.contains(name)) && !self.dropped.contains(name)
        };
        headers
            .iter()
            .filter(|(name, value)| keeps(name, value))
            .map(|(name, value)| (Raw(name.as_ref()), Raw(value.as_bytes())))
            .collect()
    }
}

fn is_private_or_transient(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        // Cookies and credentials.
        "set-cookie" | "set-cookie2" | "cookie" | "authorization" | "proxy-authorization"
            | "www-authenticate" | "proxy-authenticate" | "authentication-info" | "proxy-authentication-info"
            | "x-api-key" | "x-auth-token" | "payment-identifier" | "payment-signature" | "x-payment"
            // Of one connection or one moment.
            | "connection" | "keep-alive" | "proxy-connection" | "te" | "transfer-encoding" | "upgrade" | "date"
            // The record holds the receipt.
            | "payment-response"
    )
}

/// A response, ready to replay.
pub(crate) struct SavedResponse {
    pub(crate) status: StatusCode,
    pub(crate) headers: HeaderMap,
    pub(crate) body: BufferedBody,
}

/// The body follows it, as the frame's tail.
#[derive(Serialize, Deserialize)]
struct Head<'a> {
    status: u16,
    #[serde(borrow)]
    headers: Vec<(Raw<'a>, Raw<'a>)>,
    #[serde(borrow)]
    trailers: Option<Vec<(Raw<'a>, Raw<'a>)>>,
}

#[derive(Deserialize)]
struct Raw<'a>(&'a [u8]);

impl Serialize for Raw<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}

impl SavedResponse {
    pub(crate) fn encode(
        status: StatusCode,
        headers: &HeaderMap,
        body: &BufferedBody,
        filter: &HeaderFilter,
    ) -> Bytes {
        let head = Head {
            status: status.as_u16(),
            headers: filter.apply(headers),
            trailers: body.trailers.as_deref().map(|trailers| filter.apply(trailers)),
        };
        frame::seal(frame::Kind::Response, &head, &body.data)
    }

    pub(crate) fn decode(bytes: &Bytes) -> Result<Self, Unreadable> {
        let (head, data) = frame::open::<Head<'_>>(frame::Kind::Response, bytes)?;
        let trailers =
            head.trailers.map(|trailers| header_map(bytes, &trailers).map(Box::new)).transpose()?;
        Ok(Self {
            status: StatusCode::from_u16(head.status).map_err(|_| Unreadable::Corrupt)?,
            headers: header_map(bytes, &head.headers)?,
            body: BufferedBody { data: bytes.slice_ref(data), trailers },
        })
    }
}

fn header_map(bytes: &Bytes, fields: &[(Raw<'_>, Raw<'_>)]) -> Result<HeaderMap, Unreadable> {
    // With room for the receipt, the cache header and the length.
    let mut map = HeaderMap::try_with_capacity(fields.len() + 3).map_err(|_| Unreadable::Corrupt)?;
    for (name, value) in fields {
        let name = HeaderName::from_bytes(name.0).map_err(|_| Unreadable::Corrupt)?;
        let value =
            HeaderValue::from_maybe_shared(bytes.slice_ref(value.0)).map_err(|_| Unreadable::Corrupt)?;
        map.try_append(name, value).map_err(|_| Unreadable::Corrupt)?;
    }
    Ok(map)
}

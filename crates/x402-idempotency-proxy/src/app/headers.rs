//! What a proxy takes out of a message, and what it adds.

use std::net::IpAddr;

use http::{
    HeaderMap, HeaderName, HeaderValue, Version,
    header::{self, CONNECTION, COOKIE, HOST, TE, TRANSFER_ENCODING, UPGRADE},
    request::Parts,
    uri::Authority,
};
use x402_idempotency::headers::{PAYMENT_SIGNATURE, X_PAYMENT};

/// Tells the app which purchase a request is for. The proxy removes any that a buyer sends.
pub(crate) const PURCHASE_KEY: HeaderName = HeaderName::from_static("x-purchase-key");
const FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");

/// Where a connection comes from.
#[derive(Clone)]
pub(crate) struct Peer {
    address: HeaderValue,
    /// Whether it is another proxy, whose `X-Forwarded-*` headers are true.
    is_trusted: bool,
}

impl Peer {
    pub(crate) fn new(address: IpAddr, is_trusted: bool) -> Self {
        let address = HeaderValue::try_from(address.to_canonical().to_string());
        Self { address: address.unwrap_or(HeaderValue::from_static("unknown")), is_trusted }
    }
}

/// A request that names several hosts, or a malformed one. The app might read it otherwise than we do.
pub(crate) struct AmbiguousHost;

/// Makes a buyer's request into the one that both the guard and the app see.
pub(crate) fn admit(head: &mut Parts, peer: &Peer) -> Result<(), AmbiguousHost> {
    let host = host_of(head)?;
    let headers = &mut head.headers;
    let takes_trailers = lists(headers, TE, "trailers");
    // After an upgrade to HTTP/2, a buyer's requests would reach the app unseen.
    let is_websocket = head.version == Version::HTTP_11
        && lists(headers, CONNECTION, "upgrade")
        && lists(headers, UPGRADE, "websocket");
    strip_hop_by_hop(headers);
    remove_where(headers, |name| {
        name == header::EXPECT
            || is_spelling_of(name, &PURCHASE_KEY)
            || [PAYMENT_SIGNATURE, X_PAYMENT]
                .iter()
                .any(|payment| name != payment && is_spelling_of(name, payment))
            || (!peer.is_trusted && is_forwarding(name))
    });
    if takes_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
    if is_websocket {
        add_upgrade(headers);
    }
    if head.version == Version::HTTP_2
        && let Some(cookies) = joined(headers.get_all(COOKIE), b"; ")
    {
        headers.insert(COOKIE, cookies);
    }
    let chain = match headers.contains_key(FOR) {
        true => joined(headers.get_all(FOR).iter().chain([&peer.address]), b", "),
        false => None,
    };
    headers.insert(FOR, chain.unwrap_or_else(|| peer.address.clone()));
    headers.entry(PROTO).or_insert(HeaderValue::from_static("http"));
    if let Some(host) = host {
        headers.entry(FORWARDED_HOST).or_insert_with(|| host.clone());
        headers.insert(HOST, host);
    }
    Ok(())
}

/// A `Host` as it counts in the fingerprint. Replicas can differ in the port.
pub(crate) fn host_name(host: &HeaderValue) -> Option<HeaderValue> {
    let authority = Authority::try_from(host.as_bytes()).ok()?;
    authority.host().trim_end_matches('.').to_ascii_lowercase().try_into().ok()
}

pub(crate) fn add_upgrade(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}

/// Takes out the headers that speak of one connection.
pub(crate) fn strip_hop_by_hop(headers: &mut HeaderMap) {
    let is_chunked = headers.contains_key(TRANSFER_ENCODING);
    let listed: Vec<_> = headers.get_all(CONNECTION).iter().cloned().collect();
    for name in items(&listed).filter_map(|item| str::from_utf8(item).ok()) {
        headers.remove(name);
    }
    remove_where(headers, |name| match name.as_str() {
        "connection" | "keep-alive" | "te" | "transfer-encoding" | "upgrade" => true,
        "proxy-connection" | "proxy-authenticate" | "proxy-authorization" => true,
        "content-length" => is_chunked,
        _ => false,
    });
}

fn host_of(head: &Parts) -> Result<Option<HeaderValue>, AmbiguousHost> {
    let mut given = head.headers.get_all(HOST).iter();
    let host = match (head.uri.authority(), given.next(), given.next()) {
        (_, _, Some(_)) => return Err(AmbiguousHost),
        (Some(authority), ..) => authority.as_str().try_into().map_err(|_| AmbiguousHost)?,
        (None, Some(host), _) => host.clone(),
        (None, None, _) => return Ok(None),
    };
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-._~:[]".contains(byte);
    let is_valid = host.as_bytes().iter().all(is_plain) && Authority::try_from(host.as_bytes()).is_ok();
    if is_valid { Ok(Some(host)) } else { Err(AmbiguousHost) }
}

/// WSGI and CGI read `_` and `-` alike.
fn spelt(name: &HeaderName) -> impl Iterator<Item = u8> {
    name.as_str().bytes().map(|byte| if byte == b'_' { b'-' } else { byte })
}

fn is_spelling_of(name: &HeaderName, ours: &HeaderName) -> bool {
    spelt(name).eq(ours.as_str().bytes())
}

pub(crate) fn is_forwarding(name: &HeaderName) -> bool {
    const PREFIX: &str = "x-forwarded-";
    name == header::FORWARDED
        || spelt(name).eq("x-real-ip".bytes())
        || spelt(name).take(PREFIX.len()).eq(PREFIX.bytes())
}

pub(crate) fn remove_where(headers: &mut HeaderMap, is_unwanted: impl Fn(&HeaderName) -> bool) {
    let unwanted: Vec<_> = headers.keys().filter(|name| is_unwanted(name)).cloned().collect();
    unwanted.into_iter().for_each(|name| _ = headers.remove(name));
}

fn items<'a>(values: impl IntoIterator<Item = &'a HeaderValue>) -> impl Iterator<Item = &'a [u8]> {
    values.into_iter().flat_map(|value| value.as_bytes().split(|byte| *byte == b',')).map(<[u8]>::trim_ascii)
}

fn lists(headers: &HeaderMap, name: HeaderName, item: &str) -> bool {
    items(headers.get_all(name)).any(|listed| listed.eq_ignore_ascii_case(item.as_bytes()))
}

pub(crate) fn joined<'a>(
    values: impl IntoIterator<Item = &'a HeaderValue>,
    separator: &[u8],
) -> Option<HeaderValue> {
    let values: Vec<_> = values.into_iter().map(HeaderValue::as_bytes).collect();
    HeaderValue::from_bytes(&values.join(separator)).ok().filter(|_| !values.is_empty())
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use proptest::prelude::*;

    use super::*;

    const NAME: &str =
        "connection|te|upgrade|cookie|x[-_]purchase[-_]key|x[-_]forwarded[-_](for|host)|x-[ab]";
    const VALUE: &str = "((x-a|X-B|host|upgrade|websocket|h2c|x-forwarded-for|[ -~]{0,4}) ?,? ?){0,3}";

    proptest! {
        #[test]
        fn no_headers_let_a_buyer_speak_for_the_proxy(sent in prop::collection::vec((NAME, VALUE), 0..8)) {
            let request = http::Request::builder().header(HOST, "Shop.example:81");
            let request = sent.iter().fold(request, |request, (name, value)| request.header(name, value));
            let mut head = request.body(()).unwrap().into_parts().0;
            let is_x_a_listed = lists(&head.headers, CONNECTION, "x-a");
            prop_assert!(admit(&mut head, &Peer::new(Ipv4Addr::LOCALHOST.into(), false)).is_ok());

            let all = |name: &str| head.headers.get_all(name).iter().collect::<Vec<_>>();
            prop_assert_eq!(all("host"), ["Shop.example:81"]);
            prop_assert_eq!(all("x-forwarded-host"), ["Shop.example:81"]);
            prop_assert_eq!(all("x-forwarded-for"), ["127.0.0.1"]);
            prop_assert!(all("upgrade").iter().all(|value| *value == "websocket"));
            prop_assert!(head.headers.keys().all(|name| !name.as_str().contains("purchase")));
            prop_assert!(head.headers.keys().all(|name| !name.as_str().contains('_')));
            let is_x_a_kept = sent.iter().any(|(name, _)| name == "x-a") && !is_x_a_listed;
            prop_assert_eq!(head.headers.contains_key("x-a"), is_x_a_kept);
        }

        #[test]
        fn every_host_that_is_admitted_has_a_name(host in "[a-cA-C0-9.:@/ \\[\\]%-]{0,12}") {
            let mut head = http::Request::builder().header(HOST, host).body(()).unwrap().into_parts().0;
            if admit(&mut head, &Peer::new(Ipv4Addr::LOCALHOST.into(), false)).is_ok() {
                prop_assert!(host_name(&head.headers[HOST]).is_some());
            }
        }
    }
}

//! Who may see the pages.

use std::net::IpAddr;

use axum::{
    extract::{Request, State},
    http::{HeaderMap, StatusCode, header, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

const SHORTEST_PASSWORD: usize = 12;

/// The password is too easy to guess.
#[derive(Debug, thiserror::Error)]
#[error("the dashboard's password must have at least {SHORTEST_PASSWORD} characters")]
#[non_exhaustive]
pub struct ShortPassword;

#[derive(Clone, Copy, derive_more::Debug)]
pub(crate) enum Access {
    Loopback,
    /// Its digest, so that a comparison does not show its length either.
    Password(#[debug(skip)] [u8; 32]),
}

impl Access {
    pub(crate) fn with_password(password: &str) -> Result<Self, ShortPassword> {
        let is_long = password.chars().count() >= SHORTEST_PASSWORD;
        is_long.then(|| Self::Password(Sha256::digest(password).into())).ok_or(ShortPassword)
    }
}

pub(crate) async fn admit(State(access): State<Access>, request: Request, next: Next) -> Response {
    match access {
        Access::Loopback if is_local(&request) => next.run(request).await,
        Access::Loopback => {
            let reason = "This dashboard answers only at localhost. For another name or a proxy, give it a password.\n";
            (StatusCode::FORBIDDEN, reason).into_response()
        }
        Access::Password(wanted) => {
            if given_password(request.headers()).is_some_and(|given| given.ct_eq(&wanted).into()) {
                return next.run(request).await;
            }
            let challenge =
                [(header::WWW_AUTHENTICATE, r#"Basic realm="x402-idempotency", charset="UTF-8""#)];
            (StatusCode::UNAUTHORIZED, challenge, "Give the dashboard's password, with any user name.\n")
                .into_response()
        }
    }
}

/// A page on the web can point its own name at this machine, but cannot choose the host that the browser sends.
fn is_local(request: &Request) -> bool {
    let headers = request.headers();
    let in_header = || Authority::try_from(headers.get(header::HOST)?.as_bytes()).ok();
    let is_loopback = request.uri().authority().cloned().or_else(in_header).is_some_and(|authority| {
        let host = authority.host().trim_matches(['[', ']']);
        host.eq_ignore_ascii_case("localhost")
            || host.parse::<IpAddr>().is_ok_and(|address| address.to_canonical().is_loopback())
    });
    let forwarded = ["forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip"];
    is_loopback && !forwarded.into_iter().any(|name| headers.contains_key(name))
}

fn given_password(headers: &HeaderMap) -> Option<[u8; 32]> {
    let (scheme, encoded) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let pair =
        BASE64_STANDARD.decode(encoded.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    Some(Sha256::digest(pair.splitn(2, |byte| *byte == b':').nth(1)?).into())
}

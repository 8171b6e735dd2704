//! Which of a facilitator's redirects are followed.

use http::{Method, Response, header::LOCATION};
use reqwest::Url;

/// As `fetch` has it.
pub(super) const MAX_FOLLOWED: usize = 20;

/// Where the response to a request for `url` sends it, or `None` if it is no redirect.
pub(super) fn target<B>(method: &Method, url: &Url, response: &Response<B>) -> Result<Option<Url>, String> {
    let status = response.status();
    let keeps_request = match status.as_u16() {
        307 | 308 => true,
        301..=303 => matches!(*method, Method::GET | Method::HEAD),
        _ => return Ok(None),
    };
    let location = response.headers().get(LOCATION).and_then(|value| str::from_utf8(value.as_bytes()).ok());
    let problem = match location.and_then(|location| url.join(location).ok()) {
        None => "names no place",
        Some(_) if !keeps_request => "would lose the request's body",
        Some(next) if next.scheme() == "https" || next.scheme() == url.scheme() => return Ok(Some(next)),
        Some(_) => "does not lead to HTTPS",
    };
    Err(format!("the facilitator answered {status}, which {problem}; give the proxy its final URL"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirect_is_followed_only_if_it_keeps_the_request_and_its_secrecy() {
        for (method, from, status, location, expected) in [
            (Method::POST, "https://a/x/settle", 308, "/y/settle", Ok(Some("https://a/y/settle"))),
            (Method::POST, "http://a/", 307, "https://b/", Ok(Some("https://b/"))),
            (Method::POST, "https://a/", 308, "http://a/", Err(())),
            (Method::POST, "http://a/", 308, "file:///a", Err(())),
            (Method::POST, "http://a/", 308, "http://", Err(())),
            (Method::POST, "https://a/", 301, "/b", Err(())),
            (Method::POST, "https://a/", 303, "/b", Err(())),
            (Method::POST, "https://a/", 201, "/b", Ok(None)),
            (Method::GET, "https://a/", 302, "/b", Ok(Some("https://a/b"))),
            (Method::GET, "https://a/", 302, "http://a/", Err(())),
            (Method::GET, "https://a/", 304, "/b", Ok(None)),
        ] {
            let response = Response::builder().status(status).header(LOCATION, location).body(()).unwrap();
            let next = target(&method, &from.parse().unwrap(), &response);
            let next = next.as_ref().map(|next| next.as_ref().map(Url::as_str)).map_err(drop);
            assert_eq!(next, expected, "{method} {from} {status} {location}");
        }
    }
}

//! How old a stored response is, and whether it has outlived what it says of itself.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, header};

use crate::base::from_unix;

/// Times are since the Unix epoch.
pub(super) fn age(response: &HeaderMap, made_at: Duration, now: Duration) -> Duration {
    let on_arrival = response.get(header::AGE).and_then(|age| seconds(age.to_str().ok()?));
    now.saturating_sub(made_at).saturating_add(on_arrival.unwrap_or_default())
}

/// `no-store` and `no-cache` speak to caches, and give no lifetime. One that cannot be read has run out.
pub(super) fn is_stale(response: &HeaderMap, made_at: Duration, now: Duration) -> bool {
    let directives = response.get_all(header::CACHE_CONTROL).iter().filter_map(|value| value.to_str().ok());
    let mut directives = directives.flat_map(|value| value.split(',')).filter_map(|it| it.split_once('='));
    match directives.find(|(name, _)| name.trim().eq_ignore_ascii_case("max-age")) {
        Some((_, lifetime)) => age(response, made_at, now) >= seconds(lifetime).unwrap_or_default(),
        None => response.get(header::EXPIRES).is_some_and(|date| {
            let date = date.to_str().ok().and_then(|date| httpdate::parse_http_date(date).ok());
            date.unwrap_or(SystemTime::UNIX_EPOCH) <= from_unix(now)
        }),
    }
}

fn seconds(text: &str) -> Option<Duration> {
    text.trim().trim_matches('"').parse().ok().map(Duration::from_secs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_response_is_stale_by_its_own_lifetime() {
        // Made at noon on the first day of 2026, and asked for a minute later.
        let made_at = Duration::from_secs(1_767_268_800);
        for (headers, expected) in [
            (&[][..], false),
            (&[("cache-control", "private, no-store, no-cache")], false),
            (&[("cache-control", "max-age=61")], false),
            (&[("cache-control", "max-age=60")], true),
            (&[("cache-control", "private"), ("cache-control", "Max-Age = \"5\"")], true),
            (&[("cache-control", "s-maxage=5, max-age=600")], false),
            (&[("cache-control", "max-age=soon")], true),
            (&[("cache-control", "max-age=90"), ("age", "30")], true),
            (&[("expires", "Thu, 01 Jan 2026 12:01:00 GMT")], true),
            (&[("expires", "Thu, 01 Jan 2026 12:01:01 GMT")], false),
            (&[("expires", "0")], true),
            (&[("expires", "0"), ("cache-control", "max-age=600")], false),
        ] {
            let response =
                headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
            let now = made_at + Duration::from_secs(60);
            assert_eq!(is_stale(&response.collect(), made_at, now), expected, "{headers:?}");
        }
    }
}

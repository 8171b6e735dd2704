//! The settings of one path, and the engine's route that they make.

use std::time::Duration;

use http::{HeaderName, header::HOST, request::Parts};
use serde::Deserialize;
use x402_idempotency::{Guarded, Part, Route};

use super::values::{Header, Identifier, LeftOut, Period, Replay};

/// By default an attempt outlasts the app's silence by this much, so that the deadline cuts off no settle call.
const TIME_TO_SETTLE: Duration = Duration::from_secs(5 * 60);
const SHORTEST_USUAL_DEADLINE: Duration = Duration::from_secs(10 * 60);

macro_rules! settings {
    ($($name:ident: $kind:ty,)*) => {
        /// One table of the file.
        #[derive(Clone, Debug, Default, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub(super) struct Settings {
            $($name: Option<$kind>,)*
        }

        impl Settings {
            pub(super) fn or(self, defaults: &Self) -> Self {
                Self { $($name: self.$name.or_else(|| defaults.$name.to_owned()),)* }
            }
        }
    };
}

settings! {
    identifier: Identifier,
    scope_header: Header,
    label_header: Header,
    fingerprint_headers: Vec<Header>,
    caller_headers: Vec<Header>,
    caller_cookies: Vec<String>,
    leave_out: Vec<LeftOut>,
    keep_headers: Vec<Header>,
    drop_headers: Vec<Header>,
    replay: Replay,
    replay_resent_payments: bool,
    rerun_when_gone: bool,
    rerun_unstored_within: Period,
    hand_over_within: Period,
    response_ttl: Period,
    wait: Period,
    deadline: Period,
    body_timeout: Period,
    max_free_runs: u8,
    max_request_bytes: usize,
    max_response_bytes: usize,
    max_body_store_bytes: u64,
    mcp: bool,
    outcome_lookup: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Rule {
    /// `None` for the paths that no pattern matches.
    pub(super) pattern: Option<String>,
    pub(super) settings: Settings,
}

type Guarding = Route<Guarded>;

impl Rule {
    pub(crate) fn is_outcome_lookup(&self) -> bool {
        self.settings.outcome_lookup == Some(true)
    }

    pub(crate) fn leaves_body_unread(&self) -> bool {
        !self.is_mcp() && self.settings.leave_out.iter().flatten().any(|part| part.0 == Part::Body)
    }

    /// Makes it an MCP endpoint, unless it says otherwise.
    pub(crate) fn mcp_by_default(mut self) -> Self {
        self.settings.mcp.get_or_insert(true);
        self
    }

    pub(crate) fn is_mcp(&self) -> bool {
        self.settings.mcp == Some(true)
    }

    pub(crate) fn scope(&self) -> Option<impl Fn(&Parts) -> Option<String> + Send + Sync + use<>> {
        let Header(name) = self.settings.scope_header.clone()?;
        Some(move |request: &Parts| text_of(request, &name))
    }

    pub(crate) fn route(&self, upstream_timeout: Duration) -> Guarding {
        let (pattern, it) = (self.pattern.clone(), self.settings.clone());
        let mut route = Route::new()
            .fingerprint_header(HOST)
            .deadline(SHORTEST_USUAL_DEADLINE.max(upstream_timeout + TIME_TO_SETTLE))
            .name(move |request| Some(pattern.clone().unwrap_or_else(|| outline(request.uri.path()))));
        if it.identifier == Some(Identifier::Required) {
            route = route.require_identifier();
        }
        route = set(route, self.scope(), Guarding::scope);
        route =
            set(route, it.label_header, |route, name| route.label(move |request| text_of(request, &name.0)));
        route = set(route, it.replay, |route, policy| match policy {
            Replay::SamePayer => route,
            Replay::SamePayload => route.replay_same_payload(),
            Replay::FreshProof => route.replay_fresh_proof(),
        });
        route = set(route, it.leave_out.unwrap_or_default(), |route, part| route.leave_out(part.0));
        route = set(route, it.caller_cookies.unwrap_or_default(), Guarding::caller_cookie);
        for (names, add) in [
            (it.fingerprint_headers, Guarding::fingerprint_header as fn(_, _) -> _),
            (it.caller_headers, Guarding::caller_header),
            (it.keep_headers, Guarding::keep_header),
            (it.drop_headers, Guarding::drop_header),
        ] {
            route = set(route, names.into_iter().flatten().map(|name| name.0), add);
        }
        for (is_on, turn_on) in [
            (it.replay_resent_payments, Guarding::replay_resent_payments as fn(_) -> _),
            (it.mcp, Guarding::json_rpc),
            (it.rerun_when_gone, Guarding::rerun_when_gone),
        ] {
            route = if is_on == Some(true) { turn_on(route) } else { route };
        }
        for (period, setter) in [
            (it.rerun_unstored_within, Guarding::rerun_unstored_within as fn(_, _) -> _),
            (it.hand_over_within, Guarding::hand_over_within),
            (it.response_ttl, Guarding::response_ttl),
            (it.wait, Guarding::wait),
            (it.deadline, Guarding::deadline),
            (it.body_timeout, Guarding::body_timeout),
        ] {
            route = set(route, period.map(|period| period.0), setter);
        }
        route = set(route, it.max_free_runs, Guarding::max_free_runs);
        route = set(route, it.max_request_bytes, Guarding::max_request_bytes);
        route = set(route, it.max_response_bytes, Guarding::max_response_bytes);
        set(route, it.max_body_store_bytes, Guarding::max_body_store_bytes)
    }
}

fn set<T>(
    route: Guarding,
    values: impl IntoIterator<Item = T>,
    setter: impl Fn(Guarding, T) -> Guarding,
) -> Guarding {
    values.into_iter().fold(route, setter)
}

/// All of a header's values, escaped so that different bytes stay different text.
fn text_of(request: &Parts, name: &HeaderName) -> Option<String> {
    let values =
        request.headers.get_all(name).iter().map(|value| value.as_bytes().escape_ascii().to_string());
    Some(values.collect::<Vec<_>>().join(", ")).filter(|text| !text.is_empty())
}

/// What the ledger keeps for good of a path that no pattern matches. Any part of it can name a person or hold a secret,
/// so that is only its first, and only if that is a plain word.
fn outline(path: &str) -> String {
    let path = path.strip_prefix('/').unwrap_or(path);
    let (first, rest) = path.split_once('/').unwrap_or((path, ""));
    let is_word = first.len() <= 24
        && first.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        && first.bytes().filter(u8::is_ascii_digit).count() <= 2;
    match (is_word, rest.is_empty()) {
        (true, true) => format!("/{first}"),
        (true, false) => format!("/{first}/*"),
        (false, _) => "/*".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_path_with_no_pattern_is_booked_with_no_more_than_its_first_word() {
        for (path, booked) in [
            ("/", "/"),
            ("/weather/", "/weather"),
            ("/any/alice@example.com", "/any/*"),
            ("/v1/users/alice", "/v1/*"),
            ("/alice%40example.com/report", "/*"),
            ("/4915112345678", "/*"),
        ] {
            assert_eq!(super::outline(path), booked);
        }
    }
}

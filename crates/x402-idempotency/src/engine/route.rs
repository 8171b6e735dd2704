use std::{
    sync::{Arc, Once},
    time::Duration,
};

use axum::extract::MatchedPath;
use http::{request, response};

use super::handle::Purchase;
use crate::{
    purchase::{FingerprintSettings, HeaderFilter, LineRules, Naming, Origin, Record, RetryOptions},
    x402::{Authorization, Verdict},
};

type Judge = dyn Fn(&response::Parts, &[u8]) -> Option<Verdict> + Send + Sync;
type Repeatable = dyn Fn(&Authorization) -> bool + Send + Sync;
type ReplayHook = dyn Fn(&request::Parts, &Purchase) -> bool + Send + Sync;

#[derive(Clone)]
pub(crate) struct RouteSettings {
    /// `None` protects such a payment on a guarded route, and refuses it on a plain one.
    pub(crate) unidentified: Option<Unidentified>,
    pub(crate) json_rpc: bool,
    pub(crate) scope: Option<Naming>,
    pub(crate) name: Option<Naming>,
    pub(crate) label: Option<Naming>,
    pub(crate) fingerprint: FingerprintSettings,
    pub(crate) policy: Policy,
    pub(crate) replay_if: Option<Arc<ReplayHook>>,
    pub(crate) filter: HeaderFilter,
    pub(crate) response_ttl: Duration,
    pub(crate) wait: Duration,
    pub(crate) deadline: Duration,
    pub(crate) body_timeout: Duration,
    pub(crate) max_request_bytes: usize,
    pub(crate) max_response_bytes: usize,
    pub(crate) max_body_store_bytes: u64,
    pub(crate) judge: Option<Arc<Judge>>,
    pub(crate) retry: RetryOptions,
    pub(crate) line: LineRules,
    pub(crate) replays_resent_payments: bool,
    pub(crate) bind_unidentified: bool,
    pub(crate) repeatable: Option<Arc<Repeatable>>,
    /// Shared by clones, because axum applies a guard's layer anew for each connection.
    pub(crate) warnings: Arc<Warnings>,
}

/// Each is logged once for a route.
pub(crate) struct Warnings {
    pub(crate) unstored: Once,
    pub(crate) unproven: Once,
}

impl Default for RouteSettings {
    fn default() -> Self {
        Self {
            unidentified: None,
            json_rpc: false,
            scope: None,
            name: None,
            label: None,
            fingerprint: FingerprintSettings::default(),
            policy: Policy::SamePayer,
            replay_if: None,
            filter: HeaderFilter::default(),
            response_ttl: Duration::from_secs(24 * 60 * 60),
            wait: Duration::from_secs(30),
            deadline: Duration::from_secs(10 * 60),
            body_timeout: Duration::from_secs(30),
            max_request_bytes: 2 * 1024 * 1024,
            max_response_bytes: 1024 * 1024,
            max_body_store_bytes: 1024 * 1024 * 1024,
            judge: None,
            retry: RetryOptions::default(),
            line: LineRules::default(),
            replays_resent_payments: false,
            bind_unidentified: false,
            repeatable: None,
            warnings: Arc::new(Warnings { unstored: Once::new(), unproven: Once::new() }),
        }
    }
}

impl RouteSettings {
    /// What the ledger is told of a request. The path itself could hold a secret.
    pub(crate) fn origin(&self, head: &request::Parts, in_body: Option<&str>) -> Origin {
        let [name, label] = [&self.name, &self.label].map(|hook| hook.as_ref().and_then(|hook| hook(head)));
        let pattern = head.extensions.get().map(MatchedPath::as_str);
        let name = in_body.or(name.as_deref()).or(pattern);
        Origin::new(head.method.as_str(), name, label.as_deref())
    }

    /// Whether presenting a record's pinned payment once more cannot move money twice.
    pub(crate) fn may_present_again(&self, record: &Record) -> bool {
        // An erased purchase is never served, so it must not be charged now.
        record.authorization().filter(|_| !record.is_erased()).is_some_and(|pinned| {
            pinned.is_on_known_rail() || self.repeatable.as_ref().is_some_and(|is_safe| is_safe(&pinned))
        })
    }
}

/// What becomes of a payment with no identifier.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unidentified {
    Refused,
    Unprotected,
    Protected,
}

/// What a replay needs beyond the identifier and the fingerprint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Policy {
    SamePayer,
    SamePayload,
    FreshProof,
}

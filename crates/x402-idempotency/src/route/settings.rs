use std::{
    sync::{Arc, Once},
    time::Duration,
};

use axum::extract::MatchedPath;
use http::{request, response};

use crate::{
    fingerprint::{FingerprintSettings, Naming},
    protocol::Authorization,
    record::{HeaderFilter, LineRules, Origin, Record, RetryOptions},
    rpc::Call,
    wire::{Purchase, Verdict},
};

type Judge = dyn Fn(&response::Parts, &[u8]) -> Option<Verdict> + Send + Sync;
type Repeatable = dyn Fn(&Authorization) -> bool + Send + Sync;
type ReplayHook = dyn Fn(&request::Parts, &Purchase) -> bool + Send + Sync;

#[derive(Clone)]
pub(crate) struct RouteSettings {
    pub(crate) required: bool,
    pub(crate) json_rpc: bool,
    pub(crate) scope: Option<Naming>,
    pub(super) name: Option<Naming>,
    pub(super) label: Option<Naming>,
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
    pub(crate) any_buyer: bool,
    pub(crate) line: LineRules,
    pub(crate) replays_resent_payments: bool,
    pub(crate) bind_unidentified: bool,
    pub(crate) max_extra_validity: Duration,
    pub(super) repeatable: Option<Arc<Repeatable>>,
    /// Shared by clones, because axum applies a guard's layer anew for each connection.
    pub(crate) unstored_warning: Arc<Once>,
}

impl Default for RouteSettings {
    fn default() -> Self {
        Self {
            required: true,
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
            any_buyer: false,
            line: LineRules::default(),
            replays_resent_payments: false,
            bind_unidentified: false,
            max_extra_validity: Duration::from_secs(31 * 24 * 60 * 60),
            repeatable: None,
            unstored_warning: Arc::new(Once::new()),
        }
    }
}

impl RouteSettings {
    /// What the ledger is told of a request. The path itself could hold a secret.
    pub(crate) fn origin(&self, head: &request::Parts, call: Option<&Call>) -> Origin {
        let [name, label] = [&self.name, &self.label].map(|hook| hook.as_ref().and_then(|hook| hook(head)));
        let pattern = head.extensions.get().map(MatchedPath::as_str);
        let name = call.map(|call| &*call.name).or(name.as_deref()).or(pattern);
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

/// What a replay needs beyond the identifier and the fingerprint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Policy {
    SamePayer,
    SamePayload,
    FreshProof,
}

use std::{fmt, marker::PhantomData, sync::Arc, time::Duration};

use http::{HeaderName, request, response};

use crate::{
    base::bounded,
    fingerprint::{FingerprintSettings, Naming, Part},
    protocol::Authorization,
    record::{HeaderFilter, Record, RetryOptions},
    wire::{Purchase, Verdict},
};

/// The settings of one route.
///
/// `Mode` is [`Plain`] or [`Guarded`], and is inferred. It keeps a setting from being given to a
/// layer that could not honour it.
///
/// ```
/// use std::time::Duration;
/// use x402_idempotency::{Idempotency, Part, Route, store::MemoryStore};
///
/// #[derive(Clone)]
/// struct Tenant(String);
///
/// let route = Route::new()
///     .scope(|request| request.extensions.get::<Tenant>().map(|tenant| tenant.0.clone()))
///     .leave_out(Part::Amount)
///     .response_ttl(Duration::from_secs(3600));
/// let layer = Idempotency::new(MemoryStore::default()).layer_with(route);
/// ```
#[must_use]
pub struct Route<Mode>(pub(crate) RouteSettings, PhantomData<Mode>);

/// Marks a [`Route`] for [`Idempotency::layer_with`](crate::Idempotency::layer_with).
#[derive(Debug)]
pub enum Plain {}

/// Marks a [`Route`] for a [`Guard`](crate::guard::Guard).
#[derive(Debug)]
pub enum Guarded {}

type Judge = dyn Fn(&response::Parts, &[u8]) -> Option<Verdict> + Send + Sync;
type Repeatable = dyn Fn(&Authorization) -> bool + Send + Sync;
type ReplayHook = dyn Fn(&request::Parts, &Purchase) -> bool + Send + Sync;

#[derive(Clone)]
pub(crate) struct RouteSettings {
    pub(crate) required: bool,
    pub(crate) scope: Option<Naming>,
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
    pub(crate) judge: Option<Arc<Judge>>,
    pub(crate) retry: RetryOptions,
    pub(crate) bind_unidentified: bool,
    pub(crate) max_extra_validity: Duration,
    repeatable: Option<Arc<Repeatable>>,
}

impl RouteSettings {
    /// Whether presenting a record's pinned payment once more cannot move money twice.
    pub(crate) fn may_present_again(&self, record: &Record) -> bool {
        record.authorization().is_some_and(|pinned| {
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

impl<Mode> Route<Mode> {
    /// The defaults.
    pub fn new() -> Self {
        let route = RouteSettings {
            required: true,
            scope: None,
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
            judge: None,
            retry: RetryOptions::default(),
            bind_unidentified: false,
            max_extra_validity: Duration::from_secs(31 * 24 * 60 * 60),
            repeatable: None,
        };
        Self(route, PhantomData)
    }

    /// Lets a payment with no identifier through, unprotected. By default it gets 400.
    pub fn optional(mut self) -> Self {
        self.0.required = false;
        self
    }

    /// Names the tenant or user that a request is for, so that their identifiers never meet.
    ///
    /// Take it from an authentication layer outside this one. A scope replaces `Authorization` in
    /// the fingerprint, so a refreshed token still replays. `None` means no scope. A retry that gets
    /// another scope is another purchase, and is charged.
    pub fn scope(
        mut self,
        scope: impl Fn(&request::Parts) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        self.0.scope = Some(Arc::new(scope));
        self
    }

    /// Adds a request header to the fingerprint. Name each one that changes what is sold.
    pub fn fingerprint_header(mut self, name: HeaderName) -> Self {
        self.0.fingerprint.headers.push(name);
        self
    }

    /// Adds your own name for what is being bought, such as an order number, to the fingerprint.
    pub fn operation_id(
        mut self,
        id: impl Fn(&request::Parts) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        self.0.fingerprint.operation = Some(Arc::new(id));
        self
    }

    /// Takes a part out of the fingerprint, such as a price that is quoted anew each time.
    ///
    /// A retry that differs only there gets the first response. On a guarded route, a free run for
    /// a response that is owed is given the retry's version of that part.
    pub fn leave_out(mut self, part: Part) -> Self {
        self.0.fingerprint.left_out.push(part);
        self
    }

    /// Replays only for the very payment that was first sent. By default the identifier and the
    /// fingerprint are enough. A buyer that signs anew gets 403, so it must keep its payment.
    ///
    /// A route has one policy: of this and [`replay_fresh_proof`](Route::replay_fresh_proof), the last wins.
    pub fn replay_same_payload(mut self) -> Self {
        self.0.policy = Policy::SamePayload;
        self
    }

    /// Replays only where `allowed` agrees, on top of the route's policy; otherwise answers 403.
    /// It is given the retry, and the purchase as it was recorded.
    ///
    /// A second call adds to the first: a replay needs every hook to agree.
    pub fn replay_if(
        mut self,
        allowed: impl Fn(&request::Parts, &Purchase) -> bool + Send + Sync + 'static,
    ) -> Self {
        let earlier = self.0.replay_if.take();
        self.0.replay_if = Some(Arc::new(move |request, purchase| {
            earlier.as_ref().is_none_or(|earlier| earlier(request, purchase)) && allowed(request, purchase)
        }));
        self
    }

    /// Stores and replays a response header that is dropped by default, such as `Set-Cookie`.
    /// Whoever can replay the purchase or read the store then has it.
    pub fn keep_header(mut self, name: HeaderName) -> Self {
        self.0.filter.kept.push(name);
        self
    }

    /// Never stores this response header. Cookies, credentials, hop-by-hop headers and values
    /// marked sensitive are dropped already.
    pub fn drop_header(mut self, name: HeaderName) -> Self {
        self.0.filter.dropped.push(name);
        self
    }

    /// How long a response is kept: 24 hours by default, and never longer than its record. A later
    /// retry gets 410 with the receipt.
    pub fn response_ttl(mut self, ttl: Duration) -> Self {
        self.0.response_ttl = bounded(ttl);
        self
    }

    /// How long a duplicate waits for the first request's answer before it gets 503; 30 seconds by default.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.0.wait = bounded(wait);
        self
    }

    /// How long one attempt may take, to the last byte of a stream; 10 minutes by default. Past it
    /// the handler is dropped, and a stream is cut off.
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.0.deadline = bounded(deadline);
        self
    }

    /// How long a request body may take to arrive before it gets 408; 30 seconds by default.
    pub fn body_timeout(mut self, timeout: Duration) -> Self {
        self.0.body_timeout = bounded(timeout);
        self
    }

    /// The longest request body; 2 MiB by default. A longer one gets 413.
    pub fn max_request_bytes(mut self, bytes: usize) -> Self {
        self.0.max_request_bytes = bytes;
        self
    }

    /// The longest response body that is stored; 1 MiB by default. A longer one is sent, and a
    /// retry after that gets 410.
    pub fn max_response_bytes(mut self, bytes: usize) -> Self {
        self.0.max_response_bytes = bytes;
        self
    }
}

impl Route<Plain> {
    /// Judges a paywall's responses by rules of your own. `None` leaves one to the built-in rules.
    ///
    /// `judge` is given the body only for an error status, where the length is known and at most 64 KiB.
    pub fn judge(
        mut self,
        judge: impl Fn(&response::Parts, &[u8]) -> Option<Verdict> + Send + Sync + 'static,
    ) -> Self {
        self.0.judge = Some(Arc::new(judge));
        self
    }
}

impl Route<Guarded> {
    /// Replays only for a new, unspent authorization that the facilitator verifies for the same
    /// payer, whom it must name. It is never settled. Each replay costs a verify call, and needs a payer with funds.
    ///
    /// A route has one policy: of this and [`replay_same_payload`](Self::replay_same_payload), the last wins.
    pub fn replay_fresh_proof(mut self) -> Self {
        self.0.policy = Policy::FreshProof;
        self
    }

    /// Runs the handler for free, in place of 410, once a paid response has expired or was too long
    /// to store. A purchase gets three free runs in all.
    pub fn rerun_when_gone(mut self) -> Self {
        self.0.retry.rerun_when_gone = true;
        self
    }

    /// Runs the handler for free, in place of replaying a 5xx that was paid for. A purchase gets
    /// three free runs in all.
    pub fn rerun_server_errors(mut self) -> Self {
        self.0.retry.rerun_server_errors = true;
        self
    }

    /// How long past the price's `maxTimeoutSeconds` an authorization may stay valid; 31 days by
    /// default. One that lasts longer gets 400.
    ///
    /// A purchase whose settle answer is lost can stay unresolved for as long as its authorization is valid.
    pub fn max_extra_validity(mut self, extra: Duration) -> Self {
        self.0.max_extra_validity = extra;
        self
    }

    /// Names more payments that may be presented again after a lost answer, such as those of one
    /// network or scheme. By default only those on a [known rail](Authorization::is_on_known_rail) are.
    ///
    /// Say `true` only where a payment can settle at most once, however often it is presented.
    /// Anywhere else, each retry can charge the buyer again. A second call adds to the first.
    pub fn present_again_if(
        mut self,
        is_safe: impl Fn(&Authorization) -> bool + Send + Sync + 'static,
    ) -> Self {
        let earlier = self.0.repeatable.take();
        self.0.repeatable = Some(Arc::new(move |pinned| {
            is_safe(pinned) || earlier.as_ref().is_some_and(|earlier| earlier(pinned))
        }));
        self
    }

    /// On an [`optional`](Self::optional) route, binds payments with no identifier too, at one
    /// store call each. Without it a buyer can race one authorization through this route and
    /// another of the same price, and be served by both.
    pub fn bind_unidentified(mut self) -> Self {
        self.0.bind_unidentified = true;
        self
    }
}

impl<Mode> Default for Route<Mode> {
    fn default() -> Self {
        Self::new()
    }
}

impl<Mode> Clone for Route<Mode> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<Mode> fmt::Debug for Route<Mode> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Route")
            .field("required", &self.0.required)
            .field("policy", &self.0.policy)
            .finish_non_exhaustive()
    }
}

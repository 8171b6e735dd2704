use std::{marker::PhantomData, sync::Arc, time::Duration};

use http::{HeaderName, request, response};

use crate::{
    base::bounded,
    engine::{Policy, Purchase, RouteSettings, Unidentified},
    purchase::Part,
    x402::Verdict,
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
#[derive(derive_more::Debug)]
#[debug("Route {{ .. }}")]
#[must_use]
pub struct Route<Mode>(pub(crate) RouteSettings, PhantomData<Mode>);

/// Marks a [`Route`] for [`Idempotency::layer_with`](crate::Idempotency::layer_with).
#[derive(Debug)]
pub enum Plain {}

/// Marks a [`Route`] for a [`Guard`](crate::guard::Guard).
#[derive(Debug)]
pub enum Guarded {}

impl<Mode> Route<Mode> {
    /// The defaults.
    pub fn new() -> Self {
        Self(RouteSettings::default(), PhantomData)
    }

    /// Lets a payment with no identifier through, unprotected. By default the plain layer answers it with 400, and a
    /// guard [protects it](Route::any_buyer).
    pub fn optional(mut self) -> Self {
        if self.0.unidentified != Some(Unidentified::Protected) {
            self.0.unidentified = Some(Unidentified::Unprotected);
        }
        self
    }

    /// Reads a body that is one JSON-RPC 2.0 call, such as an MCP client sends, as that call.
    ///
    /// - A call is its `method`, and its `params` less `_meta`. So a retry may have a new `id`. It may also
    ///   bring the input that the server asked for.
    /// - A replay carries the retry's `id`, whether the reply is JSON or server-sent events.
    /// - An `error`, a result with `isError` or that asks for input, and events that end with no reply are
    ///   [no delivery](Purchase::mark_failed).
    /// - The ledger names a sale's route by the tool, or else by the method.
    /// - An MCP client's `tools/call` is refused with status 200 and an `isError` result, since an error status
    ///   would end its session. Such a client is known by `MCP-Protocol-Version` or `Mcp-Session-Id`.
    ///
    /// Notifications, batches and other bodies are compared whole. Replies must reach the layer uncompressed.
    /// Turn it on at all replicas together, since one without it cannot serve a retry of such a purchase.
    pub fn json_rpc(mut self) -> Self {
        self.0.json_rpc = true;
        self
    }

    /// Names the tenant or user that a request is for, so that their identifiers never meet.
    ///
    /// Take it from an authentication layer outside this one. A scope replaces the
    /// [caller's credentials](Self::caller_header), so a refreshed token still replays. `None` means no scope. A retry that gets
    /// another scope is another purchase, and is charged.
    pub fn scope(
        mut self,
        scope: impl Fn(&request::Parts) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        self.0.scope = Some(Arc::new(scope));
        self
    }

    /// Gives each sale in the [ledger](crate::ledger) a label of yours, such as a tenant or an order, to find it by.
    ///
    /// It is taken from the request that makes the purchase, and cut to 256 bytes. Erasing a payer removes it.
    pub fn label(
        mut self,
        label: impl Fn(&request::Parts) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        self.0.label = Some(Arc::new(label));
        self
    }

    /// Names the route of each sale in the ledger. By default, and for `None`, that is the pattern that axum's router
    /// matched, such as `/reports/{id}`. A [JSON-RPC](Self::json_rpc) call has a name of its own.
    pub fn name(mut self, name: impl Fn(&request::Parts) -> Option<String> + Send + Sync + 'static) -> Self {
        self.0.name = Some(Arc::new(name));
        self
    }

    /// Names a header that tells this route's users apart. A stored response is shown only to a request that
    /// repeats those, and the headers that its `Vary` names.
    ///
    /// By default they are the cookies, and each header whose name has `auth`, `key`, `token`, `session`, `secret`,
    /// `user`, `tenant` or `account` in it. Once you name a header or a [cookie](Self::caller_cookie), only those that
    /// you name count, so one that you forget lets users of one wallet see each other's responses.
    pub fn caller_header(mut self, name: HeaderName) -> Self {
        self.0.fingerprint.credentials.headers.push(name);
        self
    }

    /// Names a cookie that tells this route's users apart, as [`caller_header`](Self::caller_header) names a header.
    pub fn caller_cookie(mut self, name: impl Into<String>) -> Self {
        self.0.fingerprint.credentials.cookies.push(name.into());
        self
    }

    /// Adds a request header to the fingerprint. Name each one that changes what is sold.
    ///
    /// With no identifier and no key, a retry that differs in it is not charged, and gets a free run.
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

    /// Replays only for the very payment that was first sent. By default a random identifier and the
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
    /// retry gets 410 with the receipt, or on a guarded route a free run if nothing was ever delivered.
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

    /// The longest response body that is kept beside its record; 1 MiB by default. A longer one goes to the
    /// [body store](crate::IdempotencyBuilder::body_store), or is sent without being stored.
    pub fn max_response_bytes(mut self, bytes: usize) -> Self {
        self.0.max_response_bytes = bytes;
        self
    }

    /// The longest response body that is kept in the body store; 1 GiB by default. A longer one is sent
    /// without being stored. Allow for it in the [`deadline`](Self::deadline).
    pub fn max_body_store_bytes(mut self, bytes: u64) -> Self {
        self.0.max_body_store_bytes = bytes;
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

//! One paid request's dealings with the app.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::extract::Request;
use futures_util::future::OptionFuture;
use http::{
    HeaderMap, HeaderValue,
    header::{ACCEPT_ENCODING, HOST},
};
use tokio::{
    sync::{OnceCell, mpsc, oneshot},
    time::{sleep, timeout},
};
use tokio_util::task::{TaskTracker, task_tracker::TaskTrackerToken};
use x402_idempotency::{
    Authorization, Purchase, Receipt,
    guard::{Guard, NoAnswer, Outcome},
    store::Key,
};

use crate::{
    app::{App, PURCHASE_KEY, SilenceTimer, host_name, logged},
    calls::{Call, Reply, ShownTerms, Switchboard, Turn, Wiring, turn_of},
    cors,
    facilitator::{Facilitators, Operation},
    lock::lock,
    mcp::{Cancellable, Relay},
    paid_urls::PaidUrls,
};

/// How long a request waits for another with its authorization.
const MAX_WAIT: Duration = Duration::from_secs(30);

const TIME_TO_STOP: Duration = Duration::from_millis(100);

/// How long a replay or a refusal waits for the app's CORS headers.
const MAX_CORS_WAIT: Duration = Duration::from_secs(2);

/// What all requests share on their way to the app.
pub(crate) struct Upstream {
    pub(crate) app: Arc<App>,
    pub(crate) guard: Guard,
    pub(crate) facilitators: Arc<Facilitators>,
    pub(crate) switchboard: Arc<Switchboard>,
    pub(crate) wiring: Wiring,
    pub(crate) paid_urls: PaidUrls,
    pub(crate) lacks_node: bool,
    /// Counts the requests whose paywall may yet call.
    pub(crate) exchanges: TaskTracker,
}

/// What the guard takes for the [paywall](crate::paywall) of one request.
pub(crate) struct Exchange {
    pub(crate) upstream: Arc<Upstream>,
    /// Whether the guard may leave the request's body unread, so that nothing bounds it.
    pub(crate) is_body_unread: bool,
    /// Whether it is a call of a tool over HTTP+SSE.
    pub(crate) is_over_sse: bool,
    /// As the buyer sent it. The guard sees it with no port.
    pub(crate) host: Option<HeaderValue>,
    /// The `Accept-Encoding` that the buyer sent, for a response that is not stored.
    pub(crate) encodings: Vec<HeaderValue>,
    /// Kept from a first visit for a free run, so that no copy of the payment gets in between.
    turn: OnceCell<Arc<Turn>>,
    /// The CORS headers of the app's latest answer.
    cors: Mutex<HeaderMap>,
    /// A visit whose call is with the guard. It is left here if the guard finds that the request is a retry.
    held: Mutex<Option<Held>>,
    _counted: TaskTrackerToken,
}

/// A request that is with the app, whose paywall is waiting for the answer to a call.
pub(crate) struct Held {
    pub(crate) forwarded: Forwarded,
    pub(crate) operation: Operation,
    pub(crate) reply: oneshot::Sender<Reply>,
}

/// A request that is with the app. Once this is dropped, its calls are refused.
pub(crate) struct Forwarded {
    answer: oneshot::Receiver<Outcome>,
    calls: mpsc::Receiver<Call>,
    terms: Option<ShownTerms>,
    pub(crate) has_called: bool,
    /// Whether a call was refused for asking what the request's payment does not show.
    pub(crate) has_other_terms: bool,
    pub(crate) silence: SilenceTimer,
    /// If it is a call of a tool.
    cancellable: Option<Arc<Cancellable>>,
    /// The headers that it came with, and its purchase.
    sent: (HeaderMap, Option<Key>),
}

pub(crate) enum Event {
    Call(Box<Call>),
    Ended(Outcome),
}

impl Exchange {
    pub(crate) fn begin(upstream: Arc<Upstream>, is_body_unread: bool, request: &mut Request) -> Arc<Self> {
        let is_over_sse = request.extensions().get().is_some_and(Relay::is_over_sse);
        let headers = request.headers_mut();
        let host = headers.remove(HOST);
        headers.extend(host.as_ref().and_then(host_name).map(|name| (HOST, name)));
        let encodings = headers.get_all(ACCEPT_ENCODING).iter().cloned().collect();
        // The response is stored as it comes, and a retry may not take the encodings that this request does.
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        let (turn, cors, held) = Default::default();
        let _counted = upstream.exchanges.token();
        Arc::new(Self { upstream, is_body_unread, is_over_sse, host, encodings, turn, cors, held, _counted })
    }

    /// For a visit with another payment than this one's.
    pub(crate) fn beside(&self) -> Self {
        let (encodings, turn, cors, held) = Default::default();
        Self {
            upstream: self.upstream.clone(),
            host: self.host.clone(),
            encodings,
            turn,
            cors,
            held,
            _counted: self.upstream.exchanges.token(),
            ..*self
        }
    }

    pub(crate) fn note_cors(&self, outcome: &Outcome) {
        if let Some(response) = outcome.response() {
            *lock(&self.cors) = cors::headers_of(response.headers());
        }
    }

    pub(crate) fn has_visited(&self) -> bool {
        self.turn.initialized()
    }

    pub(crate) fn hold(&self, held: Held) {
        *lock(&self.held) = Some(held);
    }

    pub(crate) fn take_held(&self) -> Option<Held> {
        lock(&self.held).take()
    }

    /// The CORS headers that the app gives this request. A call that is still held is refused, to have its answer.
    pub(crate) async fn cors(&self) -> HeaderMap {
        if let Some(mut forwarded) = self.take_held().map(|held| held.forwarded) {
            forwarded.calls.close();
            if let Ok(Ok(outcome)) = timeout(MAX_CORS_WAIT, forwarded.answer).await {
                self.note_cors(&outcome);
            }
        }
        lock(&self.cors).clone()
    }

    /// Sends `request` to the app, once no other with the authorization that it has `shown` is there.
    pub(crate) async fn forward(
        &self,
        mut request: Request,
        shown: Option<Authorization>,
    ) -> Result<Forwarded, NoAnswer> {
        let upstream = &*self.upstream;
        let (visit, calls) = match &shown {
            Some(authorization) => {
                let visiting = async {
                    let turn =
                        self.turn.get_or_try_init(|| take_turn(upstream, turn_of(authorization))).await?;
                    Ok(turn.clone().visit().await)
                };
                let waited = timeout(MAX_WAIT, visiting).await;
                let (visit, calls) =
                    waited.map_err(|_| logged(NoAnswer::Busy, "its turn did not come"))??;
                (Some(visit), calls)
            }
            // No call can match it, so it cannot be charged.
            None => (None, mpsc::channel(1).1),
        };
        // Only a free run has a receipt.
        let terms =
            shown.map(|shown| ShownTerms::new(shown, request.extensions().get::<Receipt>().is_some()));
        let sent = (request.headers().clone(), purchase_of(&request));
        let key = sent.1.map(|key| key.to_string());
        let headers = request.headers_mut();
        headers.extend(key.and_then(|key| key.try_into().ok()).map(|key: HeaderValue| (PURCHASE_KEY, key)));
        if let Some(host) = &self.host {
            headers.insert(HOST, host.clone());
        }

        let relay = request.extensions_mut().remove::<Relay>();
        let cancellable = relay.as_ref().map(|relay| relay.cancellable.clone());
        let (answering, silence) = upstream.app.send(request);
        let watching = silence.clone();
        let answering = async move {
            match (answering.await?, relay) {
                (answer, Some(relay)) => relay.reply(answer, watching).await,
                (answer, None) => Ok(Outcome::of(answer)),
            }
        };
        let ((mut sender, answer), switchboard) = (oneshot::channel(), upstream.switchboard.clone());
        tokio::spawn(async move {
            let given_up = async {
                sender.closed().await;
                switchboard.linger().await
            };
            let answer = tokio::select! {
                answer = answering => Ok(answer),
                end = given_up => Err(end),
            };
            let answer = match answer {
                Ok(answer) => answer,
                Err(end) => return switchboard.park_until(end).await,
            };
            drop(visit);
            _ = sender.send(answer.unwrap_or_else(Outcome::NoAnswer));
        });
        Ok(Forwarded {
            answer,
            calls,
            terms,
            has_called: false,
            has_other_terms: false,
            silence,
            cancellable,
            sent,
        })
    }
}

fn purchase_of(request: &Request) -> Option<Key> {
    request.extensions().get().map(Purchase::key)
}

async fn take_turn(upstream: &Upstream, authorization: String) -> Result<Arc<Turn>, NoAnswer> {
    let mut ticket = upstream.switchboard.ticket(authorization.clone());
    if ticket.is_none() && upstream.guard.make_room() {
        // The visit of the attempt that was stopped can give way once it lingers.
        sleep(TIME_TO_STOP).await;
        ticket = upstream.switchboard.ticket(authorization);
    }
    Ok(ticket.ok_or_else(|| logged(NoAnswer::Overloaded, "too many payments are with the app"))?.turn().await)
}

impl Forwarded {
    /// Whether the app was sent just what `request` would send it.
    pub(crate) fn is_of(&self, request: &Request) -> bool {
        self.sent.0 == *request.headers() && self.sent.1 == purchase_of(request)
    }

    /// Whatever the caller does between two events runs to its end, even if the app dies meanwhile.
    pub(crate) async fn next(&mut self) -> Event {
        self.silence.renew();
        loop {
            let dropped = OptionFuture::from(self.cancellable.as_deref().map(Cancellable::dropped_by_app));
            // The answer goes first: a call that is left over from an app that has given up must not be made.
            tokio::select! {
                biased;
                answer = &mut self.answer => return Event::Ended(answer.unwrap_or(Outcome::NoAnswer(NoAnswer::Broken))),
                Some(call) = self.calls.recv() => {
                    self.has_called = true;
                    if !self.terms.as_mut().is_some_and(|terms| terms.admits(call.operation, &call.asked)) {
                        tracing::warn!("refused a call on other terms than those of its request's payment");
                        self.has_other_terms = true;
                    } else if !call.reply.is_closed() {
                        if let (Some(cancellable), Operation::Settle) = (&self.cancellable, call.operation) {
                            cancellable.note_settle();
                        }
                        return Event::Call(call.into());
                    }
                }
                Some(()) = dropped => return Event::Ended(Outcome::NoAnswer(NoAnswer::Slow)),
                () = self.silence.run_out() => return Event::Ended(Outcome::NoAnswer(logged(NoAnswer::Slow, "no answer in time"))),
            }
        }
    }
}

//! Stores a response that the buyer may have, and sends it.

use axum::{body::Body, response::Response};
use http::{HeaderMap, StatusCode, header::CONTENT_LENGTH};
use http_body::Body as _;
use tokio::sync::watch;

use super::{replay::replay, stream::relay, track::track};
use crate::{
    base::{Signals, body, telemetry},
    engine::{
        context::Shown,
        endpoint::Endpoint,
        lease::{Kept, Lease, Recorded},
        owner::Attempt,
        paywall::{Answer, Outcome, Served, Source},
    },
    purchase::{Charged, Fit, Problem, Record, SavedResponse, Showing},
    store::Entry,
    x402::ReceiptHeader,
};

impl Attempt<'_> {
    /// `outcome` is its name in the metrics.
    pub(crate) async fn deliver(&self, served: Served, outcome: &'static str) -> Answer {
        let Endpoint { context, route, .. } = &**self.endpoint;
        let status = served.status();
        self.lease.with_record(|record| record.note_status(status)).await;
        if served.source == Source::Challenge || !route.retry.keeps(status) {
            let problem = self.leave_owed().await;
            return pass_failure(served, problem, outcome);
        }
        if route.retry.guarded {
            self.lease.begin_sending(self.caller.credentials()).await;
        }
        if self.signals.may_have_left() && !self.caller.is_safe() {
            // Or its buyer could hang up on purpose, send the payment again, and have the work done twice.
            self.lease.with_record(Record::note_resent).await;
        }
        let (mut head, mut body) = served.response.into_parts();
        if self.is_head || matches!(head.status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED) {
            // The server would never read this body, and it would count as owed.
            if let Some(length) = body.size_hint().exact().filter(|length| self.is_head && *length > 0) {
                head.headers.entry(CONTENT_LENGTH).or_insert(length.into());
            }
            body = Body::empty();
        }
        let Some(_permit) = body::reserve(&body, route.max_response_bytes, &context.limits.response_bytes)
        else {
            // A stream's first chunk does not wait for the write that would find this out.
            if self
                .lease
                .successors_record()
                .await
                .is_some_and(|it| !it.is_owed() && self.is_for_another(&it))
            {
                self.lease.conclude(Showing::Nothing, false).await;
                return Err(Problem::in_progress(Charged::Settled));
            }
            head.extensions.insert(self.signals.clone());
            return Ok(made_now(relay(self, head, body).await, outcome));
        };
        let Ok(Ok(whole)) = self.lease.working(|| body::read(body)).await else {
            return Err(self.leave_owed().await);
        };
        // An upgraded connection cannot be replayed, and a failure must not be.
        if head.status.is_informational() || self.signals.has_failed() {
            let is_lost = self.signals.has_failed() || self.signals.has_hung_up();
            self.lease.conclude(if is_lost { Showing::Nothing } else { Showing::Whole }, false).await;
            head.extensions.insert(self.signals.clone());
            return Ok(made_now(Response::from_parts(head, whole.into_body()), outcome));
        }
        if self.signals.has_hung_up() {
            self.lease.with_record(Record::call_off_sending).await;
        }
        let kept = self.endpoint.keep(self.endpoint.encode(head.status, &head.headers, &whole, self.caller));
        let is_watched = matches!(kept, Kept::Response(_));
        // The buyer has paid, so a failed write holds nothing back.
        let stored_first = match self.lease.finish(kept).await {
            // It may have been handed over meanwhile. If not, the buyer's retry gets it.
            Ok(Recorded::Theirs(_)) if self.identifier.is_none() => {
                return Err(Problem::in_progress(Charged::Settled));
            }
            Ok(Recorded::Theirs(entry)) => self.replay_entry(&entry).await?,
            _ => None,
        };
        let Served { response, source } = match stored_first {
            Some(response) => Source::Replayed.of(response),
            None => made_now(Response::from_parts(head, whole.into_body()), outcome),
        };
        if is_watched {
            return Ok(source.of(watch_delivery(self.endpoint, self.lease.clone(), response, self.signals)));
        }
        self.lease.book_later();
        Ok(source.of(response))
    }

    /// Delivers a response that did not come through the paywall.
    pub(crate) async fn deliver_with_receipt(&self, mut response: Response) -> Answer {
        if let Some(receipt) = self.receipt().await {
            receipt.add_to(response.headers_mut());
        }
        self.deliver(Outcome::of(response).pass(Charged::Settled)?, "paid").await
    }

    /// Ends an attempt that has no response to give.
    pub(crate) async fn leave_owed(&self) -> Problem {
        self.lease.conclude(Showing::Nothing, false).await;
        let pause = self.lease.with_record(|record| record.pause(&self.endpoint.route.retry)).await;
        match (self.receipt().await, &self.endpoint.guard) {
            (Some(_), Some(_)) if pause.is_zero() => Problem::in_progress(Charged::Settled),
            (Some(_), Some(_)) => Problem::owed(pause),
            (Some(receipt), None) => Problem::gone(receipt),
            (None, _) => Problem::unresolved(),
        }
    }

    fn is_for_another(&self, record: &Record) -> bool {
        record.caller().is_some_and(|caller| !self.caller.repeats(caller))
    }

    async fn receipt(&self) -> Option<ReceiptHeader> {
        self.lease.with_record(|record| record.receipt().cloned()).await
    }

    /// `None` if the successor has no response to give.
    async fn replay_entry(&self, entry: &Entry) -> Result<Option<Response>, Problem> {
        let Endpoint { context, route, .. } = &**self.endpoint;
        let Ok(record) = Record::decode(entry.record()) else { return Ok(None) };
        let saved = entry.response().and_then(|stored| SavedResponse::decode(stored).ok());
        let saved = saved.filter(|it| route.retry.keeps(it.status));
        let fit = saved.as_ref().map(|it| it.weigh(self.caller, true, record.began(), context.now()).fit);
        if self.is_for_another(&record) || fit.is_some_and(|fit| fit != Fit::Same) {
            // Another caller has had the purchase's one response.
            self.lease.conclude(Showing::Nothing, false).await;
            return Err(Problem::in_progress(Charged::Settled));
        }
        let Some(saved) = saved else { return Ok(None) };
        let response = replay(context, saved, &record, &HeaderMap::new()).await;
        Ok(response.ok().flatten().inspect(|_| telemetry::outcome("replayed")))
    }
}

/// Has the record say how much of `response` its connection takes.
pub(crate) fn watch_delivery(
    endpoint: &Endpoint,
    lease: Lease,
    response: Response,
    buyer: &Signals,
) -> Response {
    let (showing, shown) = watch::channel(Shown::default());
    let (offers_rerun, status) = (endpoint.route.retry.offers_rerun(), response.status());
    endpoint.context.background.spawn(async move {
        lease.with_record(|record| record.note_status(status)).await;
        lease.watch_delivery(shown, offers_rerun, || false).await;
    });
    track(response, buyer, Shown::reporter(showing))
}

/// The handler's own failure, for a purchase that stays owed. A challenge would ask its buyer to pay again.
pub(crate) fn pass_failure(failure: Served, instead: Problem, outcome: &'static str) -> Answer {
    if failure.source == Source::Challenge {
        return Err(instead);
    }
    telemetry::outcome(outcome);
    Ok(failure)
}

pub(crate) fn made_now(response: Response, outcome: &'static str) -> Served {
    telemetry::outcome(outcome);
    Source::Made.of(response)
}

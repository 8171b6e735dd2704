//! A body that reaches the buyer as it is produced, and is copied on the way.
//!
//! A task reads the handler's body, so the copy goes on if the buyer hangs up or reads slowly.

use std::{sync::Arc, time::Duration};

use axum::{body::Body, response::Response};
use bytes::Bytes;
use http::{HeaderMap, StatusCode, header::CONTENT_LENGTH, response::Parts};
use http_body::{Body as _, Frame};
use http_body_util::BodyExt;
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

use super::track::track;
use crate::{
    base::{MAX_FRAME_BYTES, Permit, Signals, Spool},
    engine::{
        context::{BodyUpload, Joinable, LiveResponse, Shown},
        endpoint::Endpoint,
        lease::{Lease, Recorded},
        owner::Attempt,
    },
    purchase::{Caller, ResponseHead, Showing, is_delivery},
};

/// A connection that takes nothing for this long is probably dead, and its buyer is retrying.
const LONGEST_STALL: Duration = Duration::from_secs(30);

/// How long after its last data a stream may take to end, for a reader that has left with all of it.
const LONGEST_ENDING: Duration = Duration::from_secs(5);

pub(super) async fn relay(attempt: &Attempt<'_>, mut head: Parts, source: Body) -> Response {
    let Attempt { endpoint, lease, signals, .. } = attempt;
    let Endpoint { context, route, .. } = &***endpoint;
    if let Some(length) = source.size_hint().exact() {
        head.headers.entry(CONTENT_LENGTH).or_insert(length.into());
    }
    let (spool, (showing, shown)) = (Spool::default(), watch::channel(Shown::default()));
    let mut pump = Pump {
        endpoint: Arc::clone(endpoint),
        lease: lease.clone(),
        signals: (*signals).clone(),
        caller: attempt.caller.clone(),
        made_at: context.now(),
        status: head.status,
        headers: head.headers.clone(),
        trailers: None,
        expected: head.headers.get(CONTENT_LENGTH).and_then(|value| value.to_str().ok()?.parse().ok()),
        length: 0,
        copy: Copy::Nowhere,
        spool: spool.clone(),
        abandoned: None,
        is_unnamed: attempt.identifier.is_none(),
        has_goods: false,
        patience: Some(route.deadline / 2),
    };
    if pump.expected.unwrap_or(source.size_hint().lower()) <= route.max_response_bytes as u64 {
        let mut record = lease.with_record(|record| record.clone()).await;
        record.set_lease(None);
        let live = LiveResponse {
            record,
            head: pump.head().encode(&[]),
            spool: spool.clone(),
            is_open_ended: pump.expected.is_none(),
            shown: showing.clone(),
            producer: (*signals).clone(),
        };
        pump.copy = Copy::Spooled(context.streams.offer(lease.key, live));
        context.waiters.nudge(&lease.key);
    } else {
        pump.copy = pump.start_upload().map_or(Copy::Nowhere, Copy::uploading);
    }
    let response = track(Response::from_parts(head, spool.reader()), signals, Shown::reporter(showing));
    context.background.spawn(pump.run(source, shown));
    response
}

/// The body will not reach its end.
struct CutOff;

/// Where the whole body is, so far.
enum Copy {
    Spooled(#[expect(dead_code, reason = "held to be dropped")] Joinable),
    Uploading(Box<BodyUpload>),
    Nowhere,
}

impl Copy {
    fn uploading(upload: BodyUpload) -> Self {
        Self::Uploading(Box::new(upload))
    }
}

struct Pump {
    endpoint: Arc<Endpoint>,
    lease: Lease,
    signals: Signals,
    caller: Caller,
    made_at: Duration,
    status: StatusCode,
    headers: HeaderMap,
    trailers: Option<HeaderMap>,
    expected: Option<u64>,
    /// How many bytes the source has given.
    length: u64,
    copy: Copy,
    spool: Spool,
    /// Counts this among the attempts whose buyers have left.
    abandoned: Option<Permit>,
    is_unnamed: bool,
    /// Whether any of the body came before its handler marked it as failed.
    has_goods: bool,
    /// How much longer an upload may wait for its readers. `None` once it has gone on without them.
    patience: Option<Duration>,
}

impl Pump {
    async fn run(mut self, source: Body, shown: watch::Receiver<Shown>) {
        let (endpoint, lease) = (self.endpoint.clone(), self.lease.clone());
        let Endpoint { context, route, .. } = &*endpoint;
        let deadline = Instant::now() + route.deadline;
        // Side by side, so that the first chunk does not wait for the store.
        let pumping = || async { tokio::join!(biased; self.pump(source), lease.write_paid()) };
        let (mut pumped, mut recorded) =
            lease.working(pumping).await.unwrap_or((Err(CutOff), Ok(Recorded::Ours)));
        if let Ok(Some(response)) = &pumped {
            recorded = lease.finish(endpoint.keep(response.clone())).await;
        }
        if self.is_unnamed && matches!(recorded, Ok(Recorded::Theirs(_))) {
            // It may have been handed over meanwhile.
            pumped = Err(CutOff);
        }
        let is_stored = matches!(pumped, Ok(Some(_)));
        let is_whole = pumped.is_ok() && self.patience.is_some();
        let is_goods = is_whole && (is_stored || !self.signals.has_failed());
        if !is_goods {
            // A reader may yet take what is spooled, and must not hold up the retry that is owed.
            let may_show =
                self.has_goods && (self.spool.has_readers() || shown.borrow().most > Showing::Nothing);
            lease.conclude(if may_show { Showing::Part } else { Showing::Nothing }, false).await;
        } else if !is_stored {
            endpoint.warn_of_unstored();
        }
        // Clients of event streams leave at the last event, and do not wait for the end.
        let may_end_early = self.expected.is_none() && is_delivery(self.status) && !self.signals.has_failed();
        let took_all = self.spool.has_given(self.length);
        let Self { spool, trailers, copy, abandoned, .. } = self;
        drop((copy, abandoned));
        if is_whole {
            spool.end(trailers);
        }
        spool.close(&context.limits.replay_bytes, deadline);
        if is_goods {
            lease.watch_delivery(shown, route.retry.offers_rerun(), || may_end_early && took_all()).await;
        }
    }

    /// The response to store, if there is one.
    async fn pump(&mut self, mut source: Body) -> Result<Option<Bytes>, CutOff> {
        while let Some(frame) = self.next_frame(&mut source).await? {
            match frame.into_data() {
                Ok(mut data) => {
                    while !data.is_empty() {
                        let part = data.split_to(data.len().min(MAX_FRAME_BYTES));
                        self.forward(part, data.is_empty() && source.is_end_stream()).await?;
                    }
                }
                Err(frame) => self.trailers = frame.into_trailers().ok(),
            }
        }
        if self.expected.is_some_and(|expected| expected != self.length) {
            return Err(CutOff);
        }
        if self.signals.has_failed() {
            return Ok(None);
        }
        if let Copy::Spooled(_) = self.copy {
            return Ok(Some(self.spool.with_data(|data| self.head().encode(data))));
        }
        let Copy::Uploading(upload) = std::mem::replace(&mut self.copy, Copy::Nowhere) else {
            return Ok(None);
        };
        Ok(upload.finish().await.map(|object| self.head().encode_pointing_to(&object)))
    }

    async fn next_frame(&mut self, source: &mut Body) -> Result<Option<Frame<Bytes>>, CutOff> {
        // A source that is always ready must not starve the renewals.
        tokio::task::coop::consume_budget().await;
        let is_copied = !matches!(self.copy, Copy::Nowhere);
        let frame = loop {
            tokio::select! {
                biased;
                () = self.spool.deserted(), if self.abandoned.is_none() || !is_copied => {}
                frame = source.frame() => break frame,
            }
            self.abandoned = self.endpoint.context.limits.count_abandoned(&self.signals);
            if !is_copied {
                if self.expected.is_some() || !self.spool.is_all_taken() {
                    return Err(CutOff);
                }
                break timeout(LONGEST_ENDING, source.frame()).await.map_err(|_| CutOff)?;
            }
        };
        frame.transpose().map_err(|error| {
            tracing::warn!(error = ?error.to_string(), "a paid response broke off");
            CutOff
        })
    }

    async fn forward(&mut self, data: Bytes, is_last: bool) -> Result<(), CutOff> {
        let Endpoint { route, context, .. } = &*self.endpoint;
        self.length += data.len() as u64;
        self.has_goods |= !self.signals.has_failed();
        if self.expected.is_some_and(|expected| self.length > expected) {
            return Err(CutOff);
        }
        // While the spool has it all, the buyer's pace does not set the handler's.
        let stays_spooled = matches!(self.copy, Copy::Spooled(_))
            && self.length <= route.max_response_bytes as u64
            && self.spool.reserve(&context.limits.response_bytes, data.len());
        if !stays_spooled {
            self.copy = self.upload(data.clone()).await.map_or(Copy::Nowhere, Copy::uploading);
            self.wait_for_readers().await?;
        }
        if self.patience.is_some() {
            // A buyer that has the last byte must find the response stored.
            let was_all_taken = self.spool.is_all_taken();
            self.spool.push(&data, is_last || self.expected == Some(self.length));
            if was_all_taken && !self.spool.has_readers() {
                // Its reader did not leave with all of it, so a retry may now join.
                self.endpoint.context.waiters.nudge(&self.lease.key);
            }
        }
        Ok(())
    }

    /// A reader that would keep an upload from ending in time is cut off. Its retry is a replay, which has no deadline.
    async fn wait_for_readers(&mut self) -> Result<(), CutOff> {
        match (&self.copy, self.patience) {
            (Copy::Uploading(_), Some(patience)) => {
                let start = Instant::now();
                let waited = timeout(patience.min(LONGEST_STALL), self.spool.wind_on()).await;
                self.patience = waited.ok().map(|()| patience.saturating_sub(start.elapsed()));
                if self.patience.is_none() {
                    self.spool.cut_off();
                }
            }
            (Copy::Uploading(_), None) => {}
            (_, Some(_)) => self.spool.wind_on().await,
            (_, None) => return Err(CutOff),
        }
        Ok(())
    }

    async fn upload(&mut self, data: Bytes) -> Option<BodyUpload> {
        let upload = match std::mem::replace(&mut self.copy, Copy::Nowhere) {
            Copy::Spooled(_) => {
                self.start_upload()?.send(self.spool.with_data(Bytes::copy_from_slice)).await?
            }
            Copy::Uploading(upload) => *upload,
            Copy::Nowhere => return None,
        };
        if self.length <= self.endpoint.route.max_body_store_bytes { upload.send(data).await } else { None }
    }

    fn start_upload(&self) -> Option<BodyUpload> {
        let Endpoint { route, context, .. } = &*self.endpoint;
        let may_fit = self.expected.unwrap_or(self.length) <= route.max_body_store_bytes;
        let (ttl, at_most) =
            (self.endpoint.retention().response, self.expected.unwrap_or(route.max_body_store_bytes));
        may_fit.then(|| BodyUpload::start(context, self.lease.key, ttl, at_most)).flatten()
    }

    fn head(&self) -> ResponseHead<'_> {
        let Self { status, headers, trailers, endpoint, caller, made_at, .. } = self;
        let (trailers, filter) = (trailers.as_ref(), &endpoint.route.filter);
        ResponseHead { status: *status, headers, trailers, filter, caller, made_at: *made_at }
    }
}

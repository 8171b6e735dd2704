//! What the engine sells through, and what comes of it.

use async_trait::async_trait;
use axum::{extract::Request, response::Response};
use http::StatusCode;

use crate::{
    mpp::has_challenge,
    purchase::{Charged, NoAnswer, Problem},
    x402::{ReceiptHeader, is_challenge},
};

/// A paywall with the handler behind it, for one request. The tower layer, the proxy and the paid tool each have one.
#[async_trait]
pub trait Paywall: Send + Sync + 'static {
    /// Runs the request through the paywall, which calls the guard on this task. It is called at most once, and is dropped
    /// at one of those calls if the request turns out to be a retry.
    async fn sell(&self, request: Request) -> Outcome;

    /// Runs a request whose scheme or flow cannot be protected, in place of [`sell`](Self::sell).
    async fn pass(&self, request: Request) -> Outcome {
        self.sell(request).await
    }

    /// Runs the handler for a purchase that is paid, and charges nothing. The request has the
    /// [`Purchase`](crate::Purchase) and its [`Receipt`](crate::Receipt) among its extensions.
    async fn run_free(&self, request: Request) -> FreeRun;

    /// Whether it lies inside an app that may answer first, as behind a proxy. The purchase is then looked up only once
    /// the paywall has called the guard or has challenged, so the app's authentication guards replays too.
    fn is_inside_app(&self) -> bool {
        false
    }

    /// Whether its goods reach the buyer by a way that the guard cannot see. The payment then passes unprotected, but its
    /// calls still go through the guard, which binds its authorization and books its sale.
    fn delivers_elsewhere(&self) -> bool {
        false
    }
}

/// What came of running a request. Any receipt is in the response's headers. None of this says whether money moved.
#[derive(Debug)]
pub enum Outcome {
    /// A response that does not call itself an error by its status.
    Goods(Response),
    /// An error.
    Failure(Response),
    /// A request to pay, which no buyer is shown once money may have moved.
    Challenge(Response),
    /// There is no response.
    NoAnswer(NoAnswer),
}

/// In a response's extensions, it says that the receipt there is of another payment, which the app repeats or relays.
#[derive(Clone, Copy, Debug)]
pub struct OtherReceipt;

/// In a free run's request, it says that the paywall may leave its receipt off the handler's response.
#[derive(Clone, Copy, Debug)]
pub struct MayLackReceipt;

/// In a response's extensions, it says that the response is a tool's error, which its status does not.
#[derive(Clone, Copy)]
pub(crate) struct FailedCall;

/// What came of a free run.
#[derive(Debug)]
pub enum FreeRun {
    /// The handler was reached, or may have been.
    Ran(Outcome),
    /// The app answered by itself. The buyer gets that, and the purchase stays as it was.
    AppAnswered(Response),
    /// The paywall no longer sells this. The buyer gets 410 with the receipt, and the purchase stays undelivered.
    Refused,
    /// The goods may have gone to another request, so the run counts as one that showed them.
    Misdelivered,
}

/// A response for the buyer.
#[derive(Debug)]
#[non_exhaustive]
pub struct Served {
    /// The response.
    pub response: Response,
    /// Where it comes from.
    pub source: Source,
}

/// Where a response comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Source {
    /// It was paid for, and made for this request.
    Made,
    /// It was paid for, and made for an earlier request.
    Replayed,
    /// It is the paywall's request to pay.
    Challenge,
    /// It is no purchase's response, and passes as it came.
    Passed,
}

pub(crate) type Answer = Result<Served, Problem>;

impl Outcome {
    /// Judges a response by its status and its headers.
    pub fn of(response: Response) -> Self {
        match response.status().as_u16() {
            _ if is_challenge(&response) => Self::Challenge(response),
            // Under these two, the app has not let its caller in.
            401 | 403 => Self::Failure(response),
            400.. if has_challenge(response.headers()) => Self::Challenge(response),
            ..400 => Self::Goods(response),
            _ => Self::Failure(response),
        }
    }

    /// Its response, if it has one.
    pub fn response(&self) -> Option<&Response> {
        match self {
            Self::Goods(response) | Self::Failure(response) | Self::Challenge(response) => Some(response),
            Self::NoAnswer(_) => None,
        }
    }

    /// The same kind of outcome, with its response changed.
    #[must_use]
    pub fn map(self, change: impl FnOnce(Response) -> Response) -> Self {
        match self {
            Self::Goods(response) => Self::Goods(change(response)),
            Self::Failure(response) => Self::Failure(change(response)),
            Self::Challenge(response) => Self::Challenge(change(response)),
            Self::NoAnswer(_) => self,
        }
    }

    /// As the ledger has it. A tool's challenge comes with a status of success.
    pub(crate) fn status(&self) -> Option<StatusCode> {
        Some(booked_status(self.response()?, matches!(self, Self::Challenge(_))))
    }

    pub(crate) fn has_failed(&self) -> bool {
        !matches!(self, Self::Goods(goods) if goods.extensions().get::<FailedCall>().is_none())
    }

    pub(crate) fn receipt(&self) -> Option<ReceiptHeader> {
        own_receipt(self.response()?)
    }

    /// For the buyer as it is. With no response, the buyer is told that the purchase is so far `charged`.
    pub(crate) fn pass(self, charged: Charged) -> Answer {
        match self {
            Self::Goods(response) | Self::Failure(response) => Ok(Source::Passed.of(response)),
            Self::Challenge(response) => Ok(Source::Challenge.of(response)),
            Self::NoAnswer(cause) => Err(Problem::no_answer(cause, charged)),
        }
    }

    /// The same for a request that has no record, so that nothing is known of its money or makes a retry safe.
    pub(crate) fn pass_unprotected(self) -> Answer {
        match self {
            Self::NoAnswer(cause) => Err(Problem::unprotected(cause)),
            answered => answered.pass(Charged::Unknown),
        }
    }
}

impl Served {
    pub(crate) fn status(&self) -> StatusCode {
        booked_status(&self.response, self.source == Source::Challenge)
    }

    pub(crate) fn paid_receipt(&self) -> Option<ReceiptHeader> {
        own_receipt(&self.response).filter(ReceiptHeader::is_success)
    }

    /// Whether it is a purchase's own response.
    pub fn is_paid_for(&self) -> bool {
        matches!(self.source, Source::Made | Source::Replayed)
    }
}

impl Source {
    pub(crate) fn of(self, response: Response) -> Served {
        Served { response, source: self }
    }
}

fn booked_status(response: &Response, is_challenge: bool) -> StatusCode {
    if is_challenge && response.status().is_success() {
        StatusCode::PAYMENT_REQUIRED
    } else {
        response.status()
    }
}

fn own_receipt(response: &Response) -> Option<ReceiptHeader> {
    ReceiptHeader::find(response.headers()).filter(|_| response.extensions().get::<OtherReceipt>().is_none())
}

//! What happened, as seen from outside the product. Things refer to each other by index.

use bytes::Bytes;

use crate::plan::Millis;

/// A point in the one order of all that happens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment {
    pub(crate) tick: u64,
    pub(crate) time: Millis,
}

#[derive(Debug, Default)]
pub(crate) struct History {
    pub(crate) authorizations: Vec<Signed>,
    pub(crate) presentations: Vec<Presentation>,
    pub(crate) transfers: Vec<Transfer>,
    /// Each nonce that its payer cancelled, and when.
    pub(crate) cancellations: Vec<(usize, Moment)>,
    pub(crate) exchanges: Vec<Exchange>,
    pub(crate) runs: Vec<HandlerRun>,
    pub(crate) lookups: Vec<Lookup>,
    pub(crate) events: Vec<Raised>,
    /// The ledger, once all is over.
    pub(crate) sales: Vec<Booked>,
    /// The transaction of each sale that the fulfilment hook succeeded for, and when.
    pub(crate) fulfilments: Vec<(Option<usize>, Moment)>,
    pub(crate) writes: Vec<Written>,
    /// Each time that a purchase's response left the store.
    pub(crate) lost_responses: Vec<(usize, Moment)>,
    /// Each purchase that lost a body from the body store.
    pub(crate) lost_bodies: Vec<usize>,
    pub(crate) troubles: Vec<Trouble>,
    /// Each write that landed, of any record.
    pub(crate) landings: Vec<(RecordName, Moment)>,
    pub(crate) aftermath: Aftermath,
}

pub(crate) type RecordName = [u8; 32];

/// A process crashed or stalled, or one of its store calls went wrong.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Trouble {
    pub(crate) at: Moment,
    pub(crate) process: usize,
    /// The record that the call was for. `None` for a crash or a stall, which holds up every call.
    pub(crate) record: Option<RecordName>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Signed {
    pub(crate) payer: usize,
    /// No two payers share one.
    pub(crate) nonce: usize,
    /// A whole number of seconds.
    pub(crate) valid_before: Millis,
    pub(crate) is_genuine: bool,
    pub(crate) terms: Terms,
}

/// What a challenge asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Terms {
    pub(crate) price: u64,
    pub(crate) recipient: usize,
}

impl Default for Terms {
    fn default() -> Self {
        Self { price: crate::plan::PRICES[0], recipient: 0 }
    }
}

/// A settle call that left a replica.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Presentation {
    pub(crate) at: Moment,
    pub(crate) purchase: usize,
    pub(crate) authorization: usize,
    pub(crate) was_broadcast: bool,
}

/// Money that moved.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Transfer {
    pub(crate) at: Moment,
    /// Its transaction's hash is this number too.
    pub(crate) presentation: usize,
    pub(crate) purchase: usize,
    pub(crate) nonce: usize,
}

/// One paid request.
#[derive(Debug)]
pub(crate) struct Exchange {
    pub(crate) sent: Moment,
    pub(crate) purchase: usize,
    pub(crate) item: usize,
    pub(crate) authorization: usize,
    /// The process that it went to.
    pub(crate) process: usize,
    pub(crate) caller: usize,
    /// Whether its sender only read the payment off the chain, or guessed the identifier.
    pub(crate) is_stranger: bool,
    /// Whether an earlier request had its authorization.
    pub(crate) is_resent: bool,
    /// The transaction in the receipt of a 410 that the layer gave the server to send.
    pub(crate) told_of: Option<usize>,
    /// What the layer gave the server to send, whether or not any of it left.
    pub(crate) offered: Option<Offer>,
    /// When the paywall answered it, or was dropped.
    pub(crate) left_paywall: Option<Moment>,
    /// Whether the server took the last byte of a handler's body, whatever became of it then.
    pub(crate) handed_over: bool,
    pub(crate) reply: Option<Reply>,
    /// Whether it was still unanswered long after every limit.
    pub(crate) is_stuck: bool,
}

/// A response that the layer marked as a purchase's own.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Offer {
    pub(crate) at: Moment,
    pub(crate) run: usize,
    pub(crate) receipt: Option<usize>,
}

/// As much of a response as reached the buyer.
#[derive(Clone, Debug)]
pub(crate) struct Reply {
    pub(crate) at: Moment,
    /// How long its replica was stalled meanwhile.
    pub(crate) stalled: Millis,
    /// How long it spent in the layer with no call of its own under way.
    pub(crate) waited: Millis,
    pub(crate) status: u16,
    pub(crate) cache: Option<Cache>,
    /// The transaction in a success receipt.
    pub(crate) receipt: Option<usize>,
    /// The handler run that made it.
    pub(crate) run: Option<usize>,
    pub(crate) problem: Option<Problem>,
    pub(crate) body: Vec<u8>,
    pub(crate) is_whole: bool,
    /// Whether it ends in an error that its status does not show.
    pub(crate) has_failed: bool,
}

impl Reply {
    /// Whether it is the purchase's answer, or the receipt in its place.
    pub(crate) fn serves(&self) -> bool {
        self.is_whole
            && !self.has_failed
            && self.receipt.is_some()
            && (self.cache.is_some() || self.status == 410)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cache {
    Hit,
    Miss,
}

#[derive(Clone, Debug)]
pub(crate) struct Problem {
    pub(crate) code: String,
    pub(crate) payment: String,
    pub(crate) differs: Vec<String>,
}

#[derive(Debug)]
pub(crate) struct HandlerRun {
    pub(crate) at: Moment,
    pub(crate) exchange: usize,
    /// Whether the request came round the paywall.
    pub(crate) is_free: bool,
    /// Since when the store had held a response for the purchase, without a break.
    pub(crate) saved_since: Option<Moment>,
    pub(crate) status: u16,
    pub(crate) has_failed: bool,
    pub(crate) body: Bytes,
    /// Whether it got as far as an answer, or a panic.
    pub(crate) has_ended: bool,
}

impl HandlerRun {
    pub(crate) fn is_goods(&self) -> bool {
        !self.has_failed && matches!(self.status, 200 | 404)
    }
}

#[derive(Debug)]
pub(crate) struct Lookup {
    pub(crate) sent: Moment,
    pub(crate) at: Moment,
    pub(crate) purchase: usize,
    pub(crate) outcome: String,
    pub(crate) receipt: Option<usize>,
    pub(crate) remembers: Millis,
    /// Whether it came after the last sweep.
    pub(crate) is_last: bool,
}

#[derive(Debug)]
pub(crate) struct Raised {
    pub(crate) at: Moment,
    pub(crate) record: RecordName,
    pub(crate) purchase: Option<usize>,
    pub(crate) kind: EventKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EventKind {
    Settled { transaction: Option<usize>, recovered: bool },
    Unresolved,
    Orphaned,
}

#[derive(Debug)]
pub(crate) struct Booked {
    pub(crate) transaction: Option<usize>,
    pub(crate) delivered: Option<bool>,
    pub(crate) is_orphaned: bool,
    pub(crate) price: Option<u64>,
    /// Whether it has the payer and the route.
    pub(crate) is_complete: bool,
}

/// A write to a purchase's record that landed.
#[derive(Debug)]
pub(crate) struct Written {
    pub(crate) at: Moment,
    pub(crate) purchase: usize,
    pub(crate) is_open: bool,
    pub(crate) is_durable: bool,
    /// Whether it removed a response that the store was holding.
    pub(crate) discards_response: bool,
    pub(crate) record_bytes: usize,
    /// Of the response that was beside the record afterwards.
    pub(crate) response_bytes: Option<usize>,
}

#[derive(Debug, Default)]
pub(crate) struct Aftermath {
    pub(crate) stuck_shutdowns: usize,
    /// Calls that were begun long after the last request.
    pub(crate) stray_calls: usize,
    /// Responses that were stored although their handler had marked them as failed.
    pub(crate) stored_failures: usize,
    /// Calls of a guard that showed the facilitator an identifier.
    pub(crate) leaked_identifiers: usize,
    /// Records and bodies that outlived every expiry.
    pub(crate) leftovers: usize,
    /// Panics other than a handler's own, and those of a handler that got past the layer.
    pub(crate) panics: Vec<String>,
}

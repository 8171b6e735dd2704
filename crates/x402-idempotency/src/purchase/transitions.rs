//! Every change to a record until it is paid. The rest are in [`super::delivery`].
//!
//! ```text
//! absent ──claim──▶ Running ──pin──▶ Settling ──settle──▶ Paid
//!    ▲                 │                │  └──no receipt──▶ Unproven
//!    └────release──────┴────────────────┘
//! ```

use std::time::Duration;

use bytes::Bytes;

use super::{
    fingerprint::{Fingerprint, Mark},
    record::{Delivery, FreeRuns, Kind, Paid, Pinned, Record, Retention, Source, State},
};
use crate::{
    base::{Digest, Key, Version},
    payment::Payment,
    store::{ResponseWrite, StoreError, Write},
    x402::{Receipt, ReceiptHeader},
};

/// A transition that the record's state does not allow. The record is left as it was.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the record is in no state to {0}")]
pub(crate) struct WrongState(pub(super) &'static str);

// After a failed write nothing is charged or released, which is what a wrong state calls for too.
impl From<WrongState> for StoreError {
    fn from(cause: WrongState) -> Self {
        tracing::error!(%cause, "a change to a purchase was refused");
        Self::unavailable(cause)
    }
}

/// What a guard writes before it presents a payment.
pub(crate) struct Presentation {
    pub(crate) request: String,
    pub(crate) payer: Option<String>,
    pub(crate) settled_first: bool,
    pub(crate) proof_terms: Option<String>,
}

/// What one settle call proves.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Settlement {
    Succeeded(Receipt),
    /// The authorization was never sent to the chain, by this call or any other.
    Refused,
    Unknown,
}

impl Record {
    pub(crate) fn claim(
        kind: Kind,
        fingerprint: Fingerprint,
        caller: Mark,
        namespace: String,
        now: Duration,
        lease: Duration,
        retention: Retention,
    ) -> Self {
        Self {
            fingerprint,
            namespace,
            claimed_at: now,
            lease: Some(lease),
            retention,
            payer: None,
            settled_first: false,
            proof_terms: None,
            caller: Some(caller),
            line: None,
            state: State::Running,
            kind,
            is_unguarded: false,
            is_refunded: false,
            is_erased: false,
            books: None,
        }
    }

    pub(crate) fn note_line(&mut self, line: Key) {
        self.line = Some(line);
    }

    /// `None` gives the lease up.
    pub(crate) fn set_lease(&mut self, lease: Option<Duration>) {
        self.lease = lease;
    }

    /// Pins a payment that the plain layer is about to hand to the paywall.
    pub(crate) fn pin_payment(&mut self, payment: &Payment) -> Result<(), WrongState> {
        self.pin(Source::Payment(payment.pin.clone())).inspect(|()| self.is_unguarded = true)
    }

    /// Pins a settle request that a guard is about to send.
    pub(crate) fn pin_request(&mut self, presentation: Presentation) -> Result<(), WrongState> {
        let Presentation { request, payer, settled_first, proof_terms } = presentation;
        self.pin(Source::SettleRequest(request))?;
        (self.payer, self.settled_first, self.proof_terms) = (payer, settled_first, proof_terms);
        Ok(())
    }

    pub(crate) fn present_again(&mut self) -> Result<(), WrongState> {
        let State::Settling(pinned) = &mut self.state else { return Err(WrongState("present again")) };
        pinned.presentations = pinned.presentations.saturating_add(1);
        Ok(())
    }

    /// Takes in the answer to the latest presentation.
    pub(crate) fn apply_settle_answer(&mut self, answer: Receipt) -> Result<Settlement, WrongState> {
        let State::Settling(pinned) = &mut self.state else { return Err(WrongState("take an answer")) };
        if answer.is_success() {
            return Ok(Settlement::Succeeded(answer));
        }
        if let Some(hash) = answer.short_transaction() {
            pinned.transaction = Some(hash.to_owned());
        }
        // A settled authorization that is presented again can read as expired or unfunded.
        let is_definite = pinned.presentations == 1 && answer.is_definite_refusal();
        Ok(if is_definite { Settlement::Refused } else { Settlement::Unknown })
    }

    /// A settlement is a fact, so every state takes it.
    pub(crate) fn settle(&mut self, receipt: ReceiptHeader, payment: Digest, payer: Option<String>) {
        let receipt = receipt.bounded();
        self.payer = self.payer.take().or(payer);
        match &mut self.state {
            State::Paid(paid) => paid.receipt = receipt,
            state => {
                *state = State::Paid(Paid {
                    receipt,
                    payment,
                    delivery: Delivery::Owed,
                    runs: FreeRuns::default(),
                    sending: None,
                })
            }
        }
    }

    pub(crate) fn serve_unproven(&mut self) -> Result<(), WrongState> {
        let State::Settling(pinned) = &self.state else { return Err(WrongState("serve with no receipt")) };
        self.state = State::Unproven(pinned.clone());
        Ok(())
    }

    /// The write that stores this record, with the expiry that its state calls for. With no
    /// response, any that is beside the record stays.
    pub(crate) fn to_write(&self, version: Version, response: Option<&Bytes>, durable: bool) -> Write {
        let put = |bytes: &Bytes| ResponseWrite::Put(bytes.clone(), self.retention.response);
        let response =
            if self.is_erased { ResponseWrite::Clear } else { response.map_or(ResponseWrite::Keep, put) };
        let write = Write::new(version, self.encode()).with_response(response);
        let write = if durable { write.durable() } else { write };
        match self.lifetime() {
            Some(lifetime) => write.with_ttl(lifetime),
            None => write.open(),
        }
    }

    /// Counts the presentation that is about to happen.
    fn pin(&mut self, source: Source) -> Result<(), WrongState> {
        let State::Running = self.state else { return Err(WrongState("pin a payment")) };
        self.state = State::Settling(Pinned { source, presentations: 1, transaction: None });
        Ok(())
    }
}

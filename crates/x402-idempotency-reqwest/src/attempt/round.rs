//! What a call learns while it holds the lease.

use std::time::Duration;

use reqwest::Response;
use x402_idempotency::Receipt;

use crate::{answer, payment::Payment, record::Finding};

/// What one round came to. It is filled in as the round goes, so a timeout loses nothing of it.
#[derive(Default)]
pub(super) struct Round {
    pub(super) next: Next,
    /// Why the purchase is not delivered.
    pub(super) reason: String,
    pub(super) answer: Option<Response>,
    /// The seller's `Retry-After`.
    pub(super) pause: Option<Duration>,
    pub(super) presented: Option<Payment>,
    pub(super) findings: Vec<Finding>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Next {
    Deliver,
    #[default]
    Retry,
    Stop,
}

impl Round {
    pub(super) fn findings(&self) -> impl Iterator<Item = (&Payment, &Finding)> {
        self.presented.iter().flat_map(|about| self.findings.iter().map(move |finding| (about, finding)))
    }

    /// Judges an answer by its status and its `Retry-After` alone.
    pub(super) fn note(&mut self, response: Response, identifier: &str) {
        let status = response.status();
        self.pause = answer::retry_after(response.headers()).filter(|_| status.as_u16() >= 400);
        self.next = match status {
            _ if status.is_success() => Next::Deliver,
            _ if self.pause.is_some() || answer::is_transient(status) => Next::Retry,
            _ => Next::Stop,
        };
        self.reason = answer::describe(&response, identifier);
        self.answer = Some(response);
    }

    /// Judges the answer to a paid request.
    pub(super) fn note_paid(&mut self, response: Response, identifier: &str) {
        let (status, receipt) = (response.status(), Receipt::from_headers(response.headers()));
        self.note(response, identifier);
        let Some(receipt) = receipt else { return };
        let transaction = answer::quotable(receipt.transaction(), identifier);
        if !receipt.is_success() {
            return self.findings.extend(transaction.map(Finding::Hint));
        }
        self.findings.push(Finding::Settled(transaction));
        if status.is_redirection() {
            self.next = Next::Deliver;
        } else if self.next == Next::Retry && self.pause.is_none() {
            // This error is what was paid for, and a replay would be the same.
            self.next = Next::Stop;
        }
    }

    pub(super) fn is_settled(&self) -> bool {
        self.findings.iter().any(|finding| matches!(finding, Finding::Settled(_)))
    }
}

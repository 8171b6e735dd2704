//! What a call does while it holds the lease.

use std::time::Duration;

use http::{HeaderMap, Method, StatusCode, header::LOCATION};
use reqwest::{Response, Url};
use x402_idempotency::Receipt;

use super::{Attempt, journal_failed};
use crate::{
    Buyer, answer,
    payment::Payment,
    record::{Finding, State},
    request::credentials,
};

const MAX_REDIRECTS: usize = 10;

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
    findings: Vec<Finding>,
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
    fn note(&mut self, response: Response, identifier: &str) {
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
    fn note_paid(&mut self, response: Response, identifier: &str) {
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

    fn is_settled(&self) -> bool {
        self.findings.iter().any(|finding| matches!(finding, Finding::Settled(_)))
    }
}

impl Attempt<'_> {
    pub(super) async fn play(&mut self, round: &mut Round) {
        if matches!(self.known.state, State::Claimed) && self.sign_and_save(round).await.is_none() {
            return;
        }
        if let Some(payment) = self.known.payment() {
            self.may_sign &= !self.signed.as_ref().is_some_and(|signed| signed.is(payment));
            self.present(payment, round).await;
        }
    }

    /// `Some` means that the journal has acknowledged the new payment.
    async fn sign_and_save(&mut self, round: &mut Round) -> Option<()> {
        let settings = &self.buyer.settings;
        if !self.may_sign {
            (round.next, round.reason) = (Next::Stop, "the seller never took its payment".into());
            return None;
        }
        let challenge = self.ask_price(round).await?;
        let had_credentials = !credentials(&self.request).is_empty();
        let payment = match settings.signers.sign(challenge, &self.known.identifier, had_credentials).await {
            Ok(payment) => self.signed.insert(payment),
            Err(error) => {
                (round.next, round.reason) = (Next::Stop, format!("its price could not be paid ({error})"));
                return None;
            }
        };
        // On failure the payment is dropped unsent. If the write landed after all, the next round finds it.
        match settings.journal.update(&self.known, |record, _| record.save(self.holder, payment)).await {
            Ok((record, saved)) => {
                self.known = record;
                round.reason = "another call is working on it".into();
                saved.then_some(())
            }
            Err(error) => {
                round.reason = journal_failed(&self.known, &error);
                None
            }
        }
    }

    /// Sends the request unpaid, through any redirects within its origin, and returns the challenge.
    async fn ask_price(&self, round: &mut Round) -> Option<Response> {
        let mut response = self.send(self.request.url().clone(), HeaderMap::new(), round).await?;
        for _ in 0..MAX_REDIRECTS {
            let Some(url) = self.redirect_within_origin(&response) else { break };
            response = self.send(url, HeaderMap::new(), round).await?;
        }
        if response.status() == StatusCode::PAYMENT_REQUIRED {
            return Some(response);
        }
        round.note(response, &self.known.identifier);
        None
    }

    fn redirect_within_origin(&self, response: &Response) -> Option<Url> {
        let keeps_request = match response.status().as_u16() {
            301..=303 => matches!(*self.request.method(), Method::GET | Method::HEAD),
            status => matches!(status, 307 | 308),
        };
        let url = response.url().join(response.headers().get(LOCATION)?.to_str().ok()?).ok()?;
        (keeps_request && url.origin() == self.request.url().origin()).then_some(url)
    }

    async fn present(&self, payment: &Payment, round: &mut Round) {
        let identifier = &self.known.identifier;
        round.presented = Some(payment.clone());
        if let Some(response) = self.send(payment.url.clone(), payment.headers(identifier), round).await {
            round.note_paid(response, identifier);
        }
        if round.next == Next::Deliver || round.is_settled() || matches!(self.known.state, State::Settled(_))
        {
            return;
        }

        let mut hinted = self.known.clone();
        round.findings().for_each(|(about, finding)| _ = hinted.learn(about, finding));
        let payment = hinted.payment().unwrap_or(payment);
        let Buyer { client, settings } = self.buyer;
        round
            .findings
            .extend(settings.provers.ask(client, payment, identifier, credentials(&self.request)).await);

        // A 402 also stands for an unreachable facilitator, and for a transaction that is not mined yet.
        let refused =
            round.answer.as_ref().is_some_and(|answer| answer.status() == StatusCode::PAYMENT_REQUIRED);
        if refused && !round.is_settled() {
            round.next = Next::Retry;
        }
    }

    async fn send(&self, url: Url, headers: HeaderMap, round: &mut Round) -> Option<Response> {
        // Only a streaming body cannot be cloned, and that has no fingerprint.
        let mut request = self.request.try_clone()?;
        *request.url_mut() = url;
        request.headers_mut().extend(headers);
        match self.buyer.client.execute(request).await {
            Ok(response) => Some(response),
            Err(error) => {
                round.next = if error.is_builder() { Next::Stop } else { Next::Retry };
                // The URL's query can hold the caller's secrets.
                let error = error.without_url();
                let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |e| e.source());
                round.reason = format!("no answer came ({})", causes.last().unwrap_or(&error));
                None
            }
        }
    }
}

//! One call: rounds of trying, until it is delivered or there is no use in another.

mod round;

use std::{convert::Infallible, time::Duration};

use http::{HeaderMap, Method, StatusCode, header::LOCATION};
use reqwest::{Client, Request, Response, Url};
use tokio::time::{Instant, sleep};
use x402_idempotency::store::StoreError;

use self::round::{Next, Round};
use crate::{
    Error, Journal, Outcome, Purchase,
    journal::ABSENT,
    payment::Payment,
    proof::Provers,
    record::{Blocked, Finding, Holder, Record, State},
    request::{Fingerprint, credentials, has_own_payment},
    signers::Signers,
};

const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_secs(8);
const MAX_REDIRECTS: usize = 10;
const POLL: Duration = Duration::from_millis(100);
/// For the write that ends a round, which may be the only trace of a receipt.
const WRITE_TRIES: usize = 3;

pub(crate) struct Settings {
    pub(crate) journal: Journal,
    pub(crate) signers: Signers,
    pub(crate) provers: Provers,
    pub(crate) lease: Duration,
    pub(crate) patience: Duration,
    pub(crate) timeout: Duration,
}

pub(crate) struct Attempt<'a> {
    client: &'a Client,
    settings: &'a Settings,
    request: Request,
    holder: Holder,
    started: Instant,
    /// The record as last seen or, before the journal has answered, the claim.
    known: Record,
    has_seen_record: bool,
    /// The last payment that this call tried to save.
    signed: Option<Payment>,
    /// Until one of its own is saved. A seller that lets each expire must not keep a call signing.
    may_sign: bool,
    backoff: Duration,
}

impl<'a> Attempt<'a> {
    pub(crate) fn new(
        client: &'a Client,
        settings: &'a Settings,
        name: &str,
        request: Request,
    ) -> Result<Self, Error> {
        if has_own_payment(&request) {
            return Err(Error::OwnPayment);
        }
        Ok(Self {
            client,
            settings,
            known: Record::new(name, Fingerprint::of(&request)?),
            request,
            holder: Holder::random(),
            started: Instant::now(),
            has_seen_record: false,
            signed: None,
            may_sign: true,
            backoff: FIRST_BACKOFF,
        })
    }

    pub(crate) async fn run(mut self) -> Result<Outcome, Error> {
        let mut last = Round::default();
        loop {
            let wait = match self.take().await {
                Ok(None) => {
                    last = self.run_round().await;
                    self.give_back(&last).await;
                    match (last.next, last.answer.take()) {
                        (Next::Deliver, Some(response)) => {
                            return Ok(Outcome::Delivered { purchase: Purchase::new(self.known), response });
                        }
                        (_, answer) => last.answer = answer,
                    }
                    self.wait_after(&last)
                }
                Ok(Some(Blocked::Held)) => {
                    last.reason = "another call is working on it".into();
                    Some(POLL)
                }
                Ok(Some(Blocked::Paused(left))) => {
                    last.reason = format!("the seller asked for {} s more of patience", left.as_secs() + 1);
                    Some(left)
                }
                Err(error) => {
                    let may_pass = matches!(error, Error::Journal { source: StoreError::Unavailable(_) });
                    let wait = may_pass.then(|| self.back_off()).filter(|wait| self.has_time_for(*wait));
                    if wait.is_none() && !self.has_seen_record {
                        return Err(error);
                    }
                    // Another call may have paid since the journal last answered.
                    if matches!(self.known.state, State::NotSettled) {
                        self.known.state = State::Claimed;
                    }
                    last.reason = journal_failed(&self.known, &error);
                    wait
                }
            };
            match wait {
                Some(wait) if self.has_time_for(wait) => {
                    tracing::debug!(purchase = self.known.name, reason = last.reason, ?wait, "waiting");
                    sleep(wait).await;
                }
                _ => return Ok(Outcome::undelivered(Purchase::new(self.known), last.reason, last.answer)),
            }
        }
    }

    /// Claims the purchase or takes its lease, unless something is in the way.
    async fn take(&mut self) -> Result<Option<Blocked>, Error> {
        let settings = self.settings;
        let mut blocked = None;
        let change = |record: &mut Record, age| {
            // A settlement that this call saw counts even if the journal missed it.
            if let State::Settled(payment) = &self.known.state {
                record.learn(payment, &Finding::Settled(payment.transaction.clone()));
            }
            blocked = record.take(self.holder, settings.lease, age).err();
            blocked.is_none()
        };
        (self.known, _) = settings.journal.update(&self.known, change).await?;
        self.has_seen_record = true;
        Ok(blocked)
    }

    async fn run_round(&mut self) -> Round {
        let (settings, holder, held) = (self.settings, self.holder, self.known.clone());
        let time_left = settings.timeout.saturating_sub(self.started.elapsed());
        let mut round = Round::default();
        tokio::select! {
            () = self.pay(&mut round) => {}
            () = sleep(time_left) => (round.next, round.reason) = (Next::Stop, "the call timed out".into()),
            never = renew(settings, holder, &held) => match never {},
        }
        round
    }

    async fn pay(&mut self, round: &mut Round) {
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
        let settings = self.settings;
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
        let proof = self.settings.provers.ask(self.client, payment, identifier, credentials(&self.request));
        round.findings.extend(proof.await);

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
        match self.client.execute(request).await {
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

    /// Records what the round found, and lets the next in.
    async fn give_back(&mut self, round: &Round) {
        let change = |record: &mut Record, age| {
            record.age_lease(age);
            let learned =
                round.findings().fold(false, |news, (about, finding)| record.learn(about, finding) | news);
            record.give_back(self.holder, round.pause) | learned
        };
        for _ in 0..WRITE_TRIES {
            match self.settings.journal.update(&self.known, change).await {
                Ok((record, _)) => return self.known = record,
                Err(error) => journal_failed(&self.known, &error),
            };
        }
        // `Never` is left out: nobody may hear "not settled" while the journal says otherwise.
        for (about, finding) in round.findings().filter(|(_, finding)| !matches!(finding, Finding::Never)) {
            self.known.learn(about, finding);
        }
    }

    /// How long to wait for the next round, if there is to be one.
    fn wait_after(&mut self, round: &Round) -> Option<Duration> {
        let pause = round.pause.unwrap_or_default();
        if round.presented.is_some() && matches!(self.known.state, State::NotSettled) {
            return self.may_sign.then_some(pause);
        }
        (round.next == Next::Retry).then(|| self.back_off().max(pause))
    }

    fn back_off(&mut self) -> Duration {
        let wait = self.backoff.mul_f64(rand::random_range(0.5..=1.0));
        self.backoff = (self.backoff * 2).min(LONGEST_BACKOFF);
        wait
    }

    fn has_time_for(&self, wait: Duration) -> bool {
        let settings = self.settings;
        self.started.elapsed().saturating_add(wait) < settings.patience.min(settings.timeout)
    }
}

/// Keeps the lease for as long as it is polled. Losing it stops nothing, since only `save` needs it.
async fn renew(settings: &Settings, holder: Holder, held: &Record) -> Infallible {
    loop {
        sleep(settings.lease / 3).await;
        // An absent record is not put back from here: `held` may be older than the round's payment.
        let change = |record: &mut Record, age| age != ABSENT && record.renew(holder, settings.lease);
        if let Err(error) = settings.journal.update(held, change).await {
            journal_failed(held, &error);
        }
    }
}

/// Logs the failure, and words it as a reason.
fn journal_failed(record: &Record, error: &Error) -> String {
    let error = std::error::Error::source(error).unwrap_or(error);
    tracing::warn!(purchase = record.name, %error, "the journal failed");
    format!("the journal failed ({error})")
}

//! A record that was in a request's way.

use std::{borrow::Cow, time::Duration};

use bytes::Bytes;

use super::paid_request::PaidRequest;
use crate::{
    attempt::Endpoint,
    base::{Version, body},
    engine::Problem,
    fingerprint::Fingerprint,
    record::{Asker, Record, SavedResponse, Step},
    store::Entry,
};

pub(super) struct Found {
    pub(super) record: Record,
    pub(super) version: Version,
    pub(super) age: Duration,
    /// The parts in which the request is not the one that the record is of.
    pub(super) differences: Vec<Cow<'static, str>>,
    pub(super) asker: Asker,
    pub(super) step: Step,
    /// The response beside the record, as it is stored and, if it may be shown, decoded.
    pub(super) stored: Option<Bytes>,
    pub(super) saved: Option<SavedResponse>,
    /// The copy that counts against the budget. It must not go back to the store, which may keep it.
    _counted: Option<Bytes>,
}

impl Found {
    /// Waiters share one copy of a response. A request's own copy counts against the budget for as
    /// long as it is held.
    pub(super) fn read(
        request: &PaidRequest<'_>,
        entry: Entry,
        fingerprint: &Fingerprint,
        is_own_copy: bool,
    ) -> Result<Self, Problem> {
        let Endpoint { context, route, .. } = &**request.endpoint;
        let (record, age) = (Record::decode(entry.record())?, entry.age());
        let mut differences = match record.fingerprint() {
            first if first == fingerprint => Vec::new(),
            first => request.subject.differences(first),
        };
        let payment = request.payment();
        if payment.is_from_another(|| record.payer()) && record.payment() != Some(payment.digest()) {
            differences.push("payer".into());
        }
        // A request for something else needs only a staged response, which its recovery would keep.
        let is_needed = !record.has_owner(age) && (differences.is_empty() || !record.shows_response());
        let stored = entry.response().filter(|_| is_needed).cloned();
        let mut counted = stored.clone();
        if is_own_copy
            && !counted.iter_mut().all(|it| body::count_while_held(it, &context.limits.replay_bytes))
        {
            return Err(Problem::overloaded().charged(record.charged()));
        }
        let saved =
            counted.as_ref().filter(|_| record.shows_response()).map(SavedResponse::decode).transpose();
        let saved = saved.map_err(|cause| Problem::from(cause).charged(record.charged()))?;
        let asker = request.asker(&record);
        let step = record.step(age, saved.as_ref().map(|saved| saved.status), &route.retry, asker);
        Ok(Self {
            record,
            version: entry.version(),
            age,
            differences,
            asker,
            step,
            stored,
            saved,
            _counted: counted,
        })
    }

    pub(super) fn into_record(self) -> Record {
        self.record
    }
}

//! A record that was in a request's way.

use std::time::Duration;

use bytes::Bytes;

use super::{admission::Admission, differences::Differences, paid_request::PaidRequest};
use crate::{
    base::{Version, body},
    engine::endpoint::Endpoint,
    purchase::{Charged, Differs, Problem, Record, Retry, SavedResponse, Step},
    store::Entry,
};

pub(crate) struct Found {
    pub(super) record: Record,
    pub(super) version: Version,
    pub(super) age: Duration,
    pub(super) differences: Differences,
    /// The response beside the record, as it is stored and, if it may be shown, decoded.
    pub(super) stored: Option<Bytes>,
    pub(super) saved: Option<SavedResponse>,
    /// The copy that counts against the budget. It must not go back to the store, which may keep it.
    _counted: Option<Bytes>,
}

impl Found {
    /// Waiters share one copy of a response. A request's own copy counts against the budget for as
    /// long as it is held.
    pub(super) fn read(request: &PaidRequest<'_>, entry: Entry, is_own_copy: bool) -> Result<Self, Problem> {
        let context = &request.incoming.endpoint.context;
        let (record, age) = (Record::decode(entry.record())?, entry.age());
        let differences = Differences::of(request, &record);
        // A request for something else needs only a staged response, which its recovery would keep.
        let is_needed = !record.has_owner(age)
            && (differences.weightiest == Differs::Nothing || !record.shows_response());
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
        Ok(Self { record, version: entry.version(), age, differences, stored, saved, _counted: counted })
    }

    /// Another wallet is never told that it has paid.
    pub(super) fn charged(&self) -> Charged {
        if self.differences.weightiest == Differs::Payer { Charged::Unknown } else { self.record.charged() }
    }

    pub(super) fn retry(&self, request: &PaidRequest<'_>, admission: &Admission) -> Retry {
        request.as_retry(&self.record, &self.differences, self.saved.as_ref(), admission)
    }

    pub(super) fn step(&self, request: &PaidRequest<'_>, admission: &Admission) -> Step {
        self.record.step(self.age, &self.retry(request, admission), &request.incoming.endpoint.route.retry)
    }

    /// Lets go of the response.
    pub(super) fn into_record(self) -> Record {
        self.record
    }
}

impl PaidRequest<'_> {
    pub(super) fn as_retry(
        &self,
        record: &Record,
        differences: &Differences,
        saved: Option<&SavedResponse>,
        admission: &Admission,
    ) -> Retry {
        let (Endpoint { context, .. }, is_first_caller) =
            (&**self.incoming.endpoint, differences.repeats_listed_credentials);
        let is_same_caller =
            record.caller().map_or(is_first_caller, |credentials| self.caller.repeats(credentials));
        Retry {
            asker: admission.asker(self, record, differences, is_same_caller),
            differs: differences.weightiest,
            is_same_caller,
            stored: saved
                .map(|saved| saved.weigh(self.caller, is_first_caller, record.began(), context.now())),
        }
    }
}

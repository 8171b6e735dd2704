//! How a request differs from the one that a record is of.

use std::borrow::Cow;

use super::paid_request::{FoundBy, PaidRequest};
use crate::purchase::{Differs, FORMER_CREDENTIALS, Record, Subject};

pub(super) struct Differences {
    /// The parts, as a conflict names them.
    pub(super) parts: Vec<Cow<'static, str>>,
    pub(super) weightiest: Differs,
    /// Whether it repeats those of the first request's credentials that the fingerprint lists.
    pub(super) repeats_listed_credentials: bool,
}

impl Differences {
    pub(super) fn of(request: &PaidRequest<'_>, record: &Record) -> Self {
        let mut parts = request.subject.differences(record.fingerprint());
        // Under the wrong salt every digest differs.
        if let Some(salt) = request.former_salt.filter(|_| parts.iter().any(|part| part == "path")) {
            parts = Subject { salt, ..request.subject }.differences(record.fingerprint());
        }
        let repeats_listed_credentials = !parts.iter().any(|part| is_credential(request, part));
        // The record's caller need not be the first, and a route may tell callers apart in another way.
        if record.caller().is_some_and(|credentials| request.caller.repeats(credentials)) {
            parts.retain(|part| !is_credential(request, part));
        }
        if request.payment().is_from_another(|| record.payer()) && !request.has_payment_of(record) {
            parts.push("payer".into());
        }
        let weight = |part: &str| match part {
            "payer" => Differs::Payer,
            _ if is_credential(request, part) => Differs::Nothing,
            // These decide whether it is served, and what it sees.
            _ if matches!(request.found_by, FoundBy::HandOver { .. })
                && (matches!(part, "amount" | "recipient" | "range") || part.starts_with("header:")) =>
            {
                Differs::Nothing
            }
            "scheme" | "network" | "asset" | "amount" | "recipient" => Differs::Terms,
            _ => Differs::Goods,
        };
        Self {
            weightiest: parts.iter().map(|part| weight(part)).max().unwrap_or(Differs::Nothing),
            repeats_listed_credentials,
            parts,
        }
    }

    pub(super) fn has(&self, part: &str) -> bool {
        self.parts.iter().any(|it| it == part)
    }
}

fn is_credential(request: &PaidRequest<'_>, part: &str) -> bool {
    let is_former = |name: &str| {
        request.identifier().is_none()
            && FORMER_CREDENTIALS
                .iter()
                .any(|it| it == name && !request.subject.settings.headers.contains(it))
    };
    part == "authorization" || part.strip_prefix("header:").is_some_and(is_former)
}

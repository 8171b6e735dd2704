//! Format version 1. These types are frozen, field by field and variant by variant. Only the
//! conversions follow the working types.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use serde::{Deserialize, Serialize, Serializer};

use crate::{
    base::{BufferedBody, Key},
    payment::Protocol,
    purchase::{
        binding::Binding,
        fingerprint::Fingerprint,
        record::{Delivery, FreeRuns, Kind, Paid, Pinned, Record, Retention, Source, State},
        response::{ResponseHead, SavedResponse},
    },
    x402::ReceiptHeader,
};

#[derive(Serialize, Deserialize)]
pub(super) struct Purchase<'a> {
    fingerprint: Raw<'a>,
    namespace: &'a str,
    claimed_at: Duration,
    lease: Option<Duration>,
    record_ttl: Duration,
    response_ttl: Duration,
    payer: Option<&'a str>,
    settled_first: bool,
    proof_terms: Option<&'a str>,
    stage: Stage<'a>,
}

#[derive(Serialize, Deserialize)]
enum Stage<'a> {
    Running,
    Settling(#[serde(borrow)] Pin<'a>),
    Paid { receipt_is_v1: bool, receipt: Raw<'a>, payment: [u8; 32], goods: Goods, free_runs: u8 },
    Unproven(#[serde(borrow)] Pin<'a>),
}

#[derive(Serialize, Deserialize)]
struct Pin<'a> {
    text: PinText<'a>,
    presentations: u32,
    transaction: Option<&'a str>,
}

#[derive(Serialize, Deserialize)]
enum PinText<'a> {
    SettleRequest(&'a str),
    Payment(&'a str),
}

#[derive(Serialize, Deserialize)]
enum Goods {
    Owed,
    Stored,
    NotKept,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Bound {
    purchase: Option<[u8; 32]>,
    expires_at: u64,
}

/// Each is a lifetime of records, and when it was noted, since the Unix epoch.
#[derive(Serialize, Deserialize)]
pub(super) struct NotedTtls(pub(super) Vec<(Duration, Duration)>);

/// The body follows it, as the frame's tail.
#[derive(Serialize, Deserialize)]
pub(super) struct Head<'a> {
    status: u16,
    #[serde(borrow)]
    headers: Vec<(Raw<'a>, Raw<'a>)>,
    trailers: Option<Vec<(Raw<'a>, Raw<'a>)>>,
}

#[derive(Deserialize)]
struct Raw<'a>(&'a [u8]);

impl Serialize for Raw<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}

impl<'a> From<&'a Record> for Purchase<'a> {
    fn from(record: &'a Record) -> Self {
        let stage = match &record.state {
            State::Running => Stage::Running,
            State::Settling(pinned) => Stage::Settling(pinned.into()),
            State::Unproven(pinned) => Stage::Unproven(pinned.into()),
            &State::Paid(Paid { ref receipt, payment, delivery, runs, .. }) => {
                let goods = match delivery {
                    Delivery::Owed => Goods::Owed,
                    Delivery::Stored => Goods::Stored,
                    Delivery::NotKept => Goods::NotKept,
                };
                Stage::Paid {
                    receipt_is_v1: receipt.protocol == Protocol::X402V1,
                    receipt: Raw(&receipt.value),
                    payment,
                    goods,
                    free_runs: runs.shown,
                }
            }
        };
        Self {
            fingerprint: Raw(&record.fingerprint.0),
            namespace: &record.namespace,
            claimed_at: record.claimed_at,
            lease: record.lease,
            record_ttl: record.retention.record,
            response_ttl: record.retention.response,
            payer: record.payer.as_deref(),
            settled_first: record.settled_first,
            proof_terms: record.proof_terms.as_deref(),
            stage,
        }
    }
}

impl From<Purchase<'_>> for Record {
    fn from(stored: Purchase<'_>) -> Self {
        let state = match stored.stage {
            Stage::Running => State::Running,
            Stage::Settling(pin) => State::Settling(pin.into()),
            Stage::Unproven(pin) => State::Unproven(pin.into()),
            Stage::Paid { receipt_is_v1, receipt, payment, goods, free_runs } => {
                let delivery = match goods {
                    Goods::Owed => Delivery::Owed,
                    Goods::Stored => Delivery::Stored,
                    Goods::NotKept => Delivery::NotKept,
                };
                let protocol = if receipt_is_v1 { Protocol::X402V1 } else { Protocol::X402V2 };
                let runs = FreeRuns { shown: free_runs, ..FreeRuns::default() };
                let receipt = ReceiptHeader { protocol, value: receipt.0.to_vec().into() };
                State::Paid(Paid { receipt, payment, delivery, runs, sending: None })
            }
        };
        Self {
            fingerprint: Fingerprint(stored.fingerprint.0.into()),
            namespace: stored.namespace.into(),
            claimed_at: stored.claimed_at,
            lease: stored.lease,
            retention: Retention { record: stored.record_ttl, response: stored.response_ttl },
            payer: stored.payer.map(String::from),
            settled_first: stored.settled_first,
            proof_terms: stored.proof_terms.map(String::from),
            caller: None,
            line: None,
            state,
            kind: Kind::Identified,
            is_unguarded: false,
            is_refunded: false,
            is_erased: false,
            books: None,
        }
    }
}

impl<'a> From<&'a Pinned> for Pin<'a> {
    fn from(Pinned { source, presentations, transaction }: &'a Pinned) -> Self {
        let text = match source {
            Source::SettleRequest(request) => PinText::SettleRequest(request),
            Source::Payment(payment) => PinText::Payment(payment),
        };
        Self { text, presentations: *presentations, transaction: transaction.as_deref() }
    }
}

impl From<Pin<'_>> for Pinned {
    fn from(Pin { text, presentations, transaction }: Pin<'_>) -> Self {
        let source = match text {
            PinText::SettleRequest(request) => Source::SettleRequest(request.into()),
            PinText::Payment(payment) => Source::Payment(payment.into()),
        };
        Self { source, presentations, transaction: transaction.map(String::from) }
    }
}

impl From<Binding> for Bound {
    fn from(Binding { purchase, expires_at }: Binding) -> Self {
        Self { purchase: purchase.map(|key| *key.as_bytes()), expires_at }
    }
}

impl From<Bound> for Binding {
    fn from(Bound { purchase, expires_at }: Bound) -> Self {
        Self { purchase: purchase.map(Key::from_bytes), expires_at }
    }
}

impl<'a> Head<'a> {
    pub(super) fn new(ResponseHead { status, headers, trailers, filter, .. }: ResponseHead<'a>) -> Self {
        let list =
            |map| filter.apply(map).map(|(name, value)| (Raw(name.as_ref()), Raw(value.as_ref()))).collect();
        Self { status: status.as_u16(), headers: list(headers), trailers: trailers.map(list) }
    }

    pub(super) fn with_body(self, data: Bytes) -> Option<SavedResponse> {
        let trailers = match self.trailers {
            Some(trailers) => Some(Box::new(header_map(trailers)?)),
            None => None,
        };
        Some(SavedResponse {
            status: StatusCode::from_u16(self.status).ok()?,
            headers: header_map(self.headers)?,
            body: BufferedBody { data, trailers },
            object: None,
            audience: None,
        })
    }
}

fn header_map(fields: Vec<(Raw<'_>, Raw<'_>)>) -> Option<HeaderMap> {
    let mut map = HeaderMap::new();
    for (name, value) in fields {
        map.try_append(HeaderName::from_bytes(name.0).ok()?, HeaderValue::from_bytes(value.0).ok()?).ok()?;
    }
    Some(map)
}

//! Format version 1. These types are frozen, field by field and variant by variant. Only the
//! conversions follow the working types.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use serde::{Deserialize, Serialize};

use super::super::{
    binding::Binding,
    purchase::{Delivery, Paid, Pinned, Record, Retention, Source, State},
    response::{HeaderFilter, SavedResponse},
};
use crate::{
    base::{BufferedBody, Key},
    fingerprint::Fingerprint,
    protocol::ReceiptHeader,
};

#[derive(Serialize, Deserialize)]
pub(super) struct Purchase {
    fingerprint: Bytes,
    namespace: String,
    claimed_at: Duration,
    lease: Option<Duration>,
    record_ttl: Duration,
    response_ttl: Duration,
    payer: Option<String>,
    settled_first: bool,
    proof_terms: Option<String>,
    stage: Stage,
}

#[derive(Serialize, Deserialize)]
enum Stage {
    Running,
    Settling(Pin),
    Paid { receipt_is_v1: bool, receipt: Bytes, payment: [u8; 32], goods: Goods, free_runs: u8 },
    Unproven(Pin),
}

#[derive(Serialize, Deserialize)]
struct Pin {
    text: PinText,
    presentations: u32,
    transaction: Option<String>,
}

#[derive(Serialize, Deserialize)]
enum PinText {
    SettleRequest(String),
    Payment(Bytes),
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

/// The body follows it, as the frame's tail.
#[derive(Serialize, Deserialize)]
pub(super) struct ResponseHead {
    status: u16,
    headers: Vec<(Bytes, Bytes)>,
    trailers: Option<Vec<(Bytes, Bytes)>>,
}

impl From<&Record> for Purchase {
    fn from(record: &Record) -> Self {
        let Record {
            fingerprint,
            namespace,
            claimed_at,
            lease,
            retention,
            payer,
            settled_first,
            proof_terms,
            state,
        } = record.clone();
        let stage = match state {
            State::Running => Stage::Running,
            State::Settling(pinned) => Stage::Settling(pinned.into()),
            State::Unproven(pinned) => Stage::Unproven(pinned.into()),
            State::Paid(Paid { receipt, payment, delivery, free_runs }) => {
                let goods = match delivery {
                    Delivery::Owed => Goods::Owed,
                    Delivery::Stored => Goods::Stored,
                    Delivery::NotKept => Goods::NotKept,
                };
                Stage::Paid { receipt_is_v1: receipt.v1, receipt: receipt.value, payment, goods, free_runs }
            }
        };
        Self {
            fingerprint: fingerprint.0,
            namespace,
            claimed_at,
            lease,
            record_ttl: retention.record,
            response_ttl: retention.response,
            payer,
            settled_first,
            proof_terms,
            stage,
        }
    }
}

impl From<Purchase> for Record {
    fn from(stored: Purchase) -> Self {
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
                let receipt = ReceiptHeader { v1: receipt_is_v1, value: receipt };
                State::Paid(Paid { receipt, payment, delivery, free_runs })
            }
        };
        Self {
            fingerprint: Fingerprint(stored.fingerprint),
            namespace: stored.namespace,
            claimed_at: stored.claimed_at,
            lease: stored.lease,
            retention: Retention { record: stored.record_ttl, response: stored.response_ttl },
            payer: stored.payer,
            settled_first: stored.settled_first,
            proof_terms: stored.proof_terms,
            state,
        }
    }
}

impl From<Pinned> for Pin {
    fn from(Pinned { source, presentations, transaction }: Pinned) -> Self {
        let text = match source {
            Source::SettleRequest(request) => PinText::SettleRequest(request),
            Source::Payment(payment) => PinText::Payment(payment),
        };
        Self { text, presentations, transaction }
    }
}

impl From<Pin> for Pinned {
    fn from(Pin { text, presentations, transaction }: Pin) -> Self {
        let source = match text {
            PinText::SettleRequest(request) => Source::SettleRequest(request),
            PinText::Payment(payment) => Source::Payment(payment),
        };
        Self { source, presentations, transaction }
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

impl ResponseHead {
    pub(super) fn new(
        status: StatusCode,
        headers: &HeaderMap,
        trailers: Option<&HeaderMap>,
        filter: &HeaderFilter,
    ) -> Self {
        let copy = Bytes::copy_from_slice;
        let list = |map| {
            filter.apply(map).map(|(name, value)| (copy(name.as_ref()), copy(value.as_ref()))).collect()
        };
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
        })
    }
}

fn header_map(fields: Vec<(Bytes, Bytes)>) -> Option<HeaderMap> {
    let mut map = HeaderMap::new();
    for (name, value) in fields {
        map.try_append(HeaderName::from_bytes(&name).ok()?, HeaderValue::from_maybe_shared(value).ok()?)
            .ok()?;
    }
    Some(map)
}

use std::time::SystemTime;

use serde::{Serialize, Serializer};

use crate::base::Key;

/// One settlement. It holds no identifier, query or body.
///
/// Each text is at most 256 bytes, and `None` where it is not known. Much of it comes from buyers and
/// facilitators, so escape it before you show it. It serialises under these names, with its times in Unix seconds,
/// and with `refund_amount` and `refunded_at` only where they are known.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Sale {
    /// Names this sale and no other, for ever. Make a side effect of the sale happen once by this.
    #[serde(serialize_with = "as_hex")]
    pub id: Key,
    /// The purchase, as [`Purchase::key`](crate::Purchase::key) shows it. A key can recur once its record has gone.
    #[serde(serialize_with = "as_hex")]
    pub key: Key,
    /// The seller's [namespace](crate::IdempotencyBuilder::namespace).
    pub namespace: String,
    /// When the purchase began, to the millisecond, even if its payment was found much later.
    #[serde(serialize_with = "as_unix_seconds")]
    pub time: SystemTime,
    /// The request's method.
    pub method: Option<String>,
    /// The route's pattern, such as `/reports/{id}`, or its [name](crate::Route::name).
    pub route: Option<String>,
    /// What the route's [`label`](crate::Route::label) said, unless that was erased.
    pub label: Option<String>,
    /// The scheme, such as `exact`.
    pub scheme: Option<String>,
    /// The network, in CAIP-2 form where that is known.
    pub network: Option<String>,
    /// The token.
    pub asset: Option<String>,
    /// What was charged, in decimal digits of the token's smallest unit. Never the ceiling of an `upto` payment.
    pub amount: Option<String>,
    /// Who was paid.
    pub recipient: Option<String>,
    /// Who paid.
    pub payer: Option<String>,
    /// The transaction's hash. A settlement can lack one, and several can share one.
    pub transaction: Option<String>,
    /// The status of the response that was delivered, or else of the latest one.
    pub status: Option<u16>,
    /// Whether a connection took the last byte of what was paid for. A plain route cannot know. After a crash it
    /// can be false of a sale that was delivered, but never the reverse.
    pub delivered: Option<bool>,
    /// Whether it counts as delivered because a request that only sent its payment again was served. Anybody can
    /// read a payment off the chain, so that may not have been its buyer.
    pub resent: bool,
    /// Whether a retry was served from it, and so was not charged.
    pub retried: bool,
    /// Whether its payment is of a kind that passes with no protection. Only a receipt shows that it was paid, and
    /// its buyer may have paid for the same thing twice.
    pub unprotected: bool,
    /// Whether a retry, a sweep or an operator found the payment. The paywall's own hooks did not fire.
    pub recovered: bool,
    /// Whether its record was gone when it settled, so that the buyer may have paid twice.
    pub orphaned: bool,
    /// Whether the [fulfilment hook](crate::IdempotencyBuilder::fulfil) has succeeded for it.
    pub fulfilled: bool,
    /// The transaction that refunded it.
    pub refund: Option<String>,
    /// How much of what that transaction paid counts for this sale, if a node was asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refund_amount: Option<String>,
    /// The time of that transaction's block, if a node said it.
    #[serde(serialize_with = "as_optional_unix_seconds", skip_serializing_if = "Option::is_none")]
    pub refunded_at: Option<SystemTime>,
}

impl Sale {
    /// A sale of which nothing else is known, for a [`Ledger`](crate::ledger::Ledger) to fill in.
    pub fn new(id: Key, key: Key, time: SystemTime) -> Self {
        Self {
            id,
            key,
            namespace: String::new(),
            time,
            method: None,
            route: None,
            label: None,
            scheme: None,
            network: None,
            asset: None,
            amount: None,
            recipient: None,
            payer: None,
            transaction: None,
            status: None,
            delivered: None,
            resent: false,
            retried: false,
            unprotected: false,
            recovered: false,
            orphaned: false,
            fulfilled: false,
            refund: None,
            refund_amount: None,
            refunded_at: None,
        }
    }

    /// Whether it is known not to be delivered, and is not refunded.
    pub fn is_owed_a_refund(&self) -> bool {
        self.delivered == Some(false) && self.refund.is_none()
    }
}

fn as_hex<S: Serializer>(key: &Key, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(key)
}

fn as_unix_seconds<S: Serializer>(time: &SystemTime, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_u64(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs())
}

fn as_optional_unix_seconds<S: Serializer>(
    time: &Option<SystemTime>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    match time {
        Some(time) => as_unix_seconds(time, serializer),
        None => serializer.serialize_none(),
    }
}

use std::time::{Duration, SystemTime};

use super::error::OperatorError;
use crate::{
    base::{Key, Version},
    purchase::{Record, Sale, Standing},
    store::Entry,
    x402::{Authorization, Receipt},
};

/// A purchase as it was when it was read. Its text comes from buyers and facilitators: escape it
/// before you show it.
#[derive(Clone, derive_more::Debug)]
#[debug("Inspection {{ key: {key:?}, standing: {standing:?}, .. }}")]
pub struct Inspection {
    key: Key,
    pub(super) version: Version,
    standing: Standing,
    pub(super) age: Duration,
    pub(super) record: Record,
}

impl Inspection {
    pub(super) fn new(key: Key, entry: &Entry, record: Record) -> Self {
        Self {
            key,
            version: entry.version(),
            standing: record.standing(entry.age()),
            age: entry.age(),
            record,
        }
    }

    /// The purchase's key, as logs and [`Purchase::key`](crate::Purchase::key) show it.
    pub fn key(&self) -> Key {
        self.key
    }

    /// The namespace of the seller that it was made at.
    pub fn namespace(&self) -> &str {
        self.record.namespace()
    }

    /// Where it stands.
    pub fn standing(&self) -> Standing {
        self.standing
    }

    /// When it was claimed, by the clock of the replica that claimed it.
    pub fn claimed_at(&self) -> SystemTime {
        self.record.claimed_at()
    }

    /// The pinned authorization, until the purchase is paid.
    pub fn authorization(&self) -> Option<Authorization> {
        self.record.authorization()
    }

    /// How often that authorization may have been presented. A plain route cannot count, and says 1.
    pub fn presentations(&self) -> Option<u32> {
        self.record.presentations()
    }

    /// The receipt, once the purchase is paid.
    pub fn receipt(&self) -> Option<Receipt> {
        self.record.receipt()?.decode()
    }

    /// What its record knows of its sale, whether or not it is paid yet: the terms, the payer, and whether it was
    /// delivered. Only a seller with a ledger records the route. What only the ledger knows is left out.
    pub fn as_sale(&self) -> Sale {
        self.record.sale(self.key)
    }

    /// [Its sale](Self::as_sale), with the payer and the transaction of its pinned payment where the record has none.
    pub fn known_sale(&self) -> Sale {
        let mut sale = self.as_sale();
        if let Some(pinned) = self.authorization() {
            sale.payer = sale.payer.or_else(|| pinned.payer().map(str::to_owned));
            sale.transaction = sale.transaction.or_else(|| pinned.transaction().map(str::to_owned));
        }
        sale
    }

    /// Whether it is paid, and its sale is not known to be in the ledger as it stands.
    pub fn awaits_ledger(&self) -> bool {
        self.record.is_due()
    }

    /// Whether it was [refunded](super::Operator::mark_refunded).
    pub fn is_refunded(&self) -> bool {
        self.record.is_refunded()
    }

    /// The version to write over, unless a request is working on the purchase.
    pub(super) fn idle_at(&self) -> Option<Version> {
        (!self.record.has_owner(self.age)).then_some(self.version)
    }

    pub(super) fn is_unresolved(&self) -> bool {
        matches!(self.standing, Standing::Unresolved | Standing::Unproven)
    }

    pub(super) fn unresolved_record(&self) -> Result<&Record, OperatorError> {
        if self.is_unresolved() { Ok(&self.record) } else { Err(OperatorError::NotUnresolved) }
    }
}

/// A part of [`Operator::unresolved`](super::Operator::unresolved). One can be empty and still have a next.
#[derive(Clone, Debug)]
pub struct Page {
    pub(super) purchases: Vec<Inspection>,
    pub(super) unbooked: Vec<Inspection>,
    pub(super) unreadable: Vec<Key>,
    pub(super) next: Option<Key>,
}

impl Page {
    /// The unresolved purchases, in the order of their keys.
    pub fn purchases(&self) -> &[Inspection] {
        &self.purchases
    }

    /// The paid purchases that [await the ledger](Inspection::awaits_ledger).
    pub fn unbooked(&self) -> &[Inspection] {
        &self.unbooked
    }

    /// Open records that this release cannot read.
    pub fn unreadable(&self) -> &[Key] {
        &self.unreadable
    }

    /// Where the next page starts, or `None` on the last.
    pub fn next(&self) -> Option<Key> {
        self.next
    }
}

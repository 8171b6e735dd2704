//! What a record keeps of its sale, and whether the ledger has that yet.

use std::time::Duration;

use http::StatusCode;

use super::{
    fingerprint::Fingerprint,
    record::{Books, Delivery, Origin, Record, State, Terms},
    sale::Sale,
};
use crate::{
    base::{Digest, Domain, Hasher, Key, from_unix},
    payment::Term,
    x402::{Authorization, Receipt, is_ceiling},
};

const MAX_TEXT_BYTES: usize = 256;

impl Origin {
    pub(crate) fn new(method: &str, route: Option<&str>, label: Option<&str>) -> Self {
        Self { method: short(Some(method)), route: short(route), label: short(label) }
    }

    /// The sale of a payment that has no record.
    pub(crate) fn sale(
        self,
        namespace: &str,
        now: Duration,
        paid: &Authorization,
        receipt: &Receipt,
    ) -> Sale {
        let (terms, payment) = (Terms::of(paid, Some(receipt)), *paid.digest().as_bytes());
        let key = Key::from_bytes(Hasher::new(Domain::Sale).field(namespace).field(payment).finish());
        Sale {
            namespace: namespace.to_owned(),
            payer: short(receipt.payer().or(paid.payer())),
            transaction: short(receipt.transaction()),
            ..sale(key, now, payment, self, terms)
        }
    }
}

impl Terms {
    fn of(paid: &Authorization, receipt: Option<&Receipt>) -> Self {
        Self {
            scheme: short(Some(paid.scheme())),
            network: short(Some(paid.network())),
            asset: short(paid.asset()),
            amount: charged(receipt, paid.known_charge()),
            recipient: short(paid.recipient()),
            spent: paid.spends().map(|key| *key.as_bytes()),
            is_guarded: false,
            is_recovered: false,
        }
    }

    /// All that is left of a purchase that was paid at a seller with no ledger.
    fn listed(fingerprint: &Fingerprint, receipt: Option<&Receipt>) -> Self {
        let is_price = !fingerprint.term(Term::Scheme).is_some_and(is_ceiling);
        Self {
            scheme: short(fingerprint.term(Term::Scheme)),
            network: short(fingerprint.term(Term::Network).or(receipt.and_then(Receipt::network))),
            asset: short(fingerprint.term(Term::Asset)),
            amount: charged(receipt, fingerprint.term(Term::Amount).filter(|_| is_price)),
            recipient: short(fingerprint.term(Term::Recipient)),
            spent: None,
            is_guarded: true,
            is_recovered: false,
        }
    }
}

impl Record {
    /// Books that are open stay as they are.
    pub(crate) fn open_books(&mut self, origin: Origin) {
        self.books.get_or_insert_with(|| Box::new(Books { origin, ..Books::default() }));
    }

    /// Call it before the record says that it is paid.
    pub(crate) fn note_terms(&mut self, receipt: impl FnOnce() -> Receipt, is_recovered: bool) {
        let terms = self.books.is_some().then(|| Terms { is_recovered, ..self.terms(Some(&receipt())) });
        if let Some(books) = &mut self.books {
            books.terms = terms;
        }
    }

    pub(crate) fn note_status(&mut self, status: StatusCode) {
        let is_delivered = self.was_delivered();
        if let Some(books) = self.books.as_mut().filter(|_| !is_delivered) {
            books.status = Some(status.as_u16());
        }
    }

    /// Whether it is paid, and belongs in a ledger.
    pub(crate) fn has_sale(&self) -> bool {
        self.paid().is_some() && self.books.is_some()
    }

    /// Whether it has a sale of which the ledger may not know everything.
    pub(crate) fn is_due(&self) -> bool {
        let is_stale = |books: &Books| books.booked != Some((books.status, self.was_delivered()));
        self.paid().is_some() && self.books.as_deref().is_some_and(is_stale)
    }

    pub(crate) fn note_booked(&mut self) {
        let is_delivered = self.was_delivered();
        if let Some(books) = &mut self.books {
            books.booked = Some((books.status, is_delivered));
        }
    }

    /// Its sale, as far as that is known. One that is not paid has the id that its pinned payment would get.
    pub(crate) fn sale(&self, key: Key) -> Sale {
        let receipt = self.receipt().and_then(|receipt| receipt.decode());
        let (terms, books) =
            (self.terms(receipt.as_ref()), self.books.as_deref().cloned().unwrap_or_default());
        let named = |field: fn(&Receipt) -> Option<&str>| receipt.as_ref().and_then(field);
        Sale {
            namespace: self.namespace.clone(),
            payer: short(self.payer().as_deref().or(named(Receipt::payer))),
            transaction: short(named(Receipt::transaction)),
            status: books.status,
            delivered: terms.is_guarded.then(|| self.was_delivered()),
            ..sale(key, self.claimed_at, self.payment().unwrap_or_default(), books.origin, terms)
        }
    }

    pub(crate) fn is_refunded(&self) -> bool {
        self.is_refunded
    }

    pub(crate) fn is_erased(&self) -> bool {
        self.is_erased
    }

    pub(crate) fn mark_refunded(&mut self) {
        self.is_refunded = true;
    }

    pub(crate) fn unmark_refunded(&mut self) {
        self.is_refunded = false;
    }

    /// From now on each write of the record also removes its response.
    pub(crate) fn erase(&mut self) {
        self.is_erased = true;
        if let Some(books) = &mut self.books {
            books.origin.label = None;
        }
    }

    /// How long it lasts after a write, or `None` if it is open and so lasts until somebody deals with it.
    pub(crate) fn lifetime(&self) -> Option<Duration> {
        let lease = self.lease.unwrap_or_default();
        match self.state {
            State::Running => Some(lease),
            State::Settling(_) => None,
            State::Paid(_) if self.is_due() => None,
            State::Paid(_) | State::Unproven(_) => Some(self.retention.record.max(lease)),
        }
    }

    /// What an owner that lost its lease must not undo.
    pub(super) fn keep_books_of(&mut self, theirs: &Self) {
        self.books = self.books.take().or_else(|| theirs.books.clone());
        self.is_refunded |= theirs.is_refunded;
        if theirs.is_erased {
            self.erase();
        }
    }

    /// A second chance makes a response owed again, and does not undo its delivery.
    fn was_delivered(&self) -> bool {
        self.paid().is_some() && !self.is_undelivered()
    }

    fn terms(&self, receipt: Option<&Receipt>) -> Terms {
        let noted = self.books.as_ref().and_then(|books| books.terms.clone());
        noted.unwrap_or_else(|| match self.authorization() {
            Some(pinned) => {
                Terms { is_guarded: self.settle_request().is_some(), ..Terms::of(&pinned, receipt) }
            }
            // A plain route leaves the same mark on a purchase whose buyer got nothing.
            None if self.paid().is_some_and(|paid| paid.delivery == Delivery::NotKept) => {
                Terms { is_guarded: false, ..Terms::listed(&self.fingerprint, receipt) }
            }
            None => Terms::listed(&self.fingerprint, receipt),
        })
    }
}

fn sale(key: Key, began: Duration, payment: Digest, origin: Origin, terms: Terms) -> Sale {
    let began = Duration::new(began.as_secs(), began.subsec_millis() * 1_000_000);
    let mut id = Hasher::new(Domain::Sale);
    match terms.spent {
        // The plain layer binds nothing, so two of its purchases can claim one transfer.
        Some(spent) => id.tag(0).field(spent),
        // One such payload can pay again and again.
        None => id.tag(1).field(key.as_bytes()).field(payment).field(began.as_millis().to_be_bytes()),
    };
    Sale {
        method: origin.method,
        route: origin.route,
        label: origin.label,
        scheme: terms.scheme,
        network: terms.network,
        asset: terms.asset,
        amount: terms.amount,
        recipient: terms.recipient,
        recovered: terms.is_recovered,
        ..Sale::new(Key::from_bytes(id.finish()), key, from_unix(began))
    }
}

/// The facilitator's word counts over what was asked.
fn charged(receipt: Option<&Receipt>, asked: Option<&str>) -> Option<String> {
    amount(receipt.and_then(Receipt::amount)).or_else(|| amount(asked))
}

/// As the ledger keeps it, if it is a number.
pub(crate) fn amount(text: Option<&str>) -> Option<String> {
    text.filter(|text| (1..=78).contains(&text.len()) && text.bytes().all(|it| it.is_ascii_digit()))
        .map(String::from)
}

fn short(text: Option<&str>) -> Option<String> {
    text.filter(|text| !text.is_empty())
        .map(|text| text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_owned())
}

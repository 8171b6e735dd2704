use crate::{
    base::Key,
    x402::{Authorization, Receipt},
};

/// Something about a purchase that a seller's logs or alerts need. See
/// [`IdempotencyBuilder::on_event`](crate::IdempotencyBuilder::on_event). For books, use a [ledger](crate::ledger).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// A purchase was paid.
    ///
    /// It is raised before the record says so, in whichever process finds the payment. A crash can repeat it,
    /// and loses whatever the listener had only begun. The operator's command raises none in your seller.
    #[non_exhaustive]
    Settled {
        /// The purchase.
        key: Key,
        /// The facilitator's receipt, or one made from the proof.
        receipt: Receipt,
        /// What was paid, to whom and by whom.
        authorization: Option<Box<Authorization>>,
        /// Whether a retry, a sweep or an operator found it out. The paywall's own hooks did not fire.
        recovered: bool,
    },
    /// An attempt ended without knowing whether money moved.
    #[non_exhaustive]
    Unresolved {
        /// The purchase.
        key: Key,
    },
    /// A payment settled, but its record is gone or is about another payment: it was released by
    /// force, or the store lost a write. The buyer may have paid twice.
    #[non_exhaustive]
    Orphaned {
        /// The purchase.
        key: Key,
        /// The receipt that no record holds.
        receipt: Receipt,
    },
}

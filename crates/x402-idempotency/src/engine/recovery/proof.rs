//! What is proven about a pinned authorization, and what follows from it. Nothing here does I/O.

use bytes::Bytes;

use crate::{
    engine::{lease::Kept, resolver::Resolution},
    payment::Payment,
    purchase::{Record, Settlement},
    x402::{Receipt, is_ceiling},
};

/// What is known of a settlement.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Proof {
    Transaction(String),
    Receipt(Receipt),
}

/// How far a recovery has got.
#[derive(Clone, Debug)]
pub(super) enum Inquiry {
    /// The resolver said this. One that failed counts as `Open`.
    Asked(Resolution),
    /// The payment was presented again, with this result.
    Presented(Settlement),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Finding {
    Paid(Proof),
    NeverPaid,
    /// Nothing is proven, and the facilitator may know more.
    PresentAgain,
    StillOpen,
}

impl Inquiry {
    pub(super) fn finding(self, may_present: bool) -> Finding {
        match self {
            Self::Asked(Resolution::Settled { transaction }) => {
                Finding::Paid(Proof::Transaction(transaction))
            }
            Self::Asked(Resolution::Never) => Finding::NeverPaid,
            Self::Asked(Resolution::Open) if may_present => Finding::PresentAgain,
            Self::Presented(Settlement::Succeeded(receipt)) => Finding::Paid(Proof::Receipt(receipt)),
            // A refusal speaks only of this presentation, and there was an earlier one.
            Self::Asked(Resolution::Open) | Self::Presented(_) => Finding::StillOpen,
        }
    }
}

impl Proof {
    /// The buyer's receipt for `payment`, which `record` pins.
    pub(super) fn receipt(self, record: &Record, payment: &Payment) -> Receipt {
        match self {
            Self::Receipt(receipt) => receipt,
            Self::Transaction(hash) => {
                // Only a settle request shows what an `upto` handler chose to charge.
                let is_chosen = is_ceiling(&payment.scheme) && record.settle_request().is_some();
                let charge = payment.amount.as_deref().filter(|_| is_chosen);
                Receipt::proven(&hash, &payment.network, record.payer().as_deref()).with_amount(charge)
            }
        }
    }
}

/// What a purchase that proves to be paid leaves for its buyer.
pub(super) fn goods_of(record: &Record, staged: Option<Bytes>) -> Kept {
    match record.settle_request() {
        Some(_) => staged.map_or(Kept::Owed, Kept::Response),
        // The plain layer binds nothing, so that transfer may have bought another purchase.
        None => Kept::Nothing,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::purchase::tests::{pinned_by_guard, pinned_plain};

    #[test]
    fn only_a_proof_pays_or_releases() {
        let receipt = Receipt::proven("0x1", "base", None);
        let (by_hash, by_receipt) =
            (Finding::Paid(Proof::Transaction("0x1".into())), Finding::Paid(Proof::Receipt(receipt.clone())));
        for (inquiry, may_present, may_not) in [
            (Inquiry::Asked(Resolution::settled("0x1")), by_hash.clone(), by_hash),
            (Inquiry::Asked(Resolution::Never), Finding::NeverPaid, Finding::NeverPaid),
            (Inquiry::Asked(Resolution::Open), Finding::PresentAgain, Finding::StillOpen),
            (Inquiry::Presented(Settlement::Succeeded(receipt)), by_receipt.clone(), by_receipt),
            (Inquiry::Presented(Settlement::Refused), Finding::StillOpen, Finding::StillOpen),
            (Inquiry::Presented(Settlement::Unknown), Finding::StillOpen, Finding::StillOpen),
        ] {
            assert_eq!([true, false].map(|may| inquiry.clone().finding(may)), [may_present, may_not]);
        }
    }

    #[test]
    fn a_proof_shows_the_charge_and_owes_goods_only_where_a_guard_saw_the_settle_request() {
        let upto = r#"{"accepted":{"scheme":"upto","network":"eip155:1","amount":"9"},"payload":{}}"#;
        let staged = Bytes::from("goods");
        for (record, charge, with_staged, without) in [
            (
                pinned_by_guard(upto, r#"{"amount":"4"}"#),
                Some("4"),
                Kept::Response(staged.clone()),
                Kept::Owed,
            ),
            (
                pinned_by_guard(upto, r#"{"scheme":"exact"}"#),
                None,
                Kept::Response(staged.clone()),
                Kept::Owed,
            ),
            (pinned_plain(upto), None, Kept::Nothing, Kept::Nothing),
        ] {
            let receipt =
                Proof::Transaction("0x1".into()).receipt(&record, &record.pinned_payment().unwrap());
            assert_eq!((receipt.transaction(), receipt.as_json()["amount"].as_str()), (Some("0x1"), charge));
            assert_eq!(
                [Some(staged.clone()), None].map(|staged| goods_of(&record, staged)),
                [with_staged, without]
            );
        }
    }
}

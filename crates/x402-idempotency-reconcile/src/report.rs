//! What a comparison found.

use std::{collections::BTreeMap, time::SystemTime};

use x402_idempotency::store::Key;
use x402_idempotency_rpc::reading::{Token, U256};

/// The result of a [`Reconciliation`](crate::Reconciliation). Its text comes from buyers and nodes, so escape it before
/// you show it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// The start of the period.
    pub since: SystemTime,
    /// Its end, if it was given one.
    pub until: Option<SystemTime>,
    /// How far each chain was read.
    pub final_blocks: Vec<FinalBlock>,
    /// The differences, the transfers of purchases with no sale, and the transfers that are no payments. They are in the
    /// order of their kinds, and then of their times. Other sales are only counted, in the totals.
    pub findings: Vec<Finding>,
    /// What could not be checked. While there is any, no differences does not mean that the books are right.
    pub unchecked: Vec<Unchecked>,
    /// One for each network and asset.
    pub totals: Vec<Total>,
}

impl Report {
    /// Whether nothing [needs attention](Self::needs_attention), unless that is because nothing could be compared:
    /// no sale matched, and some are too new or passed.
    pub fn is_clear(&self) -> bool {
        let uncompared = self.count(Kind::TooNew) + self.count(Kind::Passed);
        !self.needs_attention() && (self.count(Kind::Matched) > 0 || uncompared == 0)
    }

    /// Whether anything differs or could not be checked.
    pub fn needs_attention(&self) -> bool {
        !self.unchecked.is_empty() || self.differences().next().is_some()
    }

    /// The findings in which the books and the chain disagree.
    pub fn differences(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| finding.kind.is_difference())
    }

    /// How many sales or transfers are of this kind.
    pub fn count(&self, kind: Kind) -> u64 {
        self.totals.iter().filter_map(|total| total.kinds.get(&kind)).map(|sum| sum.count).sum()
    }
}

/// What a sale or a transfer turned out to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Kind {
    /// A sale whose amount arrived.
    Matched,
    /// A sale whose transaction does not exist, failed, or has no transfer left for it.
    LedgerOnly,
    /// A payment that is in no sale: a transfer that was authorized as x402 does it, or whose amount is a price.
    ChainOnly,
    /// A sale for which another amount arrived.
    Amount,
    /// The payment of an unresolved purchase. Resolving that makes it a sale.
    Unresolved,
    /// The payment of a purchase that waits for the ledger. The seller's sweeper makes it a sale.
    Unbooked,
    /// A plain transfer.
    TopUp,
    /// A transfer of nothing, or a plain one of less than any sale.
    Dust,
    /// A sale of a scheme that pays many sales in one later transfer, or a plain transfer to an account with such
    /// sales. They are not compared with each other. A further share of a split charge is one too.
    Passed,
    /// A sale whose payment is not in a final block yet, or a payment of the last minutes that may be about to be booked.
    TooNew,
    /// A sale or a transfer that could not be checked.
    Unchecked,
}

impl Kind {
    /// Whether the books and the chain disagree.
    pub fn is_difference(self) -> bool {
        matches!(self, Self::LedgerOnly | Self::ChainOnly | Self::Amount)
    }

    /// Its name in snake case, such as `chain_only`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Matched => "matched",
            Self::LedgerOnly => "ledger_only",
            Self::ChainOnly => "chain_only",
            Self::Amount => "amount",
            Self::Unresolved => "unresolved",
            Self::Unbooked => "unbooked",
            Self::TopUp => "top_up",
            Self::Dust => "dust",
            Self::Passed => "passed",
            Self::TooNew => "too_new",
            Self::Unchecked => "unchecked",
        }
    }
}

/// One sale, one transfer, or a sale with its transfer. Hex is in lower case.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// What it is.
    pub kind: Kind,
    /// The sale's time, or else that of the transfer's block.
    pub time: SystemTime,
    /// The network.
    pub network: String,
    /// The token.
    pub asset: Option<String>,
    /// Who was paid.
    pub recipient: Option<String>,
    /// Who paid.
    pub payer: Option<String>,
    /// The transaction's hash.
    pub transaction: Option<String>,
    /// The sale's amount, in the token's smallest unit.
    pub ledger_amount: Option<U256>,
    /// The transfer's amount.
    pub chain_amount: Option<U256>,
    /// The purchase.
    pub key: Option<Key>,
}

/// A stretch of time, or some sales, that could not be checked.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unchecked {
    /// The network, unless none is known.
    pub network: Option<String>,
    /// The token, if it is about one only.
    pub asset: Option<String>,
    /// The recipient, if it is about one only.
    pub recipient: Option<String>,
    /// From when.
    pub since: SystemTime,
    /// Until when.
    pub until: SystemTime,
    /// How many sales of the network stay unchecked for this reason. Only the first entry with the reason has them.
    pub sales: u64,
    /// Why, as a sentence for a person.
    pub reason: String,
}

/// The newest final block of a network when its listing began.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FinalBlock {
    /// The network.
    pub network: String,
    /// The block's number, or its slot.
    pub number: u64,
    /// Its time.
    pub time: SystemTime,
}

/// The sums of one asset.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Total {
    /// The network, which is empty for sales that name none.
    pub network: String,
    /// The token.
    pub asset: Option<String>,
    /// Its decimals and its symbol, if a node said.
    pub token: Option<Token>,
    /// Of all kinds together.
    pub all: Sum,
    /// Of each kind that occurs.
    pub kinds: BTreeMap<Kind, Sum>,
}

/// Some sales and transfers, added up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sum {
    /// How many. A sale and its transfer are one.
    pub count: u64,
    /// What the ledger has, where it knows the amount.
    pub ledger: U256,
    /// What the chain has.
    pub chain: U256,
}

/// Adds findings up, and keeps those that a report lists.
#[derive(Default)]
pub(crate) struct Tally {
    pub findings: Vec<Finding>,
    pub totals: BTreeMap<(String, Option<String>), Total>,
}

impl Tally {
    pub fn add(&mut self, finding: Finding) {
        let Finding { kind, network, asset, ledger_amount, chain_amount, .. } = &finding;
        let total =
            self.totals.entry((network.clone(), asset.clone())).or_insert_with_key(|(network, asset)| {
                Total { network: network.clone(), asset: asset.clone(), ..Total::default() }
            });
        for sum in [&mut total.all, total.kinds.entry(*kind).or_default()] {
            sum.count += 1;
            sum.ledger = sum.ledger.saturating_add(ledger_amount.unwrap_or_default());
            sum.chain = sum.chain.saturating_add(chain_amount.unwrap_or_default());
        }
        let is_listed = match kind {
            Kind::Matched | Kind::TooNew | Kind::Unchecked => false,
            Kind::Passed => chain_amount.is_some(),
            _ => true,
        };
        if is_listed {
            self.findings.push(finding);
        }
    }
}

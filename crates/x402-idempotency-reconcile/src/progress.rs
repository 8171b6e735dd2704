/// How far a [`Reconciliation`](crate::Reconciliation) has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Progress<'a> {
    /// It is reading the ledger, which it does before and after the chains.
    Ledger {
        /// How many sales it has read this time.
        sales: u64,
    },
    /// It is listing the transfers of one token to one recipient.
    Chain {
        /// Where, in CAIP-2 form.
        network: &'a str,
        /// To whom.
        recipient: &'a str,
        /// How much of the period is done.
        percent: u8,
        /// Whether a stopped run had read some of that.
        is_resumed: bool,
    },
    /// It cannot write to its folder, for this reason, and goes on without. If it is stopped, it has to start again.
    NotSaved(&'a str),
    /// It is looking up the transactions that did not match at once.
    Transactions {
        /// How many are done.
        done: usize,
        /// How many there are.
        total: usize,
    },
}

pub(crate) type OnProgress<'a> = &'a (dyn Fn(Progress<'_>) + Sync);

//! All that can go wrong.

macro_rules! faults {
    ($($fault:ident $rate:literal $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Fault { $($fault,)* }

        impl Fault {
            pub(crate) const ALL: &[Self] = &[$(Self::$fault,)*];

            /// The highest chance that a plan gives it, each time that it could strike.
            pub(crate) fn highest_rate(self) -> f64 {
                match self { $(Self::$fault => $rate,)* }
            }

            pub(crate) fn name(self) -> &'static str {
                match self { $(Self::$fault => $name,)* }
            }
        }
    };
}

faults! {
    Crash 0.06 "replica crashes",
    Stall 0.08 "replica stalls",
    Outage 0.04 "store is cut off for a while",
    StoreFails 0.15 "store call fails before it lands",
    StoreAnswerLost 0.2 "store call lands, then fails",
    StoreLandsLate 0.2 "store call fails, then lands",
    StoreSentTwice 0.3 "store call is sent twice",
    StoreEcho 0.2 "store call lands again after its answer",
    StoreSlow 0.15 "store call stalls",
    StoreFull 0.2 "store is full",
    Eviction 0.3 "response is evicted",
    BodyStoreFails 0.3 "body store fails",
    BodyStoreHangs 0.1 "body store never answers",
    BodyLost 0.2 "stored body is lost or damaged",
    LedgerFails 0.6 "ledger fails",
    LedgerLandsLate 0.3 "ledger call fails, then lands",
    HookFails 0.6 "fulfilment hook fails",
    VerifyFails 0.2 "verify fails",
    SettleUnreachable 0.4 "settle never arrives",
    SettleArrivesLate 0.4 "settle arrives late",
    SettleAnswerLost 0.6 "settle answer is lost",
    SettleHangs 0.2 "settle never answers",
    MinedLate 0.6 "transaction is mined late",
    NeverMined 0.4 "transaction is never mined",
    FrontRun 0.1 "somebody else submits the authorization",
    RpcFails 0.6 "resolver fails",
    RpcLags 0.6 "resolver's node lags",
    RpcHangs 0.1 "resolver never answers",
    HandlerFails 0.3 "handler answers 500",
    HandlerRefuses 0.15 "handler answers 404",
    HandlerBusy 0.3 "handler answers 503 or 402",
    HandlerGivesUp 0.15 "handler marks its response as failed",
    HandlerPanics 0.3 "handler panics",
    HandlerSlow 0.5 "handler outlasts a lease",
    HandlerHangs 0.1 "handler never answers",
    BodyBreaks 0.15 "body breaks off",
    BodyPanics 0.1 "body panics",
    HangUp 0.5 "buyer hangs up",
    SlowReader 0.2 "buyer reads slowly, or stops",
    Duplicates 0.7 "buyer races duplicates",
    Reuse 0.6 "buyer reuses an authorization",
    NonceTwice 0.4 "buyer signs a nonce twice",
    BadSignature 0.2 "buyer signs badly",
    Garbled 0.1 "buyer's payment is cut short",
    Cancel 0.3 "buyer cancels",
    Drain 0.4 "buyer empties its wallet",
    Stranger 0.5 "stranger sends a payment from the chain",
    OtherCaller 0.4 "buyer's session changes",
    NewPrice 0.3 "price changes",
    NewRecipient 0.3 "recipient changes",
    TightWallet 0.8 "stock buyer has money for one payment",
    Resend 0.6 "stock buyer sends its payment again",
    Guess 0.5 "stranger guesses an identifier",
    OtherItem 0.15 "buyer asks for something else",
}

/// What can happen to a whole replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blow {
    /// It dies, and another starts in its place.
    Crash,
    /// It stops for a while, and goes on as if nothing had happened.
    Stall,
}

/// A safeguard that the store quietly undoes, to show that the auditor notices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sabotage {
    /// The write before settle is acknowledged, and the record stays as it was.
    WriteBeforeSettle,
    /// Swaps and removals succeed whatever the version.
    VersionCheck,
    /// Bindings are acknowledged, and not kept.
    Binding,
    /// Lines of identical purchases are acknowledged, and not kept.
    Line,
}

impl Sabotage {
    /// Each of them.
    pub const ALL: [Self; 4] = [Self::WriteBeforeSettle, Self::VersionCheck, Self::Binding, Self::Line];

    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::WriteBeforeSettle => "write-before-settle",
            Self::VersionCheck => "version-check",
            Self::Binding => "binding",
            Self::Line => "line",
        }
    }
}

/// An await at which a replica touches the outside. A blow can fall on either side of each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Touch {
    Insert,
    Read,
    Swap,
    Remove,
    List,
    Bodies,
    Ledger,
    Verify,
    Settle,
    Resolve,
    Handler,
    Chunk,
    Answer,
}

impl Touch {
    pub(crate) const ALL: [Self; 13] = [
        Self::Insert,
        Self::Read,
        Self::Swap,
        Self::Remove,
        Self::List,
        Self::Bodies,
        Self::Ledger,
        Self::Verify,
        Self::Settle,
        Self::Resolve,
        Self::Handler,
        Self::Chunk,
        Self::Answer,
    ];

    /// The names of its two sides.
    pub(crate) fn sides(self) -> [&'static str; 2] {
        match self {
            Self::Insert => ["before an insert", "after an insert"],
            Self::Read => ["before a read", "after a read"],
            Self::Swap => ["before a swap", "after a swap"],
            Self::Remove => ["before a removal", "after a removal"],
            Self::List => ["before a listing", "after a listing"],
            Self::Bodies => ["before the body store", "after the body store"],
            Self::Ledger => ["before the ledger", "after the ledger"],
            Self::Verify => ["before verify", "after verify"],
            Self::Settle => ["before settle", "after settle"],
            Self::Resolve => ["before the resolver", "after the resolver"],
            Self::Handler => ["before the handler", "after the handler"],
            Self::Chunk => ["before a chunk", "after a chunk"],
            Self::Answer => ["before the answer", "within the answer"],
        }
    }

    /// Scales the chance of a fault here. Polls and claims are so frequent that they would draw most
    /// of the faults, and few attempts would get as far as the money.
    pub(crate) fn weight(self) -> f64 {
        match self {
            Self::Read => 0.15,
            Self::Insert | Self::List | Self::Ledger | Self::Answer => 0.3,
            Self::Remove | Self::Verify => 0.6,
            Self::Swap | Self::Bodies | Self::Resolve | Self::Chunk => 1.0,
            Self::Handler => 2.0,
            Self::Settle => 5.0,
        }
    }
}

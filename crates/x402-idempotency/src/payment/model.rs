use std::borrow::Cow;

use crate::base::{Digest, Key};

/// What the engine knows of a payment. Nothing in it is verified.
pub(crate) struct Payment {
    pub(crate) protocol: Protocol,
    pub(crate) scheme: String,
    pub(crate) network: String,
    /// Each of these is known only where the protocol and the rail show it.
    pub(crate) asset: Option<String>,
    pub(crate) amount: Option<String>,
    pub(crate) recipient: Option<String>,
    pub(crate) payer: Option<String>,
    /// Whether a fingerprint lists the payer. The stored format has none on Solana.
    pub(crate) lists_payer: bool,
    /// On such a rail, each account that a facilitator could name as its payer.
    pub(crate) accounts: Vec<[u8; 32]>,
    /// Whose signature a facilitator has checked if it finds the payment valid. A plain route reads neither this, nor
    /// `spend` and `text`.
    pub(crate) signer: Option<String>,
    /// Tells one signed payment from another, however it is spelled.
    pub(crate) digest: Digest,
    pub(crate) spend: Result<Spend, InvalidPayment>,
    /// Whether its scheme or its flow is one that a guard cannot protect.
    pub(crate) is_passed: bool,
    /// Whether its paywall may be one that settles first, and leaves the receipt off what its handler answers.
    pub(crate) may_lack_receipt: bool,
    /// How long the seller asked for it to stay valid, in seconds.
    pub(crate) asked_validity: u64,
    /// As a facilitator takes it.
    pub(crate) text: String,
    /// What a record keeps of it, to ask a resolver. It has no identifier.
    pub(crate) pin: String,
}

/// What a payment came in, and so what its receipt goes back in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Protocol {
    X402V1,
    X402V2,
    /// The Machine Payments Protocol. A record keeps its receipt as it does one of x402 v2.
    Mpp,
}

/// A term of a payment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Term {
    Scheme,
    Network,
    Asset,
    Amount,
    Recipient,
    Payer,
}

/// What an authorization spends when it settles: the thing that only one purchase may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Spend {
    /// Where its binding is stored.
    pub(crate) key: Key,
    /// Where else it is stored, if its network has a second name.
    pub(crate) alias: Option<Key>,
    /// Where format version 1 may have stored it. These are only read.
    pub(crate) former: [Option<Key>; 2],
    /// When it expires, in Unix seconds, on the rails that we can read.
    pub(crate) expires_at: Option<u64>,
}

/// Something that is not a payment. The message never quotes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidPayment(pub(crate) &'static str);

impl Payment {
    /// A term as a fingerprint lists it.
    pub(crate) fn listed_term(&self, term: Term) -> Option<&str> {
        match term {
            Term::Scheme => Some(&self.scheme),
            Term::Network => Some(&self.network),
            Term::Asset => self.asset.as_deref(),
            Term::Amount => self.amount.as_deref(),
            Term::Recipient => self.recipient.as_deref(),
            Term::Payer => self.payer.as_deref().filter(|_| self.lists_payer),
        }
    }

    /// Whether it carries all of the terms that it is verified under.
    pub(crate) fn has_own_terms(&self) -> bool {
        self.protocol != Protocol::X402V1
    }

    /// Whether it surely is not from `payer`, on a rail whose fingerprint has no payer to say so.
    pub(crate) fn is_from_another(&self, payer: impl FnOnce() -> Option<String>) -> bool {
        let address = || <[u8; 32]>::try_from(bs58::decode(payer()?).into_vec().ok()?).ok();
        !self.accounts.is_empty() && address().is_some_and(|address| !self.accounts.contains(&address))
    }
}

impl Spend {
    pub(crate) fn keys(self) -> impl Iterator<Item = Key> {
        [self.key].into_iter().chain(self.alias)
    }

    pub(crate) fn former_keys(self) -> impl Iterator<Item = Key> {
        self.former.into_iter().flatten()
    }
}

/// Lowers the case of `0x` hex, where it means nothing. Base58 has no `0`, so it never changes.
pub(crate) fn lower_hex(text: &str) -> Cow<'_, str> {
    let [b'0', x @ (b'x' | b'X'), digits @ ..] = text.as_bytes() else { return text.into() };
    // It never stops early, so that it needs no branch for each digit.
    let (is_hex, has_upper) = digits.iter().fold((true, *x == b'X'), |(is_hex, has_upper), digit| {
        (is_hex & digit.is_ascii_hexdigit(), has_upper | digit.is_ascii_uppercase())
    });
    if is_hex && has_upper { text.to_ascii_lowercase().into() } else { text.into() }
}

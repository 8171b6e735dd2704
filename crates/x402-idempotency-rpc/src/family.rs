use std::time::Duration;

/// A kind of chain, whose nodes all have the same methods.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Family {
    /// The method by which a node names its chain.
    pub(crate) identity_method: &'static str,
    pub(crate) timeout: Duration,
    pub(crate) max_answer_bytes: usize,
}

impl Family {
    /// An EVM node gets its time twice, to name its chain and to decide, and both fit in the 30 seconds that a guard
    /// gives its resolver. Its longest answers are the receipts of a whole block.
    pub const EVM: Self =
        Self { identity_method: "eth_chainId", timeout: Duration::from_secs(10), max_answer_bytes: 64 << 20 };
    /// A Solana node's longest answers are pages of history in which each transaction has a long memo.
    pub const SOLANA: Self = Self {
        identity_method: "getGenesisHash",
        timeout: Duration::from_secs(20),
        max_answer_bytes: 16 << 20,
    };

    pub(crate) fn other(self) -> Self {
        if self == Self::EVM { Self::SOLANA } else { Self::EVM }
    }

    /// Whether `text` has the form of a chain id, in hex or decimal, or of a genesis hash, whose base58 has no zero.
    pub(crate) fn is_identity(self, text: &str) -> bool {
        if self == Self::SOLANA {
            return (32..=44).contains(&text.len()) && !text.contains('0');
        }
        text.strip_prefix("0x").map_or(text.parse(), |digits| u64::from_str_radix(digits, 16)).is_ok()
    }
}

use async_trait::async_trait;
use auto_impl::auto_impl;

use crate::{base::BoxError, x402::Authorization};

/// Says, from the chain, what became of an authorization.
///
/// [`Resolution::Open`] and an error are always tolerable: the purchase stays unresolved. A wrong
/// [`Settled`](Resolution::Settled) gives goods away. A wrong [`Never`](Resolution::Never) charges
/// a buyer twice.
///
/// A spent nonce is not proof of payment, since a cancellation reads the same and a nonce can be
/// signed twice. Count only a transfer that matches the authorization and was mined before it expired.
#[async_trait]
#[auto_impl(Arc, Box)]
pub trait Resolver: Send + Sync + 'static {
    /// Looks the authorization up. It must never present it.
    async fn resolve(&self, authorization: &Authorization) -> Result<Resolution, BoxError>;
}

/// What a [`Resolver`] can prove.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Resolution {
    /// The money moved. Make one with [`Resolution::settled`].
    #[non_exhaustive]
    Settled {
        /// The hash of the transaction that moved it.
        transaction: String,
    },
    /// The money did not move, and never can.
    Never,
    /// Nothing is proven yet.
    Open,
}

impl Resolution {
    /// The money moved, in the transaction with this hash.
    pub fn settled(transaction: impl Into<String>) -> Self {
        Self::Settled { transaction: transaction.into() }
    }
}

/// Goes without a resolver. A purchase whose settle answer is lost stays unresolved until presenting
/// it again succeeds, or an operator resolves it.
#[derive(Clone, Copy, Debug, Default)]
pub struct ByHand;

#[async_trait]
impl Resolver for ByHand {
    async fn resolve(&self, _: &Authorization) -> Result<Resolution, BoxError> {
        Ok(Resolution::Open)
    }
}

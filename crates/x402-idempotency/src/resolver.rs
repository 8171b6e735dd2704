use std::sync::Arc;

use async_trait::async_trait;

use crate::{Authorization, BoxError};

/// Says, from the chain, what became of an authorization.
///
/// [`Resolution::Open`] and an error are always tolerable: the purchase stays unresolved. A wrong
/// [`Settled`](Resolution::Settled) gives goods away. A wrong [`Never`](Resolution::Never) charges
/// a buyer twice.
///
/// A spent nonce is not proof of payment, since a cancellation reads the same and a nonce can be
/// signed twice. Count only a transfer that matches the authorization and was mined before it expired.
#[async_trait]
pub trait Resolver: Send + Sync + 'static {
    /// Looks the authorization up. It must never present it.
    async fn resolve(&self, authorization: &Authorization) -> Result<Resolution, BoxError>;
}

/// What a [`Resolver`] can prove.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Resolution {
    /// The money moved.
    Settled {
        /// The hash of the transaction that moved it.
        transaction: String,
    },
    /// The money did not move, and never can.
    Never,
    /// Nothing is proven yet.
    Open,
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

#[async_trait]
impl<R: Resolver + ?Sized> Resolver for Arc<R> {
    async fn resolve(&self, authorization: &Authorization) -> Result<Resolution, BoxError> {
        (**self).resolve(authorization).await
    }
}

use x402_idempotency::store::{Key, StoreError};

/// Why a call could not start. That call sent no payment, but an earlier one under the same name may
/// have, so no error is a reason to buy again under another name.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The name is empty or too long.
    #[error("a purchase's name is 1 to 256 bytes long")]
    InvalidName,
    /// A request with no [`PurchaseName`](crate::PurchaseName) met a 402.
    #[error("the seller asks for a payment, and none was made: name the purchase with `PurchaseName`")]
    Unnamed,
    /// The request's body is a stream.
    #[error("a purchase's request is sent more than once, so its body must be bytes and not a stream")]
    StreamingBody,
    /// The request carries a payment or an identifier of its own.
    #[error("the request already has a payment or an identifier; the journal adds both")]
    OwnPayment,
    /// The name belongs to another request.
    #[error(
        "purchase {name:?} was first made with another {part}. Repeat that request to resume it, or use \
         another name if this is another purchase"
    )]
    #[non_exhaustive]
    Conflict {
        /// The purchase's name.
        name: String,
        /// `method`, `URL` or `content`.
        part: &'static str,
    },
    /// The journal has no purchase of this name.
    #[error("the journal has no purchase named {name:?}")]
    #[non_exhaustive]
    NotFound {
        /// The purchase's name.
        name: String,
    },
    /// A change by hand came too late: the purchase is no longer as it was read.
    #[error("purchase {name:?} has moved on since it was read; read it again")]
    #[non_exhaustive]
    Changed {
        /// The purchase's name.
        name: String,
    },
    /// A release came too early.
    #[error("the authorization of purchase {name:?} is not known to have expired, so it could still settle")]
    #[non_exhaustive]
    CanStillSettle {
        /// The purchase's name.
        name: String,
    },
    /// A release came with no proof that the purchase is unpaid.
    #[error(
        "the authorization of purchase {name:?} has expired, but it may have settled first. Ask for proof with \
         `Buyer::resolve`, or check the chain and call `force_release`"
    )]
    #[non_exhaustive]
    MayHaveSettled {
        /// The purchase's name.
        name: String,
    },
    /// A record is damaged, or a later release wrote it. It is left as it is.
    #[error("journal record {key} is damaged or from a later release; its purchase may have been paid")]
    #[non_exhaustive]
    Unreadable {
        /// The record's key in the store.
        key: Key,
    },
    /// The journal's store failed.
    #[error("the journal failed, so the state of the purchase is unknown; try again under the same name")]
    #[non_exhaustive]
    Journal {
        /// What the store said.
        #[from]
        source: StoreError,
    },
}

/// Why [`BuyerBuilder::build`](crate::BuyerBuilder::build) failed. Its source has the cause.
#[derive(Debug, thiserror::Error)]
#[error("the buyer's HTTP client cannot be built")]
pub struct BuildError(#[source] pub(crate) reqwest::Error);

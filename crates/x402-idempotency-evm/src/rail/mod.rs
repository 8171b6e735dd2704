//! The two ways to authorize a transfer, and what each leaves on the chain.

mod calls;
mod eip3009;
mod permit2;
mod transfer;

use std::ops::Range;
use std::time::UNIX_EPOCH;

use alloy_primitives::{Address, B256, U256, keccak256};
use alloy_rpc_types_eth::{BlockId, Filter};
use serde::Deserialize;
use x402_idempotency::Authorization;

pub(crate) use self::eip3009::AuthorizationUsed;
use self::eip3009::Eip3009;
use self::permit2::Permit2;
pub(crate) use self::permit2::{EXACT_PROXY, UPTO_PROXY};
pub(crate) use self::transfer::{Evidence, Transfer};
use crate::error::Error;
use crate::rpc::{Receipt, Rpc};

/// How far, in seconds, the seller's clock is expected to run ahead of the chain's.
const CLOCK_MARGIN: u64 = 30;
/// How long before its expiry an authorization is guessed to be signed, when nothing else says.
const USUAL_VALIDITY: u64 = 600;

/// An authorization, as the chain sees it.
pub(crate) struct Pinned {
    rail: Rail,
    /// Names its search from one call to the next.
    pub key: [u8; 32],
    /// The block times at which it can settle.
    pub validity: Range<u64>,
    /// Whether the signed transfer pays what was required. Nobody may have verified that.
    pub meets_terms: bool,
    pub transaction_hint: Option<B256>,
    /// A guess at a time shortly before its settlement.
    pub likely_after: u64,
}

enum Rail {
    Eip3009(Eip3009),
    Permit2(Permit2),
}

impl Pinned {
    pub fn read(authorization: &Authorization) -> Result<Self, Error> {
        let asset: Address = required("asset", authorization.asset())?;
        let recipient: Address = required("recipient", authorization.recipient())?;
        let amount: U256 = required("amount", authorization.amount())?;

        let rail = Rail::read(authorization, asset)?;
        let signed = match &rail {
            Rail::Eip3009(rail) => rail.signed(),
            Rail::Permit2(rail) => rail.signed(),
        };
        let validity: Range<u64> = signed.validity.start.saturating_to()..signed.validity.end.saturating_to();
        let pinned_at = authorization.pinned_at().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let likely_after = match pinned_at {
            Some(time) => time.as_secs().min(validity.end).saturating_sub(CLOCK_MARGIN),
            None => validity.end.saturating_sub(USUAL_VALIDITY),
        };
        let (network, payload) = (authorization.network(), authorization.payload());
        Ok(Self {
            rail,
            key: keccak256(format!("{network} {asset} {likely_after} {payload}")).0,
            meets_terms: signed.token == asset && signed.recipient == recipient && signed.amount >= amount,
            transaction_hint: authorization.transaction().and_then(|hash| hash.parse().ok()),
            likely_after: likely_after.max(validity.start),
            validity,
        })
    }

    pub async fn is_spent(&self, rpc: &Rpc, at: BlockId) -> Result<bool, Error> {
        match &self.rail {
            Rail::Eip3009(rail) => rail.is_spent(rpc, at).await,
            Rail::Permit2(rail) => rail.is_spent(rpc, at).await,
        }
    }

    /// An error means that the transaction may or may not have made the pinned transfer.
    pub async fn evidence(&self, rpc: &Rpc, receipt: &Receipt) -> Result<Evidence, Error> {
        match &self.rail {
            Rail::Eip3009(rail) => rail.evidence(receipt),
            Rail::Permit2(rail) => rail.evidence(rpc, receipt).await,
        }
    }

    /// Matches a log of any transaction that made the pinned transfer.
    pub fn log_filter(&self) -> Filter {
        match &self.rail {
            Rail::Eip3009(rail) => rail.log_filter(),
            Rail::Permit2(rail) => rail.log_filter(),
        }
    }

    pub fn logs_name_the_nonce(&self) -> bool {
        matches!(self.rail, Rail::Eip3009(_))
    }
}

impl Rail {
    fn read(authorization: &Authorization, asset: Address) -> Result<Self, Error> {
        let (scheme, payload) = (authorization.scheme(), authorization.payload());
        let unreadable = |error: serde_json::Error| Error::Unreadable(error.to_string());
        let part = |name| payload.get(name).filter(|part| !part.is_null());
        match (scheme, part("authorization"), part("permit2Authorization")) {
            ("exact", Some(part), None) => {
                Ok(Self::Eip3009(Eip3009::new(asset, Deserialize::deserialize(part).map_err(unreadable)?)))
            }
            ("exact", None, Some(part)) => {
                Ok(Self::Permit2(Permit2::exact(Deserialize::deserialize(part).map_err(unreadable)?)))
            }
            ("upto", None, Some(part)) => {
                let charge = required("charge", authorization.charge().or(Some("0")))?;
                Ok(Self::Permit2(Permit2::upto(Deserialize::deserialize(part).map_err(unreadable)?, charge)))
            }
            // With both, the facilitator may have settled one while the other is a decoy.
            _ => Err(Error::Unreadable(format!(
                "expected scheme `exact` with one EIP-3009 or Permit2 authorization, or `upto` with a Permit2 one, \
                 and found `{scheme}` with something else"
            ))),
        }
    }
}

fn required<T: std::str::FromStr>(name: &str, value: Option<&str>) -> Result<T, Error> {
    let value = value.and_then(|value| value.parse().ok());
    value.ok_or_else(|| Error::Unreadable(format!("its {name} is missing or malformed")))
}

//! Permit2: x402's proxy spends the permit. No log names the nonce, so proof takes the call to the proxy.

use alloy_primitives::{Address, U256, address};
use alloy_rpc_types_eth::{BlockId, Filter};
use alloy_sol_types::{SolEvent, SolInterface, sol};
use serde::Deserialize;

use self::ExactProxy::ExactProxyCalls;
use self::UptoProxy::UptoProxyCalls;
use super::calls;
use super::transfer::{Evidence, Signed, Transfer};
use crate::error::Error;
use crate::rpc::{Call, Receipt, Rpc};

const PERMIT2: Address = address!("0x000000000022D473030F116dDEE9F6B43aC78BA3");
pub(crate) const EXACT_PROXY: Address = address!("0x402085c248EeA27D92E8b30b2C58ed07f9E20001");
pub(crate) const UPTO_PROXY: Address = address!("0x4020A4f3b7b90ccA423B9fabCc0CE57C6C240002");

sol! {
    function nonceBitmap(address owner, uint256 word) view returns (uint256);

    #[derive(Deserialize)]
    struct Permitted { address token; uint256 amount; }
    struct Permit { Permitted permitted; uint256 nonce; uint256 deadline; }
    struct Approval { uint256 value; uint256 deadline; bytes32 r; bytes32 s; uint8 v; }
    struct ExactWitness { address to; uint256 validAfter; }
    struct UptoWitness { address to; address facilitator; uint256 validAfter; }

    interface ExactProxy {
        function settle(Permit permit, address owner, ExactWitness witness, bytes signature);
        function settleWithPermit(Approval approval, Permit permit, address owner, ExactWitness witness, bytes signature);
    }

    interface UptoProxy {
        function settle(Permit permit, uint256 amount, address owner, UptoWitness witness, bytes signature);
        function settleWithPermit(
            Approval approval, Permit permit, uint256 amount, address owner, UptoWitness witness, bytes signature
        );
    }
}

#[derive(Deserialize)]
pub(super) struct Message {
    from: Address,
    permitted: Permitted,
    spender: Address,
    nonce: U256,
    deadline: U256,
    witness: Witness,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Witness {
    to: Address,
    facilitator: Option<Address>,
    #[serde(default)]
    valid_after: U256,
}

/// A call to either proxy that took effect.
struct Settlement {
    permit: Permit,
    transfer: Transfer,
    /// Who was allowed to choose the amount. Nobody is, under `exact`.
    facilitator: Option<Address>,
}

pub(super) struct Permit2 {
    proxy: Address,
    message: Message,
    /// What the seller asked its facilitator to settle under `upto`. Zero where that is not known.
    charge: U256,
}

impl Permit2 {
    pub fn exact(mut message: Message) -> Self {
        // Not signed under this scheme, so it must not make a settlement look like another's.
        message.witness.facilitator = None;
        Self { proxy: EXACT_PROXY, message, charge: U256::ZERO }
    }

    pub fn upto(message: Message, charge: U256) -> Self {
        Self { proxy: UPTO_PROXY, message, charge }
    }

    pub fn signed(&self) -> Signed {
        let Message { permitted, deadline, witness, .. } = &self.message;
        Signed {
            token: permitted.token,
            recipient: witness.to,
            amount: permitted.amount,
            // The deadline itself is still in time.
            validity: witness.valid_after..deadline.saturating_add(U256::ONE),
        }
    }

    pub async fn is_spent(&self, rpc: &Rpc, at: BlockId) -> Result<bool, Error> {
        let Message { from, nonce, .. } = self.message;
        let bitmap = rpc.call(PERMIT2, nonceBitmapCall { owner: from, word: nonce >> 8 }, at).await?;
        Ok(bitmap.bit(nonce.byte(0).into()))
    }

    pub fn log_filter(&self) -> Filter {
        Filter::new()
            .address(self.message.permitted.token)
            .event_signature(Transfer::SIGNATURE_HASH)
            .topic1(self.message.from.into_word())
            .topic2(self.message.witness.to.into_word())
    }

    pub async fn evidence(&self, rpc: &Rpc, receipt: &Receipt) -> Result<Evidence, Error> {
        let logs = receipt.logs.iter().filter(|log| log.address == self.message.permitted.token);
        let transfers: Vec<Transfer> =
            logs.filter_map(|log| log.event()).filter(|t| self.joins_parties(t)).collect();
        if transfers.is_empty() {
            return Ok(Evidence::Unrelated);
        }
        if self.message.spender != self.proxy {
            return Err(Error::UnknownSpender(self.message.spender));
        }

        let transaction = receipt.transaction_hash;
        let mut settlements = settlements_among(calls::from_calldata(rpc.transaction(transaction).await?));
        let explained = settlements.iter().filter(|s| self.is_between_parties(s)).count();
        if explained < transfers.len() && !settlements.iter().any(|s| self.has_nonce(s)) {
            settlements = settlements_among(calls::from_trace(rpc.trace(transaction).await?));
        }

        match settlements.iter().find(|s| self.has_nonce(s)) {
            None => Ok(Evidence::Unrelated),
            Some(settlement) if !self.is_pinned(settlement) => Ok(Evidence::SpentOtherwise),
            // A payer who can reach the facilitator can have its own permit settled for less. Money moved, so
            // this is no "never" either.
            Some(settlement) if settlement.transfer.value < self.charge => {
                Err(Error::Underpaid { transaction, paid: settlement.transfer.value, charge: self.charge })
            }
            Some(settlement) if transfers.contains(&settlement.transfer) => Ok(Evidence::Transferred),
            Some(_) => Err(Error::Ambiguous(transaction)),
        }
    }

    fn joins_parties(&self, transfer: &Transfer) -> bool {
        transfer.from == self.message.from && transfer.to == self.message.witness.to
    }

    fn is_between_parties(&self, settlement: &Settlement) -> bool {
        settlement.permit.permitted.token == self.message.permitted.token
            && self.joins_parties(&settlement.transfer)
    }

    fn has_nonce(&self, settlement: &Settlement) -> bool {
        settlement.transfer.from == self.message.from && settlement.permit.nonce == self.message.nonce
    }

    /// The facilitator counts, or a payer could sign the nonce again with itself in that role, and pay one unit.
    fn is_pinned(&self, settlement: &Settlement) -> bool {
        self.is_between_parties(settlement)
            && settlement.permit.permitted.amount == self.message.permitted.amount
            && settlement.facilitator == self.message.witness.facilitator
    }
}

fn settlements_among(calls: Vec<Call>) -> Vec<Settlement> {
    let exact = |permit: Permit, from, witness: ExactWitness| Settlement {
        transfer: Transfer { from, to: witness.to, value: permit.permitted.amount },
        permit,
        facilitator: None,
    };
    let upto = |permit, value, from, witness: UptoWitness| Settlement {
        transfer: Transfer { from, to: witness.to, value },
        permit,
        facilitator: Some(witness.facilitator),
    };
    let decode = |call: Call| match call.to? {
        EXACT_PROXY => Some(match ExactProxyCalls::abi_decode(&call.input).ok()? {
            ExactProxyCalls::settle(c) => exact(c.permit, c.owner, c.witness),
            ExactProxyCalls::settleWithPermit(c) => exact(c.permit, c.owner, c.witness),
        }),
        UPTO_PROXY => Some(match UptoProxyCalls::abi_decode(&call.input).ok()? {
            UptoProxyCalls::settle(c) => upto(c.permit, c.amount, c.owner, c.witness),
            UptoProxyCalls::settleWithPermit(c) => upto(c.permit, c.amount, c.owner, c.witness),
        }),
        _ => None,
    };
    calls.into_iter().filter_map(decode).collect()
}

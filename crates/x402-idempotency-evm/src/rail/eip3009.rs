//! EIP-3009: the token itself checks the signature, and logs the nonce.

use alloy_primitives::{Address, B256, U256};
use alloy_rpc_types_eth::{BlockId, Filter};
use alloy_sol_types::{SolEvent, sol};
use serde::Deserialize;

use super::transfer::{Evidence, Signed, Transfer};
use crate::error::Error;
use crate::rpc::{Log, Receipt, Rpc};

sol! {
    event AuthorizationUsed(address indexed authorizer, bytes32 indexed nonce);
    event AuthorizationCanceled(address indexed authorizer, bytes32 indexed nonce);
    function authorizationState(address authorizer, bytes32 nonce) view returns (bool);
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Message {
    from: Address,
    to: Address,
    value: U256,
    #[serde(default)]
    valid_after: U256,
    valid_before: U256,
    nonce: B256,
}

pub(super) struct Eip3009 {
    token: Address,
    message: Message,
}

impl Eip3009 {
    pub fn new(token: Address, message: Message) -> Self {
        Self { token, message }
    }

    pub fn signed(&self) -> Signed {
        let Message { to, value, valid_after, valid_before, .. } = self.message;
        Signed { token: self.token, recipient: to, amount: value, validity: valid_after..valid_before }
    }

    pub async fn is_spent(&self, rpc: &Rpc, at: BlockId) -> Result<bool, Error> {
        let call = authorizationStateCall { authorizer: self.message.from, nonce: self.message.nonce };
        rpc.call(self.token, call, at).await
    }

    pub fn log_filter(&self) -> Filter {
        Filter::new()
            .address(self.token)
            .event_signature(vec![AuthorizationUsed::SIGNATURE_HASH, AuthorizationCanceled::SIGNATURE_HASH])
            .topic1(self.message.from.into_word())
            .topic2(self.message.nonce)
    }

    pub fn evidence(&self, receipt: &Receipt) -> Result<Evidence, Error> {
        let Message { from, to, value, nonce, .. } = self.message;
        let logs: Vec<&Log> = receipt.logs.iter().filter(|log| log.address == self.token).collect();

        let mut cancellations = logs.iter().filter_map(|log| log.event::<AuthorizationCanceled>());
        if cancellations.any(|event| (event.authorizer, event.nonce) == (from, nonce)) {
            return Ok(Evidence::SpentOtherwise);
        }

        // A batch holds many uses and many transfers. Each use owns the first transfer after it.
        let pinned = Transfer { from, to, value };
        let (mut pending_use, mut any_use, mut nonce_used) = (None, false, false);
        let (mut other_transfer, mut pinned_elsewhere) = (false, false);
        // Signs of a token that logs in another order, or in several parts.
        let (mut transfer_leads, mut ownerless_from_payer) = (false, false);
        // Signs of one that takes a fee: it logs what is left, or has the whole go through an account of its own.
        let (mut is_less_a_fee, mut passes_through) = (false, false);
        for log in logs {
            if let Some(event) = log.event::<AuthorizationUsed>() {
                let is_pinned = (event.authorizer, event.nonce) == (from, nonce);
                any_use = true;
                nonce_used |= is_pinned;
                pending_use = Some(is_pinned);
            } else if let Some(transfer) = log.event::<Transfer>() {
                match pending_use.take() {
                    Some(true) if transfer == pinned => return Ok(Evidence::Transferred),
                    Some(true) => {
                        other_transfer = true;
                        is_less_a_fee = transfer.from == from
                            && transfer.to == to
                            && (value >> 1..value).contains(&transfer.value);
                        passes_through = transfer.from == from && transfer.value == value;
                    }
                    Some(false) => pinned_elsewhere |= transfer == pinned,
                    None => {
                        transfer_leads |= !any_use;
                        ownerless_from_payer |=
                            transfer.from == from || (passes_through && transfer.to == to);
                    }
                }
            }
        }
        let may_have_paid = is_less_a_fee || ownerless_from_payer || (transfer_leads && pinned_elsewhere);
        match (nonce_used, other_transfer && !may_have_paid) {
            (false, _) => Ok(Evidence::Unrelated),
            (true, true) => Ok(Evidence::SpentOtherwise),
            (true, false) => Err(Error::Ambiguous(receipt.transaction_hash)),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const TOKEN: Address = Address::repeat_byte(1);
    const PAYER: Address = Address::repeat_byte(2);
    const SELLER: Address = Address::repeat_byte(3);
    const PINNED: u8 = 7;

    fn log(address: Address, event: &impl SolEvent) -> Value {
        let data = event.encode_log_data();
        json!({ "address": address, "transactionHash": B256::ZERO, "topics": data.topics(), "data": data.data })
    }

    fn used(nonce: u8) -> Value {
        log(TOKEN, &AuthorizationUsed { authorizer: PAYER, nonce: B256::repeat_byte(nonce) })
    }

    fn moved(token: Address, value: u64) -> Value {
        log(token, &Transfer { from: PAYER, to: SELLER, value: U256::from(value) })
    }

    fn evidence(logs: &[Value]) -> Option<Evidence> {
        let message = json!({
            "from": PAYER, "to": SELLER, "value": "1000", "validBefore": "9", "nonce": B256::repeat_byte(PINNED),
        });
        let receipt = json!({ "transactionHash": B256::ZERO, "blockHash": B256::ZERO, "blockNumber": "0x1", "logs": logs });
        let rail = Eip3009::new(TOKEN, serde_json::from_value(message).unwrap());
        rail.evidence(&serde_json::from_value(receipt).unwrap()).ok()
    }

    #[test]
    fn transfer_logged_by_another_contract_is_no_payment() {
        assert_eq!(evidence(&[used(PINNED), moved(TOKEN, 1000)]), Some(Evidence::Transferred));
        assert_eq!(
            evidence(&[used(PINNED), moved(PAYER, 1000), moved(TOKEN, 1)]),
            Some(Evidence::SpentOtherwise)
        );
    }

    #[test]
    fn token_that_logs_the_transfer_first_is_not_read_as_unpaid() {
        assert_eq!(evidence(&[moved(TOKEN, 1000), used(PINNED)]), None);
        assert_eq!(evidence(&[moved(TOKEN, 1000), used(PINNED), moved(TOKEN, 5), used(8)]), None);
    }

    #[test]
    fn token_that_logs_a_fee_first_is_not_read_as_unpaid() {
        assert_eq!(evidence(&[used(PINNED), moved(TOKEN, 5), moved(TOKEN, 1000)]), None);
    }

    #[test]
    fn batch_of_a_token_that_logs_each_transfer_first_is_not_read_as_unpaid() {
        let strangers =
            || log(TOKEN, &Transfer { from: Address::repeat_byte(4), to: SELLER, value: U256::from(5) });
        let batch = |value| [strangers(), used(6), moved(TOKEN, value), used(PINNED), strangers(), used(8)];
        assert_eq!(evidence(&batch(1000)), None);
        assert_eq!(evidence(&batch(1)), Some(Evidence::SpentOtherwise));
    }

    #[test]
    fn token_that_takes_a_fee_is_not_read_as_unpaid() {
        assert_eq!(evidence(&[used(PINNED), moved(TOKEN, 990)]), None);
        let hop = |from, to, value: u64| log(TOKEN, &Transfer { from, to, value: U256::from(value) });
        assert_eq!(evidence(&[used(PINNED), hop(PAYER, TOKEN, 1000), hop(TOKEN, SELLER, 990)]), None);
        assert_eq!(evidence(&[used(PINNED), hop(PAYER, TOKEN, 1000)]), Some(Evidence::SpentOtherwise));
    }

    #[test]
    fn token_that_splits_the_value_is_not_read_as_unpaid() {
        assert_eq!(evidence(&[used(PINNED), moved(TOKEN, 600), moved(TOKEN, 400)]), None);
    }
}

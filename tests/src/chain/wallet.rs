//! Signs authorizations field by field, including ones that no honest client would.

use std::time::{SystemTime, UNIX_EPOCH};

use alloy_primitives::{Address, B256, Bytes, Signature, U256};
use alloy_signer_local::PrivateKeySigner;
use alloy_sol_types::{Eip712Domain, SolStruct, eip712_domain};
use serde_json::{Value, json};
use x402_idempotency::Authorization;

use super::{
    Call, EXACT_PROXY, FACILITATOR, PERMIT2, SELLER, TOKEN, UPTO_PROXY,
    abi::{self, Exact, Upto},
};

/// A scheme with its way of moving tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rail {
    /// `exact` by EIP-3009.
    Eip3009,
    /// `exact` by Permit2.
    Permit2,
    /// `upto`, which is always by Permit2.
    Upto,
}

impl Rail {
    /// Every rail.
    pub const ALL: [Self; 3] = [Self::Eip3009, Self::Permit2, Self::Upto];
}

/// What a wallet signs.
#[derive(Clone, Copy, Debug)]
pub struct Terms {
    /// How it is paid.
    pub rail: Rail,
    /// Who is paid.
    pub recipient: Address,
    /// The amount, or the ceiling for `upto`.
    pub amount: u64,
    /// The nonce, which Permit2 reads as a number.
    pub nonce: B256,
    /// When it becomes valid, in Unix seconds.
    pub valid_after: u64,
    /// EIP-3009's `validBefore`, or Permit2's `deadline`.
    pub deadline: u64,
    /// Who may settle it, for `upto`.
    pub facilitator: Address,
}

impl Terms {
    /// `test-seller`'s price under a new nonce, valid for `seconds` from now.
    pub fn new(rail: Rail, seconds: u64) -> Self {
        Self {
            rail,
            recipient: SELLER,
            amount: 1000,
            nonce: rand::random::<[u8; 32]>().into(),
            valid_after: 0,
            deadline: SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() + seconds,
            facilitator: FACILITATOR,
        }
    }

    fn permit(&self) -> abi::Permit {
        let permitted = abi::TokenPermissions { token: TOKEN, amount: U256::from(self.amount) };
        abi::Permit { permitted, nonce: self.nonce.into(), deadline: U256::from(self.deadline) }
    }

    fn exact_witness(&self) -> Exact::Witness {
        Exact::Witness { to: self.recipient, validAfter: U256::from(self.valid_after) }
    }

    fn upto_witness(&self) -> Upto::Witness {
        Upto::Witness {
            to: self.recipient,
            facilitator: self.facilitator,
            validAfter: U256::from(self.valid_after),
        }
    }
}

/// A buyer's key, for one chain.
#[derive(Clone, Debug)]
pub struct Wallet {
    key: PrivateKeySigner,
    chain_id: u64,
}

impl Wallet {
    /// One that no chain has funded.
    pub fn random(chain_id: u64) -> Self {
        Self { key: PrivateKeySigner::random(), chain_id }
    }

    /// The same key, for another chain.
    pub fn on_chain(&self, chain_id: u64) -> Self {
        Self { key: self.key.clone(), chain_id }
    }

    /// The payer's address.
    pub fn address(&self) -> Address {
        self.key.address()
    }

    /// The private key in hex, for a buyer in another process.
    pub fn key(&self) -> String {
        self.key.to_bytes().to_string()
    }

    /// Signs `terms`.
    pub fn sign(&self, terms: Terms) -> Signed {
        let permit2 =
            eip712_domain! { name: "Permit2", chain_id: self.chain_id, verifying_contract: PERMIT2, };
        let abi::Permit { permitted, nonce, deadline } = terms.permit();
        let signature = match terms.rail {
            Rail::Eip3009 => self.sign_for_token(&self.transfer_message(&terms)),
            Rail::Permit2 => {
                let (spender, witness) = (EXACT_PROXY, terms.exact_witness());
                let message =
                    Exact::PermitWitnessTransferFrom { permitted, spender, nonce, deadline, witness };
                self.sign_typed(&message, &permit2)
            }
            Rail::Upto => {
                let (spender, witness) = (UPTO_PROXY, terms.upto_witness());
                let message =
                    Upto::PermitWitnessTransferFrom { permitted, spender, nonce, deadline, witness };
                self.sign_typed(&message, &permit2)
            }
        };
        Signed { terms, wallet: self.clone(), signature }
    }

    fn transfer_message(&self, terms: &Terms) -> abi::TransferWithAuthorization {
        abi::TransferWithAuthorization {
            from: self.address(),
            to: terms.recipient,
            value: U256::from(terms.amount),
            validAfter: U256::from(terms.valid_after),
            validBefore: U256::from(terms.deadline),
            nonce: terms.nonce,
        }
    }

    fn sign_for_token(&self, message: &impl SolStruct) -> Signature {
        let domain = eip712_domain! { name: "USDC", version: "2", chain_id: self.chain_id, verifying_contract: TOKEN, };
        self.sign_typed(message, &domain)
    }

    fn sign_typed(&self, message: &impl SolStruct, domain: &Eip712Domain) -> Signature {
        let hash = message.eip712_signing_hash(domain);
        self.key.credential().sign_prehash_recoverable(hash.as_slice()).unwrap().into()
    }
}

/// A signed authorization.
#[derive(Clone, Debug)]
pub struct Signed {
    /// What was signed.
    pub terms: Terms,
    wallet: Wallet,
    signature: Signature,
}

impl Signed {
    /// Who signed.
    pub fn payer(&self) -> Address {
        self.wallet.address()
    }

    /// Who signed it.
    pub fn wallet(&self) -> &Wallet {
        &self.wallet
    }

    /// A v2 payment that accepts exactly what was signed.
    pub fn payment(&self) -> Value {
        let Terms { rail, recipient, amount, nonce, valid_after, deadline, facilitator } = self.terms;
        let [amount, valid_after, deadline] =
            [amount, valid_after, deadline].map(|number| number.to_string());
        let mut payload = json!({ "signature": self.signature_bytes() });
        if rail == Rail::Eip3009 {
            payload["authorization"] = json!({
                "from": self.payer(), "to": recipient, "value": amount,
                "validAfter": valid_after, "validBefore": deadline, "nonce": nonce,
            });
        } else {
            let mut witness = json!({ "to": recipient, "validAfter": valid_after });
            if rail == Rail::Upto {
                witness["facilitator"] = json!(facilitator);
            }
            payload["permit2Authorization"] = json!({
                "from": self.payer(), "permitted": { "token": TOKEN, "amount": amount }, "witness": witness,
                "spender": self.settlement().to, "nonce": self.terms.permit().nonce.to_string(), "deadline": deadline,
            });
        }
        let accepted = json!({
            "scheme": if rail == Rail::Upto { "upto" } else { "exact" },
            "network": format!("eip155:{}", self.wallet.chain_id),
            "asset": TOKEN, "amount": amount, "payTo": recipient, "maxTimeoutSeconds": 300,
        });
        json!({ "x402Version": 2, "accepted": accepted, "payload": payload })
    }

    /// What a resolver is asked, with no hints.
    pub fn authorization(&self) -> Authorization {
        Authorization::new(self.payment(), Value::Null).unwrap()
    }

    /// The call that settles the whole amount.
    pub fn settlement(&self) -> Call {
        self.settlement_of(self.terms.amount)
    }

    /// The call that settles it. Only `upto` heeds `amount`.
    pub fn settlement_of(&self, amount: u64) -> Call {
        let (terms, owner, signature) = (&self.terms, self.payer(), self.signature_bytes());
        match terms.rail {
            Rail::Eip3009 => {
                let message: (_, _, _, _, _, _) = self.wallet.transfer_message(terms).into();
                let (from, to, value, after, before, nonce) = message;
                let (v, r, s) = split(&self.signature);
                let call = abi::transferWithAuthorizationCall::from((
                    from, to, value, after, before, nonce, v, r, s,
                ));
                Call::new(TOKEN, call)
            }
            Rail::Permit2 => {
                let witness = terms.exact_witness();
                Call::new(
                    EXACT_PROXY,
                    Exact::settleCall { permit: terms.permit(), owner, witness, signature },
                )
            }
            Rail::Upto => {
                let (amount, witness) = (U256::from(amount), terms.upto_witness());
                Call::new(
                    UPTO_PROXY,
                    Upto::settleCall { permit: terms.permit(), amount, owner, witness, signature },
                )
            }
        }
    }

    /// The proxies' other way to settle the whole amount, which carries an EIP-2612 approval.
    pub fn settlement_with_approval(&self) -> Call {
        let (terms, owner, signature) = (&self.terms, self.payer(), self.signature_bytes());
        let (approval, permit) = (abi::Approval::default(), terms.permit());
        if terms.rail == Rail::Upto {
            let (amount, witness) = (permit.permitted.amount, terms.upto_witness());
            Call::new(
                UPTO_PROXY,
                Upto::settleWithPermitCall { approval, permit, amount, owner, witness, signature },
            )
        } else {
            let witness = terms.exact_witness();
            Call::new(
                EXACT_PROXY,
                Exact::settleWithPermitCall { approval, permit, owner, witness, signature },
            )
        }
    }

    /// The call by which the payer spends the nonce without paying.
    pub fn cancellation(&self) -> Call {
        let (authorizer, nonce) = (self.payer(), self.terms.nonce);
        if self.terms.rail == Rail::Eip3009 {
            let (v, r, s) =
                split(&self.wallet.sign_for_token(&abi::CancelAuthorization { authorizer, nonce }));
            return Call::new(TOKEN, abi::cancelAuthorizationCall { authorizer, nonce, v, r, s });
        }
        let (word, mask) = (self.terms.permit().nonce >> 8, U256::ONE << usize::from(nonce[31]));
        Call::new(PERMIT2, abi::invalidateUnorderedNoncesCall { word, mask })
    }

    fn signature_bytes(&self) -> Bytes {
        self.signature.as_bytes().into()
    }
}

fn split(signature: &Signature) -> (u8, B256, B256) {
    (27 + u8::from(signature.v()), signature.r().into(), signature.s().into())
}

use std::{collections::HashMap, time::SystemTime};

use x402_idempotency::{Authorization, Resolution};

use crate::buyer::random_hex;

/// A payment that moved money.
#[derive(Clone, Debug)]
pub struct Settlement {
    authorization: Authorization,
    transaction: String,
}

impl Settlement {
    /// What was settled.
    pub fn authorization(&self) -> &Authorization {
        &self.authorization
    }

    /// The hash in its receipt.
    pub fn transaction(&self) -> &str {
        &self.transaction
    }
}

#[derive(Debug, Default)]
pub(super) struct Chain {
    pub(super) settlements: Vec<Settlement>,
    nonces: HashMap<String, Nonce>,
}

#[derive(Debug)]
enum Nonce {
    Unspent,
    Pending(Box<Settlement>),
    /// By the settlement at this index.
    Spent(usize),
    Expired,
}

impl Chain {
    pub(super) fn see(&mut self, authorization: &Authorization) {
        self.nonces.entry(nonce(authorization)).or_insert(Nonce::Unspent);
    }

    /// Why an authorization cannot settle, in the order of the official facilitator's checks.
    pub(super) fn objection(&self, authorization: &Authorization) -> Option<&'static str> {
        let signature = authorization.payload()["signature"].as_str();
        if signature.is_some_and(|signature| signature.bytes().all(|digit| b"0x".contains(&digit))) {
            return Some("invalid_exact_evm_signature");
        }
        match self.nonces.get(&nonce(authorization)) {
            state if has_expired(authorization) || matches!(state, Some(Nonce::Expired)) => {
                Some("invalid_exact_evm_payload_authorization_valid_before")
            }
            Some(Nonce::Spent(_)) => Some("invalid_exact_evm_nonce_already_used"),
            _ => None,
        }
    }

    /// The transaction's hash: `Ok` once it is mined, `Err` while it is pending.
    pub(super) fn broadcast(
        &mut self,
        authorization: &Authorization,
        stays_pending: bool,
    ) -> Result<String, String> {
        let state = self.nonces.entry(nonce(authorization)).or_insert(Nonce::Unspent);
        if let Nonce::Pending(pending) = state {
            return Err(pending.transaction.clone());
        }
        let transaction = random_hex::<32>();
        let settlement =
            Settlement { authorization: authorization.clone(), transaction: transaction.clone() };
        if stays_pending {
            *state = Nonce::Pending(Box::new(settlement));
            return Err(transaction);
        }
        *state = Nonce::Spent(self.settlements.len());
        self.settlements.push(settlement);
        Ok(transaction)
    }

    pub(super) fn mine(&mut self) {
        for state in self.nonces.values_mut() {
            if let Nonce::Pending(pending) = state
                && !has_expired(&pending.authorization)
            {
                self.settlements.push((**pending).clone());
                *state = Nonce::Spent(self.settlements.len() - 1);
            }
        }
    }

    pub(super) fn expire(&mut self) {
        for state in self.nonces.values_mut().filter(|state| !matches!(state, Nonce::Spent(_))) {
            *state = Nonce::Expired;
        }
    }

    pub(super) fn resolve(&self, authorization: &Authorization) -> Resolution {
        match self.nonces.get(&nonce(authorization)) {
            Some(Nonce::Spent(index)) => match &self.settlements[*index] {
                settled
                    if settled.authorization.payload()["signature"]
                        == authorization.payload()["signature"] =>
                {
                    Resolution::settled(settled.transaction.clone())
                }
                _ => Resolution::Never,
            },
            Some(Nonce::Expired) => Resolution::Never,
            _ if has_expired(authorization) => Resolution::Never,
            _ => Resolution::Open,
        }
    }
}

fn has_expired(authorization: &Authorization) -> bool {
    authorization.expires_at().is_some_and(|expiry| expiry <= SystemTime::now())
}

/// On a rail with no nonce, the whole payload stands in for it.
fn nonce(authorization: &Authorization) -> String {
    let payload = authorization.payload();
    match payload["authorization"]["nonce"].as_str().or(payload["permit2Authorization"]["nonce"].as_str()) {
        Some(nonce) => format!("{} {} {nonce}", authorization.network(), payer(authorization)).to_lowercase(),
        None => payload.to_string(),
    }
}

pub(super) fn payer(authorization: &Authorization) -> &str {
    authorization.payer().unwrap_or("mock-payer")
}

//! Associated token accounts, which are where x402 pays an owner.

use ruint::aliases::U256;
use sha2::{Digest, Sha256};
use x402_idempotency::solana::Address;

const ASSOCIATED_TOKEN_PROGRAM: Address =
    bs58::decode("ATokenGPvbdGVxr1b2hvZbsiqW5xWH25efTNsLJA8knL".as_bytes()).into_array_const_unwrap();

/// Any bump will do, with no test of the curve: nobody can sign for the addresses of the other bumps, so
/// none of them is a token account that a transfer could have reached.
pub(crate) fn is_associated(account: &Address, owner: &Address, program: &Address, mint: &Address) -> bool {
    candidates(owner, program, mint).any(|candidate| candidate == *account)
}

/// It is the first candidate that is no public key.
pub(crate) fn associated(owner: &Address, program: &Address, mint: &Address) -> Option<Address> {
    candidates(owner, program, mint).find(|candidate| !is_on_curve(candidate))
}

fn candidates(owner: &Address, program: &Address, mint: &Address) -> impl Iterator<Item = Address> {
    let seeds = Sha256::new().chain_update(owner).chain_update(program).chain_update(mint);
    (0..=u8::MAX).rev().map(move |bump| {
        let derived = seeds.clone().chain_update([bump]).chain_update(ASSOCIATED_TOKEN_PROGRAM);
        derived.chain_update("ProgramDerivedAddress").finalize().into()
    })
}

/// Ed25519 has a point with this `y` if (y² − 1) / (d·y² + 1) is a square, where d is −121665 / 121666.
fn is_on_curve(key: &Address) -> bool {
    let prime = (U256::ONE << 255) - U256::from(19);
    let times = |a: U256, b: U256| a.mul_mod(b, prime);
    let minus = |a: U256, b: U256| a.add_mod(prime - b, prime);
    let y = U256::from_le_bytes(*key) & (U256::MAX >> 1);
    let (y2, scale) = (times(y, y), U256::from(121_666));
    let denominator = times(minus(scale, times(U256::from(121_665), y2)), scale);
    // A product is a square just when the quotient is, and Euler's criterion tells.
    times(minus(y2, U256::ONE), denominator).pow_mod(prime >> 1, prime) <= U256::ONE
}

#[cfg(test)]
mod tests {
    use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};

    use super::*;

    #[test]
    fn every_public_key_is_on_the_curve_and_about_half_of_all_hashes_are() {
        for seed in 0..40 {
            let pair = Ed25519KeyPair::from_seed_unchecked(&[seed; 32]).unwrap();
            assert!(is_on_curve(pair.public_key().as_ref().try_into().unwrap()), "{seed}");
        }
        let on_curve = candidates(&[1; 32], &[2; 32], &[3; 32]).take(100).filter(is_on_curve).count();
        assert!((35..=65).contains(&on_curve), "{on_curve}");
    }
}

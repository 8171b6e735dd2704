//! Amounts in a token's own units, for the tokens whose decimals are known.

use x402_idempotency::ledger::{Amount, is_usdc};

const USDC_DECIMALS: u8 = 6;

/// The amount with its decimal point, and the token's symbol.
pub fn in_tokens(amount: &str, network: Option<&str>, asset: Option<&str>) -> Option<(String, &'static str)> {
    is_usdc(network?, asset?).then_some(())?;
    Some((Amount::parse(amount)?.in_tokens(USDC_DECIMALS), "USDC"))
}

/// The same as one text, or else the amount in the smallest unit.
pub fn shown(amount: &str, network: Option<&str>, asset: Option<&str>) -> String {
    match in_tokens(amount, network, asset) {
        Some((tokens, symbol)) => format!("{tokens} {symbol}"),
        None => format!("{amount} units"),
    }
}

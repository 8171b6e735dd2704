//! Amounts in a token's own units, for the tokens whose decimals are known.

use x402_idempotency::ledger::is_usdc;

const USDC_DECIMALS: usize = 6;

/// The amount with its decimal point, and the token's symbol.
pub fn in_tokens(amount: &str, network: Option<&str>, asset: Option<&str>) -> Option<(String, &'static str)> {
    is_usdc(network?, asset?).then_some(())?;
    let digits =
        Some(amount.trim_start_matches('0')).filter(|it| it.bytes().all(|byte| byte.is_ascii_digit()))?;
    let mut text = format!("{digits:0>width$}", width = USDC_DECIMALS + 1);
    text.insert(text.len() - USDC_DECIMALS, '.');
    Some((text, "USDC"))
}

/// The same as one text, or else the amount in the smallest unit.
pub fn shown(amount: &str, network: Option<&str>, asset: Option<&str>) -> String {
    match in_tokens(amount, network, asset) {
        Some((tokens, symbol)) => format!("{tokens} {symbol}"),
        None => format!("{amount} units"),
    }
}

//! Amounts in a token's own units, for the tokens whose decimals are known.

use x402_idempotency::ledger::search_form;

const USDC_DECIMALS: usize = 6;

/// Its network and address. One address can be another token on another network.
const USDC: &[(&str, &str)] = &[
    ("eip155:1", "0xA0b86991c6218b36c1d19D4a2e9Eb0cE3606eB48"),
    ("eip155:137", "0x3c499c542cEF5E3811e1192ce70d8cC03d5c3359"),
    ("eip155:8453", "0x833589fCD6eDb6E08f4c7C32D4f71b54bdA02913"),
    ("eip155:42161", "0xaf88d065e77c8cC2239327C5EDb3A432268e5831"),
    ("eip155:43114", "0xB97EF9Ef8734C71904D8002F8b6Bc66Dd9c48a6E"),
    ("eip155:84532", "0x036CbD53842c5426634e7929541eC2318f3dCF7e"),
    ("eip155:421614", "0x75faf114eafb1BDbe2F0316DF893fd58CE46AA4d"),
    ("solana:5eykt4UsFv8P8NJdTREpY1vzqKqZKvdp", "EPjFWdd5AufqSSqeM2qN1xzybapC8G4wEGGkZwyTDt1v"),
    ("solana:EtWTRABZaYq6iMfeYKouRu166VU2xqa1", "4zMMC9srt5Ri5X14GAgXhaHii3GnPAEERYPJgZJDncDU"),
];

/// The amount with its decimal point, and the token's symbol.
pub fn in_tokens(amount: &str, network: Option<&str>, asset: Option<&str>) -> Option<(String, &'static str)> {
    let (network, asset) = (network?, search_form(asset?));
    USDC.iter().find(|(known, address)| *known == network && search_form(address) == asset)?;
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

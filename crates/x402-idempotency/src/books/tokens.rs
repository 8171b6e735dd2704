//! The tokens whose worth is known.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::time::{Instant, timeout};

use super::{amount::Amount, chain::ChainReader, filter::search_form};
use crate::base::lock;

const USDC_DECIMALS: u8 = 6;
/// A node that is down must not hold up every report.
const NODE_TIMEOUT: Duration = Duration::from_secs(5);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(60);

/// Its network and address. One address can be another token on another network.
const USDC: &[(&str, &str)] = &[
    ("eip155:1", "0xA0b86991c6218b36c1d19D4a2e9Eb0cE3606eB48"),
    ("eip155:50", "0xfA2958CB79b0491CC627c1557F441eF849Ca8eb1"),
    ("eip155:51", "0xb5AB69F7bBada22B28e79C8FFAECe55eF1c771D4"),
    ("eip155:137", "0x3c499c542cEF5E3811e1192ce70d8cC03d5c3359"),
    ("eip155:143", "0x754704Bc059F8C67012fEd69BC8A327a5aafb603"),
    ("eip155:1328", "0x4fCF1784B31630811181f670Aea7A7bEF803eaED"),
    ("eip155:1329", "0xe15fC38F6D8c56aF07bbCBe3BAf5708A2Bf42392"),
    ("eip155:8453", "0x833589fCD6eDb6E08f4c7C32D4f71b54bdA02913"),
    ("eip155:42161", "0xaf88d065e77c8cC2239327C5EDb3A432268e5831"),
    ("eip155:42220", "0xcebA9300f2b948710d2653dD7B07f33A8B32118C"),
    ("eip155:43114", "0xB97EF9Ef8734C71904D8002F8b6Bc66Dd9c48a6E"),
    ("eip155:84532", "0x036CbD53842c5426634e7929541eC2318f3dCF7e"),
    ("eip155:421614", "0x75faf114eafb1BDbe2F0316DF893fd58CE46AA4d"),
    ("eip155:11142220", "0x01C5C0122039549AD1493B8220cABEdD739BC44E"),
    ("solana:5eykt4UsFv8P8NJdTREpY1vzqKqZKvdp", "EPjFWdd5AufqSSqeM2qN1xzybapC8G4wEGGkZwyTDt1v"),
    ("solana:EtWTRABZaYq6iMfeYKouRu166VU2xqa1", "4zMMC9srt5Ri5X14GAgXhaHii3GnPAEERYPJgZJDncDU"),
];

/// Whether `asset` is known to be USDC, with its six decimals, on the network of this CAIP-2 name.
pub fn is_usdc(network: &str, asset: &str) -> bool {
    USDC.iter().any(|(known, address)| *known == network && search_form(address) == search_form(asset))
}

/// Finds the decimals of tokens. It knows USDC, asks a node about any other if it has one, and remembers the answer.
#[derive(Default, derive_more::Debug)]
#[debug("Tokens {{ .. }}")]
pub struct Tokens {
    chain: Option<Arc<dyn ChainReader>>,
    answers: Mutex<Answers>,
}

/// The decimals, or when the node failed to give them, by network and asset.
type Answers = HashMap<(String, String), Result<u8, Instant>>;

/// How to write the amounts of one asset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Token {
    /// How many digits of an amount come after the point, if that is known.
    pub decimals: Option<u8>,
    /// Its symbol, if it is one that this crate knows. A contract can call itself anything, so no node is asked.
    pub symbol: Option<&'static str>,
}

impl Tokens {
    /// With a node for the tokens that are not known.
    pub fn asking(chain: Arc<dyn ChainReader>) -> Self {
        Self { chain: Some(chain), answers: Mutex::default() }
    }

    /// What is known of a sale's asset.
    pub async fn find(&self, network: Option<&str>, asset: Option<&str>) -> Token {
        match network.zip(asset) {
            Some((network, asset)) if is_usdc(network, asset) => {
                Token { decimals: Some(USDC_DECIMALS), symbol: Some("USDC") }
            }
            Some((network, asset)) => Token { decimals: self.ask(network, asset).await, symbol: None },
            None => Token::default(),
        }
    }

    async fn ask(&self, network: &str, asset: &str) -> Option<u8> {
        let (chain, name) = (self.chain.as_ref()?, (network.to_owned(), search_form(asset)));
        let known = lock(&self.answers).get(&name).copied();
        match known {
            Some(Ok(decimals)) => return Some(decimals),
            Some(Err(failed)) if failed.elapsed() < PAUSE_AFTER_FAILURE => return None,
            _ => {}
        }
        let decimals = timeout(NODE_TIMEOUT, chain.decimals(network, asset)).await.ok().and_then(Result::ok);
        lock(&self.answers).insert(name, decimals.ok_or_else(Instant::now));
        decimals
    }
}

impl Token {
    /// Such as `1.50 USDC`, `0.001 tokens` or, where the decimals are not known, `1000 units`. It never rounds.
    pub fn show(self, amount: Amount) -> String {
        let Some(decimals) = self.decimals else { return format!("{amount} units") };
        let mut number = amount.in_tokens(decimals);
        let shortest = number.len() - usize::from(decimals.saturating_sub(2));
        number.truncate(number.trim_end_matches('0').len().max(shortest));
        format!("{number} {}", self.symbol.unwrap_or("tokens"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_amount_loses_only_the_zeros_past_its_second_decimal() {
        let cases = [
            (Some(6), "1500000", "1.50 tokens"),
            (Some(6), "1001", "0.001001 tokens"),
            (Some(6), "0", "0.00 tokens"),
            (Some(1), "100", "10.0 tokens"),
            (Some(0), "100", "100 tokens"),
            (None, "100", "100 units"),
        ];
        for (decimals, amount, shown) in cases {
            assert_eq!(Token { decimals, symbol: None }.show(Amount::parse(amount).unwrap()), shown);
        }
    }
}

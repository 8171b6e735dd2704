//! Network names. x402 v1 uses nicknames and v2 uses CAIP-2, yet an authorization is good in both.

const V1_NAMES: &[(&str, &str)] = &[
    ("abstract", "eip155:2741"),
    ("abstract-testnet", "eip155:11124"),
    ("avalanche", "eip155:43114"),
    ("avalanche-fuji", "eip155:43113"),
    ("base", "eip155:8453"),
    ("base-sepolia", "eip155:84532"),
    ("celo", "eip155:42220"),
    ("celo-sepolia", "eip155:11142220"),
    ("ethereum", "eip155:1"),
    ("iotex", "eip155:4689"),
    ("peaq", "eip155:3338"),
    ("polygon", "eip155:137"),
    ("polygon-amoy", "eip155:80002"),
    ("radius", "eip155:723487"),
    ("radius-testnet", "eip155:72344"),
    ("sei", "eip155:1329"),
    ("sei-testnet", "eip155:1328"),
    ("sepolia", "eip155:11155111"),
    ("solana", "solana:5eykt4UsFv8P8NJdTREpY1vzqKqZKvdp"),
    ("solana-devnet", "solana:EtWTRABZaYq6iMfeYKouRu166VU2xqa1"),
    ("xdc", "eip155:50"),
    ("xrpl-evm", "eip155:1440000"),
];

/// Names that format version 1 lacks, so no stored fingerprint holds what they stand for. The official
/// SDKs disagree on `story`, `educhain` and `skale-base-sepolia`, so those are left unknown.
const NEWER_V1_NAMES: &[(&str, &str)] = &[
    ("flare", "eip155:14"),
    ("megaeth", "eip155:4326"),
    ("monad", "eip155:143"),
    ("monad-testnet", "eip155:10143"),
    ("solana-testnet", "solana:4uhcVJyU9pJkvQyS88uRDiswHXSCkY3z"),
    ("stable", "eip155:988"),
    ("stable-testnet", "eip155:2201"),
];

/// The chain that a canonical name stands for, for a resolver to look at.
pub(super) fn chain(name: &str) -> &str {
    NEWER_V1_NAMES.iter().find(|(nickname, _)| *nickname == name).map_or(name, |(_, caip2)| caip2)
}

/// The CAIP-2 name, where we know it. Fingerprints and bindings hold the result, so adding a name
/// changes the stored format.
pub(super) fn canonical(name: &str) -> &str {
    V1_NAMES.iter().find(|(nickname, _)| *nickname == name).map_or(name, |(_, caip2)| caip2)
}

pub(super) fn is_solana(name: &str) -> bool {
    chain(name).starts_with("solana:")
}

/// Whether a canonical name can be an EVM chain's. An unknown v1 nickname can.
pub(super) fn may_be_evm(name: &str) -> bool {
    name.starts_with("eip155:") || !(name.contains(':') || name.starts_with("solana"))
}

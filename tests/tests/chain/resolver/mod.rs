//! The EVM resolver against a real chain.

mod kept;
mod limits;
mod networks;
mod nodes;
mod outcomes;
mod wrapped;

use alloy_primitives::B256;
use e2e::chain::{Call, Chain, MULTICALL3, Rail, RpcProxy, Signed, Terms, Wallet, abi};
use x402_idempotency::{Authorization, Resolution, Resolver};
use x402_idempotency_evm::EvmResolver;

/// Longer than any test runs, so that only a test moving the chain's clock expires an authorization.
const VALIDITY: u64 = 3600;

/// A chain, a funded buyer, and a resolver that reaches the chain through a proxy.
struct Bench {
    chain: Chain,
    wallet: Wallet,
    proxy: RpcProxy,
    resolver: EvmResolver,
}

impl Bench {
    async fn start() -> Self {
        let chain = Chain::start().await;
        let (wallet, proxy) = (chain.wallet().await, RpcProxy::start(&chain).await);
        Self { resolver: EvmResolver::from_url(proxy.url()).unwrap(), chain, wallet, proxy }
    }

    fn sign(&self, rail: Rail) -> Signed {
        self.wallet.sign(Terms::new(rail, VALIDITY))
    }

    /// The answer with no hints, where the node has no fault that excuses an error.
    async fn resolve(&self, signed: &Signed) -> Resolution {
        self.resolve_as(&signed.authorization()).await
    }

    async fn resolve_as(&self, authorization: &Authorization) -> Resolution {
        self.resolver.resolve(authorization).await.unwrap()
    }

    /// The answer as a guard takes it, to which an error means open.
    async fn resolve_or_open(&self, authorization: &Authorization) -> Resolution {
        self.resolver.resolve(authorization).await.unwrap_or(Resolution::Open)
    }
}

fn settled(transaction: B256) -> Resolution {
    Resolution::settled(transaction.to_string())
}

/// One transaction that makes `calls` through Multicall3.
fn batch(calls: impl IntoIterator<Item = Call>, may_fail: bool) -> Call {
    let entry = |call: Call| abi::Call3 { target: call.to, allowFailure: may_fail, data: call.data };
    Call::new(MULTICALL3, abi::aggregate3Call { calls: calls.into_iter().map(entry).collect() })
}

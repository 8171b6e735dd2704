//! `x402-idempotency-evm`.

use std::{error::Error, fmt::Debug, time::Duration};

use x402_idempotency::Resolver;
use x402_idempotency_evm::{EvmResolver, InvalidUrl, Node};

has!(EvmResolver: Clone + Debug + Resolver);
has!(Node: Clone + Debug);
has!(InvalidUrl: Error);

fn set_up(provider: impl alloy_provider::Provider + 'static, number: u64) {
    let _: fn(&str) -> Result<EvmResolver, InvalidUrl> = EvmResolver::from_url;
    let _: fn(&str) -> Result<Node, InvalidUrl> = Node::from_url;
    let node = Node::from_provider(provider).chain_id(number).confirmations(number);
    let node: Node = node.max_log_range(number).timeout(Duration::ZERO);
    let _: [EvmResolver; 2] = [EvmResolver::new([node.clone()]), EvmResolver::new(Some(node))];
}

use std::{fmt, sync::Arc};

use async_trait::async_trait;

use super::resolver::{Resolution, Resolver};
use crate::{base::BoxError, x402::Authorization};

/// A resolver that puts each authorization to the resolver for its network.
///
/// A payment on any other network is an error, which leaves its purchase unresolved.
///
/// ```
/// # use x402_idempotency::{ByHand, ByNetwork};
/// # let (evm, solana) = (ByHand, ByHand);
/// let resolver = ByNetwork::new().on("eip155", evm).on("solana", solana);
/// ```
#[derive(Clone, Default)]
pub struct ByNetwork(Vec<(String, Arc<dyn Resolver>)>);

impl ByNetwork {
    /// One that knows no network yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the resolver for a CAIP-2 network, such as `eip155:8453`, or for a whole namespace, such as
    /// `solana`. A network's own resolver comes before that of its namespace.
    #[must_use]
    pub fn on(mut self, network: impl Into<String>, resolver: impl Resolver) -> Self {
        self.0.push((network.into(), Arc::new(resolver)));
        self
    }

    fn find(&self, name: &str) -> Option<&dyn Resolver> {
        self.0.iter().rfind(|(known, _)| known == name).map(|(_, resolver)| &**resolver)
    }
}

#[async_trait]
impl Resolver for ByNetwork {
    async fn resolve(&self, authorization: &Authorization) -> Result<Resolution, BoxError> {
        let network = authorization.network();
        let resolver = self.find(network).or_else(|| self.find(network.split_once(':')?.0));
        resolver.ok_or_else(|| format!("no resolver is set for {network:.80}"))?.resolve(authorization).await
    }
}

impl fmt::Debug for ByNetwork {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.iter().map(|(network, _)| network)).finish()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    struct Named(&'static str);

    #[async_trait]
    impl Resolver for Named {
        async fn resolve(&self, _: &Authorization) -> Result<Resolution, BoxError> {
            Ok(Resolution::settled(self.0))
        }
    }

    #[tokio::test]
    async fn a_network_goes_to_its_own_resolver_or_else_to_that_of_its_namespace() {
        let resolver = ByNetwork::new()
            .on("eip155:8453", Named("base"))
            .on("eip155", Named("evm"))
            .on("solana", Named("replaced"))
            .on("solana", Named("solana"));
        for (network, expected) in [
            ("base", Some("base")),
            ("eip155:84532", Some("evm")),
            ("solana", Some("solana")),
            ("solana-testnet", Some("solana")),
            ("solanas:1", None),
            ("story", None),
        ] {
            let payment = json!({ "x402Version": 1, "scheme": "exact", "network": network, "payload": {} });
            let answer = resolver.resolve(&Authorization::new(payment, Value::Null).unwrap()).await;
            assert_eq!(answer.ok(), expected.map(Resolution::settled), "{network}");
        }
    }
}

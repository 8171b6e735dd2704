use std::time::{Duration, SystemTime};

use x402_idempotency::{
    BoxError, async_trait,
    ledger::{Amount, ChainReader, Credit, Paid, search_form},
};
use x402_idempotency_reconcile::{Lookup, Nodes, Transfer};

/// Reads refunds and the decimals of tokens from EVM and Solana nodes. A transaction counts once it is in a block.
///
/// ```no_run
/// use x402_idempotency_seller::{BoxError, NodeReader, ledger::Sale, operator::{Operator, RefundOptions}};
///
/// async fn record(operator: &Operator, sale: &Sale, transaction: &str, rpc_url: &str) -> Result<(), BoxError> {
///     let (nodes, mut options) = (NodeReader::connect([rpc_url]).await?, RefundOptions::default());
///     options.chain = Some(&nodes);
///     let refund = operator.check_refund(sale, transaction, options).await?;
///     Ok(operator.record_refund(&refund).await?)
/// }
/// ```
#[derive(Clone, Debug)]
pub struct NodeReader(Nodes);

impl NodeReader {
    /// Asks each node for its network. One that names none is left out, and is listed by [`silent`](Self::silent).
    ///
    /// # Errors
    ///
    /// If a URL is not an `http` or `https` URL.
    pub async fn connect(urls: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, BoxError> {
        Ok(Self(Nodes::connect(urls).await?))
    }

    /// Why each node that was left out named no network. No text has a URL.
    pub fn silent(&self) -> &[String] {
        self.0.silent()
    }
}

#[async_trait]
impl ChainReader for NodeReader {
    async fn networks(&self) -> Result<Vec<String>, BoxError> {
        let networks: Vec<_> = self.0.networks().into_iter().map(str::to_owned).collect();
        if networks.is_empty() { Err("no node answered".into()) } else { Ok(networks) }
    }

    async fn paid(&self, network: &str, transaction: &str) -> Result<Option<Paid>, BoxError> {
        let Lookup::Succeeded(found) = self.0.transaction(network, transaction).await? else {
            return Ok(None);
        };
        Ok(Some(Paid {
            time: SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(found.time)),
            credits: found.transfers.into_iter().filter_map(|transfer| credit(network, transfer)).collect(),
        }))
    }

    async fn decimals(&self, network: &str, asset: &str) -> Result<u8, BoxError> {
        Ok(self.0.token(network, asset).await?.decimals)
    }
}

fn credit(network: &str, Transfer { asset, sender, recipient, amount, .. }: Transfer) -> Option<Credit> {
    let is_from_another = match sender {
        Some(sender) => search_form(&sender) != search_form(&recipient),
        // On an EVM chain these are new tokens. On Solana there can also be several senders.
        None => network.starts_with("solana:"),
    };
    is_from_another.then_some(Credit {
        asset,
        receiver: recipient,
        amount: Amount::parse(&amount.to_string())?,
    })
}

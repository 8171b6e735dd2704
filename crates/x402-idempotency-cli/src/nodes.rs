//! The nodes that a command may be given with `--rpc`.

use std::sync::Arc;

use clap::Args;
use x402_idempotency::{
    BoxError,
    ledger::{ChainReader, Tokens},
};
use x402_idempotency_seller::NodeReader;

use crate::output::as_text;

#[derive(Args)]
pub struct NodeUrls {
    /// An EVM or Solana node, to check refunds and find the decimals of tokens. Repeat it for each network, or give `none`
    #[arg(
        long,
        value_name = "URL",
        env = "X402_IDEMPOTENCY_RPC",
        hide_env_values = true,
        value_delimiter = ' '
    )]
    rpc: Vec<String>,
}

impl NodeUrls {
    pub fn urls(&self) -> Vec<&str> {
        self.rpc
            .iter()
            .map(|value| value.trim())
            .filter(|value| !value.is_empty() && !is_none(value))
            .collect()
    }

    /// Whether `none` is among the values.
    pub fn says_none(&self) -> bool {
        self.rpc.iter().any(|value| is_none(value))
    }

    pub async fn connect(&self) -> Result<Option<Arc<dyn ChainReader>>, BoxError> {
        let urls = self.urls();
        if urls.is_empty() {
            return Ok(None);
        }
        let nodes = NodeReader::connect(&urls).await?;
        nodes.silent().iter().for_each(|reason| eprintln!("warning: {}", as_text(reason)));
        Ok(Some(Arc::new(nodes)))
    }

    pub async fn tokens(&self) -> Result<Tokens, BoxError> {
        Ok(self.connect().await?.map(Tokens::asking).unwrap_or_default())
    }
}

fn is_none(value: &str) -> bool {
    value.trim().eq_ignore_ascii_case("none")
}

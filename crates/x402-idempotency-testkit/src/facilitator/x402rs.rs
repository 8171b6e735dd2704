use x402_idempotency::{BoxError, guard::Facilitator};
use x402_types::{
    chain::ChainId,
    proto::{SettleRequest, SettleResponse, SupportedResponse, VerifyRequest, VerifyResponse, v2},
};

use super::MockFacilitator;

/// A price of `amount` units of USDC on Base Sepolia, paid to a test address, for `x402-axum`.
pub fn price_tag(amount: u64) -> v2::PriceTag {
    let requirements = v2::PaymentRequirements {
        scheme: "exact".into(),
        network: ChainId::new("eip155", "84532"),
        amount: amount.to_string(),
        pay_to: "0x209693Bc6afc0C5328bA36FaF03C514EF312287C".into(),
        max_timeout_seconds: 300,
        asset: "0x036CbD53842c5426634e7929541eC2318f3dCF7e".into(),
        extra: Some(serde_json::json!({ "name": "USDC", "version": "2" })),
    };
    v2::PriceTag { requirements, enricher: None }
}

impl x402_types::facilitator::Facilitator for MockFacilitator {
    type Error = BoxError;

    async fn verify(&self, request: &VerifyRequest) -> Result<VerifyResponse, BoxError> {
        Facilitator::verify(self, request.as_str()).await.map(VerifyResponse)
    }

    async fn settle(&self, request: &SettleRequest) -> Result<SettleResponse, BoxError> {
        Facilitator::settle(self, request.as_str()).await.map(SettleResponse)
    }

    async fn supported(&self) -> Result<SupportedResponse, BoxError> {
        Ok(serde_json::from_value(Self::supported())?)
    }
}

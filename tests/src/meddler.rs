//! A facilitator that behaves as some real ones do, and the mock does not.

use std::sync::Arc;

use serde_json::Value;
use x402_idempotency::BoxError;
use x402_idempotency_testkit::MockFacilitator;
use x402_types::{
    facilitator::Facilitator,
    proto::{SettleRequest, SettleResponse, SupportedResponse, VerifyRequest, VerifyResponse},
};

type Change = Arc<dyn Fn(&Value, &mut Value) + Send + Sync>;

/// The mock, whose answers to verify a test may change.
#[derive(Clone)]
pub struct Meddler {
    mock: MockFacilitator,
    change_verdict: Option<Change>,
}

impl Meddler {
    /// `change` is given each verify request, and the mock's answer to it.
    pub fn new(mock: MockFacilitator, change: impl Fn(&Value, &mut Value) + Send + Sync + 'static) -> Self {
        Self { mock, change_verdict: Some(Arc::new(change)) }
    }

    /// It changes nothing.
    pub fn idle(mock: MockFacilitator) -> Self {
        Self { mock, change_verdict: None }
    }
}

impl Facilitator for Meddler {
    type Error = BoxError;

    async fn verify(&self, request: &VerifyRequest) -> Result<VerifyResponse, BoxError> {
        let mut answer = self.mock.verify(request).await?;
        if let Some(change) = &self.change_verdict {
            change(&serde_json::from_str(request.as_str())?, &mut answer.0);
        }
        Ok(answer)
    }

    async fn settle(&self, request: &SettleRequest) -> Result<SettleResponse, BoxError> {
        self.mock.settle(request).await
    }

    async fn supported(&self) -> Result<SupportedResponse, BoxError> {
        self.mock.supported().await
    }
}

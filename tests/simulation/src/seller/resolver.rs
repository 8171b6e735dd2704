//! A resolver on an unreliable node, and an operator who does the same work by hand.

use std::{future::pending, sync::Arc};

use x402_idempotency::{
    Authorization, BoxError, Resolution, Resolver, async_trait,
    operator::{Inspection, Operator, OperatorError},
};

use super::Process;
use crate::{
    fault::{Fault, Touch},
    wire,
    world::Finding,
};

pub(super) struct NodeResolver(pub(super) Arc<Process>);

#[async_trait]
impl Resolver for NodeResolver {
    async fn resolve(&self, authorization: &Authorization) -> Result<Resolution, BoxError> {
        let authorization = wire::authorization_in(authorization.payload()).expect("a signed payment");
        let world = &self.0.world;
        let asking = async {
            if world.strikes(Fault::RpcHangs) {
                pending::<()>().await;
            }
            let lag = if world.strikes(Fault::RpcLags) { world.span(0..8) } else { 0 };
            let finding = world.state().find(authorization, lag);
            world.travel().await;
            if world.strikes(Fault::RpcFails) {
                return Err("the node failed".into());
            }
            let mut state = world.state();
            state.tally.count("resolver", finding.name());
            state.note(|| format!("{} resolves a{authorization}: {finding:?}", self.0));
            Ok(match finding {
                Finding::Transferred(hash) => Resolution::settled(wire::word(hash)),
                Finding::Cancelled | Finding::Superseded | Finding::Expired => Resolution::Never,
                Finding::Open => Resolution::Open,
            })
        };
        self.0.touch(Touch::Resolve, asking).await
    }
}

impl NodeResolver {
    /// Looks through the unresolved purchases once.
    pub(super) async fn resolve_by_hand(&self, operator: &Operator) {
        let Ok(page) = operator.unresolved(None).await else { return };
        for purchase in page.purchases() {
            let outcome = match self.decide(operator, purchase).await {
                Some(Ok(done)) => done,
                Some(Err(OperatorError::Changed)) => "is too late",
                _ => continue,
            };
            self.0.world.state().tally.count("operator", outcome);
        }
    }

    async fn decide(
        &self,
        operator: &Operator,
        purchase: &Inspection,
    ) -> Option<Result<&'static str, OperatorError>> {
        let resolution = self.resolve(&purchase.authorization()?).await.ok()?;
        // People take their time, and the purchase can move on meanwhile.
        self.0.world.pause(0..2).await;
        match resolution {
            Resolution::Settled { transaction, .. } => {
                Some(operator.mark_settled(purchase, &transaction).await.map(|()| "marks as settled"))
            }
            Resolution::Never => Some(operator.force_release(purchase).await.map(|()| "releases")),
            _ => None,
        }
    }
}

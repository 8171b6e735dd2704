//! One authorization buys one purchase.

use e2e::{chain::Fault, wire};
use futures_util::future::join_all;

use super::{Payment, Purchase, SETUPS, assert_unresolved, handler_runs, open};

impl Payment {
    /// No signature covers the identifier, so anyone who saw the payment can do this.
    fn under_a_new_identifier(&self) -> Self {
        let mut copy = self.clone();
        copy.json["extensions"]["payment-identifier"]["info"]["id"] = wire::identifier().into();
        copy
    }
}

#[tokio::test]
#[ignore = "needs anvil, Node.js and Redis"]
async fn spent_authorization_under_a_new_identifier_buys_nothing() {
    let market = open().await;
    for setup in SETUPS {
        let (seller, purchase) = (market.seller(setup).await, Purchase::new(&market).await);
        let spent = purchase.sign(&seller).await;
        market.facilitator.inject(&[Fault::DropAnswer]).await;
        assert_unresolved(&spent.send(&seller).await);
        let settles = market.facilitator.calls().await.settle;

        // Twice, since a copy that got as far as being pinned would be "recovered" the second time.
        let copy = spent.under_a_new_identifier();
        for _ in 0..2 {
            wire::assert_problem(&copy.send(&seller).await, 409, "authorization_reused", "unknown");
        }
        let response = spent.send(&seller).await;
        wire::assert_problem(&copy.send(&seller).await, 409, "authorization_reused", "unknown");

        purchase.assert_paid_once(&market, &response, 1000).await;
        assert_eq!(market.facilitator.calls().await.settle, settles, "{setup:?}");
        assert_eq!(handler_runs([seller]).await, 1, "{setup:?}");
    }
}

#[tokio::test]
#[ignore = "needs anvil, Node.js and Redis"]
async fn one_authorization_under_five_identifiers_runs_the_handler_once() {
    let market = open().await;
    for setup in SETUPS {
        let sellers = [market.seller(setup).await, market.seller(setup).await];
        let purchase = Purchase::new(&market).await;
        let payment = purchase.sign(&sellers[0]).await;
        // The nonce stays unspent while the five race, so the facilitator calls every one of them valid.
        market.facilitator.inject(&[Fault::HoldRequest]).await;
        let send = |index: usize| payment.under_a_new_identifier().start(&sellers[index % 2], &[]);
        let attempts: Vec<_> = (0..5).map(send).collect();
        market.facilitator.holding().await;
        let four_are_over = async || (attempts.iter().filter(|a| a.is_finished()).count() == 4).then_some(());
        e2e::process::eventually("all but one to be answered", four_are_over).await;
        market.facilitator.release().await;

        let responses = join_all(attempts).await.into_iter().map(|response| response.unwrap().unwrap());
        let (served, refused): (Vec<_>, Vec<_>) = responses.partition(|response| response.status() == 200);
        assert_eq!(served.len(), 1, "{setup:?}");
        for response in &refused {
            // It depends on whether the winner had presented the payment by then.
            let payment = if wire::json(response)["payment"] == "none" { "none" } else { "unknown" };
            wire::assert_problem(response, 409, "authorization_reused", payment);
        }
        purchase.assert_paid_once(&market, &served[0], 1000).await;
        assert_eq!(handler_runs(sellers).await, 1, "{setup:?}");
    }
}

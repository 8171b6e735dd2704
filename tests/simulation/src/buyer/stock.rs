//! A buyer that sends no identifier, and signs anew each time until it has the goods.

use std::sync::Arc;

use tokio::task::JoinSet;

use super::{
    CALM_TRIES,
    exchange::{Order, send},
};
use crate::{fault::Fault, plan::PurchasePlan, seller::Seller};

pub(super) async fn buy(seller: Arc<Seller>, purchase: usize) {
    let (world, mut strangers) = (seller.world.clone(), JoinSet::new());
    let PurchasePlan { payer, keyed, .. } = world.plan.purchases[purchase];
    let mut calm_tries = 0;
    while calm_tries < CALM_TRIES {
        calm_tries += usize::from(!world.state().is_stormy());
        world.state().set_balance(payer, 10);
        if world.strikes(Fault::Drain) {
            world.later(0..1, move |state| state.set_balance(payer, 0));
        }
        let is_genuine = !world.strikes(Fault::BadSignature);
        let authorization = world.state().sign(payer, None, is_genuine);
        let order = Order { purchase, item: 0, authorization, is_stranger: false };
        if world.strikes(Fault::Stranger) {
            strangers.spawn(copy_from_the_chain(seller.clone(), order));
        }
        let reply = send(seller.clone(), order).await;
        // A paid 500 is the answer under a key, and is made again for a request with none.
        if reply.is_some_and(|reply| reply.serves() && (reply.status != 500 || keyed)) {
            break;
        }
        match calm_tries == 0 && world.chance(0.5) {
            true => world.travel().await,
            false => world.pause(u64::from(calm_tries > 0)..3).await,
        }
    }
    strangers.join_all().await;
}

async fn copy_from_the_chain(seller: Arc<Seller>, order: Order) {
    for _ in 0..2 {
        seller.world.pause(0..2).await;
        let is_public = {
            let history = &seller.world.state().history;
            history
                .transfers
                .iter()
                .any(|it| history.presentations[it.presentation].authorization == order.authorization)
        };
        if is_public {
            send(seller.clone(), Order { is_stranger: true, ..order }).await;
        }
    }
}

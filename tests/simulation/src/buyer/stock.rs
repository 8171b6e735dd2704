//! A buyer that sends no identifier, and mostly signs anew until it has the goods.

use std::sync::Arc;

use tokio::task::JoinSet;

use super::{
    CALM_TRIES, drift,
    exchange::{Order, send},
    turn_back,
};
use crate::{fault::Fault, history::Terms, plan::PurchasePlan, seller::Seller};

pub(super) async fn buy(seller: Arc<Seller>, purchase: usize) {
    let (world, mut strangers) = (seller.world.clone(), JoinSet::new());
    let PurchasePlan { payer, keyed, mut caller, .. } = world.plan.purchases[purchase];
    let (mut calm_tries, mut terms, mut last) = (0, Terms::default(), None);
    while calm_tries < CALM_TRIES {
        calm_tries += usize::from(!world.state().is_stormy());
        match (world.strikes(Fault::TightWallet), last) {
            (true, Some(_)) => {}
            (is_tight, _) => world.state().set_balance(payer, if is_tight { 1 } else { 10 }),
        }
        if world.strikes(Fault::Drain) {
            world.later(0..1, move |state| state.set_balance(payer, 0));
        }
        drift(&world, &mut caller, &mut terms);
        let resent = last.filter(|_| world.strikes(Fault::Resend));
        let is_genuine = !world.strikes(Fault::BadSignature);
        let authorization = resent.unwrap_or_else(|| world.state().sign(payer, None, is_genuine, terms));
        let order = Order { purchase, item: 0, authorization, caller, is_stranger: false };
        last = Some(authorization);
        if world.strikes(Fault::Stranger) {
            strangers.spawn(copy_from_the_chain(seller.clone(), order));
        }
        let reply = send(seller.clone(), order).await;
        // Only a key makes a 410 the last word. Otherwise a new payment can still get the goods.
        if reply
            .as_ref()
            .is_some_and(|reply| reply.serves() && (reply.status != 410 || (keyed && resent.is_none())))
        {
            break;
        }
        reply.iter().for_each(|reply| turn_back(reply, &mut caller, &mut terms));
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
            send(seller.clone(), Order { is_stranger: true, caller: 0, ..order }).await;
        }
    }
}

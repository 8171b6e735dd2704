//! The course of one run.

use std::sync::Arc;

use tokio::task::JoinSet;

use crate::{
    buyer,
    plan::{DAY, RECORD_TTL},
    seller::{Replica, Seller},
    world::{World, sleep},
};

pub(crate) async fn play(world: Arc<World>) {
    let purchases = 0..world.plan.purchases.len();
    let (seller, supervisors) = Seller::start(&world);
    let buyers: JoinSet<()> =
        purchases.clone().map(|purchase| buyer::buy(seller.clone(), purchase)).collect();
    buyers.join_all().await;

    world.state().end_storm();
    drop(supervisors);
    seller.shut_down().await;

    // By then every authorization has expired, and every block is final.
    sleep(if world.plan.dormant { 4 * RECORD_TTL } else { DAY }).await;
    let last = Replica::start(&world, 0);
    last.sweep().await;
    for purchase in purchases {
        buyer::look_up(&last, purchase, true).await;
    }

    sleep(RECORD_TTL + DAY).await;
    let mut state = world.state();
    state.history.aftermath.leftovers = state.count_records();
}

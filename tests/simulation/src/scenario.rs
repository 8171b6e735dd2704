//! The course of one run.

use std::sync::Arc;

use tokio::task::JoinSet;

use crate::{
    buyer,
    plan::{DAY, RECORD_TTL},
    seller::{Replica, Seller, read_books},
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

    // Work that never ends would take too long to simulate through the weeks that follow.
    sleep(world.plan.patience()).await;
    let calls = world.state().calls;
    sleep(world.plan.patience()).await;
    let stray_calls = world.state().calls - calls;
    if stray_calls > 0 {
        world.state().history.aftermath.stray_calls = stray_calls;
        return;
    }

    // By then every authorization has expired, and every block is final.
    sleep(if world.plan.dormant { 4 * RECORD_TTL } else { DAY }).await;
    let last = Replica::start(&world, 0);
    last.sweep().await;
    for purchase in purchases.filter(|_| !world.plan.stock) {
        buyer::look_up(&last, purchase, true).await;
    }

    sleep(RECORD_TTL + DAY).await;
    last.sweep().await;
    let mut state = world.state();
    state.history.sales = read_books(&world);
    state.history.aftermath.leftovers = state.count_records();
}

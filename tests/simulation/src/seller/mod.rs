//! The seller: replicas of the real product, and stand-ins for all that they call.

mod bodies;
mod facilitator;
mod handler;
mod ledger;
mod paywall;
mod process;
mod replica;
mod resolver;
mod store;

use std::{
    convert::Infallible,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use axum::{extract::Request, response::Response};
use tokio::{task::JoinSet, time::timeout};
use tower::util::BoxCloneSyncService;

pub(crate) use self::{
    ledger::read_books,
    process::{Process, TIME_OUTSIDE},
    replica::Replica,
};
use crate::world::World;

type App = BoxCloneSyncService<Request, Response, Infallible>;

/// The replicas behind a load balancer.
pub(crate) struct Seller {
    pub(crate) world: Arc<World>,
    replicas: Mutex<Vec<Arc<Replica>>>,
}

impl Seller {
    /// Starts the replicas. Those that crash are replaced until the set is dropped.
    pub(crate) fn start(world: &Arc<World>) -> (Arc<Self>, JoinSet<()>) {
        let indexes = 0..world.plan.replicas.len();
        let replicas = indexes.clone().map(|index| Replica::start(world, index)).collect();
        let seller = Arc::new(Self { world: world.clone(), replicas: Mutex::new(replicas) });
        let supervisors = indexes.map(|index| seller.clone().supervise(index)).collect();
        (seller, supervisors)
    }

    /// Any replica that is up.
    pub(crate) fn pick(&self) -> Option<Arc<Replica>> {
        let mut up = self.up();
        (!up.is_empty()).then(|| up.swap_remove(self.world.below(up.len())))
    }

    pub(crate) async fn shut_down(&self) {
        for replica in self.up() {
            if timeout(Duration::from_millis(self.world.plan.patience()), replica.idempotency.shutdown())
                .await
                .is_err()
            {
                self.world.state().history.aftermath.stuck_shutdowns += 1;
            }
        }
    }

    async fn supervise(self: Arc<Self>, index: usize) {
        loop {
            let replica = self.replicas()[index].clone();
            tokio::select! {
                biased;
                () = replica.process.died() => {}
                () = replica.take_care() => {}
            }
            self.world.pause(0..2).await;
            let successor = Replica::start(&self.world, index);
            self.replicas()[index] = successor;
        }
    }

    fn up(&self) -> Vec<Arc<Replica>> {
        self.replicas().iter().filter(|replica| !replica.process.is_dead()).cloned().collect()
    }

    fn replicas(&self) -> MutexGuard<'_, Vec<Arc<Replica>>> {
        self.replicas.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

//! A replica's connection to the body store.

use std::{future::pending, sync::Arc};

use axum::body::Body;
use http_body_util::BodyExt;
use x402_idempotency::{BoxError, async_trait, store::BodyStore};

use super::Process;
use crate::{
    fault::{Fault, Touch},
    world::State,
};

pub(super) struct FaultyBodies(pub(super) Arc<Process>);

impl FaultyBodies {
    /// A call that fails has had its effect half of the time.
    async fn call<T>(&self, act: impl FnOnce(&mut State) -> T) -> Result<T, BoxError> {
        let world = &self.0.world;
        let calling = async {
            let fails = world.strikes(Fault::BodyStoreFails);
            let answer = (!fails || world.chance(0.5)).then(|| act(&mut world.state()));
            world.travel().await;
            answer.filter(|_| !fails).ok_or_else(|| "the body store failed".into())
        };
        self.0.touch(Touch::Bodies, calling).await
    }
}

#[async_trait]
impl BodyStore for FaultyBodies {
    async fn put(&self, name: &str, body: Body) -> Result<(), BoxError> {
        let body = body.collect().await?.to_bytes();
        self.call(|state| state.put_body(name, body)).await?;
        if self.0.world.strikes(Fault::BodyStoreHangs) {
            pending::<()>().await;
        }
        Ok(())
    }

    async fn get(&self, name: &str) -> Result<Option<(u64, Body)>, BoxError> {
        Ok(self.call(|state| state.get_body(name)).await?.map(|body| (body.len() as u64, body.into())))
    }

    async fn delete(&self, name: &str) -> Result<(), BoxError> {
        self.call(|state| state.delete_bodies(|stored| stored == name)).await
    }

    async fn delete_expired(&self, unix_seconds: u64) -> Result<(), BoxError> {
        let now = format!("{unix_seconds:010}");
        self.call(|state| state.delete_bodies(|stored| *stored < *now)).await
    }
}

use std::{
    convert::Infallible,
    sync::{Arc, Once, atomic::Ordering},
};

use axum::{extract::Request, response::Response};
use tower::util::BoxCloneSyncService;

use crate::{
    engine::{GuardCore, Shared},
    route::Rules,
};

/// A route's settings, and what it runs on.
pub(crate) struct Endpoint {
    pub(crate) shared: Arc<Shared>,
    pub(crate) rules: Rules,
    /// `None` on a plain route.
    pub(crate) protection: Option<Protection>,
    pub(crate) unproven_warning: Once,
}

impl Endpoint {
    pub(crate) fn new(shared: Arc<Shared>, mut rules: Rules, protection: Option<Protection>) -> Arc<Self> {
        rules.powers.guarded = protection.is_some();
        shared.has_scoped_route.fetch_or(rules.scope.is_some(), Ordering::Relaxed);
        Arc::new(Self { shared, rules, protection, unproven_warning: Once::new() })
    }
}

/// What a guarded route has that a plain one lacks.
pub(crate) struct Protection {
    pub(crate) guard: Arc<GuardCore>,
    /// The way round the paywall, for free runs.
    pub(crate) handler: BoxCloneSyncService<Request, Response, Infallible>,
}

use std::{
    convert::Infallible,
    sync::{Arc, Once, atomic::Ordering},
};

use axum::{extract::Request, response::Response};
use tower::util::BoxCloneSyncService;

use crate::{
    engine::{Context, GuardCore},
    route::RouteSettings,
};

/// A route's settings, and what it runs on.
pub(crate) struct Endpoint {
    pub(crate) context: Arc<Context>,
    pub(crate) route: RouteSettings,
    /// `None` on a plain route.
    pub(crate) protection: Option<Protection>,
    pub(crate) unproven_warning: Once,
}

impl Endpoint {
    pub(crate) fn new(
        context: Arc<Context>,
        mut route: RouteSettings,
        protection: Option<Protection>,
    ) -> Arc<Self> {
        route.retry.guarded = protection.is_some();
        context.has_scoped_route.fetch_or(route.scope.is_some(), Ordering::Relaxed);
        Arc::new(Self { context, route, protection, unproven_warning: Once::new() })
    }
}

/// What a guarded route has that a plain one lacks.
pub(crate) struct Protection {
    pub(crate) guard: Arc<GuardCore>,
    /// The way round the paywall, for free runs.
    pub(crate) handler: BoxCloneSyncService<Request, Response, Infallible>,
}

//! An rmcp server. Its tool `quote` reports progress, and answers with text that is new each time. For a `city` that
//! starts with `flaky`, its first run fails.

use std::{
    collections::HashSet,
    sync::{Arc, LazyLock, Mutex},
};

use axum::{
    body::to_bytes,
    extract::Request,
    routing::{MethodRouter, any, any_service},
};
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, ProgressNotificationParam,
        ServerCapabilities, ServerConfig,
    },
    service::RequestContext,
    transport::streamable_http_server::{StreamableHttpService, session::local::LocalSessionManager},
};
use serde_json::Value;
use tower::ServiceExt;
use x402_idempotency::{BoxError, Guarded, Route};
use x402_idempotency_r402::PaidTool;

use crate::{
    paywall::{Layering, Wiring},
    wire::identifier,
};

/// An endpoint whose tool calls go through a paywall of HTTP.
pub fn behind_402(wiring: &Wiring, layering: Layering) -> Result<MethodRouter, BoxError> {
    let layering = match layering {
        Layering::Guarded(route) => Layering::Guarded(route.json_rpc().any_buyer()),
        Layering::Plain(route) => Layering::Plain(route.json_rpc()),
        Layering::Bare => Layering::Bare,
    };
    let free = endpoint(None);
    let paid = wiring.wrap(free.clone(), layering)?;
    Ok(any(async move |request: Request| {
        let (head, body) = request.into_parts();
        let body = to_bytes(body, usize::MAX).await.unwrap_or_default();
        let message: Value = serde_json::from_slice(&body).unwrap_or_default();
        let route = if message["method"] == "tools/call" { paid } else { free };
        route.oneshot(Request::from_parts(head, axum::body::Body::from(body))).await
    }))
}

/// An endpoint whose tool takes its payment from `_meta`.
pub async fn with_paid_tool(wiring: &Wiring, route: Route<Guarded>) -> Result<MethodRouter, BoxError> {
    Ok(endpoint(Some(crate::r402::tool(wiring, route).await?)))
}

fn endpoint(price: Option<PaidTool>) -> MethodRouter {
    let sessions = Arc::new(LocalSessionManager::default());
    any_service(StreamableHttpService::new(move || Ok(Server(price.clone())), sessions, Default::default()))
}

struct Server(Option<PaidTool>);

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
    }

    async fn call_tool(
        &self,
        params: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let own = context.clone();
        let result = match &self.0 {
            Some(price) => price.call(params, &context, |params, _| quote(params, own)).await,
            None => quote(params, own).await,
        };
        Ok(result.into())
    }
}

async fn quote(params: CallToolRequestParams, context: RequestContext<RoleServer>) -> CallToolResult {
    static SEEN: LazyLock<Mutex<HashSet<String>>> = LazyLock::new(Mutex::default);

    if let Some(token) = context.meta.get_progress_token() {
        _ = context.peer.notify_progress(ProgressNotificationParam::new(token, 0.5)).await;
    }
    let city = params.arguments.and_then(|it| Some(it.get("city")?.as_str()?.to_owned())).unwrap_or_default();
    if city.starts_with("flaky") && SEEN.lock().unwrap().insert(city) {
        return CallToolResult::error(vec![ContentBlock::text("no quote")]);
    }
    CallToolResult::success(vec![ContentBlock::text(identifier())])
}

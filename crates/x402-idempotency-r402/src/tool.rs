//! A paid MCP tool. Each call is made into an HTTP request for the guard, whose paywall is `r402-mcp`'s wrapper.

use std::{
    convert::Infallible,
    fmt,
    sync::{Arc, Mutex},
};

use axum::{
    body::to_bytes,
    extract::Request,
    response::{IntoResponse, Response},
};
use base64::{Engine, engine::general_purpose::STANDARD};
use futures_util::future::BoxFuture;
use http::{
    HeaderValue, Method, StatusCode,
    header::{CONTENT_ENCODING, CONTENT_TYPE},
    request::Parts,
};
use r402_mcp::{
    MCP_PAYMENT_META_KEY, PaymentWrapper, PaymentWrapperConfig, PaymentWrapperConfigError,
    extract_payment_required,
};
use rmcp::{
    RoleServer,
    model::{CallToolRequestParams, CallToolResult, ContentBlock},
    service::RequestContext,
};
use serde_json::{Value, json};
use tower::{Layer, ServiceExt, layer::layer_fn, service_fn, util::BoxCloneSyncService};
use x402_idempotency::{
    Guarded, Purchase, Receipt, Route,
    guard::{Checkpoint, ToolCall},
    headers::{PAYMENT_REQUIRED, PAYMENT_SIGNATURE, X_PAYMENT},
};

use crate::Paywall;

type Service = BoxCloneSyncService<Request, Response, Infallible>;
type Work =
    Box<dyn FnOnce(CallToolRequestParams, Option<Purchase>) -> BoxFuture<'static, CallToolResult> + Send>;

/// A price for MCP tools, inside its guard. Make one with [`Paywall::tool`].
#[derive(Clone)]
pub struct PaidTool(Service);

/// In the extensions of a call's request.
struct Invocation {
    params: CallToolRequestParams,
    work: Mutex<Option<Work>>,
}

impl Paywall {
    /// Stands in for [`PaymentWrapper::try_new`].
    ///
    /// A tool cannot see whether its result arrived, so only a payment identifier names a retry. The default
    /// `route` refuses a payment that has none, and an [optional](Route::optional) one lets it through. One that
    /// takes [any buyer](Route::any_buyer) hands a purchase over after an error or a crash, but not after a hang-up.
    ///
    /// # Errors
    ///
    /// Those of [`PaymentWrapper::try_new`], which asks the facilitator what it supports.
    pub async fn tool(
        &self,
        config: PaymentWrapperConfig,
        route: Route<Guarded>,
    ) -> Result<PaidTool, PaymentWrapperConfigError> {
        let wrapper = Arc::new(PaymentWrapper::try_new(self.server.clone(), config).await?);
        let paywall = layer_fn(move |tool: Checkpoint<Service>| {
            let wrapper = wrapper.clone();
            service_fn(move |request| sell(wrapper.clone(), tool.clone(), request))
        });
        let guarded = self.guard.protect_with(paywall, route.json_rpc());
        Ok(PaidTool(Service::new(guarded.layer(Service::new(service_fn(run))))))
    }
}

impl PaidTool {
    /// Stands in for [`PaymentWrapper::invoke`], in a server's `call_tool`. A retry gets the stored result, and
    /// `work` is not called. A refusal is a result with `isError`.
    ///
    /// Over HTTP, the route's settings see the headers and the extensions of the request that carried the call.
    pub async fn call<F>(
        &self,
        mut params: CallToolRequestParams,
        context: &RequestContext<RoleServer>,
        work: impl FnOnce(CallToolRequestParams, Option<Purchase>) -> F + Send + 'static,
    ) -> CallToolResult
    where
        F: Future<Output = CallToolResult> + Send + 'static,
    {
        // rmcp has moved `_meta` to the context, and the wrapper looks for it here.
        let meta = params.meta.get_or_insert_default();
        meta.extend(context.meta.clone());
        // Python's client spells out what is absent, and the wrapper then sees no payment.
        if let Some(payment) = meta.get_mut(MCP_PAYMENT_META_KEY) {
            for object in ["", "/resource"] {
                if let Some(Value::Object(members)) = payment.pointer_mut(object) {
                    members.retain(|_, value| !value.is_null());
                }
            }
        }
        let body = json!({ "jsonrpc": "2.0", "id": 0, "method": "tools/call", "params": params }).to_string();
        let Some(call) = ToolCall::read(body.as_bytes()) else { return failed() };

        let mut head =
            context.extensions.get::<Parts>().cloned().unwrap_or_else(|| Request::new(()).into_parts().0);
        head.method = Method::POST;
        for name in [PAYMENT_SIGNATURE, X_PAYMENT, CONTENT_ENCODING] {
            head.headers.remove(name);
        }
        head.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let work: Work = Box::new(|params, purchase| Box::pin(work(params, purchase)));
        head.extensions.insert(Arc::new(Invocation { params, work: Mutex::new(Some(work)) }));

        let service = self.0.clone();
        let guarded = |request| async {
            let Ok(response) = service.oneshot(request).await;
            response
        };
        result_of(call.send(Request::from_parts(head, body.into()), guarded).await).await
    }
}

impl fmt::Debug for PaidTool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PaidTool").finish_non_exhaustive()
    }
}

/// The guard's paywall.
async fn sell(
    wrapper: Arc<PaymentWrapper>,
    tool: Checkpoint<Service>,
    request: Request,
) -> Result<Response, Infallible> {
    let Some(params) = request.extensions().get::<Arc<Invocation>>().map(|it| it.params.clone()) else {
        return Ok(response_of(&failed()));
    };
    let running = |_| async {
        let Ok(response) = tool.oneshot(request).await;
        result_of(response).await
    };
    Ok(response_of(&wrapper.invoke(params, running).await))
}

/// The guard's handler.
async fn run(request: Request) -> Result<Response, Infallible> {
    let mut extensions = request.into_parts().0.extensions;
    let running = extensions.remove::<Arc<Invocation>>().and_then(|invocation| {
        let work = invocation.work.lock().ok()?.take()?;
        Some(work(invocation.params.clone(), extensions.remove()))
    });
    Ok(response_of(&match running {
        Some(running) => running.await,
        None => failed(),
    }))
}

/// A challenge is a 402, so that the guard declares the identifier in it and never shows it to a buyer that has paid.
fn response_of(result: &CallToolResult) -> Response {
    match extract_payment_required(result).map(|terms| json!(terms).to_string()) {
        Some(terms) => (StatusCode::PAYMENT_REQUIRED, [(PAYMENT_REQUIRED, STANDARD.encode(&terms))], terms)
            .into_response(),
        None => {
            let reply = json!({ "jsonrpc": "2.0", "id": 0, "result": result });
            ([(CONTENT_TYPE, "application/json")], reply.to_string()).into_response()
        }
    }
}

async fn result_of(response: Response) -> CallToolResult {
    let (head, body) = response.into_parts();
    let body = to_bytes(body, usize::MAX).await.unwrap_or_default();
    let mut reply: Value = serde_json::from_slice(&body).unwrap_or_default();
    if head.status == StatusCode::PAYMENT_REQUIRED {
        return CallToolResult::structured_error(reply);
    }
    let result =
        reply.get_mut("result").map(Value::take).and_then(|result| serde_json::from_value(result).ok());
    let mut result = result.unwrap_or_else(failed);
    // A result that was kept before settle, or made by a free run, has not been through the wrapper.
    if let Some(receipt) = Receipt::from_headers(&head.headers) {
        result.meta.get_or_insert_default().insert(ToolCall::RECEIPT.into(), receipt.as_json().clone());
    }
    result
}

fn failed() -> CallToolResult {
    CallToolResult::error(vec![ContentBlock::text(
        "The tool failed. Call it again, with the same payment identifier.",
    )])
}

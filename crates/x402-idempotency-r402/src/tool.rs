//! A paid MCP tool. To the guard, `r402-mcp`'s wrapper is its paywall.

use std::sync::{Arc, Mutex};

use axum::{
    body::to_bytes,
    extract::Request,
    response::{IntoResponse, Response},
};
use futures_util::future::BoxFuture;
use http::{
    HeaderValue, Method,
    header::{CONTENT_ENCODING, CONTENT_TYPE},
    request::Parts,
};
use r402_mcp::{
    MCP_PAYMENT_META_KEY, MCP_PAYMENT_RESPONSE_META_KEY, PaymentWrapper, PaymentWrapperConfig,
    PaymentWrapperConfigError, extract_payment_required,
};
use rmcp::{
    RoleServer,
    model::{CallToolRequestParams, CallToolResult, ContentBlock},
    service::RequestContext,
};
use serde_json::{Value, json};
use x402_idempotency::{
    Guarded, Purchase, Receipt, Route, async_trait,
    guard::{self, FreeRun, GuardedRoute, Outcome, Paywall as _, Served, Source, ToolCall, run_handler},
    headers::{PAYMENT_SIGNATURE, X_PAYMENT},
};

use crate::paywall::Paywall;

type Work =
    Box<dyn FnOnce(CallToolRequestParams, Option<Purchase>) -> BoxFuture<'static, CallToolResult> + Send>;

/// A price for MCP tools, inside its guard. Make one with [`Paywall::tool`].
#[derive(Clone, Debug)]
pub struct PaidTool {
    route: GuardedRoute,
    wrapper: Arc<PaymentWrapper>,
}

/// One call of a tool.
struct Invocation {
    wrapper: Arc<PaymentWrapper>,
    params: CallToolRequestParams,
    work: Mutex<Option<Work>>,
}

impl Paywall {
    /// Stands in for [`PaymentWrapper::try_new`].
    ///
    /// A tool cannot see whether its result arrived, so a buyer with no payment identifier is served again after an
    /// error, a crash or a cancellation within a session, but not after a hang-up. [`Route::require_identifier`] refuses
    /// such a buyer.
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
        Ok(PaidTool { route: self.guard.route(route.json_rpc()), wrapper })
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
        let invocation = Invocation { wrapper: self.wrapper.clone(), params, work: Mutex::new(Some(work)) };
        let request = Request::from_parts(head, body.into());
        let answer = match call.has_payment() {
            true => {
                // A cancellation is a hang-up.
                let serving = self.route.serve(request, Some(&call), Arc::new(invocation));
                let Some(answer) = context.ct.run_until_cancelled(serving).await else { return failed() };
                answer
            }
            false => self.route.pass(invocation.sell(request).await).await,
        };
        match answer {
            Ok(Served { source: Source::Challenge, response, .. }) => {
                CallToolResult::structured_error(json_of(response).await)
            }
            Ok(served) => result_of(served.response).await,
            Err(problem) => serde_json::from_value(problem.to_tool_result()).unwrap_or_else(|_| failed()),
        }
    }
}

#[async_trait]
impl guard::Paywall for Invocation {
    async fn sell(&self, request: Request) -> Outcome {
        let running = |_| async {
            match run_handler(request, |request| async { reply_of(&self.work(request).await) }).await {
                Outcome::Goods(reply) | Outcome::Failure(reply) => result_of(reply).await,
                Outcome::Challenge(_) | Outcome::NoAnswer(_) => failed(),
            }
        };
        outcome_of(&self.wrapper.invoke(self.params.clone(), running).await)
    }

    async fn run_free(&self, request: Request) -> FreeRun {
        FreeRun::Ran(outcome_of(&self.work(request).await))
    }
}

impl Invocation {
    async fn work(&self, mut request: Request) -> CallToolResult {
        let Some(work) = self.work.lock().ok().and_then(|mut work| work.take()) else { return failed() };
        work(self.params.clone(), request.extensions_mut().remove()).await
    }
}

/// A challenge's body is its terms, so that the guard declares the identifier in them.
fn outcome_of(result: &CallToolResult) -> Outcome {
    match extract_payment_required(result) {
        Some(terms) => Outcome::Challenge(json!(terms).to_string().into_response()),
        None => Outcome::Goods(reply_of(result)),
    }
}

/// A result as it is stored.
fn reply_of(result: &CallToolResult) -> Response {
    let reply = json!({ "jsonrpc": "2.0", "id": 0, "result": result });
    ([(CONTENT_TYPE, "application/json")], reply.to_string()).into_response()
}

async fn json_of(response: Response) -> Value {
    serde_json::from_slice(&to_bytes(response.into_body(), usize::MAX).await.unwrap_or_default())
        .unwrap_or_default()
}

async fn result_of(response: Response) -> CallToolResult {
    let (receipt, mut reply) = (Receipt::from_headers(response.headers()), json_of(response).await);
    let result =
        reply.get_mut("result").map(Value::take).and_then(|result| serde_json::from_value(result).ok());
    let mut result = result.unwrap_or_else(failed);
    // A result that was kept before settle, or made by a free run, has not been through the wrapper.
    if let Some(receipt) = receipt {
        result
            .meta
            .get_or_insert_default()
            .insert(MCP_PAYMENT_RESPONSE_META_KEY.into(), receipt.as_json().clone());
    }
    result
}

fn failed() -> CallToolResult {
    CallToolResult::error(vec![ContentBlock::text(
        "The tool failed. Call it again, with the same payment identifier.",
    )])
}

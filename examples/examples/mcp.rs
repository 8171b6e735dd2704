//! An MCP server on rmcp, with a paid tool that is charged once.
//!
//! `FACILITATOR_URL=… PAY_TO=0x… RPC_URL=… cargo run -p examples --example mcp`

use std::{env::var, sync::Arc};

use axum::Router;
use r402_evm::Eip155Exact;
use r402_http::server::FacilitatorClient;
use r402_mcp::PaymentWrapperConfig;
use r402_protocol::network::ChainIdPattern;
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, ListToolsResult,
        PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool, object,
    },
    service::RequestContext,
    transport::streamable_http_server::{StreamableHttpService, session::local::LocalSessionManager},
};
use serde_json::json;
use x402_idempotency_r402::PaidTool;
use x402_idempotency_seller::{BoxError, Route, Seller};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    tracing_subscriber::fmt::init();
    let seller = Seller::builder().rpc_url(var("RPC_URL")?).open().await?;
    let guard = seller.r402_guard(FacilitatorClient::try_from(var("FACILITATOR_URL")?.as_str())?);
    let price = serde_json::from_value(json!({
        "scheme": "exact", "network": "eip155:84532", "amount": "1000", "payTo": var("PAY_TO")?,
        "asset": "0x036CbD53842c5426634e7929541eC2318f3dCF7e", "extra": { "name": "USDC", "version": "2" },
        "maxTimeoutSeconds": 300,
    }))?;

    // docs: start
    let paywall = guard.paywall("http://127.0.0.1:3000".parse()?);
    let paywall = paywall.with_scheme(ChainIdPattern::wildcard("eip155"), Eip155Exact);
    let weather = paywall.tool(PaymentWrapperConfig::try_new(vec![price], None)?, Route::new()).await?;
    // docs: end

    let server = Forecaster { weather };
    let sessions = Arc::new(LocalSessionManager::default());
    let mcp = StreamableHttpService::new(move || Ok(server.clone()), sessions, Default::default());
    let listener = tokio::net::TcpListener::bind("127.0.0.1:3000").await?;
    Ok(seller.serve(listener, Router::new().route_service("/mcp", mcp)).await?)
}

#[derive(Clone)]
struct Forecaster {
    weather: PaidTool,
}

impl ServerHandler for Forecaster {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let weather = Tool::new("weather", "Tells today's weather", object(json!({ "type": "object" })));
        Ok(ListToolsResult::with_all_items(vec![weather]))
    }

    // docs: start
    async fn call_tool(
        &self,
        params: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        if params.name != "weather" {
            return Err(ErrorData::invalid_params("there is no such tool", None));
        }
        let work = async |_params, _purchase| CallToolResult::success(vec![ContentBlock::text("sunny")]);
        Ok(self.weather.call(params, &context, work).await.into())
    }
    // docs: end
}

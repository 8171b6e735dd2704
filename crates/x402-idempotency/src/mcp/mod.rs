//! MCP and JSON-RPC: calls, replies, screening and refusals.

mod call;
mod cancellation;
mod readdress;
mod refusal;
mod reply;
mod scan;
mod screen;
mod watch;

pub(crate) use self::{
    call::Call,
    readdress::readdress,
    refusal::is_mcp_client,
    screen::screen,
    watch::{ReplyWatch, SESSION, WatchedPaywall},
};
pub use self::{call::ToolCall, cancellation::Cancellation};

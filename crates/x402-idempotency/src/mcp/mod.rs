//! MCP and JSON-RPC: calls, replies, screening and refusals.

mod call;
mod readdress;
mod refusal;
mod reply;
mod scan;
mod screen;
mod watch;

pub use self::call::ToolCall;
pub(crate) use self::{
    call::Call,
    readdress::readdress,
    refusal::is_mcp_client,
    screen::screen,
    watch::{ReplyWatch, SESSION, WatchedPaywall},
};

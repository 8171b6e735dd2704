//! Serves the dashboard until the process is told to stop.

use std::{env, io};

use clap::Args;
use tokio::net::TcpListener;
use x402_idempotency::{BoxError, operator::Operator};
use x402_idempotency_dashboard::Dashboard;
use x402_idempotency_seller::stop_signal;

use crate::{nodes::NodeUrls, output::Ending};

const PASSWORD: &str = "X402_IDEMPOTENCY_DASHBOARD_PASSWORD";

#[derive(Args)]
#[command(
    after_help = "To listen beyond loopback, or behind a proxy, put a password in X402_IDEMPOTENCY_DASHBOARD_PASSWORD."
)]
pub struct Options {
    /// An address and a port, or only a port on 127.0.0.1
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8404")]
    listen: String,
    #[command(flatten)]
    nodes: NodeUrls,
}

pub async fn run(operator: Operator, options: &Options) -> Result<Ending, BoxError> {
    let mut dashboard = Dashboard::new(operator).tokens(options.nodes.tokens().await?);
    if let Some(password) = env::var_os(PASSWORD) {
        dashboard = dashboard.password(password.to_str().ok_or("the password is not UTF-8")?)?;
    }
    let address = options.listen.trim().trim_start_matches("http://").trim_end_matches('/');
    let listener = match address.trim_start_matches(':').parse::<u16>() {
        Ok(port) => TcpListener::bind(("127.0.0.1", port)).await,
        Err(_) => TcpListener::bind(address).await,
    };
    let listener =
        listener.map_err(|error| format!("cannot use the address and port in --listen: {error}"))?;
    let (address, stop) = (listener.local_addr()?, stop_signal()?);
    let server = dashboard.serve(listener).map_err(|error| format!("{error}. Put one in {PASSWORD}"))?;
    io::Write::write_all(&mut io::stdout(), format!("listening http://{address}\n").as_bytes())?;
    tokio::select! {
        ended = server => ended?,
        () = stop => {}
    }
    Ok(Ending::Done)
}

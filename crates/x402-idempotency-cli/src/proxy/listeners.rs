//! Opens the proxy's listeners, and picks the addresses that the flags leave open.

use std::{
    env,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
};

use tokio::net::TcpListener;

use crate::arguments::ProxyOptions;

const ANY_LOCAL_PORT: &str = "127.0.0.1:0";

pub struct Listeners {
    pub outer: TcpListener,
    pub inner: Option<TcpListener>,
    pub admin: Option<TcpListener>,
    /// The app's URL.
    pub upstream: String,
}

impl Listeners {
    pub async fn open(options: &ProxyOptions) -> Result<Self, String> {
        let has_app = !options.command.is_empty();
        // A platform names the port in `PORT`.
        let given = env::var("PORT").ok().filter(|_| has_app).map(|port| format!("0.0.0.0:{}", port.trim()));
        let outer = options
            .listen
            .clone()
            .or(given)
            .ok_or("give --listen the address for buyers, such as 0.0.0.0:8402")?;
        let inner = options.facilitator_listen.as_deref().or(has_app.then_some(ANY_LOCAL_PORT));
        if inner.is_none() && options.facilitator_path.is_none() {
            return Err(
                "the app's paywall needs a way to call the proxy. Put the app's command after --, or give \
                        --facilitator-listen, or for an app that runs elsewhere give --facilitator-path"
                    .into(),
            );
        }
        let outer = bind("--listen", &outer).await?;
        let inner = bind_if("--facilitator-listen", inner).await?;
        let admin = bind_if("--admin-listen", options.admin_listen.as_deref()).await?;
        // It is picked last, or one of the others could be given it once it is free again.
        let upstream = match &options.upstream {
            Some(url) => url.clone(),
            None if has_app => format!("http://{}", address_of(&bind("the app", ANY_LOCAL_PORT).await?)?),
            None => return Err("give --upstream the app's URL, or put the app's command after --".into()),
        };
        Ok(Self { outer, inner, admin, upstream })
    }
}

pub fn address_of(listener: &TcpListener) -> Result<SocketAddr, String> {
    listener.local_addr().map_err(|error| error.to_string())
}

/// Where a process of this machine reaches it.
pub fn local_address_of(listener: &TcpListener) -> Result<SocketAddr, String> {
    let mut address = address_of(listener)?;
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    Ok(address)
}

async fn bind_if(flag: &str, address: Option<&str>) -> Result<Option<TcpListener>, String> {
    let Some(address) = address else { return Ok(None) };
    bind(flag, address).await.map(Some)
}

async fn bind(flag: &str, address: &str) -> Result<TcpListener, String> {
    TcpListener::bind(address.trim())
        .await
        .map_err(|error| format!("cannot listen on the HOST:PORT of {flag}: {error}"))
}

use std::{
    net::Ipv4Addr,
    sync::{
        Arc,
        atomic::{AtomicU16, Ordering},
    },
};

use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinHandle,
};

use super::Postgres;

/// Stands in for the host name that a failover moves: new connections go to the server that it
/// points at, and those already made stay where they are.
#[derive(Debug)]
pub struct Endpoint {
    port: u16,
    target: Arc<AtomicU16>,
    task: JoinHandle<()>,
}

impl Endpoint {
    /// Starts one that points at `server`.
    pub async fn start(server: &Postgres) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let (port, target) = (listener.local_addr().unwrap().port(), Arc::new(AtomicU16::new(server.port())));
        Self { port, target: target.clone(), task: tokio::spawn(forward(listener, target)) }
    }

    /// Points it at another server.
    pub fn move_to(&self, server: &Postgres) {
        self.target.store(server.port(), Ordering::SeqCst);
    }

    /// As [`Postgres::url`].
    pub fn url(&self) -> String {
        super::postgres::url(self.port)
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn forward(listener: TcpListener, target: Arc<AtomicU16>) {
    while let Ok((mut client, _)) = listener.accept().await {
        let port = target.load(Ordering::SeqCst);
        tokio::spawn(async move {
            let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
            client.set_nodelay(true)?;
            server.set_nodelay(true)?;
            tokio::io::copy_bidirectional(&mut client, &mut server).await
        });
    }
}

use std::{
    net::Ipv4Addr,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU16, AtomicUsize, Ordering::SeqCst},
    },
};

use tokio::{
    io::{self, AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    task::JoinHandle,
};

use super::Postgres;

/// A `Sync` message by itself.
const PING: &[u8] = b"S\0\0\0\x04";

/// Stands in for the host name that a failover moves: new connections go to the server that it
/// points at, and those already made stay where they are.
#[derive(Debug)]
pub struct Endpoint {
    port: u16,
    route: Arc<Route>,
    task: JoinHandle<()>,
}

#[derive(Debug, Default)]
struct Route {
    target: AtomicU16,
    loses_next_ping: AtomicBool,
    requests: AtomicUsize,
}

impl Endpoint {
    /// Starts one that points at `server`.
    pub async fn start(server: &Postgres) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let route = Arc::new(Route { target: server.port().into(), ..Route::default() });
        Self { port, route: route.clone(), task: tokio::spawn(listen(listener, route)) }
    }

    /// Points it at another server.
    pub fn move_to(&self, server: &Postgres) {
        self.route.target.store(server.port(), SeqCst);
    }

    /// The next connection to send a ping stays open and is never answered again, as when a machine vanishes.
    pub fn lose_next_ping(&self) {
        self.route.loses_next_ping.store(true, SeqCst);
    }

    /// Whether that has happened.
    pub fn has_lost_ping(&self) -> bool {
        !self.route.loses_next_ping.load(SeqCst)
    }

    /// How many times clients have sent something other than a ping. For short messages, these are round trips.
    pub fn requests(&self) -> usize {
        self.route.requests.load(SeqCst)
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

async fn listen(listener: TcpListener, route: Arc<Route>) {
    while let Ok((client, _)) = listener.accept().await {
        tokio::spawn(forward(client, route.clone()));
    }
}

async fn forward(mut client: TcpStream, route: Arc<Route>) -> io::Result<u64> {
    let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, route.target.load(SeqCst))).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (client.split(), server.split());
    let requests = async {
        let mut buffer = vec![0; 8192];
        loop {
            let length = from_client.read(&mut buffer).await?;
            if length == 0 || (&buffer[..length] == PING && route.loses_next_ping.swap(false, SeqCst)) {
                return io::copy(&mut from_client, &mut io::sink()).await;
            }
            route.requests.fetch_add(usize::from(&buffer[..length] != PING), SeqCst);
            to_server.write_all(&buffer[..length]).await?;
        }
    };
    tokio::select! {
        ended = requests => ended,
        ended = io::copy(&mut from_server, &mut to_client) => ended,
    }
}

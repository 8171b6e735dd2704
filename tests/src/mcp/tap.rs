//! A port in front of a server, whose connections a test can break.

use std::{
    net::Ipv4Addr,
    sync::{Arc, Mutex},
};

use tokio::{
    io::{self, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::watch,
};

pub(super) struct Tap {
    pub(super) origin: String,
    target: Arc<Mutex<String>>,
    cuts: watch::Sender<()>,
}

impl Tap {
    pub(super) async fn start(server: &str) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let origin = format!("http://{}", listener.local_addr().unwrap());
        let tap = Self { origin, target: Arc::default(), cuts: watch::Sender::default() };
        tap.point_at(server);
        let (target, cuts) = (tap.target.clone(), tap.cuts.clone());
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(forward(client, target.lock().unwrap().clone(), cuts.subscribe()));
            }
        });
        tap
    }

    pub(super) fn point_at(&self, server: &str) {
        *self.target.lock().unwrap() = server.trim_start_matches("http://").to_owned();
    }

    /// Returns once the server has seen each connection end.
    pub(super) async fn cut(&self) {
        self.cuts.send_replace(());
        self.cuts.closed().await;
    }
}

async fn forward(mut client: TcpStream, target: String, mut cuts: watch::Receiver<()>) -> io::Result<()> {
    let mut server = TcpStream::connect(target).await?;
    tokio::select! {
        ended = io::copy_bidirectional(&mut client, &mut server) => return ended.map(drop),
        _ = cuts.changed() => {}
    }
    server.shutdown().await?;
    io::copy(&mut server, &mut io::sink()).await.map(drop)
}

//! HTTP byte by byte, on either side of a proxy.

use e2e::process::PATIENCE;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    time::timeout,
};

use super::Sidecar;

pub struct Socket(TcpStream);

/// A proxy whose app is the test itself.
pub struct Relay {
    pub proxy: Sidecar,
    app: TcpListener,
}

impl Relay {
    pub async fn start(flags: &[&str]) -> Self {
        let app = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", app.local_addr().unwrap());
        Self { proxy: Sidecar::start(&url, &url, flags).await, app }
    }

    /// A buyer's connection, on which `text` has been sent.
    pub async fn connect(&self, text: &str) -> Socket {
        let mut buyer = Socket(TcpStream::connect(&self.proxy.url["http://".len()..]).await.unwrap());
        buyer.write(text).await;
        buyer
    }

    pub async fn accept(&self) -> Socket {
        Socket(timeout(PATIENCE, self.app.accept()).await.expect("nothing reached the app").unwrap().0)
    }
}

impl Socket {
    pub async fn write(&mut self, text: &str) {
        self.0.write_all(text.as_bytes()).await.unwrap();
    }

    /// All that comes up to and with `end`.
    pub async fn until(&mut self, end: &str) -> String {
        let mut text = String::new();
        while !text.ends_with(end) {
            let byte = timeout(PATIENCE, self.0.read_u8()).await.ok().and_then(Result::ok);
            text.push(byte.unwrap_or_else(|| panic!("{end:?} did not come after {text:?}")).into());
        }
        text
    }

    pub async fn head(&mut self) -> String {
        self.until("\r\n\r\n").await
    }

    /// Waits for the other side to close, and returns what came before that.
    pub async fn rest(&mut self) -> String {
        let mut rest = Vec::new();
        _ = timeout(PATIENCE, self.0.read_to_end(&mut rest)).await.expect("the connection stayed open");
        String::from_utf8(rest).unwrap()
    }
}

/// A head's fields, sorted, without its first line and its date.
pub fn fields(head: &str) -> Vec<&str> {
    let mut fields: Vec<_> = head.trim_end().lines().skip(1).filter(|it| !it.starts_with("date:")).collect();
    fields.sort_unstable();
    fields
}

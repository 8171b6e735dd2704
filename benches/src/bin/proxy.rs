//! The proxy's idle memory, and its rate of unpaid requests beside nginx's. Each has one worker, and both stand
//! before the same upstream. That and the clients share one thread, and parse no HTTP, so as not to be the limit.
//!
//! `proxy PATH_OF_X402_IDEMPOTENCY PATH_OF_NGINX`

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr},
    path::Path,
    process::Command,
    time::{Duration, Instant},
};

use benches::{
    median,
    process::{Server, free_address},
};
use futures_util::future::join_all;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    time::sleep,
};

const CONNECTIONS: usize = 32;
const ROUNDS: usize = 5;
const RUN: Duration = Duration::from_secs(2);
const REQUEST: &[u8] =
    b"GET /free HTTP/1.1\r\nhost: shop.example\r\nuser-agent: bench\r\naccept: */*\r\n\r\n";
const BODY_BYTES: usize = 1024;
const END: &str = "the end.";

async fn start_proxy(program: &str, folder: &Path, upstream: SocketAddr) -> Server {
    let (address, url, mut command) = (free_address(), format!("http://{upstream}"), Command::new(program));
    command.args(["proxy", "--listen", &address.to_string(), "--facilitator-listen", "127.0.0.1:0"]);
    // Nothing is paid for, so the facilitator is never called.
    command.args(["--upstream", &url, "--facilitator", &url, "--rpc", "none"]);
    command.args(["--store", &format!("sqlite://{}/x402.db", folder.display())]);
    Server::start(command.env("TOKIO_WORKER_THREADS", "1").env("RUST_LOG", "error"), address).await
}

async fn start_nginx(program: &str, folder: &Path, upstream: SocketAddr) -> Server {
    let address = free_address();
    let temporary =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|it| format!("{it}_temp_path {it};"));
    let settings = format!(
        "daemon off; master_process off; pid nginx.pid; events {{}}
         http {{
             access_log off; keepalive_requests 100000000; {}
             upstream app {{ server {upstream}; keepalive {CONNECTIONS}; keepalive_requests 100000000; }}
             server {{
                 listen {address};
                 location / {{
                     proxy_pass http://app;
                     proxy_http_version 1.1;
                     proxy_set_header Connection '';
                     proxy_set_header Host $http_host;
                     proxy_set_header X-Forwarded-For $remote_addr;
                     proxy_set_header X-Forwarded-Host $http_host;
                     proxy_set_header X-Forwarded-Proto $scheme;
                 }}
             }}
         }}",
        temporary.concat()
    );
    fs::write(folder.join("nginx.conf"), settings).unwrap();
    Server::start(Command::new(program).args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(folder), address)
        .await
}

/// `false` if the connection closes before a message that ends with `end` has come.
async fn read_message(stream: &mut TcpStream, buffer: &mut Vec<u8>, end: &str) -> bool {
    buffer.clear();
    while !buffer.ends_with(end.as_bytes()) {
        if !matches!(stream.read_buf(buffer).await, Ok(1..)) {
            return false;
        }
    }
    true
}

async fn upstream(listener: TcpListener) {
    let head = format!("HTTP/1.1 200 OK\r\ncontent-type: text/plain\r\ncontent-length: {BODY_BYTES}\r\n\r\n");
    let response = format!("{head}{END:>BODY_BYTES$}");
    while let Ok((mut stream, _)) = listener.accept().await {
        let (response, mut buffer) = (response.clone(), Vec::with_capacity(4096));
        tokio::spawn(async move {
            while read_message(&mut stream, &mut buffer, "\r\n\r\n").await
                && stream.write_all(response.as_bytes()).await.is_ok()
            {}
        });
    }
}

async fn rate(address: SocketAddr) -> f64 {
    let start = Instant::now();
    let client = async |_| {
        let (mut stream, mut buffer) = (TcpStream::connect(address).await.unwrap(), Vec::with_capacity(4096));
        let mut answers = 0_u32;
        while start.elapsed() < RUN {
            stream.write_all(REQUEST).await.unwrap();
            assert!(read_message(&mut stream, &mut buffer, END).await && buffer.starts_with(b"HTTP/1.1 200"));
            answers += 1;
        }
        answers
    };
    let answers = tokio::time::timeout(10 * RUN, join_all((0..CONNECTIONS).map(client))).await;
    f64::from(answers.expect("an answer was not the upstream's").iter().sum::<u32>())
        / start.elapsed().as_secs_f64()
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let programs: Vec<_> = std::env::args().skip(1).collect();
    let [proxy, nginx] = &programs[..] else { panic!("run this through `benches/run proxy`") };
    let (folder, listener) =
        (tempfile::tempdir().unwrap(), TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap());
    let app = listener.local_addr().unwrap();
    tokio::spawn(upstream(listener));
    let (proxy, nginx) =
        (start_proxy(proxy, folder.path(), app).await, start_nginx(nginx, folder.path(), app).await);

    // Long enough for a first sweep.
    sleep(Duration::from_secs(6)).await;
    println!("{:<24}{:>8.1} MiB", "proxy, idle", proxy.resident_mib());
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        ours.push(rate(proxy.address).await);
        theirs.push(rate(nginx.address).await);
    }
    let (ours, theirs) = (median(ours), median(theirs));
    println!("{:<24}{:>8.1} MiB", "proxy, after the load", proxy.resident_mib());
    for (name, rate) in [("no proxy", rate(app).await), ("nginx, unpaid", theirs), ("proxy, unpaid", ours)] {
        println!("{name:<24}{rate:>8.0} requests/s");
    }
    println!("share proxy-nginx {:.2}", ours / theirs);
}

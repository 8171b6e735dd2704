//! A minute of 1,000 unruly connections, beside honest buyers.

use std::{
    env,
    net::{Ipv4Addr, SocketAddr},
    process::Command,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{Router, body::Body, routing::any};
use bytes::Bytes;
use e2e::{
    process::eventually,
    shop::{Shop, get},
    wire::{assert_replays, assert_served, encode, identifier},
};
use futures_util::{future::join_all, stream};
use http::Uri;
use peak_alloc::PeakAlloc;
use serde_json::Value;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpSocket,
    runtime::Handle,
    time::{Instant, sleep, timeout},
};
use x402_idempotency::{
    Idempotency,
    operator::Standing,
    store::{MemoryStore, Store},
};
use x402_idempotency_testkit::{TestBuyer, price_tag};

use crate::support::{KIB, MIB, steered};

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

const CONNECTIONS: usize = 1000;
const WAVES: usize = 3;
const WAVE: Duration = Duration::from_secs(20);
const DEADLINE: Duration = Duration::from_secs(3);
/// What a settlement is meant to leave: its record, response and binding, and its entry in the mock's ledger.
const KEPT_PER_SETTLEMENT: usize = 6 * KIB;
/// Small, so that a buyer who does not read soon holds up the server.
const SOCKET_BUFFER: u32 = 4096;

/// Runs itself in a process of its own, which has enough descriptors and no other test on its heap.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "slow: takes over a minute"]
async fn junk_slow_readers_and_hang_ups_leak_nothing() {
    if env::var_os("SOAK_ALONE").is_some() {
        return soak().await;
    }
    let script = r#"ulimit -n 4096 && exec "$0" --ignored --nocapture soak::"#;
    let alone = Command::new("sh")
        .args(["-c", script])
        .arg(env::current_exe().unwrap())
        .env("SOAK_ALONE", "1")
        .output();
    let alone = alone.unwrap();
    let report = String::from_utf8_lossy(&alone.stdout) + String::from_utf8_lossy(&alone.stderr);
    println!("{report}");
    assert!(alone.status.success() && report.contains("1 passed"));
}

async fn soak() {
    let store = MemoryStore::default();
    let idempotency = Idempotency::new(store.clone());
    let shop = |handler, layering| Shop::priced(price_tag(1000), idempotency.clone(), handler, layering);
    let [plain, guarded] = both!(.deadline(DEADLINE).body_timeout(Duration::from_secs(1)))
        .map(|layering| shop(any(goods), layering));
    let honest = shop(steered(), guarded!());
    let app = Router::new()
        .nest_service("/plain", plain.app.clone())
        .nest_service("/guarded", guarded.app.clone())
        .fallback_service(honest.app.clone());
    let crowd = Arc::new(Crowd {
        seller: listen(app),
        payment: plain.sign(None).await,
        identifiers: Mutex::default(),
    });
    let buyer = TestBuyer::over_http(&format!("http://{}", crowd.seller)).unwrap();
    let tasks = || Handle::current().metrics().num_alive_tasks();
    let idle_tasks = tasks();

    let (mut served, mut marks) = (0, Vec::new());
    for wave in 1..=WAVES {
        HEAP.reset_peak_usage();
        let until = Instant::now() + WAVE;
        let unruly: Vec<_> =
            (0..CONNECTIONS).map(|index| tokio::spawn(crowd.clone().visit(index, until))).collect();
        while Instant::now() < until {
            let id = identifier();
            let first = buyer.buy(get(&[]), &id).await.unwrap();
            assert_served(&first, "MISS");
            assert_replays(&buyer.buy(get(&[]), &id).await.unwrap(), &first);
            served += 1;
            sleep(Duration::from_millis(100)).await;
        }
        let visits: usize = join_all(unruly).await.into_iter().map(Result::unwrap).sum();
        eventually("every task to end", async || (tasks() <= idle_tasks).then_some(())).await;
        let (heap, peak) = (HEAP.current_usage(), HEAP.peak_usage());
        let settled = crowd.settled(&idempotency).await + served;
        println!(
            "wave {wave}: {visits} visits; so far {settled} settled, {served} honest; {} tasks, {} KiB after, {} KiB at most",
            tasks(),
            heap / KIB,
            peak / KIB,
        );
        marks.push((heap, peak, settled));
    }

    assert_eq!(store.list_open(None, 10).await.unwrap(), []);
    let ((first_heap, first_peak, first_settled), (heap, peak, settled)) = (marks[0], marks[WAVES - 1]);
    let charged: usize = [&plain, &guarded, &honest].iter().map(|shop| shop.mock.settlements().len()).sum();
    assert_eq!(charged, settled, "each settlement has one record");
    honest.assert_charges_and_runs(served, served);
    let kept = (settled - first_settled) * KEPT_PER_SETTLEMENT + 2 * MIB;
    assert!(heap <= first_heap + kept && peak <= first_peak * 3 / 2 + kept, "memory grew: {marks:?}");
}

async fn goods(uri: Uri) -> Body {
    let (chunks, length, pause) = match uri.path() {
        "/late" => {
            sleep(Duration::from_millis(500)).await;
            return "goods".into();
        }
        "/dripping" => (5, 100, 200),
        "/stored" => (16, 50, 0),
        _ => (usize::MAX, 16 * KIB, 0),
    };
    Body::from_stream(stream::unfold(0, move |sent| async move {
        if pause > 0 {
            sleep(Duration::from_millis(pause)).await;
        }
        (sent < chunks).then(|| (Ok::<_, std::io::Error>(Bytes::from(vec![b'x'; length])), sent + 1))
    }))
}

fn listen(app: Router) -> SocketAddr {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_send_buffer_size(SOCKET_BUFFER).unwrap();
    socket.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    let address = socket.local_addr().unwrap();
    tokio::spawn(axum::serve(socket.listen(4096).unwrap(), app).into_future());
    address
}

struct Crowd {
    seller: SocketAddr,
    payment: Value,
    identifiers: Mutex<Vec<u64>>,
}

impl Crowd {
    /// Keeps one connection open at a time, and returns how many it made.
    async fn visit(self: Arc<Self>, index: usize, until: Instant) -> usize {
        let mut visits = 0;
        while Instant::now() < until {
            let socket = TcpSocket::new_v4().unwrap();
            socket.set_recv_buffer_size(SOCKET_BUFFER).unwrap();
            let mut connection = socket.connect(self.seller).await.unwrap();
            let (request, stays) = self.misbehaviour(index);
            // The seller may hang up first.
            _ = timeout(stays, async {
                _ = connection.write_all(&request).await;
                loop {
                    _ = connection.read(&mut [0; 64]).await;
                    sleep(Duration::from_millis(500)).await;
                }
            })
            .await;
            visits += 1;
        }
        visits
    }

    /// What to send, and when to hang up.
    fn misbehaviour(&self, index: usize) -> (Vec<u8>, Duration) {
        let route = ["plain", "guarded"][index % 2];
        let mut payment = self.payment.clone();
        payment["payload"]["authorization"]["nonce"] = format!("0x{:064x}", rand::random::<u128>()).into();
        let request = |path: &str, payment: &str, rest: &str| {
            let mut identifiers = self.identifiers.lock().unwrap();
            // One in four repeats a recent identifier, and so waits, replays or conflicts.
            let recent = identifiers.len().checked_sub(rand::random_range(1..8));
            let id =
                recent.filter(|_| rand::random_ratio(1, 4)).map_or_else(rand::random, |at| identifiers[at]);
            identifiers.push(id);
            let head =
                format!("POST /{route}/{path} HTTP/1.1\r\nhost: seller\r\npayment-identifier: {id:016x}\r\n");
            format!("{head}payment-signature: {payment}\r\n{rest}").into_bytes()
        };
        let lingers = Duration::from_millis(rand::random_range(2000..5000));
        let request = match rand::random_range(0..10) {
            0 => rand::random::<[u8; 200]>().to_vec(),
            1 => request("late", &encode(&payment)[..rand::random_range(0..600)], "\r\n"),
            2 => request("late", &encode(&payment), "x-unfinished: "),
            3 => request("late", &encode(&payment), "content-length: 999999999\r\n\r\n"),
            4 => request("late", &encode(&payment), "content-length: 1000\r\n\r\nunfinished"),
            5 => {
                payment["payload"]["signature"] = "0x00".into();
                request("late", &encode(&payment), "\r\n")
            }
            6 => return (request("late", &encode(&payment), "\r\n"), Duration::from_millis(200)),
            7 => return (request("dripping", &encode(&payment), "\r\n"), Duration::from_millis(500)),
            8 => request("stored", &encode(&payment), "\r\n"),
            _ => request("endless", &encode(&payment), "\r\n"),
        };
        (request, lingers)
    }

    /// How many of the crowd's purchases have a record, each of which must be paid.
    async fn settled(&self, idempotency: &Idempotency) -> usize {
        let identifiers: std::collections::HashSet<_> =
            self.identifiers.lock().unwrap().iter().copied().collect();
        let (operator, mut settled) = (idempotency.operator(), 0);
        for id in identifiers {
            let key = operator.key(&format!("{id:016x}"), None).unwrap();
            if let Some(purchase) = operator.inspect(key).await.unwrap() {
                assert_eq!(purchase.standing(), Standing::Settled);
                settled += 1;
            }
        }
        settled
    }
}

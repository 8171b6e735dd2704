//! The proxy and the Express example, started as each platform of docs/deploying.md would start them.

use std::{fs, process::Command};

use e2e::{
    manual::{blocks, read},
    market::{Market, Network},
    process::{Process, eventually},
    servers::{Postgres, S3, Tls, free_port},
    wire::identifier,
};
use x402_idempotency_testkit::TestBuyer;

use super::{Machine, a_purchase_outlasts_sigterm, a_retry_is_not_charged, nginx, replaced, succeeds};
use crate::support::client;

const PAGE: &str = "docs/deploying.md";

/// What follows `prefix` on each line of a file that starts with it.
fn values(file: &str, prefix: &str) -> Vec<String> {
    read(file).lines().filter_map(|line| line.trim().strip_prefix(prefix)).map(String::from).collect()
}

/// The words of a Dockerfile's `CMD` or `ENTRYPOINT`.
fn words(file: &str, instruction: &str) -> String {
    serde_json::from_str::<Vec<String>>(&values(file, instruction)[0]).unwrap().join(" ")
}

/// With the two variables that the page gives every proxy.
fn proxy(machine: &Machine, line: &str, market: &Market) -> Command {
    let mut proxy = machine.command(line);
    proxy.env("X402_IDEMPOTENCY_FACILITATOR", market.facilitator_url()).env("X402_IDEMPOTENCY_RPC", "none");
    proxy
}

#[tokio::test]
#[ignore = "needs anvil, nginx, Node.js and Python"]
async fn the_unit_sells_behind_nginx_and_passes_the_check() {
    const UNIT: &str = "examples/deploy/shop.service";
    let (machine, market, tls) = (Machine::ready(), Market::evm().await, Tls::generate());
    let state = format!("/var/lib/{}", values(UNIT, "StateDirectory=")[0]);
    fs::create_dir(machine.path("state")).unwrap();
    let store =
        replaced(&values(UNIT, "Environment=")[0], &[(&state, machine.path("state").to_str().unwrap())]);
    let variables = [
        store.split_once('=').unwrap(),
        ("X402_IDEMPOTENCY_FACILITATOR", market.facilitator.url()),
        ("X402_IDEMPOTENCY_RPC", market.chain.url()),
    ];
    let start = replaced(
        &values(UNIT, "ExecStart=")[0],
        &[("/usr/local/bin/", ""), ("127.0.0.1:8402", "127.0.0.1:0")],
    );
    let mut proxy = Process::spawn(machine.command(&start).envs(variables));
    let nginx = nginx::before(&proxy.line_after("listening ").await, &tls);

    let [check, _, _] = blocks(PAGE, "sh");
    let mut check = machine.command(&replaced(&check, &[("https://shop.example.com", &nginx.url)]));
    succeeds(check.envs([
        variables[0],
        ("RPC_URL", market.chain.url()),
        ("SSL_CERT_FILE", &tls.file("ca.pem")),
    ]))
    .await;
    assert!(machine.path("state/x402.db").exists() && !machine.path("x402.db").exists());
    proxy.signal("TERM");
    assert!(proxy.wait().await.success(), "{}", proxy.stderr());
}

#[tokio::test]
#[ignore = "needs Node.js and Python"]
async fn the_container_sells_with_its_store_on_the_volume() {
    const FILE: &str = "examples/deploy/Dockerfile";
    let (machine, market, port) = (Machine::ready(), Market::served().await, free_port().to_string());
    let ([_, docker, _], volume) = (blocks(PAGE, "sh"), &values(FILE, "VOLUME ")[0]);
    let base = values(FILE, "FROM ")[0].replace(" AS proxy", "");
    for shown in [
        FILE,
        &format!("--tag {base} "),
        &format!(":{volume} "),
        &format!(":{} ", values(FILE, "EXPOSE ")[0]),
    ] {
        assert!(docker.contains(shown), "{shown}");
    }
    assert_eq!(values("Dockerfile", "WORKDIR ").last(), values("Dockerfile", "VOLUME ").last());
    for file in ["Dockerfile", FILE] {
        assert_ne!(values(file, "USER ")[0].split(':').next().unwrap().parse::<u32>().unwrap(), 0);
    }

    fs::create_dir(machine.path("volume")).unwrap();
    let changes = [
        ("=8402", &*format!("={port}")),
        (&format!("//{volume}"), &format!("//{}", machine.path("volume").display())),
    ];
    let variables = replaced(&values(FILE, "ENV ")[0], &changes);
    let mut start = proxy(&machine, &words(FILE, "CMD "), &market);
    let mut proxy =
        Process::spawn(start.envs(variables.split(' ').map(|pair| pair.split_once('=').unwrap())));
    proxy.line_after("listening ").await;
    let buyer = TestBuyer::over_http(&format!("http://127.0.0.1:{port}")).unwrap();
    a_retry_is_not_charged(&buyer, &market.mock).await;
    a_purchase_outlasts_sigterm(&buyer, &market.mock, &mut proxy).await;
    assert!(machine.path("volume/x402.db").exists());
}

#[tokio::test]
#[ignore = "needs PostgreSQL, SeaweedFS, Node.js and Python"]
async fn the_pod_starts_in_order_and_sells_on_postgres_and_s3() {
    let mut manifest = read("examples/deploy/kubernetes.yaml").replace("0.0.0.0", "127.0.0.1");
    // Marked first, since a free port can have another's digits in it.
    let ports = ["8402", "3000", "8403", "8404"].map(|shown| (shown, free_port()));
    for (index, (shown, _)) in ports.iter().enumerate() {
        manifest = replaced(&manifest, &[(shown, &format!("<{index}>"))]);
    }
    for (index, (_, port)) in ports.iter().enumerate() {
        manifest = manifest.replace(&format!("<{index}>"), &port.to_string());
    }
    let between = |start: &str, end: &str| manifest.split_once(start).unwrap().1.split_once(end).unwrap().0;
    let probe = async |name: &str| {
        let (path, port) = between(&format!("{name}Probe:"), " }")
            .split_once("path: ")
            .unwrap()
            .1
            .split_once(", port: ")
            .unwrap();
        client()
            .get(format!("http://127.0.0.1:{port}{path}"))
            .send()
            .await
            .ok()
            .map(|it| it.status().as_u16())
    };

    let (machine, market) = (Machine::ready(), Market::served().await);
    let (postgres, s3) = (Postgres::start(), S3::start().await);
    let arguments: Vec<_> =
        between("args:", "envFrom:").split_whitespace().filter(|word| *word != "-").collect();
    let mut start =
        proxy(&machine, &format!("{} {}", words("Dockerfile", "ENTRYPOINT "), arguments.join(" ")), &market);
    let mut proxy = Process::spawn(
        start.env("X402_IDEMPOTENCY_STORE", postgres.url()).env("X402_IDEMPOTENCY_BODIES", s3.url("shop")),
    );
    eventually("the start-up probe", async || probe("startup").await.filter(|status| *status == 200)).await;
    assert_eq!((probe("liveness").await, probe("readiness").await), (Some(200), Some(503)));

    let variables =
        ["PORT", "X402_FACILITATOR_URL"].map(|name| (name, between(&format!("{name}, value: \""), "\"")));
    let _app = Process::spawn(machine.command("node server.js").envs(variables));
    eventually("readiness", async || probe("readiness").await.filter(|status| *status == 200)).await;
    let buyer = TestBuyer::over_http(&format!("http://127.0.0.1:{}", between("targetPort: ", " }"))).unwrap();
    a_retry_is_not_charged(&buyer, &market.mock).await;
    a_purchase_outlasts_sigterm(&buyer, &market.mock, &mut proxy).await;
    // The container's disk is read-only.
    let mut files = fs::read_dir(&machine.folder).unwrap();
    assert!(!files.any(|file| file.unwrap().file_name().to_string_lossy().starts_with("x402")));
}

#[tokio::test]
#[ignore = "needs nginx, Node.js and Python"]
async fn the_gateway_sells_for_an_app_that_sells_to_nobody_else() {
    let (machine, market, tls) = (Machine::ready(), Market::served().await, Tls::generate());
    let (port, token) = (free_port().to_string(), identifier());
    let variables = [("X402_IDEMPOTENCY_FACILITATOR_TOKEN", &token), ("SSL_CERT_FILE", &tls.file("ca.pem"))];
    let platform = nginx::before(&format!("http://127.0.0.1:{port}"), &tls);
    let [_, _, start] = blocks(PAGE, "sh");
    let start = replaced(&start, &[(":8402", ":0"), ("https://app.example.net", &platform.url)]);
    let mut gateway = Process::spawn(proxy(&machine, &start, &market).envs(variables));
    let public = nginx::before(&gateway.line_after("listening ").await, &tls);

    let [client] = blocks(PAGE, "js");
    let client = replaced(&client, &[("https://shop.example.com", &public.url)]);
    let changes = [
        ("new HTTPFacilitatorClient({ url })", "facilitator"),
        ("!url || ", ""),
        ("const network", &format!("{client}const network")),
    ];
    fs::write(machine.path("server.js"), replaced(&read("examples/express/server.js"), &changes)).unwrap();
    let mut app = machine.command("node server.js");
    let _app =
        Process::spawn(app.envs(variables).env("PORT", &port).env("NODE_EXTRA_CA_CERTS", tls.file("ca.pem")));
    eventually("the app", async || std::net::TcpStream::connect(format!("127.0.0.1:{port}")).ok()).await;

    let straight = nginx::buyer(&platform, &tls).get("/weather", &identifier()).await.unwrap();
    assert_eq!((straight.status().as_u16(), market.settlements()), (402, 0));
    let buyer = nginx::buyer(&public, &tls);
    a_retry_is_not_charged(&buyer, &market.mock).await;
    a_purchase_outlasts_sigterm(&buyer, &market.mock, &mut gateway).await;
}

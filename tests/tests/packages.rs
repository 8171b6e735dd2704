//! The README's seller and the command, built and run outside the checkout.

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr, TcpStream},
    path::{Path, PathBuf},
    process::Command,
};

use axum::{Router, routing};
use e2e::{
    manual::{blocks, root},
    process::{Process, eventually},
    servers::free_port,
    wire::{assert_replays, assert_served, get, identifier, json},
};
use tempfile::TempDir;
use x402_axum::X402Middleware;
use x402_idempotency::ledger::{Filter, Ledger};
use x402_idempotency_sql::SqlLedger;
use x402_idempotency_testkit::{MockFacilitator, TestBuyer, price_tag};

const VERSION: &str = "0.1.0";

fn block(language: &str) -> String {
    let [block] = blocks("README.md", language);
    block
}

fn free_address() -> SocketAddr {
    (Ipv4Addr::LOCALHOST, free_port()).into()
}

/// The checkout's URL, and its last commit.
fn git_source() -> (String, String) {
    let commit = Command::new("git").args(["rev-parse", "HEAD"]).current_dir(root()).output().unwrap().stdout;
    (format!("file://{}", root().display()), String::from_utf8(commit).unwrap().trim().to_owned())
}

#[track_caller]
fn run(command: &mut Command) {
    assert!(command.status().unwrap().success(), "{command:?} failed");
}

/// Shares the checkout's target folder, so that dependencies are not built again.
fn cargo(folder: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO"));
    command.args(arguments).current_dir(folder).env("CARGO_TARGET_DIR", root().join("target"));
    command
}

fn crates() -> Vec<String> {
    let folders = fs::read_dir(root().join("crates")).unwrap();
    folders.map(|folder| folder.unwrap().file_name().into_string().unwrap()).collect()
}

async fn runs_the_seller(dependencies: &str) {
    let project = tempfile::tempdir().unwrap();
    let (project, mock) = (project.path(), MockFacilitator::new());
    let address = free_address();
    let package = "[package]\nname = \"readme-seller\"\nedition = \"2024\"\n[profile.dev]\ndebug = false\n";
    fs::write(project.join("Cargo.toml"), format!("{package}{dependencies}")).unwrap();
    fs::copy(root().join("Cargo.lock"), project.join("Cargo.lock")).unwrap();
    fs::create_dir(project.join("src")).unwrap();
    fs::write(project.join("src/main.rs"), block("rust").replace("127.0.0.1:3000", &address.to_string()))
        .unwrap();
    run(&mut cargo(project, &["build"]));

    let facilitator = mock.serve().await.unwrap();
    let (buyer, id) = (TestBuyer::over_http(&format!("http://{address}")).unwrap(), identifier());
    let mut answers = Vec::new();
    for _start in 0..2 {
        let mut seller = Command::new(root().join("target/debug/readme-seller"));
        // No answer is lost here, so the node is never asked.
        seller.env("FACILITATOR_URL", facilitator.url()).env("RPC_URL", facilitator.url());
        let mut seller = Process::spawn(
            seller.env("PAY_TO", "0x209693Bc6afc0C5328bA36FaF03C514EF312287C").current_dir(project),
        );
        eventually("the seller", async || TcpStream::connect(address).ok()).await;
        answers.push(buyer.get("/weather", &id).await.unwrap());
        let stock = buyer.sign(&get("/weather", &[]), None).await.unwrap();
        assert_served(&buyer.send(get("/weather", &[]), Some(&stock)).await.unwrap(), "MISS");
        let outcome = buyer.send(get("/x402/outcome", &[("payment-identifier", &id)]), None).await.unwrap();
        assert_eq!(json(&outcome)["outcome"], "settled");
        seller.signal("TERM");
        assert!(seller.wait().await.success());
    }
    let books = SqlLedger::connect(&format!("sqlite://{}/x402.db", project.display())).await.unwrap();
    let sales = books.sales(&Filter::default(), None, 9).await.unwrap();
    assert_eq!(sales.iter().map(|sale| sale.delivered).collect::<Vec<_>>(), [Some(true); 3]);
    assert_served(&answers[0], "MISS");
    assert_replays(&answers[1], &answers[0]);
    assert_eq!(mock.settlements().len(), 1 + 2);
}

#[test]
fn the_seller_is_short_and_needs_one_crate_of_ours() {
    assert!(block("rust").lines().count() <= 30);
    assert_eq!(block("toml").matches("x402-idempotency").count(), 1);
}

/// Packs every crate, and unpacks them as a workspace. Returns it, and the manifest lines that point at it.
fn unpack() -> (TempDir, String) {
    let mut packaging = cargo(root(), &["package", "--locked", "--no-verify", "--allow-dirty"]);
    run(packaging.args(crates().iter().flat_map(|name| ["-p", name])));

    let unpacked = tempfile::tempdir().unwrap();
    let (mut members, mut patches) = (Vec::<PathBuf>::new(), "[patch.crates-io]\n".to_owned());
    for name in crates() {
        let archive = root().join(format!("target/package/{name}-{VERSION}.crate"));
        run(Command::new("tar").arg("-xmzf").arg(archive).current_dir(unpacked.path()));
        let folder = unpacked.path().join(format!("{name}-{VERSION}"));
        for file in ["README.md", "LICENSE-MIT", "LICENSE-APACHE"] {
            assert!(
                fs::metadata(folder.join(file)).is_ok_and(|file| file.len() > 100),
                "{name} lacks {file}"
            );
        }
        patches += &format!("{name} = {{ path = {folder:?} }}\n");
        members.push(folder);
    }
    let workspace = format!(
        "[workspace]\nresolver = \"3\"\nmembers = {members:?}\n[profile.dev]\ndebug = false\n{patches}"
    );
    fs::write(unpacked.path().join("Cargo.toml"), workspace).unwrap();
    fs::copy(root().join("Cargo.lock"), unpacked.path().join("Cargo.lock")).unwrap();
    (unpacked, patches)
}

#[test]
#[ignore = "slow: checks every package"]
fn every_package_compiles_by_itself() {
    run(&mut cargo(unpack().0.path(), &["check", "--workspace", "--all-features"]));
}

#[tokio::test]
#[ignore = "slow: builds the seller's packages"]
async fn a_new_project_runs_the_seller_from_the_packages() {
    let (_unpacked, patches) = unpack();
    runs_the_seller(&format!("{}{patches}", block("toml"))).await;
}

#[tokio::test]
#[ignore = "slow: builds the last commit"]
async fn a_new_project_runs_the_seller_from_a_git_url() {
    let (url, commit) = git_source();
    let source = format!("{{ git = {url:?}, rev = {commit:?} }}");
    runs_the_seller(&block("toml").replace("\"0.1\"", &source)).await;
}

#[tokio::test]
#[ignore = "slow: builds the last commit"]
async fn a_new_project_installs_the_command_from_a_git_url_and_runs_the_proxy() {
    const INSTALL: &str = "cargo install x402-idempotency-cli\n";
    let ((url, commit), folder) = (git_source(), tempfile::tempdir().unwrap());
    let install = ["install", "x402-idempotency-cli", "--git", &url, "--rev", &commit, "--locked", "--debug"];
    run(cargo(folder.path(), &install).args(["--root", "."]));
    let shell = |block: String| {
        let mut shell = Command::new("bash");
        shell.args(["-eu", "-c", block.strip_prefix(INSTALL).unwrap()]).current_dir(folder.path());
        shell.env("PATH", format!("{}/bin:{}", folder.path().display(), std::env::var("PATH").unwrap()));
        shell
    };

    let mock = MockFacilitator::new();
    let facilitator = mock.serve().await.unwrap();
    let app = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let (outer, inner) = (free_address(), free_address());
    let [start] = blocks("docs/proxy.md", "sh");
    let start = start
        .replace("x402-idempotency proxy", "exec x402-idempotency proxy")
        .replace("0.0.0.0:8402", &outer.to_string())
        .replace("127.0.0.1:8403", &inner.to_string())
        .replace("127.0.0.1:3000", &app.local_addr().unwrap().to_string());
    // No answer is lost here, so the node is never asked.
    let urls = [("FACILITATOR_URL", facilitator.url()), ("RPC_URL", facilitator.url())];
    let mut proxy = Process::spawn(shell(start).envs(urls));
    proxy.line_after("listening ").await;

    let paywall =
        X402Middleware::try_new(&format!("http://{inner}")).unwrap().with_price_tag(price_tag(1000));
    let routes = Router::new().route("/weather", routing::get(async || "sunny").layer(paywall));
    tokio::spawn(axum::serve(app, routes).into_future());
    let (buyer, id) = (TestBuyer::over_http(&format!("http://{outer}")).unwrap(), identifier());
    let first = buyer.get("/weather", &id).await.unwrap();
    assert_served(&first, "MISS");
    assert_replays(&buyer.get("/weather", &id).await.unwrap(), &first);
    assert_eq!(mock.settlements().len(), 1);
    proxy.signal("TERM");
    assert!(proxy.wait().await.success());

    let [list] = blocks("crates/x402-idempotency-cli/README.md", "sh");
    run(&mut shell(list));
}

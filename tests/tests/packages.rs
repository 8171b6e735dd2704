//! The README's seller and the command, built and run outside the checkout.

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr, TcpStream},
    path::{Path, PathBuf},
    process::Command,
};

use e2e::{
    manual::{blocks, read, root},
    process::{Process, eventually},
    servers::free_port,
    wire::{assert_replays, assert_served, get, identifier, json},
};
use tempfile::TempDir;
use x402_idempotency::ledger::{Filter, Ledger};
use x402_idempotency_sql::SqlLedger;
use x402_idempotency_testkit::{MockFacilitator, TestBuyer};

const VERSION: &str = "0.1.0";
const SELLER: &str = "crates/x402-idempotency-seller";

fn block(language: &str) -> String {
    let [block] = blocks("README.md", language);
    block
}

/// The README's dependencies, with ours taken from `source` in place of a clone.
fn dependencies(source: &str) -> String {
    let (block, clone) = (block("toml"), format!("{{ path = \"../x402-idempotency/{SELLER}\" }}"));
    assert!(block.contains(&clone) && root().join(SELLER).exists(), "{block}");
    block.replace(&clone, source)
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
    assert_eq!(dependencies("").matches("x402-idempotency").count(), 1);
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
    runs_the_seller(&format!("{}{patches}", dependencies(&format!("{VERSION:?}")))).await;
}

#[tokio::test]
#[ignore = "slow: builds the last commit"]
async fn a_new_project_runs_the_seller_from_a_git_url() {
    let (url, commit) = git_source();
    let source = format!("{{ git = {url:?}, rev = {commit:?} }}");
    runs_the_seller(&dependencies(&source)).await;
}

/// The proxy's tests run the program that this profile builds.
#[test]
#[ignore = "slow: builds the command twice"]
fn the_command_installs_from_a_clone_and_from_a_git_url() {
    let (readme, (url, commit)) = (read("README.md"), git_source());
    let installs: Vec<_> = readme.split('`').filter(|code| code.starts_with("cargo install ")).collect();
    assert_eq!(installs.len(), 2);
    for install in installs {
        let (folder, install) =
            (tempfile::tempdir().unwrap(), install.replace("URL", &format!("{url} --rev {commit}")));
        let arguments: Vec<_> = install.split(' ').skip(1).collect();
        // Cargo would take the other source's build for this one's.
        let ours = crates().into_iter().map(|name| format!("--package={name}"));
        run(cargo(root(), &["clean", "--profile", "small"]).args(ours));
        run(cargo(root(), &arguments).arg("--root").arg(folder.path()));
        let program = folder.path().join("bin/x402-idempotency");
        assert!(fs::metadata(&program).unwrap().len() < 20 << 20, "the program is no longer small");

        let [uses] = blocks("crates/x402-idempotency-cli/README.md", "sh");
        let uses: Vec<_> = uses.lines().filter(|line| !line.starts_with("cargo install ")).collect();
        run(Command::new(&program)
            .args(["check", "--create", "--store", "sqlite://x402.db"])
            .current_dir(&folder));
        let mut shell = Command::new("/bin/sh");
        run(shell
            .args(["-eu", "-c", &uses.join("\n")])
            .current_dir(&folder)
            .env("PATH", folder.path().join("bin")));
    }
}

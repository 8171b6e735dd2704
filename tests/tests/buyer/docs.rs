//! The snippets of docs/buyers.md, and of the Rust buyer's README.

use std::{fs::read_to_string, os::unix::fs::PermissionsExt, process::Command};

use e2e::process::Process;

use crate::support::{KEY, Tapped, node, source};

#[test]
fn page_shows_the_programs_as_they_are() {
    for (name, path, language) in [
        ("crates/x402-idempotency-reqwest/README.md", "examples/examples/buyer.rs", "rs"),
        ("docs/buyers.md", "tests/node/src/keep-identifier.ts", "ts"),
        ("docs/buyers.md", "tests/python/keep_identifier.py", "python"),
    ] {
        let page = read_to_string(source(name)).unwrap();
        let program = read_to_string(source(path)).unwrap();
        let lines = program.lines().skip_while(|line| !line.ends_with("docs: start")).skip(1);
        let lines: Vec<_> = lines.take_while(|line| !line.ends_with("docs: end")).collect();
        let indent = lines[0].len() - lines[0].trim_start().len();
        let lines: Vec<_> = lines.iter().map(|line| line.get(indent..).unwrap_or_default()).collect();
        let block = format!("```{language}\n{}\n```", lines.join("\n").trim_end());
        assert!(page.contains(&block), "{name} must show {path}:\n{block}");
    }
}

async fn assert_second_run_is_a_replay(program: impl Fn() -> Command) {
    let (shop, folder) = (Tapped::ours().await, tempfile::tempdir().unwrap());
    let run = async |file: &str| {
        let mut command = program();
        command
            .arg(shop.url("/paid"))
            .arg(folder.path().join(file))
            .env("BUYER_KEY", KEY)
            .env("no_proxy", "*");
        Process::spawn(&mut command).line_after("200 ").await
    };
    let first = run("order-1").await;
    assert_eq!(run("order-1").await, first);
    // The official clients sign anew each time. Only the identifier ties the two together.
    shop.assert_sent_and_settled(2, 1);
    assert_eq!(folder.path().join("order-1").metadata().unwrap().permissions().mode() & 0o777, 0o600);

    assert_ne!(run("order-2").await, first);
    shop.assert_sent_and_settled(3, 2);
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn typescript_snippet_keeps_its_identifier_across_a_restart() {
    assert_second_run_is_a_replay(|| node("keep-identifier")).await;
}

#[tokio::test]
#[ignore = "needs Python"]
async fn python_snippet_keeps_its_identifier_across_a_restart() {
    assert_second_run_is_a_replay(|| {
        let mut command =
            Command::new(std::env::var_os("TEST_PYTHON").expect("run tests/setup/clients.sh first"));
        command.arg(source("tests/python/keep_identifier.py"));
        command
    })
    .await;
}

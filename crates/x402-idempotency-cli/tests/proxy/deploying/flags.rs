//! Each flag and variable that a seller is shown is one that the command takes.

use std::{collections::BTreeSet, process::Command};

use e2e::manual::{all_blocks, read};

use super::{PROGRAM, run};

fn settings(text: &str) -> BTreeSet<String> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c));
    let is_flag =
        |word: &str| word.strip_prefix("--").is_some_and(|name| name.starts_with(char::is_alphabetic));
    words.filter(|word| is_flag(word) || word.starts_with("X402_IDEMPOTENCY_")).map(String::from).collect()
}

fn taken_by(subcommand: &str) -> BTreeSet<String> {
    settings(&run(Command::new(PROGRAM).args([subcommand, "--help"])))
}

#[test]
fn every_flag_and_variable_is_one_that_the_command_takes() {
    let lines = |text: String| text.lines().map(String::from).collect::<Vec<_>>();
    let mut shown: Vec<_> =
        ["docs/deploying.md", "examples/deploy/shop.service", "examples/deploy/kubernetes.yaml"]
            .into_iter()
            .flat_map(|file| lines(read(file)))
            .filter(|line| !line.starts_with("docker "))
            .collect();
    for file in ["Dockerfile", "examples/deploy/Dockerfile"] {
        shown.extend(
            lines(read(file)).into_iter().filter(|line| line.starts_with("CMD") || line.starts_with("ENV")),
        );
    }
    let blocks = all_blocks("docs/proxy.md").into_iter().filter(|(language, _)| language == "sh");
    shown.extend(
        blocks.flat_map(|(_, code)| lines(code.replace("\\\n", ""))).filter(|it| !it.starts_with("cargo ")),
    );

    let [proxy, check] = ["proxy", "check"].map(taken_by);
    let mut count = 0;
    for line in shown {
        let taken = if line.contains("x402-idempotency check") { &check } else { &proxy };
        let ours = settings(line.split(" -- ").next().unwrap());
        assert!(ours.is_subset(taken), "{:?} in {line}", ours.difference(taken));
        count += ours.len();
    }
    assert!(count > 20, "only {count} were found");
}

//! The wheel and the npm packages, installed as the README says on a machine with no Rust.

use std::{fs, os::unix::fs::symlink, path::Path, process::Command};

use e2e::{
    manual::{blocks, read},
    market::{Market, Network},
    process::Process,
};
use serde_json::Value;
use x402_idempotency_testkit::TestBuyer;

use super::{
    Machine, PACKAGING, PROGRAM, a_purchase_outlasts_sigterm, a_retry_is_not_charged, from_setup, replaced,
    run,
};

/// Starts `app` with the README's one command.
async fn protects_a_purchase(machine: &Machine, app: &str) {
    machine.install_examples("app");
    let ([_, start], market) = (blocks("README.md", "sh"), Market::served().await);
    let mut proxy =
        machine.command(&replaced(&start, &[("0.0.0.0:8402", "127.0.0.1:0"), ("node server.js", app)]));
    let mut proxy =
        Process::spawn(proxy.env("FACILITATOR_URL", market.facilitator_url()).env("RPC_URL", "none"));
    let buyer = TestBuyer::over_http(&proxy.line_after("listening ").await).unwrap();
    a_retry_is_not_charged(&buyer, &market.mock).await;
    a_purchase_outlasts_sigterm(&buyer, &market.mock, &mut proxy).await;
}

fn install(machine: &Machine, packages: &Path, line: &str) {
    assert!(read("README.md").contains(&format!("`{line}`")), "{line}");
    symlink(packages, machine.path("dist")).unwrap();
    let offline =
        [("PIP_NO_INDEX", "1"), ("PIP_DISABLE_PIP_VERSION_CHECK", "1"), ("npm_config_offline", "true")];
    run(machine
        .command(line)
        .envs(offline)
        .env("npm_config_update_notifier", "false")
        .env("npm_config_audit", "false"));
}

async fn each_package_protects_a_purchase(flags: &[&str]) {
    let packages = tempfile::tempdir().unwrap();
    let written = run(Command::new(format!("{PACKAGING}/build")).arg(packages.path()).args(flags));
    let kinds: Vec<_> = written.lines().filter_map(|path| path.rsplit('.').next()).collect();
    assert_eq!(kinds, ["whl", "tgz", "tgz"]);

    let machine = Machine::empty();
    run(Command::new(from_setup("TEST_PYTHON")).args(["-m", "venv"]).arg(machine.path("venv")));
    machine.add("pip", machine.path("venv/bin/pip"));
    install(&machine, packages.path(), "pip install dist/*.whl");
    machine.add("x402-idempotency", machine.path("venv/bin/x402-idempotency"));
    protects_a_purchase(&machine, "app/.venv/bin/python app/server.py").await;

    let machine = Machine::empty();
    // Otherwise npm installs in the nearest folder above that has packages.
    fs::write(machine.path("package.json"), "{}").unwrap();
    install(&machine, packages.path(), "npm install ./dist/*.tgz");
    machine.add("x402-idempotency", machine.path("node_modules/.bin/x402-idempotency"));
    protects_a_purchase(&machine, "node app/server.js").await;

    // No name is left for npm to look up in a registry.
    let launcher = fs::read(machine.path("node_modules/x402-idempotency/package.json")).unwrap();
    let launcher: Value = serde_json::from_slice(&launcher).unwrap();
    let mut needed = launcher["optionalDependencies"].as_object().unwrap().keys();
    assert!(needed.len() == 1 && needed.all(|name| machine.path("node_modules").join(name).exists()));
}

#[tokio::test]
#[ignore = "needs Node.js and Python"]
async fn each_package_of_the_debug_program_protects_a_purchase() {
    each_package_protects_a_purchase(&["--program", PROGRAM]).await;
}

#[tokio::test]
#[ignore = "slow: builds the small program"]
async fn each_package_built_from_scratch_protects_a_purchase() {
    each_package_protects_a_purchase(&[]).await;
}

#[test]
#[ignore = "needs Node.js and Python"]
fn the_script_says_what_is_missing() {
    let machine = Machine::empty();
    machine.add("python3", from_setup("TEST_PYTHON").canonicalize().unwrap());
    for (flags, complaint) in [
        ("", "cargo is missing"),
        ("--program absent", "Cannot run"),
        ("--program $HOME/node", "is not x402-idempotency"),
    ] {
        let output = machine.command(&format!("'{PACKAGING}/build' dist {flags}")).output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert!(String::from_utf8_lossy(&output.stderr).contains(complaint), "{output:?}");
        assert!(!machine.path("dist").exists());
    }
}

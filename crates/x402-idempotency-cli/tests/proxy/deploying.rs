//! The packages, and the files that the page on deploying shows.

mod examples;
mod flags;
mod launcher;
mod nginx;
mod packages;
mod platforms;

use std::{
    env, fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use e2e::{
    chain::SELLER,
    manual::root,
    process::Process,
    wire::{assert_replays, assert_served, identifier},
};
use tempfile::TempDir;
use x402_idempotency_testkit::{Fault, MockFacilitator, TestBuyer};

const PROGRAM: &str = env!("CARGO_BIN_EXE_x402-idempotency");
const PACKAGING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/packaging");

/// A seller's machine: a folder to work in, and a `PATH` with Node.js and no Rust.
struct Machine {
    folder: TempDir,
    tools: TempDir,
}

impl Machine {
    fn empty() -> Self {
        let machine = Self { folder: tempfile::tempdir().unwrap(), tools: tempfile::tempdir().unwrap() };
        for name in ["node", "npm", "sh", "sleep"] {
            let folders: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap()).collect();
            let found = folders.iter().map(|folder| folder.join(name)).find(|path| path.exists());
            machine.add(name, found.unwrap_or_else(|| panic!("{name} is not on the PATH: use tests/run")));
        }
        machine
    }

    /// With the command on its `PATH`, and both examples installed.
    fn ready() -> Self {
        let machine = Self::empty();
        machine.add("x402-idempotency", PROGRAM);
        machine.install_examples("");
        machine
    }

    fn add(&self, name: &str, program: impl AsRef<Path>) {
        symlink(program, self.tools.path().join(name)).unwrap();
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Their dependencies are those that tests/setup installed.
    fn install_examples(&self, folder: &str) {
        let folder = self.path(folder);
        fs::create_dir_all(&folder).unwrap();
        for file in ["express/server.js", "express/package.json", "fastapi/server.py"] {
            let (_, name) = file.split_once('/').unwrap();
            fs::copy(root().join("examples").join(file), folder.join(name)).unwrap();
        }
        symlink(root().join("examples/express/node_modules"), folder.join("node_modules")).unwrap();
        symlink(from_setup("TEST_PYTHON").ancestors().nth(2).unwrap(), folder.join(".venv")).unwrap();
    }

    /// A shell that gives way to `line`, so that signals reach the program itself.
    fn command(&self, line: &str) -> Command {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-eu", "-c", &format!("exec {line}")]).current_dir(&self.folder).env_clear();
        shell.env("PATH", self.tools.path()).env("HOME", self.tools.path()).env("PAY_TO", SELLER.to_string());
        shell
    }
}

fn from_setup(variable: &str) -> PathBuf {
    env::var_os(variable).unwrap_or_else(|| panic!("{variable} is not set: use tests/run")).into()
}

/// Returns what it printed.
#[track_caller]
fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [out, error] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{command:?} ended with {}:\n{out}\n{error}", output.status);
    out.into_owned()
}

/// For a command that needs the test's own servers to answer.
async fn succeeds(command: &mut Command) {
    let mut process = Process::spawn(command);
    assert!(process.wait().await.success(), "{}", process.stdout().join("\n"));
}

/// Replaces what must be there, so that a changed file cannot send a test to the address that it shows.
#[track_caller]
fn replaced(text: &str, changes: &[(&str, &str)]) -> String {
    changes.iter().fold(text.to_owned(), |text, (from, to)| {
        assert!(text.contains(from), "no {from} in {text}");
        text.replace(from, to)
    })
}

async fn a_retry_is_not_charged(buyer: &TestBuyer, mock: &MockFacilitator) {
    let (id, before) = (identifier(), mock.settlements().len());
    let first = buyer.get("/weather", &id).await.unwrap();
    assert_served(&first, "MISS");
    assert_replays(&buyer.get("/weather", &id).await.unwrap(), &first);
    assert_eq!(mock.settlements().len(), before + 1);
}

async fn a_purchase_outlasts_sigterm(buyer: &TestBuyer, mock: &MockFacilitator, proxy: &mut Process) {
    mock.fail_settle(Fault::StallAnswer);
    let (id, before) = (identifier(), mock.settlements().len());
    let stop = async {
        mock.stalled().await;
        proxy.signal("TERM");
        tokio::time::sleep(std::time::Duration::from_millis(300)).await;
        mock.resume();
    };
    let both = tokio::time::timeout(e2e::process::PATIENCE, async {
        tokio::join!(buyer.get("/weather", &id), stop)
    });
    assert_served(&both.await.unwrap().0.unwrap(), "MISS");
    assert_eq!(mock.settlements().len(), before + 1);
    assert!(proxy.wait().await.success(), "{}", proxy.stderr());
}

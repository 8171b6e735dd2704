//! The npm launcher, before a stand-in that tells what reaches it.

use std::{
    fs::{self, Permissions},
    os::unix::{
        fs::PermissionsExt,
        process::{CommandExt, ExitStatusExt},
    },
    path::PathBuf,
    process::Command,
    time::Duration,
};

use e2e::process::Process;

use super::{Machine, PACKAGING, from_setup, run};

const STAND_IN: &str = r#"#!/bin/sh
[ $# = 0 ] || eval "$1"
trap 'echo INT' INT
trap 'echo HUP' HUP
trap 'echo TERM; exit 7' TERM
echo "ready $$"
for _ in 1 2 3 4 5 6 7 8 9; do sleep 7 >/dev/null 2>&1 & wait; done
"#;

struct Launcher {
    machine: Machine,
    can_replace_itself: bool,
}

impl Launcher {
    /// With no program yet.
    fn new(can_replace_itself: bool) -> Self {
        let machine = Machine::empty();
        fs::copy(format!("{PACKAGING}/launcher.js"), machine.path("launcher.mjs")).unwrap();
        fs::write(machine.path("old.cjs"), "delete process.execve").unwrap();
        Self { machine, can_replace_itself }
    }

    fn command(&self) -> Command {
        let node = match self.can_replace_itself {
            true => format!("'{}'", from_setup("NODE_WITH_EXECVE").display()),
            false => "node --require ./old.cjs".to_owned(),
        };
        let mut command = self.machine.command(&format!("{node} launcher.mjs \"$@\""));
        command.arg("sh").process_group(0);
        command
    }

    fn complaint(&self) -> String {
        let output = self.command().output().unwrap();
        let complaint = String::from_utf8(output.stderr).unwrap();
        assert_eq!((output.status.code(), complaint.lines().count()), (Some(1), 1), "{complaint}");
        complaint
    }

    /// Writes the stand-in, not yet executable, in the package that the launcher asks for.
    fn add_program(&self) -> PathBuf {
        let complaint = self.complaint();
        assert!(complaint.contains("is not installed"), "{complaint}");
        let package =
            complaint.split([' ', ',']).find(|word| word.starts_with("@x402-idempotency/")).unwrap();
        let program = self.machine.path(&format!("node_modules/{package}/x402-idempotency"));
        fs::create_dir_all(program.parent().unwrap()).unwrap();
        fs::write(&program, STAND_IN).unwrap();
        program
    }

    async fn start(&self) -> Process {
        let mut process = Process::spawn(&mut self.command());
        let program = process.line_after("ready ").await;
        assert_eq!(program == process.id().to_string(), self.can_replace_itself);
        process
    }
}

fn signal_group(process: &Process, name: &str) {
    run(Command::new("sh").args(["-c", &format!("kill -{name} -{}", process.id())]));
}

async fn acts_as_the_program(can_replace_itself: bool) {
    let launcher = Launcher::new(can_replace_itself);
    let program = launcher.add_program();
    assert!(launcher.complaint().contains("may not be run"));
    fs::set_permissions(program, Permissions::from_mode(0o755)).unwrap();

    let echo = r#"read -r line; printf '%s|' "$line" "$2" "$3" "$PAY_TO"; exit 3"#;
    fs::write(launcher.machine.path("input"), "yes\n").unwrap();
    let input = fs::File::open(launcher.machine.path("input")).unwrap();
    let output =
        launcher.command().args([echo, "a b", "--"]).env("PAY_TO", "me").stdin(input).output().unwrap();
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(3), &b"yes|a b|--|me|"[..]), "{output:?}");
    assert_eq!(output.stderr, b"");
    for number in [15, 9] {
        let status = launcher.command().arg(format!("kill -{number} $$")).status().unwrap();
        assert_eq!(status.signal(), Some(number));
    }

    // Ctrl-C goes to the whole group. With the launcher paused, two arrivals cannot merge into one.
    let mut process = launcher.start().await;
    process.signal("STOP");
    signal_group(&process, "INT");
    tokio::time::sleep(Duration::from_millis(300)).await;
    process.signal("CONT");
    process.line_after("INT").await;
    process.signal("HUP");
    process.line_after("HUP").await;
    process.signal("TERM");
    assert_eq!(process.wait().await.code(), Some(7));
    assert_eq!(process.stdout()[1..], ["INT", "HUP", "TERM"]);

    // The wait ends only when nothing holds the output open.
    let mut process = launcher.start().await;
    signal_group(&process, "KILL");
    process.wait().await;
    assert_eq!(process.stdout().contains(&"TERM".to_owned()), !can_replace_itself);
}

#[tokio::test]
#[ignore = "needs Node.js 22.15 or later"]
async fn a_launcher_that_replaces_itself_acts_as_the_program() {
    acts_as_the_program(true).await;
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn a_launcher_that_stays_acts_as_the_program() {
    acts_as_the_program(false).await;
}

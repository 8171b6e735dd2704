use std::{
    fs,
    os::unix::{fs::MetadataExt, process::CommandExt},
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, Instant},
};

use tempfile::TempDir;

use super::{PASSWORD, block_until, free_port};
use crate::process::{PATIENCE, Process};

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

/// A PostgreSQL server with a database of its own.
#[derive(Debug)]
pub struct Postgres {
    process: Process,
    command: Command,
    port: u16,
    folder: TempDir,
}

impl Postgres {
    /// Starts one with the default, durable settings.
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// Starts one with further settings, such as `fsync=off`.
    pub fn start_with(settings: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("password"), PASSWORD).unwrap();
        if is_root() {
            for path in [folder.path(), &folder.path().join("password")] {
                std::os::unix::fs::chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
            }
        }
        // Unoptimized builds take most of a second over each SCRAM login.
        let flags = "-D data -U seller -A md5 --pwfile password --no-sync --no-locale -E UTF8";
        let output =
            program("initdb", folder.path()).args(flags.split(' ')).output().expect("cannot run initdb");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

        let port = free_port();
        let mut command = program("postgres", folder.path());
        command.args(["-D", "data", "-h", "127.0.0.1", "-k", "", "-p", &port.to_string()]);
        command.args(settings.iter().flat_map(|setting| ["-c", setting]));
        Self { process: spawn(&mut command), command, port, folder }
    }

    /// Such as `postgres://seller:PASSWORD@127.0.0.1:20123/postgres`.
    pub fn url(&self) -> String {
        format!("postgres://seller:{PASSWORD}@127.0.0.1:{}/postgres", self.port)
    }

    /// `kill -9`, of the server and each process that it has started.
    pub fn kill(&mut self) {
        if self.process.ended().is_some() {
            return;
        }
        self.process.signal("STOP");
        let children = Command::new("pgrep").args(["-P", &self.process.id().to_string()]).output().unwrap();
        let children = String::from_utf8(children.stdout).unwrap().replace('\n', " ");
        Command::new("sh").arg("-c").arg(format!("kill -KILL {children}")).status().unwrap();
        self.process.kill();
        block_until("PostgreSQL's processes to end", || self.process.ended().is_some());
    }

    /// Kills it if need be, and starts it again on the same port and files.
    pub fn restart(&mut self) {
        self.kill();
        self.process = spawn(&mut self.command);
    }

    /// Restarts it as a read-only standby.
    pub fn restart_as_standby(&mut self) {
        fs::write(self.folder.path().join("data/standby.signal"), "").unwrap();
        self.restart();
    }
}

impl Drop for Postgres {
    // An immediate shutdown, unlike a kill, gives back the shared memory.
    fn drop(&mut self) {
        if self.process.ended().is_none() {
            self.process.signal("QUIT");
        }
        let start = Instant::now();
        while self.process.ended().is_none() && start.elapsed() < PATIENCE {
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

fn spawn(command: &mut Command) -> Process {
    let mut process = Process::spawn(command);
    block_until("PostgreSQL to start", || {
        assert!(process.ended().is_none(), "PostgreSQL ended:\n{}", process.stderr());
        process.stderr().contains("is ready to accept")
    });
    process
}

fn program(name: &str, folder: &Path) -> Command {
    let mut command =
        Command::new(PathBuf::from(std::env::var_os("POSTGRES_BIN").unwrap_or_default()).join(name));
    command.current_dir(folder).env("LC_ALL", "C");
    if is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

fn is_root() -> bool {
    tempfile::tempfile().and_then(|file| file.metadata()).unwrap().uid() == 0
}

use std::{
    fs,
    os::unix::{
        fs::{MetadataExt, PermissionsExt},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, Instant},
};

use tempfile::TempDir;

use super::{PASSWORD, Tls, block_until, free_port};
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
        Self::launch(new_database(), settings)
    }

    /// Starts one that wants TLS, with further options of `pg_hba.conf` such as `clientcert=verify-ca`.
    pub fn start_secured(tls: &Tls, access_options: &str) -> Self {
        let folder = new_database();
        for name in ["ca.pem", "cert.pem", "key.pem"] {
            write_private(
                &folder.path().join("data").join(name),
                &fs::read_to_string(tls.file(name)).unwrap(),
            );
        }
        let access = format!("hostssl all all 127.0.0.1/32 md5 {access_options}\n");
        write_private(&folder.path().join("data/pg_hba.conf"), &access);
        Self::launch(
            folder,
            &["ssl=on", "ssl_ca_file=ca.pem", "ssl_cert_file=cert.pem", "ssl_key_file=key.pem"],
        )
    }

    /// Starts a standby that streams from this server.
    pub fn start_standby(&self) -> Self {
        let folder = new_folder();
        let flags = format!("-D data -d {} --write-recovery-conf --checkpoint fast --no-sync", self.url());
        run("pg_basebackup", &flags, folder.path());
        Self::launch(folder, &["wal_retrieve_retry_interval=100ms"])
    }

    fn launch(folder: TempDir, settings: &[&str]) -> Self {
        let port = free_port();
        let mut command = program("postgres", folder.path());
        command.args(["-D", "data", "-h", "127.0.0.1", "-k", "", "-p", &port.to_string()]);
        command.args(settings.iter().flat_map(|setting| ["-c", setting]));
        Self { process: spawn(&mut command), command, port, folder }
    }

    /// Such as `postgres://seller:PASSWORD@127.0.0.1:20123/postgres`.
    pub fn url(&self) -> String {
        url(self.port)
    }

    pub(super) fn port(&self) -> u16 {
        self.port
    }

    /// What it has logged since it last started.
    pub fn log(&self) -> String {
        self.process.stderr()
    }

    /// Makes this standby a primary.
    pub fn promote(&self) {
        run("pg_ctl", "promote -D data --wait", self.folder.path());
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

pub(super) fn url(port: u16) -> String {
    format!("postgres://seller:{PASSWORD}@127.0.0.1:{port}/postgres")
}

fn new_database() -> TempDir {
    let folder = new_folder();
    write_private(&folder.path().join("password"), PASSWORD);
    // Unoptimized builds take most of a second over each SCRAM login.
    run("initdb", "-D data -U seller -A md5 --pwfile password --no-sync --no-locale -E UTF8", folder.path());
    folder
}

fn new_folder() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    hand_over(folder.path());
    folder
}

fn write_private(path: &Path, text: &str) {
    fs::write(path, text).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o600)).unwrap();
    hand_over(path);
}

fn hand_over(path: &Path) {
    if is_root() {
        std::os::unix::fs::chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
    }
}

fn run(name: &str, flags: &str, folder: &Path) {
    let output = program(name, folder).args(flags.split(' ')).output();
    let output = output.unwrap_or_else(|error| panic!("cannot run {name}: {error}"));
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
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

pub(super) fn is_root() -> bool {
    tempfile::tempfile().and_then(|file| file.metadata()).unwrap().uid() == 0
}

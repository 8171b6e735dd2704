use std::{fs, process::Command};

use redis::{Client, Connection, FromRedisValue, RedisResult};
use tempfile::TempDir;

use super::{PASSWORD, Tls, block_until, free_port};
use crate::process::{PATIENCE, Process};

/// The settings under which a server keeps every write through `kill -9`.
pub const DURABLE: &[&str] = &["appendonly yes", "appendfsync always"];

/// A Redis or Valkey process.
#[derive(Debug)]
pub struct Redis {
    /// To pause it, and to read its log.
    pub process: Process,
    command: Command,
    /// The harness's own way in, which never needs TLS.
    plain_port: u16,
    port: u16,
    tls: Option<Tls>,
    _folder: TempDir,
}

impl Redis {
    /// Starts Redis with no persistence.
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// Starts Redis with further lines of `redis.conf`.
    pub fn start_with(settings: &[&str]) -> Self {
        Self::launch("redis-server", settings, None, &[])
    }

    /// Starts Valkey with further lines of `valkey.conf`.
    pub fn start_valkey(settings: &[&str]) -> Self {
        Self::launch("valkey-server", settings, None, &[])
    }

    /// Starts Redis, which with `tls` wants TLS, a client certificate and a password.
    pub fn start_secured(settings: &[&str], tls: Option<&Tls>) -> Self {
        Self::launch("redis-server", settings, tls, &[])
    }

    pub(super) fn launch(program: &str, settings: &[&str], tls: Option<&Tls>, flags: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let plain_port = free_port();
        let port = if tls.is_some() { free_port() } else { plain_port };
        let mut file = format!("bind 127.0.0.1\nport {plain_port}\n");
        if flags.is_empty() {
            file += "save \"\"\nrepl-diskless-sync-delay 0\n";
        }
        if let Some(tls) = tls {
            let [ca, cert, key] = ["ca.pem", "cert.pem", "key.pem"].map(|name| tls.file(name));
            file += &format!(
                "tls-port {port}\ntls-ca-cert-file {ca}\ntls-cert-file {cert}\ntls-key-file {key}\n\
                 tls-replication yes\ntls-cluster yes\nrequirepass {PASSWORD}\nmasterauth {PASSWORD}\n"
            );
        }
        let path = folder.path().join("server.conf");
        fs::write(&path, file + &settings.join("\n")).unwrap();

        let from_setup = std::env::var_os(program.to_uppercase().replace('-', "_"));
        let mut command = Command::new(from_setup.unwrap_or_else(|| program.into()));
        command.arg(path).args(flags).current_dir(&folder);
        let process = spawn(&mut command);
        Self { process, command, plain_port, port, tls: tls.cloned(), _folder: folder }
    }

    /// The port in [`url`](Self::url).
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Such as `redis://127.0.0.1:20123?accept_data_loss=true`, since most servers here keep nothing.
    pub fn url(&self) -> String {
        url("", &[self], "")
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.process.kill();
    }

    /// Kills it if need be, and starts it again on the same port and files.
    pub fn restart(&mut self) {
        self.kill();
        self.process = spawn(&mut self.command);
    }

    /// A new blocking connection.
    pub fn connection(&self) -> RedisResult<Connection> {
        let credentials = if self.tls.is_some() { format!(":{PASSWORD}@") } else { String::new() };
        let connection =
            Client::open(format!("redis://{credentials}127.0.0.1:{}", self.plain_port))?.get_connection()?;
        connection.set_read_timeout(Some(PATIENCE))?;
        Ok(connection)
    }

    /// Runs a command whose words are apart by single spaces.
    pub fn try_run<T: FromRedisValue>(&self, command: &str) -> RedisResult<T> {
        redis::Cmd::new().arg(command.split(' ').collect::<Vec<_>>()).query(&mut self.connection()?)
    }

    /// As [`try_run`](Self::try_run), for a command that must succeed.
    #[track_caller]
    pub fn run<T: FromRedisValue>(&self, command: &str) -> T {
        self.try_run(command).unwrap_or_else(|error| panic!("{command}: {error}"))
    }

    /// A field of `INFO`, or `""`.
    pub fn info(&self, name: &str) -> String {
        let mut info = String::new();
        // A Sentinel closes every client's connection when it changes a server's role.
        block_until("an answer to INFO", || self.try_run("INFO everything").map(|text| info = text).is_ok());
        info.lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
            .unwrap_or_default()
            .to_owned()
    }

    /// Waits until this many replicas acknowledge its writes.
    pub fn wait_for_replicas(&self, replicas: usize) {
        block_until("replicas to catch up", || {
            let is_online = |replica| self.info(&format!("slave{replica}")).contains("state=online");
            (0..replicas).all(is_online) && {
                // A replica counts as online a moment before it is sent writes. PUBLISH is a write with no key.
                let mut probe = redis::pipe();
                probe.cmd("EVAL").arg("redis.call('PUBLISH', 'probe', '')").arg(0).ignore();
                probe.cmd("WAIT").arg(replicas).arg(200);
                probe.query::<(usize,)>(&mut self.connection().unwrap()).unwrap().0 >= replicas
            }
        });
    }
}

/// A store's URL for servers that are secured alike.
pub(super) fn url(variant: &str, servers: &[&Redis], path: &str) -> String {
    let hosts =
        servers.iter().map(|server| format!("127.0.0.1:{}", server.port)).collect::<Vec<_>>().join(",");
    let Some(tls) = &servers[0].tls else {
        return format!("redis{variant}://{hosts}{path}?accept_data_loss=true");
    };
    let [ca, cert, key] = ["ca.pem", "cert.pem", "key.pem"].map(|name| tls.file(name));
    format!(
        "rediss{variant}://:{PASSWORD}@{hosts}{path}?accept_data_loss=true&tls_cert={cert}&tls_key={key}&tls_ca={ca}"
    )
}

fn spawn(command: &mut Command) -> Process {
    let mut process = Process::spawn(command);
    block_until("Redis to start", || {
        assert!(
            process.ended().is_none(),
            "Redis ended:\n{}\n{}",
            process.stdout().join("\n"),
            process.stderr()
        );
        process.stdout().iter().any(|line| line.contains("Ready to accept") || line.contains("+monitor"))
    });
    process
}

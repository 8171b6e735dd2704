use std::{fs, process::Command};

use tempfile::TempDir;

use super::{PASSWORD, Postgres, block_until, free_port, postgres::is_root};
use crate::process::Process;

/// PgBouncer, with few server connections that its clients take in turn.
#[derive(Debug)]
pub struct PgBouncer {
    _process: Process,
    port: u16,
    _folder: TempDir,
}

impl PgBouncer {
    /// Starts one in front of `server`, in a `pool_mode` such as `transaction`.
    pub fn start(server: &Postgres, pool_mode: &str) -> Self {
        let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
        let mut settings = format!(
            "[databases]\npostgres = host=127.0.0.1 port={}\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
             auth_type = md5\nauth_file = users\n\
             pool_mode = {pool_mode}\ndefault_pool_size = 4\nserver_round_robin = 1\nserver_login_retry = 1\n",
            server.port()
        );
        if is_root() {
            settings += "user = nobody\n";
        }
        fs::write(folder.path().join("pgbouncer.ini"), settings).unwrap();
        fs::write(folder.path().join("users"), format!("\"seller\" \"{PASSWORD}\"\n")).unwrap();

        let program = std::env::var_os("PGBOUNCER").unwrap_or_else(|| "pgbouncer".into());
        let mut process = Process::spawn(Command::new(program).arg("pgbouncer.ini").current_dir(&folder));
        block_until("PgBouncer to start", || {
            assert!(process.ended().is_none(), "PgBouncer ended:\n{}", process.stderr());
            process.stderr().contains("process up")
        });
        Self { _process: process, port, _folder: folder }
    }

    /// As [`Postgres::url`].
    pub fn url(&self) -> String {
        super::postgres::url(self.port)
    }
}

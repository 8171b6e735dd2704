use std::{fs, net::TcpStream, process::Command};

use tempfile::TempDir;

use super::{block_until, free_port};
use crate::process::Process;

/// nginx as a reverse proxy, with its defaults.
#[derive(Debug)]
pub struct Nginx {
    _process: Process,
    /// Such as `http://127.0.0.1:40123`.
    pub url: String,
    _folder: TempDir,
}

impl Nginx {
    /// Starts one in front of `upstream`.
    pub fn start(upstream: &str) -> Self {
        let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
        let kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
        let folders = kinds.map(|kind| format!("{kind}_temp_path {kind};")).concat();
        let settings = format!(
            "daemon off; master_process off; pid nginx.pid; events {{}}
             http {{ access_log off; {folders} server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass {upstream}; }} }} }}"
        );
        fs::write(folder.path().join("nginx.conf"), settings).unwrap();

        let mut command = Command::new(std::env::var_os("NGINX").unwrap_or_else(|| "nginx".into()));
        let mut process =
            Process::spawn(command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(folder.path()));
        block_until("nginx to start", || {
            assert!(process.ended().is_none(), "nginx ended:\n{}", process.stderr());
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        Self { _process: process, url: format!("http://127.0.0.1:{port}"), _folder: folder }
    }
}

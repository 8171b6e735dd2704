use std::{fs, net::TcpStream, process::Command};

use tempfile::TempDir;

use super::{block_until, free_port};
use crate::process::Process;

/// nginx as a reverse proxy.
#[derive(Debug)]
pub struct Nginx {
    _process: Process,
    /// Such as `http://127.0.0.1:40123`.
    pub url: String,
    _folder: TempDir,
}

impl Nginx {
    /// Starts one with its defaults, in front of `upstream`.
    pub fn start(upstream: &str) -> Self {
        let port = free_port();
        let site = format!("server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass {upstream}; }} }}");
        Self::start_with(&site, &format!("http://127.0.0.1:{port}"))
    }

    /// Starts one with `site` in its `http` block, which must make it listen at `url`.
    pub fn start_with(site: &str, url: &str) -> Self {
        let (folder, (_, address)) = (tempfile::tempdir().unwrap(), url.split_once("://").unwrap());
        let kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
        let folders = kinds.map(|kind| format!("{kind}_temp_path {kind};")).concat();
        let settings = format!(
            "daemon off; master_process off; pid nginx.pid; events {{}} http {{ access_log off; {folders}\n{site} }}"
        );
        fs::write(folder.path().join("nginx.conf"), settings).unwrap();

        let mut command = Command::new(std::env::var_os("NGINX").unwrap_or_else(|| "nginx".into()));
        let mut process =
            Process::spawn(command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(folder.path()));
        block_until("nginx to start", || {
            assert!(process.ended().is_none(), "nginx ended:\n{}", process.stderr());
            TcpStream::connect(address).is_ok()
        });
        Self { _process: process, url: url.to_owned(), _folder: folder }
    }
}

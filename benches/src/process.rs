//! Servers that run as processes of their own.

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr},
    process::{Child, Command, Stdio},
    time::Duration,
};

use tokio::{net::TcpStream, time::sleep};

/// It is killed when dropped.
#[derive(Debug)]
pub struct Server {
    child: Child,
    /// Where it listens.
    pub address: SocketAddr,
}

impl Server {
    /// Starts `command`, and waits until it listens on `address`.
    pub async fn start(command: &mut Command, address: SocketAddr) -> Self {
        let mut server = Self { child: command.stdout(Stdio::null()).spawn().unwrap(), address };
        while TcpStream::connect(address).await.is_err() {
            assert!(server.child.try_wait().unwrap().is_none(), "{command:?} ended");
            sleep(Duration::from_millis(50)).await;
        }
        server
    }

    /// The memory that it holds.
    pub fn resident_mib(&self) -> f64 {
        let status = self.read("status");
        let kib = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB")).unwrap();
        kib.trim().parse::<f64>().unwrap() / 1024.0
    }

    /// The processor time of all its threads so far, the kernel's part included.
    pub fn cpu(&self) -> Duration {
        let stat = self.read("stat");
        let ticks = stat.rsplit(')').next().unwrap().split_whitespace().skip(11).take(2);
        // Linux counts these in hundredths of a second.
        Duration::from_millis(10 * ticks.map(|it| it.parse::<u64>().unwrap()).sum::<u64>())
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{file}", self.child.id())).unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

/// One on loopback that nothing listens on.
pub fn free_address() -> SocketAddr {
    std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap()
}

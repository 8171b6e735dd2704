//! Child processes that a test watches, pauses and kills.

use std::{
    io::{BufRead, BufReader, Read},
    path::PathBuf,
    process::{Child, Command, ExitStatus, Stdio},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

/// How long a test waits for something that should happen at once. It is long for loaded machines.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls `probe` until it has a value. It panics, naming `what`, when [`PATIENCE`] runs out.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = probe().await {
            return value;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// The path of one of this package's programs, as `cargo test` gives it.
pub fn program(name: &str) -> PathBuf {
    std::env::var_os(format!("CARGO_BIN_EXE_{name}")).expect("run this through `cargo test`").into()
}

/// A child whose output is collected. It is killed when dropped.
#[derive(Debug)]
pub struct Process {
    child: Child,
    stdout: Lines,
    stderr: Lines,
}

type Lines = Arc<Mutex<Vec<String>>>;

impl Process {
    /// Starts `command`.
    pub fn spawn(command: &mut Command) -> Self {
        let spawned = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child =
            spawned.unwrap_or_else(|error| panic!("cannot start {:?}: {error}", command.get_program()));
        let stdout = collect(child.stdout.take().expect("piped"));
        let stderr = collect(child.stderr.take().expect("piped"));
        Self { child, stdout, stderr }
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// The lines of standard output so far.
    pub fn stdout(&self) -> Vec<String> {
        self.stdout.lock().unwrap().clone()
    }

    /// Standard error so far.
    pub fn stderr(&self) -> String {
        self.stderr.lock().unwrap().join("\n")
    }

    /// How it ended, once it has and all its output is read.
    pub fn ended(&mut self) -> Option<ExitStatus> {
        let is_read = |lines| Arc::strong_count(lines) == 1;
        self.child.try_wait().unwrap().filter(|_| is_read(&self.stdout) && is_read(&self.stderr))
    }

    /// Waits for it to end.
    pub async fn wait(&mut self) -> ExitStatus {
        eventually("a process to end", async || self.ended()).await
    }

    /// Waits for a line of standard output that starts with `prefix`, and returns the rest of it.
    pub async fn line_after(&mut self, prefix: &str) -> String {
        eventually(prefix, async || {
            let ended = self.ended();
            let found = self.stdout().iter().find_map(|line| line.strip_prefix(prefix).map(String::from));
            assert!(
                found.is_some() || ended.is_none(),
                "the process ended with {ended:?}:\n{}",
                self.stderr()
            );
            found
        })
        .await
    }

    /// Sends a signal, such as `STOP`, `CONT` or `TERM`.
    pub fn signal(&self, name: &str) {
        let status =
            Command::new("sh").arg("-c").arg(format!("kill -{name} {}", self.id())).status().unwrap();
        assert!(status.success(), "cannot send {name}");
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.stderr.lock().unwrap();
            eprintln!(
                "--- the end of process {}'s log\n{}",
                self.id(),
                log[log.len().saturating_sub(30)..].join("\n")
            );
        }
    }
}

fn collect(output: impl Read + Send + 'static) -> Lines {
    let lines = Lines::default();
    let collected = lines.clone();
    std::thread::spawn(move || {
        for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
            collected.lock().unwrap().push(String::from_utf8_lossy(&line).into_owned());
        }
    });
    lines
}

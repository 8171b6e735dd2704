//! The seller's app, as a process of the proxy's.

use std::{
    ffi::OsString,
    io::{self, IsTerminal},
    net::SocketAddr,
    process::{ExitStatus, Stdio},
    time::{Duration, Instant},
};

use tokio::{
    net::TcpStream,
    process::{Child, Command},
    time::{sleep, timeout},
};

use super::signals::{self, Signal, Signals};

const LOOK_AGAIN: Duration = Duration::from_millis(25);
const REMIND_AFTER: Duration = Duration::from_secs(15);
/// How long the app has between its signal and being killed.
const TIME_TO_STOP: Duration = Duration::from_secs(10);

pub struct App {
    child: Child,
    /// Kept, since the child forgets it once it has ended.
    id: Option<u32>,
}

/// What ends the wait for the app.
pub enum Event {
    Ended,
    Stop(Signal),
}

impl App {
    pub fn start(command: &[OsString], port: u16, facilitator: SocketAddr) -> Result<Self, String> {
        let (program, arguments) = command.split_first().ok_or("give the app's command after --")?;
        let mut command = Command::new(program);
        command.args(arguments).kill_on_drop(true);
        command.env("PORT", port.to_string()).env("X402_FACILITATOR_URL", format!("http://{facilitator}"));
        // Ctrl-C must reach it only once its purchases have ended. A process that is set apart cannot read a terminal.
        signals::set_apart(&mut command);
        if io::stdin().is_terminal() {
            command.stdin(Stdio::null());
        }
        let child =
            command.spawn().map_err(|error| format!("cannot start {}: {error}", program.display()))?;
        Ok(Self { id: child.id(), child })
    }

    /// Waits until it ends or must be stopped, and passes on any other signal meanwhile.
    pub async fn watch(&mut self, signals: &mut Signals) -> Event {
        loop {
            tokio::select! {
                _ = self.child.wait() => return Event::Ended,
                signal = signals.next() => match signal.is_stop() {
                    true => return Event::Stop(signal),
                    false => signal.send_to_process(self.id),
                },
            }
        }
    }

    /// Stops it and all that it has started, and returns the status to exit with.
    pub async fn stop(mut self, event: Event) -> io::Result<i32> {
        let signal = if let Event::Stop(signal) = event { Some(signal) } else { None };
        let has_heard = signal.unwrap_or(Signal::TERMINATE).send_to_group(self.id);
        if has_heard && timeout(TIME_TO_STOP, self.group_ends()).await.is_err() {
            tracing::warn!("the app did not stop within {TIME_TO_STOP:?}, so it is killed");
            Signal::KILL.send_to_group(self.id);
        }
        _ = self.child.start_kill();
        Ok(exit_code(self.child.wait().await?, signal))
    }

    /// A shell or `npm` can end before the program that it runs has.
    async fn group_ends(&mut self) {
        _ = self.child.wait().await;
        while signals::has_group(self.id) {
            sleep(LOOK_AGAIN).await;
        }
    }
}

/// Waits until something accepts connections at `address`.
pub async fn accepts(address: (&str, u16)) {
    let mut reminded = Instant::now();
    // A connection to a closed port of this machine can be given that very port, and so reach itself.
    let is_real = |stream: TcpStream| stream.local_addr().ok() != stream.peer_addr().ok();
    while !TcpStream::connect(address).await.is_ok_and(is_real) {
        if reminded.elapsed() > REMIND_AFTER {
            reminded = Instant::now();
            let (host, port) = address;
            tracing::warn!(
                "buyers wait, since the app has not opened {host}:{port}. It must listen on the port in PORT"
            );
        }
        sleep(LOOK_AGAIN).await;
    }
}

/// As a shell reports it. An app that is ended by the signal to stop has not failed.
fn exit_code(status: ExitStatus, sent: Option<Signal>) -> i32 {
    match (signals::cause_of(status), sent) {
        (Some(cause), Some(sent)) if cause == sent.number() => 0,
        (Some(cause), _) => 128 + cause,
        (None, _) => status.code().unwrap_or(1),
    }
}

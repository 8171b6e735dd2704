//! The signals that the proxy takes on its app's behalf.

pub use self::system::*;

#[cfg(unix)]
mod system {
    use std::{future::poll_fn, io, os::unix::process::ExitStatusExt, process::ExitStatus, task::Poll};

    use rustix::process::{self, Pid};
    use tokio::{
        process::Command,
        signal::unix::{self, SignalKind},
    };

    #[derive(Clone, Copy)]
    pub struct Signal(process::Signal);

    pub struct Signals(Vec<(Signal, unix::Signal)>);

    impl Signals {
        pub fn listen() -> io::Result<Self> {
            use process::Signal as S;
            let listen =
                |signal: S| Ok((Signal(signal), unix::signal(SignalKind::from_raw(signal.as_raw()))?));
            [S::TERM, S::INT, S::QUIT, S::HUP, S::USR1, S::USR2]
                .map(listen)
                .into_iter()
                .collect::<Result<_, _>>()
                .map(Self)
        }

        pub async fn next(&mut self) -> Signal {
            poll_fn(|cx| {
                let came = self
                    .0
                    .iter_mut()
                    .find_map(|(signal, stream)| stream.poll_recv(cx).is_ready().then_some(*signal));
                came.map_or(Poll::Pending, Poll::Ready)
            })
            .await
        }
    }

    impl Signal {
        pub const TERMINATE: Self = Self(process::Signal::TERM);
        pub const KILL: Self = Self(process::Signal::KILL);

        pub fn is_stop(self) -> bool {
            [process::Signal::TERM, process::Signal::INT, process::Signal::QUIT].contains(&self.0)
        }

        pub fn number(self) -> i32 {
            self.0.as_raw()
        }

        pub fn send_to_process(self, id: Option<u32>) {
            pid(id).inspect(|pid| _ = process::kill_process(*pid, self.0));
        }

        /// Returns whether anything was there to get it.
        pub fn send_to_group(self, leader: Option<u32>) -> bool {
            pid(leader).is_some_and(|group| process::kill_process_group(group, self.0).is_ok())
        }
    }

    pub fn set_apart(command: &mut Command) {
        command.process_group(0);
    }

    /// Whether any process is left in a group whose leader has ended.
    pub fn has_group(leader: Option<u32>) -> bool {
        pid(leader).is_some_and(|group| {
            // As a container's first process, the proxy inherits them, and they last until it collects them.
            while let Ok(Some(_)) = process::waitpgid(group, process::WaitOptions::NOHANG) {}
            process::test_kill_process_group(group).is_ok()
        })
    }

    pub fn cause_of(status: ExitStatus) -> Option<i32> {
        status.signal()
    }

    fn pid(id: Option<u32>) -> Option<Pid> {
        Pid::from_raw(id?.try_into().ok()?)
    }
}

/// Windows has no signal to send, so there the app is killed once its purchases have ended.
#[cfg(windows)]
mod system {
    use std::{io, pin::Pin, process::ExitStatus};

    use tokio::process::Command;

    const CREATE_NEW_PROCESS_GROUP: u32 = 0x200;

    #[derive(Clone, Copy)]
    pub struct Signal;

    pub struct Signals(Pin<Box<dyn Future<Output = ()>>>);

    impl Signals {
        pub fn listen() -> io::Result<Self> {
            Ok(Self(Box::pin(x402_idempotency_seller::stop_signal()?)))
        }

        pub async fn next(&mut self) -> Signal {
            self.0.as_mut().await;
            Signal
        }
    }

    impl Signal {
        pub const TERMINATE: Self = Self;
        pub const KILL: Self = Self;

        pub fn is_stop(self) -> bool {
            true
        }

        pub fn number(self) -> i32 {
            0
        }

        pub fn send_to_process(self, _: Option<u32>) {}

        pub fn send_to_group(self, _: Option<u32>) -> bool {
            false
        }
    }

    pub fn set_apart(command: &mut Command) {
        command.creation_flags(CREATE_NEW_PROCESS_GROUP);
    }

    pub fn has_group(_: Option<u32>) -> bool {
        false
    }

    pub fn cause_of(_: ExitStatus) -> Option<i32> {
        None
    }
}

//! The operator's command: checks a store, and lists, shows and resolves its purchases.

mod arguments;
mod inspect;
mod output;
mod progress;
mod report;
mod resolve;
mod store;
mod transaction;

use std::{io, process::ExitCode};

use x402_idempotency::{BoxError, Idempotency};

use crate::{
    arguments::{Arguments, Command},
    output::{Output, as_text},
};

/// How a command that worked ends.
enum Ending {
    Done,
    /// There is a warning, or the purchase is still unresolved.
    NeedsAttention,
}

#[tokio::main]
async fn main() -> ExitCode {
    let arguments = match Arguments::read() {
        Ok(arguments) => arguments,
        Err(code) => return code,
    };
    match run(arguments).await {
        Ok(Ending::Done) => ExitCode::SUCCESS,
        Ok(Ending::NeedsAttention) => ExitCode::from(3),
        Err(error) => {
            let is_reader_gone = error
                .downcast_ref::<io::Error>()
                .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe);
            if !is_reader_gone {
                eprintln!("error: {}", as_text(&error.to_string()));
            }
            ExitCode::FAILURE
        }
    }
}

async fn run(arguments: Arguments) -> Result<Ending, BoxError> {
    let url = arguments.store.ok_or("name the store with --store URL, or in X402_IDEMPOTENCY_STORE")?;
    let output = if arguments.json { Output::Json } else { Output::Table };
    let opened = store::open(&url, matches!(arguments.command, Command::Check { create: true })).await?;
    let operator = |namespace: &str| {
        Idempotency::builder(opened.store.clone())
            .namespace(namespace)
            .store_timeout(store::TIMEOUT)
            .build()
            .operator()
    };
    match &arguments.command {
        Command::Check { .. } => inspect::check(&opened, output).await,
        Command::List => inspect::list(&operator(""), &opened, output).await,
        Command::Show(name) => inspect::show(&operator(name.namespace()), name, output).await,
        Command::Resolve(order) => resolve::run(&operator(order.name.namespace()), order, output).await,
    }
}

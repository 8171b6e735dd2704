//! The operator's command: looks after a seller's purchases and books.

mod arguments;
mod books;
mod chain;
mod check;
mod dashboard;
mod inspect;
mod nodes;
mod output;
mod pasted;
mod payout;
mod progress;
mod proxy;
mod reconcile;
mod refund;
mod report;
mod resolve;
mod sales;
mod status;
mod store;
mod transaction;

use std::{env, io, process::ExitCode, thread::available_parallelism};

use tokio::runtime::{Builder, Runtime};
use x402_idempotency::{BoxError, operator::OperatorError};

use crate::{
    arguments::{Arguments, Command},
    output::{Ending, Output, as_text},
};

/// The proxy makes many small allocations on several threads, which the system's allocator is slow at.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let arguments = match Arguments::read() {
        Ok(arguments) => arguments,
        Err(code) => return code,
    };
    match runtime().map_err(BoxError::from).and_then(|runtime| runtime.block_on(run(arguments))) {
        Ok(Ending::Done) => ExitCode::SUCCESS,
        Ok(Ending::NeedsAttention) => ExitCode::from(3),
        Err(error) => {
            let is_reader_gone = error
                .downcast_ref::<io::Error>()
                .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe);
            if matches!(error.downcast_ref(), Some(OperatorError::NoLedger)) {
                eprintln!("error: name the ledger with --ledger URL, or in X402_IDEMPOTENCY_LEDGER");
            } else if !is_reader_gone {
                eprintln!("error: {}", as_text(&error.to_string()));
            }
            ExitCode::FAILURE
        }
    }
}

/// The proxy shares its machine with an app that needs more of it. A thread for every core would only interrupt that more often.
fn runtime() -> io::Result<Runtime> {
    let mut builder = Builder::new_multi_thread();
    if env::var_os("TOKIO_WORKER_THREADS").is_none() {
        builder.worker_threads(available_parallelism().map_or(1, |cores| cores.get().div_ceil(2)));
    }
    builder.enable_all().build()
}

async fn run(arguments: Arguments) -> Result<Ending, BoxError> {
    if let Command::Proxy(options) = &arguments.command {
        return proxy::run(&arguments, options).await.map(|()| Ending::Done);
    }
    let output = if arguments.json { Output::Json } else { Output::Table };
    if let Command::Check(options) = &arguments.command {
        return check::run(&arguments, options, output).await;
    }
    let seller = store::open(&arguments).await?;
    let operator = seller.idempotency().operator();
    let ending = match &arguments.command {
        Command::Status(options) => status::run(&operator, options, output).await,
        Command::Dashboard(options) => dashboard::run(operator, options).await,
        Command::List => inspect::list(&seller, output).await,
        Command::Show(name) => inspect::show(&operator, name, output).await,
        Command::Resolve(options) => resolve::run(&operator, options, output).await,
        Command::Sales(query) => sales::list(&operator, query, output).await,
        Command::Reconcile(options) => reconcile::run(&operator, options, output).await,
        Command::Payout(options) => payout::run(&operator, options, output).await,
        Command::Refunded(options) => refund::run(&operator, options, output).await,
        Command::Erase(erasing) => books::erase(&operator, erasing, output).await,
        Command::Proxy(_) | Command::Check(_) => unreachable!("these open their own stores"),
    };
    seller.shutdown().await;
    ending
}

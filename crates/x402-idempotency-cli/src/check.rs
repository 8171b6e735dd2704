//! Checks a set-up before money flows.

use std::{fs, path::PathBuf, time::Duration};

use clap::Args;
use reqwest::{
    Method, Url,
    header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue},
};
use serde_json::json;
use x402_idempotency::{BoxError, store::MemoryStore};
use x402_idempotency_proxy::check::{Check, Finding, Level};
use x402_idempotency_seller::{Seller, SellerBuilder};

use crate::{
    arguments::Arguments,
    nodes::NodeUrls,
    output::{Ending, Output, as_text},
    report::span,
    store::{self, USUAL_FILE},
};

#[derive(Args)]
#[command(mut_arg("rpc", |rpc| rpc.help("The nodes that the proxy has. Repeat it for each chain")))]
pub struct Options {
    /// A paid URL, as buyers reach it. It is sent a payment from an empty wallet
    #[arg(long, value_name = "PAID_URL")]
    url: Option<String>,
    #[command(flatten)]
    nodes: NodeUrls,
    /// The method of the paid request [default: GET, or POST with --data]
    #[arg(long, requires = "url")]
    method: Option<String>,
    /// A header that the request needs to reach the paywall, as 'Name: value'. Repeat it for each
    #[arg(long, value_name = "HEADER", requires = "url")]
    header: Vec<String>,
    /// The body of the request. It is sent as JSON, unless a --header says otherwise
    #[arg(long, value_name = "TEXT", requires = "url")]
    data: Option<String>,
    /// Create the SQL file, the tables and the body store's folder if they are missing
    #[arg(long)]
    create: bool,
}

pub async fn run(arguments: &Arguments, options: &Options, output: Output) -> Result<Ending, BoxError> {
    let (mut findings, mut age) = (Vec::new(), None);
    if let Some(url) = &options.url {
        findings.extend(check_url(url, options).await?);
    }
    match store::url(arguments, options.create) {
        Some(store) => age = check_stores(&store, arguments, options, &mut findings).await,
        None if options.url.is_some() => {
            findings.push(Level::Note.says("The store was not checked. Name it with --store URL."));
        }
        None => findings.push(Level::Wrong.says(format!(
            "There is no {USUAL_FILE} in this folder. Name the store with --store URL, or make it with --create."
        ))),
    }

    let at = |level| findings.iter().filter(move |finding| finding.level == level);
    let warnings: Vec<_> = at(Level::Warning).map(|finding| &finding.text).collect();
    let line = |Finding { level, text, .. }: &Finding| {
        format!("{:<8} {}", format!("{level:?}").to_lowercase(), as_text(text))
    };
    output.print(
        &json!({ "age_seconds": age.map(|age| age.as_secs()), "warnings": warnings, "findings": findings }),
        &findings.iter().map(line).collect::<Vec<_>>().join("\n"),
    )?;
    match at(Level::Wrong).next() {
        Some(first) => Err(format!("this set-up cannot keep the promises. {}", first.text).into()),
        None if warnings.is_empty() => Ok(Ending::Done),
        None => Ok(Ending::NeedsAttention),
    }
}

async fn check_url(url: &str, options: &Options) -> Result<Vec<Finding>, BoxError> {
    let method = options.method.as_deref().unwrap_or(if options.data.is_some() { "POST" } else { "GET" });
    let method: Method = method.trim().to_uppercase().parse().map_err(|_| "--method is no HTTP method")?;
    let header = |line: &String| {
        let (name, value) = line.split_once(':')?;
        Some((HeaderName::try_from(name.trim()).ok()?, HeaderValue::try_from(value.trim()).ok()?))
    };
    let headers: Option<HeaderMap> = options.header.iter().map(header).collect();
    let mut headers = headers.ok_or("write --header as 'Name: value'")?;
    if options.data.is_some() {
        headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
    }
    let check = Check::new(url)?.request(method, headers, options.data.clone().unwrap_or_default());
    let nodes = options.nodes.urls();
    let with_nodes =
        nodes.iter().copied().fold(quiet_seller().store(MemoryStore::default()), SellerBuilder::rpc_url);
    let resolver = with_nodes.open().await?.resolver();
    Ok(check.run((!nodes.is_empty()).then_some(&*resolver)).await)
}

/// Opens them as the proxy would. Returns the store's age.
async fn check_stores(
    store: &str,
    arguments: &Arguments,
    options: &Options,
    findings: &mut Vec<Finding>,
) -> Option<Duration> {
    let mut builder = quiet_seller().store_url(store).create(options.create).store_timeout(store::TIMEOUT);
    builder = arguments.ledger.iter().fold(builder, SellerBuilder::ledger_url);
    builder = arguments.bodies.iter().fold(builder, SellerBuilder::body_store_url);
    let _made_folder =
        arguments.bodies.as_deref().filter(|_| !options.create).and_then(MadeFolder::before_opening);
    let seller = match builder.open().await {
        Ok(seller) => seller,
        Err(error) => {
            let mend = if options.create { "" } else { " What is only missing can be made with --create." };
            findings.push(Level::Wrong.says(format!("{}.{mend}", error.to_string().trim_end_matches('.'))));
            return None;
        }
    };
    let (age, writes) = (seller.store().age().await.ok(), seller.idempotency().check_writes().await);
    let usual_folder = seller.store_file().is_some();
    for (part, flag, written, if_absent) in [
        ("store", "--store", Some(writes.store), ""),
        (
            "ledger",
            "--ledger",
            writes.ledger,
            "There is no ledger, so no books are kept. Name one with --ledger.",
        ),
        (
            "body store",
            "--bodies",
            writes.bodies,
            match usual_folder {
                true => "The folder for long responses will be made beside the store.",
                false => {
                    "There is no body store, so a response over 1 MiB is made again for a retry. Name one with --bodies."
                }
            },
        ),
    ] {
        findings.push(match written {
            Some(Ok(())) => Level::Ok.says(format!("The {part} takes writes.")),
            Some(Err(error)) => Level::Wrong
                .says(format!("The {part} takes no write: {error}. Mend {flag}, or its user's rights.")),
            None => Level::Note.says(if_absent),
        });
    }
    findings.extend(
        age.map(|age| Level::Note.says(format!("The store was created or last wiped {} ago.", span(age)))),
    );
    findings.extend(seller.warnings().iter().map(|warning| Level::Warning.says(format!("{warning}."))));
    if seller.warnings().is_empty() {
        findings.push(Level::Ok.says("No setting that the store shows puts records at risk."));
    }
    seller.shutdown().await;
    age
}

fn quiet_seller() -> SellerBuilder {
    Seller::builder().without_rpc().sweep_every(None)
}

/// Opening a body store makes a folder inside the one that is named. This removes it again, if that one was empty.
struct MadeFolder(PathBuf);

impl MadeFolder {
    fn before_opening(url: &str) -> Option<Self> {
        let named = Url::parse(url).ok()?.to_file_path().ok()?;
        fs::read_dir(&named).ok()?.next().is_none().then_some(Self(named))
    }
}

impl Drop for MadeFolder {
    fn drop(&mut self) {
        for made in fs::read_dir(&self.0).into_iter().flatten().flatten() {
            _ = fs::remove_dir(made.path());
        }
    }
}

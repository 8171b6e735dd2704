//! Records and corrects refunds.

use clap::Args;
use serde_json::{Value, json};
use x402_idempotency::{
    BoxError,
    ledger::{Amount, Filter, Sale, Tokens, search_form},
    operator::{Mismatch, Operator, OperatorError, RefundOptions},
    store::Key,
};

use crate::{
    inspect::confirm,
    nodes::NodeUrls,
    output::{Ending, Output, as_text},
    report::{date, unix_seconds},
    sales::describe,
    transaction,
};

#[derive(Args)]
pub struct Options {
    /// The purchase's key, or the sale's id
    #[arg(required_unless_present = "batch")]
    key: Option<String>,
    /// The hash of the refund itself
    #[arg(long, value_name = "HASH", required_unless_present = "remove")]
    transaction: Option<String>,
    #[command(flatten)]
    nodes: NodeUrls,
    /// In place of a key: record the transaction for every owed sale that it paid
    #[arg(long, requires = "rpc", conflicts_with_all = ["key", "partial", "replace", "remove"])]
    batch: bool,
    /// Accept less than the sale's amount
    #[arg(long, requires = "rpc")]
    partial: bool,
    /// Put it in the place of the refund that the sale has
    #[arg(long)]
    replace: bool,
    /// Take back the sale's refund, which was recorded by mistake
    #[arg(long, conflicts_with_all = ["transaction", "partial", "replace"])]
    remove: bool,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

impl Options {
    fn ask(&self, question: &str) -> Result<(), BoxError> {
        if self.yes || confirm(question)? {
            Ok(())
        } else {
            Err("nothing was recorded. Answer y, or pass --yes".into())
        }
    }
}

pub async fn run(operator: &Operator, options: &Options, output: Output) -> Result<Ending, BoxError> {
    match (&options.key, &options.transaction) {
        (Some(key), Some(hash)) => {
            record(operator, find_sale(operator, key).await?, hash, options, output).await
        }
        (Some(key), None) => remove(operator, find_sale(operator, key).await?, options, output).await,
        (None, Some(hash)) => record_batch(operator, hash, options, output).await,
        (None, None) => Err("--batch needs --transaction".into()),
    }
}

async fn record(
    operator: &Operator,
    sale: Sale,
    hash: &str,
    options: &Options,
    output: Output,
) -> Result<Ending, BoxError> {
    let network = sale.network.as_deref().unwrap_or("other:");
    // An MPP method that is on no chain, such as Stripe, has its own name for a network.
    let is_on_chain = network.contains(':') || !sale.scheme.as_deref().is_some_and(|it| it.contains('/'));
    let hash = transaction::for_network(hash, network, is_on_chain)?;
    let chain = if is_on_chain { options.nodes.connect().await? } else { None };
    if options.partial && chain.is_none() {
        return Err("--partial needs a node of the sale's network, to say how much was refunded".into());
    }
    if [sale.key, sale.id].iter().any(|name| name.to_string() == search_form(&hash)) {
        return Err("that names the sale, not the refund's transaction".into());
    }
    let mut checks = RefundOptions::default();
    (checks.chain, checks.partial, checks.replace) = (chain.as_deref(), options.partial, options.replace);
    let refund = operator.check_refund(&sale, &hash, checks).await.map_err(with_advice)?;
    let evidence = match Amount::of(&refund.sale().refund_amount) {
        Some(amount) => {
            let tokens = chain.map(Tokens::asking).unwrap_or_default();
            let token = tokens.find(sale.network.as_deref(), sale.asset.as_deref()).await;
            let time =
                refund.sale().refunded_at.map(|time| format!(" at {}", date(time))).unwrap_or_default();
            format!("A node showed {} going to the payer{time}.", token.show(amount))
        }
        None if is_on_chain => "No node has checked it; --rpc URL does.".to_owned(),
        None => "The sale is on no chain, so nothing has checked it.".to_owned(),
    };
    let in_place = refund.replaces().map(|old| format!(", in place of {}", as_text(old))).unwrap_or_default();
    options.ask(&format!(
        "{}\n{evidence}\nIt will not be served or fulfilled from now on. Record that {hash} refunded it{in_place}?",
        describe(&sale)
    ))?;
    operator.record_refund(&refund).await?;
    let text =
        format!("Recorded as refunded by {hash}. {evidence} A retry that names the purchase gets 410.");
    output.print(&json(refund.sale()), &text)?;
    Ok(Ending::Done)
}

async fn remove(
    operator: &Operator,
    mut sale: Sale,
    options: &Options,
    output: Output,
) -> Result<Ending, BoxError> {
    options.ask(&format!(
        "{}\nIf its money did go back, it can be served as well, or refunded twice. Record that it has no refund?",
        describe(&sale)
    ))?;
    operator.remove_refund(&sale).await?;
    (sale.refund, sale.refund_amount, sale.refunded_at) = (None, None, None);
    output.print(&json(&sale), "The sale has no refund now, and can be served and fulfilled again.")?;
    Ok(Ending::Done)
}

async fn record_batch(
    operator: &Operator,
    hash: &str,
    options: &Options,
    output: Output,
) -> Result<Ending, BoxError> {
    let chain = options.nodes.connect().await?.ok_or("--batch needs a node. Name one with --rpc URL")?;
    let networks = chain.networks().await?;
    let hash = networks.iter().find_map(|network| transaction::for_network(hash, network, true).ok());
    let hash = hash.ok_or("--transaction is not a whole hash of any network that --rpc serves")?;
    let batch = operator.check_batch(&hash, &*chain).await?;
    let (count, recorded) = (batch.refunds.len(), batch.recorded);
    if count + recorded == 0 {
        return Err("that transaction pays for no sale that is owed a refund".into());
    }
    if count > 0 {
        let sales: String = batch.refunds.iter().map(|refund| describe(refund.before()) + "\n").collect();
        options.ask(&format!(
            "{sales}These will not be served or fulfilled from now on. Record that {hash} refunded them?"
        ))?;
    }
    let (mut done, mut warnings) = (Vec::new(), Vec::new());
    for refund in &batch.refunds {
        match operator.record_refund(refund).await {
            Ok(()) => done.push(json(refund.sale())),
            Err(error @ (OperatorError::InProgress | OperatorError::Changed)) => {
                warnings.push(format!(
                    "{} was not recorded: {error}. Run this again before the next payout",
                    refund.sale().key
                ));
            }
            Err(error) => return Err(format!("{error}. Run this again to record the rest").into()),
        }
    }
    let mut unmatched = Vec::new();
    for it in &batch.unmatched {
        unmatched
            .push(json!({ "asset": it.asset, "receiver": it.receiver, "amount": it.amount.to_string() }));
        warnings.push(format!(
            "it also paid {} units of {} to {}, which fit no sale that is owed. If one was delivered since, record it by its key. The next payout does not subtract this",
            it.amount, it.asset, it.receiver
        ));
    }
    let text = format!("Sales recorded as refunded by {hash}: {}. Recorded before: {recorded}.", done.len());
    output.print(&json!({ "refunded": done, "recorded_before": recorded, "unmatched": unmatched }), &text)?;
    warnings.iter().for_each(|warning| eprintln!("warning: {}", as_text(warning)));
    Ok(if warnings.is_empty() { Ending::Done } else { Ending::NeedsAttention })
}

fn with_advice(error: OperatorError) -> BoxError {
    let advice = match &error {
        OperatorError::AlreadyRefunded => "If that record is wrong, pass --replace",
        OperatorError::NotTheRefund(Mismatch::NeedsNode) => "Name one with --rpc URL",
        OperatorError::NotTheRefund(Mismatch::UnknownTerms) => "To record it unchecked, pass --rpc none",
        OperatorError::NotTheRefund(Mismatch::TooLittle { .. }) => {
            "If you meant to refund only that, pass --partial"
        }
        _ => return error.into(),
    };
    format!("{error}. {advice}").into()
}

fn json(sale: &Sale) -> Value {
    json!({
        "id": sale.id.to_string(),
        "key": sale.key.to_string(),
        "refund": sale.refund,
        "refund_amount": sale.refund_amount,
        "refunded_at": sale.refunded_at.map(unix_seconds),
    })
}

async fn find_sale(operator: &Operator, name: &str) -> Result<Sale, BoxError> {
    let name: Key = search_form(name).parse().map_err(|_| "a key or an id is 64 hex digits")?;
    let (mut by_key, mut by_id) = (Filter::default(), Filter::default());
    (by_key.key, by_id.id) = (Some(name), Some(name));
    let mut sales = [operator.sales(&by_key, None).await?, operator.sales(&by_id, None).await?].concat();
    if let Some(unbooked) = operator.inspect(name).await?.filter(|purchase| purchase.awaits_ledger()) {
        let sale = unbooked.as_sale();
        sales.extend(sales.iter().all(|booked| booked.id != sale.id).then_some(sale));
    }
    if sales.len() > 1 {
        let ids: Vec<_> = sales.iter().map(|sale| format!("{} of {}", sale.id, date(sale.time))).collect();
        return Err(format!("that key has several sales. Give one of their ids: {}", ids.join(", ")).into());
    }
    Ok(sales.pop().ok_or_else(|| format!("there is no sale under {name}"))?)
}

//! The command that changes a purchase.

use std::{
    io::{self, IsTerminal},
    time::{Duration, Instant, SystemTime},
};

use serde_json::json;
use x402_idempotency::{
    BoxError, Resolution, Resolver,
    operator::{Inspection, Operator, Standing},
};
use x402_idempotency_evm::{EvmResolver, Node};

use crate::{
    Ending,
    arguments::Order,
    inspect::{confirm, find},
    output::{Output, as_text},
    report::{Report, date, standing},
    transaction,
};

/// After this long, a search of the chain is given up at the end of its try.
const LONGEST_SEARCH: Duration = Duration::from_secs(10 * 60);

pub async fn run(operator: &Operator, order: &Order, output: Output) -> Result<Ending, BoxError> {
    let purchase = find(operator, &order.name).await?;
    if !matches!(purchase.standing(), Standing::Unresolved | Standing::Unproven) {
        let standing = standing(purchase.standing());
        return Err(format!("the purchase is {standing}, so there is nothing to resolve").into());
    }
    let resolution = match (&order.rpc, &order.settled) {
        (Some(url), _) => ask_chain(url, order, &purchase).await?,
        (None, Some(text)) => settled_by_hand(text, order, &purchase)?,
        (None, None) => Resolution::Never,
    };

    let (outcome, transaction, text, ending) = match &resolution {
        Resolution::Settled { transaction, .. } => {
            operator.mark_settled(&purchase, transaction).await?;
            let mut text =
                format!("Settled by {}. The buyer will not be charged again.", as_text(transaction));
            if operator.inspect(purchase.key()).await?.is_some_and(|paid| paid.awaits_ledger()) {
                text += " Its sale is not in the ledger yet; the seller's next sweep books it.";
            }
            ("settled", Some(transaction), text, Ending::Done)
        }
        Resolution::Never => {
            release(operator, order, &purchase).await?;
            ("released", None, "Released. The buyer's next retry pays anew.".to_owned(), Ending::Done)
        }
        _ => {
            let text = "Still unresolved: the chain proves nothing yet. Ask again once the authorization has \
                        expired and that block is final.";
            ("unresolved", None, text.to_owned(), Ending::NeedsAttention)
        }
    };
    output.print(
        &json!({ "key": purchase.key().to_string(), "outcome": outcome, "transaction": transaction }),
        &text,
    )?;
    Ok(ending)
}

async fn ask_chain(url: &str, order: &Order, purchase: &Inspection) -> Result<Resolution, BoxError> {
    let mut node = Node::from_url(url)?;
    if let Some(blocks) = order.confirmations {
        node = node.confirmations(blocks.get());
    }
    let authorization = purchase.authorization().ok_or("the purchase's payment cannot be read")?;
    let (resolver, started) = (EvmResolver::new([node]), Instant::now());
    // The resolver keeps its place only for as long as this process lives.
    let answer = loop {
        let answer = resolver.resolve(&authorization).await;
        if !resolver.is_searching(&authorization) {
            break answer;
        }
        if started.elapsed() > LONGEST_SEARCH {
            return Err(
                "nothing was changed: its nonce is spent, but the search for the transaction is too \
                        slow on this node. Use another, or find it yourself and pass --settled"
                    .into(),
            );
        }
        eprintln!("searching: its nonce is spent, and the transaction is not found yet");
    };
    Ok(answer.map_err(|error| format!("nothing was changed, since the node gave no answer: {error}"))?)
}

fn settled_by_hand(text: &str, order: &Order, purchase: &Inspection) -> Result<Resolution, BoxError> {
    let hash =
        transaction::read(text, purchase).map_err(|reason| format!("nothing was changed: {reason}"))?;
    // Scripts run this without --yes, and their standard input is not ours to read.
    let is_attended = io::stdin().is_terminal() && io::stderr().is_terminal();
    let question = format!(
        "Nothing checks that {hash} paid for it. If it did not, the buyer is served for free.\n\
         Mark this purchase as settled?"
    );
    if is_attended && !agrees(order, purchase, &question)? {
        return Err("not marked as settled. Answer y, or pass --yes".into());
    }
    Ok(Resolution::settled(hash))
}

fn agrees(order: &Order, purchase: &Inspection, question: &str) -> io::Result<bool> {
    Ok(order.yes || confirm(&format!("{}\n\n{question}", Report::new(purchase).details()))?)
}

async fn release(operator: &Operator, order: &Order, purchase: &Inspection) -> Result<(), BoxError> {
    let is_proven = order.rpc.is_some();
    let risk = if is_proven {
        "The chain proves that its authorization can never settle.".to_owned()
    } else if let Some(reason) = why_it_can_settle(purchase) {
        if !order.force {
            return Err(format!(
                "not released: {reason}, so the buyer could be charged twice. Wait, resolve it with --rpc, or \
                 accept that with --force"
            )
            .into());
        }
        format!("Take care: {reason}, so the buyer could be charged twice.")
    } else {
        "Its authorization has expired. If it settled before that, the buyer will be charged twice."
            .to_owned()
    };
    if !agrees(order, purchase, &format!("{risk}\nRelease this purchase?"))? {
        return Err("not released. Answer y, or pass --yes".into());
    }
    // Either call fails if the purchase changed while the question stood.
    if is_proven || order.force {
        Ok(operator.force_release(purchase).await?)
    } else {
        Ok(operator.release(purchase).await?)
    }
}

fn why_it_can_settle(purchase: &Inspection) -> Option<String> {
    match purchase.authorization().and_then(|pinned| pinned.expires_at()) {
        Some(expiry) if expiry < SystemTime::now() => None,
        Some(expiry) => Some(format!("its authorization can still settle until {}", date(expiry))),
        None => Some("its authorization shows no expiry, and can still settle".to_owned()),
    }
}
